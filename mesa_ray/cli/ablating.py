"""`zero-ablation` and `axis-t-per-pc-zero-ablation`. Both run the no-patch control too."""

from argparse import Namespace
from dataclasses import asdict, dataclass, replace

import pandas as pd

from mesa_ray.cli import plugins
from mesa_ray.cli.outputs import Summary, check_only_adds, pair_aspects
from mesa_ray.cli.pairs import GivenPair, directions_of, episodes_of, ranking_episodes
from mesa_ray.cli.plugins import results_of
from mesa_ray.cli.signs import say_verdicts
from mesa_ray.experiments.neuron_ablation.experiment import NeuronAblation
from mesa_ray.experiments.neuron_ablation.folder import ABLATION_SUMMARY, ablation_contents, provenance
from mesa_ray.experiments.neuron_ablation.jobs import (
    NO_PATCH,
    PC_SUBSPACES,
    WHOLE_BASIS,
    AblationKey,
    ablation_jobs,
    read_ablation,
    subspace_of,
    with_core_seconds,
)
from mesa_ray.experiments.neuron_ablation.rankings import EXCESS_COSTS, RANKINGS, Ablations
from mesa_ray.experiments.patch_success import WORKING_PATCH
from mesa_ray.experiments.published.axis_t import axis_t_contents, pc_overlaps
from mesa_ray.experiments.published.axis_t_outputs import PARTITION, PC_OVERLAPS
from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.pair import Direction
from mesa_ray.interpret.patch import Mode
from mesa_ray.interpret.tables import patch_table
from mesa_ray.output import say
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.pipeline.pairs import contrasting_episodes
from mesa_ray.report.text import some_of
from mesa_ray.stats.costs import Costs
from mesa_ray.store.formats import Json, plain
from mesa_ray.store.outputs import Contents, Output, as_files, rows_with
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.study.hardware import Hardware
from mesa_ray.study.session import ray_session
from mesa_ray.study.tasks import Task
from mesa_ray.study.terminal import show
from mesa_ray.worlds.known import is_shadow_field
from mesa_ray.worlds.seeds import SLATE

# Both write `controls/` and the basis, so in one folder they are one experiment.
_SUMMARIES = {"zero-ablation": ABLATION_SUMMARY, "axis-t-per-pc-zero-ablation": PARTITION}


@dataclass(frozen=True)
class _Scope:
    subspaces: list[str]
    directions: list[Direction]


def _aspects(summary: Summary) -> Json:
    return pair_aspects(summary) | {
        "layer": summary.get("layer"),
        "basis": summary.get("basis", {}).get("sha256"),
        "--mode": summary.get("mode", Mode.REPLAY),
        "set of episodes": summary.get("seeds"),
    }


def _with_earlier_runs(results: Results, inputs: str, scope: _Scope) -> _Scope:
    """The tables go on covering what the folder has of this experiment."""
    for command in _SUMMARIES:
        record = results.record(f"command/{command}")
        if record and record.inputs == inputs:
            earlier = _Scope(**record.about)
            directions = [direction for direction in Direction if direction in (*scope.directions, *earlier.directions)]
            scope = _Scope(sorted({*scope.subspaces, *earlier.subspaces}), directions)
    return scope


def _contents(tables: dict[str, pd.DataFrame], ablations: Ablations, about: Json, basis_name: str) -> Contents:
    contents = ablation_contents(tables[WHOLE_BASIS], about) if WHOLE_BASIS in tables else {}
    controls = {RANKINGS: ablations.rankings, EXCESS_COSTS: ablations.excess_costs()}
    if by_pc := {pc: tables[name] for name, pc in PC_SUBSPACES.items() if name in tables}:
        contents |= axis_t_contents(by_pc, about)
        controls[PC_OVERLAPS] = pc_overlaps(ablations)
    for table, rows in controls.items():
        in_controls = replace(table, path=f"controls/{table.path.rpartition('/')[2]}")
        contents[in_controls] = rows.assign(pair=about["pair"], basis=basis_name)
    return contents


