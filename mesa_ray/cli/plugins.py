"""What `--plugin` does for a single command."""

from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace

from mesa_ray.cli.outputs import refusal
from mesa_ray.errors import UserError
from mesa_ray.evaluation.edits import LayerEdit
from mesa_ray.output import say
from mesa_ray.pipeline.bundled_notice import NOTICE_FILE
from mesa_ray.pipeline.experiment import Experiment, PairExperiment
from mesa_ray.pipeline.pair_sets import PairSet
from mesa_ray.pipeline.pairs import Pairs
from mesa_ray.pipeline.tables import experiment_files
from mesa_ray.policy.bundled import NOTICE
from mesa_ray.policy.files import load_policy, load_policy_of_world
from mesa_ray.policy.network import Policy
from mesa_ray.store.formats import plain
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.study.pair_plan import complete_pair_sets
from mesa_ray.study.plugins import Plugin
from mesa_ray.study.registry import Registry
from mesa_ray.study.session import Session, open_results
from mesa_ray.worlds.known import Worlds


def registry_of(flags: Namespace) -> Registry:
    """Each plugin runs once, so that its world is one class throughout."""
    if "registry" not in flags:
        flags.registry = Registry().with_plugins(flags.plugins)
    return flags.registry


def worlds_of_flags(flags: Namespace) -> Worlds:
    worlds = registry_of(flags).worlds
    named = getattr(flags, "world", None)
    return replace(worlds, assumed=worlds.find(named)) if named else worlds


def policy_of(flags: Namespace, path: str) -> Policy:
    read = load_policy_of_world if flags.world else load_policy
    return read(path, worlds_of_flags(flags))


def results_of(flags: Namespace) -> Results:
    return open_results(flags.out, worlds_of_flags(flags))


def say_unused(plugins: Iterable[Plugin], what_it_takes: str) -> None:
    """One plugin is often given to every command, so this is no refusal."""
    for plugin in plugins:
        if plugin.worlds:  # A policy's file may need it.
            continue
        say(f"Nothing of {plugin.path} is used: this command takes {what_it_takes}.")


def chosen_edits(flags: Namespace) -> list[LayerEdit]:
    """The edits that `--edit` names, in order."""
    registry = registry_of(flags)
    edits: list[LayerEdit] = []
    for name in flags.edits:
        if name not in registry.edits:
            raise UserError(f"--edit is {name!r}; allowed: {', '.join(registry.edits) or 'one from a --plugin'}")
        edits += registry.edits[name]
    unused = [plugin for plugin in registry.plugins if not plugin.edits.keys() & set(flags.edits)]
    say_unused(unused, "the EDITS that --edit names")
    return edits


def pair_experiments(flags: Namespace) -> list[Experiment]:
    """The plugins' experiments on pairs, which a command on a pair runs beside its own."""
    experiments: list[Experiment] = []
    for plugin in registry_of(flags).plugins:
        own = [experiment for experiment in plugin.experiments if isinstance(experiment, PairExperiment)]
        experiments += own
        if not own:
            say_unused([plugin], "experiments on pairs")
    return experiments


def _key(experiment: Experiment) -> str:
    return f"plugin-command/{fingerprint(experiment.name)}"


def _aspects(pair_set: PairSet) -> dict[str, object]:
    digests = [pair.digests for pair in pair_set.pairs.values()]
    return plain(
        {"pair": digests, "--seeds": pair_set.episodes, "--min-gap": pair_set.min_gap, "--layer": pair_set.layer}
    )


def check_pair_experiments_only_add(results: Results, experiments: Iterable[Experiment], pair_set: PairSet) -> None:
    for experiment in experiments:
        earlier = results.record(_key(experiment))
        present = [name for name in earlier.files if results.exists(name)] if earlier else []
        for aspect, value in _aspects(pair_set).items():
            if earlier and present and earlier.about[aspect] != value:
                raise refusal(results, present[0], aspect)


def run_pair_experiments(session: Session, experiments: list[Experiment], pair_set: PairSet) -> list[str]:
    """Gives the files that they wrote."""
    written: list[str] = []
    if not experiments:
        return written
    results = session.results
    complete_pair_sets(session, experiments, [pair_set])
    pairs = Pairs(results, pair_set)
    if pairs.problem:
        raise UserError(pairs.problem)
    for experiment in experiments:
        files = experiment_files([experiment], pairs)
        tables = [name for name in files if name.endswith(".csv")]
        if pairs.main.is_bundled:
            for name in tables:
                files |= NOTICE_FILE.within(name.rpartition("/")[0]).files(f"{NOTICE}\n".encode())
        results.publish(_key(experiment), fingerprint(pair_set, experiment.version_inputs), files, _aspects(pair_set))
        for name in tables:
            say(f"Wrote {results.shown(name)}")
        written += files
    return written
