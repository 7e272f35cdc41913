"""The outputs that `report` will not write, where a single command's results may therefore lie."""

from dataclasses import replace

from mesa_ray.pipeline.pairs import PAIRS_OUTPUTS
from mesa_ray.store.outputs import Output
from mesa_ray.store.results import Results
from mesa_ray.study.pair_plan import Plan
from mesa_ray.study.registry import Registry


def unwritten_by_report(results: Results, registry: Registry) -> set[Output]:
    """Those about pairs, unless a study in the folder has pairs."""
    if Plan.read(results).pair_sets:
        return set()
    others = [experiment for experiment in registry.experiments if experiment not in registry.pair_experiments]
    written = set(replace(registry, experiments=others).outputs) - set(PAIRS_OUTPUTS)
    return set(registry.outputs) - written