def _say_findings(given: GivenPair, basis: Basis, ablations: Ablations, about: Json, scope: _Scope, mode: Mode) -> None:
    passed_over = some_of(map(str, about["seeds_passed_over"]), len(SLATE)) or "none"
    say(f"Episodes: {some_of(map(str, about['seeds']), len(SLATE))}. Passed over for their gap: {passed_over}.")
    rankings = rows_with(ablations.rankings, measure="zero", subspace=scope.subspaces)
    show(rankings[["subspace", "direction", "max_mean_cost", "chance", "split_half", "overlap_no_patch"]])
    episodes = contrasting_episodes(given.pair.gaps, about["min_gap"]) or about["seeds"]
    for direction in scope.directions:
        success = patch_table(given.pair, direction, episodes, basis, mode).patch_success.median()
        warning = "" if success >= WORKING_PATCH else " It does not work, so these costs explain no behaviour."
        say(f"The K = {basis.rank} patch has a median success of {success:.2f} in {direction}.{warning}")


def _ablate(flags: Namespace, subspaces: list[str]) -> None:
    hardware = Hardware(flags.device, flags.address, flags.cpus)
    hardware.check()
    results = results_of(flags)
    given = GivenPair.of(flags)
    episodes = ranking_episodes(flags, [given.pair])
    mode = Mode(flags.mode)
    departures = {} if mode == Mode.REPLAY else {"mode": mode}  # from the published protocol, whose files name none
    basis_name, basis = given.basis(flags)
    experiments = plugins.pair_experiments(flags)
    with ray_session(results, hardware, is_command=True) as session:
        asked = given.about() | {"layer": basis.layer, "basis": {"sha256": basis.digest()}, "seeds": episodes}
        asked |= departures
        for command, summary in _SUMMARIES.items():
            check_only_adds(results, command, f"{summary.path}.json", asked, _aspects)
        source = given.source(results)
        pair_set = given.pair_set(source, flags)
        plugins.check_pair_experiments_only_add(results, experiments, pair_set)
        inputs = fingerprint(source.digests, basis.digest(), basis.layer, episodes, *departures.values())
        scope = _with_earlier_runs(results, inputs, _Scope(subspaces, directions_of(flags)))

        jobs = {
            name: ablation_jobs(source, subspace_of(basis, name), episodes, scope.directions, mode=mode)
            for name in (*scope.subspaces, NO_PATCH)
        }
        timed = [with_core_seconds(job, given.pair.protected) for own in jobs.values() for job in own]
        session.complete([Task(job, NeuronAblation.activity) for job in timed], may_use_gpu=True)
        plugins.run_pair_experiments(session, experiments, pair_set)
        session.stop_ray()

        tables = {name: read_ablation(results, own) for name, own in jobs.items()}
        measured = {AblationKey(Role.MAIN, Role.MAIN, name): Costs.of(table) for name, table in tables.items()}
        ablations = Ablations(measured, episodes)
        among = episodes_of(flags)
        about = provenance(given.role, source, basis, given.pair.gaps_on(among), episodes, flags.min_gap, among)
        about |= departures
        contents = _contents(tables, ablations, about, basis_name)
        if not is_shadow_field(given.pair.world):  # The published predictions are about that world.
            contents.pop(PARTITION, None)
        contents[Output(f"pca-basis/{basis.file_name(basis_name, given.pair.world)}")] = basis.to_bytes()
        results.publish(f"command/{flags.command}", inputs, as_files(contents), asdict(scope))

    _say_findings(given, basis, ablations, about, scope, mode)
    if PARTITION in contents:
        if departures or flags.episodes is not None:
            say("These apply the published rules, but with another mode or other episodes than were pre-registered:")
        say_verdicts(plain(contents[PARTITION]))
    say(f"Wrote {results.location}")


def zero_ablation(flags: Namespace) -> None:
    _ablate(flags, [WHOLE_BASIS])


def axis_t(flags: Namespace) -> None:
    _ablate(flags, [name for name, pc in PC_SUBSPACES.items() if flags.pcs is None or pc in flags.pcs])
