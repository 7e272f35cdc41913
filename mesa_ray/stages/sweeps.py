"""The steps that Axis T builds on, as jobs: patching by layer and by K, and ablating whole sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from mesa_ray.analysis.axis_u import MAIN
from mesa_ray.analysis.controls import WHOLE_BASIS, Arm
from mesa_ray.analysis.costs import Costs, ranking, top_size
from mesa_ray.interpret import tables as experiments
from mesa_ray.interpret.basis import COMPONENTS, Basis
from mesa_ray.interpret.pair import Direction, Pair
from mesa_ray.stages.batteries import read_battery
from mesa_ray.stages.cases import Case, Setup
from mesa_ray.stages.shards import shard_file
from mesa_ray.stages.workbench import Workbench
from mesa_ray.store.formats import parquet_bytes
from mesa_ray.store.versions import job_versions

LAYERS, RANKS, SETS, PATHS = "layer-patch", "k-sweep", "set-ablation", "trajectories"
MIN_HELD_OUT = 4


def set_episodes(
    pair: Pair, direction: str, basis: Basis, ranked: Mapping[str, Costs], contrasting: Sequence[int]
) -> pd.DataFrame:
    """Ablates each ranking's top set, on other episodes than those that chose it and would flatter it."""
    used = {seed for costs in ranked.values() for seed in costs.seeds}
    held_out = [seed for seed in contrasting if seed not in used]
    seeds = held_out if len(held_out) >= MIN_HELD_OUT else contrasting
    sets = {name: ranking(costs.means()[direction])[: top_size(costs.width)].tolist() for name, costs in ranked.items()}
    return experiments.set_ablation(pair, direction, seeds, basis, sets).assign(held_out=seeds is held_out)


@dataclass(frozen=True)
class SweepJob:
    """Needs the case's K = 5 batteries."""

    case: Case
    kind: str
    role: str
    direction: str

    @property
    def file(self) -> str:
        versions = job_versions("sweep", "ablation")
        return shard_file(self.kind, self.case.setup_file, self.role, self.direction, *versions)

    def run(self, bench: Workbench) -> None:
        setup, pair = Setup(bench.results, self.case), bench.pair(self.case.pairs[self.role])
        basis, seeds = setup.bases[MAIN], setup.contrasting(self.role)
        if self.kind == LAYERS:
            table = experiments.layer_sweep(pair, self.direction, seeds)
        elif self.kind == RANKS:
            table = experiments.rank_sweep(pair, self.direction, seeds, basis)
        elif self.kind == SETS:
            shards = {role: setup.chosen_shards(Arm(role, MAIN, WHOLE_BASIS)) for role in (self.role, MAIN)}
            ranked = {role: Costs.of(read_battery(bench.results, own)) for role, own in shards.items()}
            table = set_episodes(pair, self.direction, basis.at_most(COMPONENTS), ranked, seeds)
        else:
            table = experiments.trajectories(pair, setup.seeds[:8], basis.at_most(COMPONENTS))
        bench.results.write(self.file, parquet_bytes(table.assign(pair=self.role)))


def sweep_jobs(setup: Setup) -> list[SweepJob]:
    if setup.problem:
        return []
    case = setup.case
    jobs = [SweepJob(case, kind, role, d) for role in case.pairs for kind in (SETS, RANKS, LAYERS) for d in Direction]
    return [SweepJob(case, PATHS, MAIN, Direction.P_TO_C), *jobs]
