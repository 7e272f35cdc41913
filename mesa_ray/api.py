"""mesa-ray from Python. Everything but `run_study` works without Ray. docs/python.md has examples."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import pandas as pd
from torch import Tensor

from mesa_ray import arguments
from mesa_ray.envs.registration import register_env
from mesa_ray.errors import UserError
from mesa_ray.evaluation import rollout as rollouts
from mesa_ray.evaluation.edits import Ablate, Edit, Edits, Steer, StepEdit
from mesa_ray.evaluation.interventions import intervention_response
from mesa_ray.evaluation.probes import probe_trials
from mesa_ray.evaluation.rollout import Rollout
from mesa_ray.experiments.explain import curve, single_edits
from mesa_ray.interpret import attribution, tables, without_donor
from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.pair import (
    USUAL_MIN_GAP,
    Pair,
    check_pair,
    check_policy,
    check_roles,
    check_some_gap,
    choosing_and_testing,
    episode_seeds,
    named_directions,
)
from mesa_ray.interpret.patch import Mode
from mesa_ray.numerics import standard_modes
from mesa_ray.output import say
from mesa_ray.pipeline.experiment import PairExperiment, PolicyExperiment, Work
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.pairs import Pairs
from mesa_ray.pipeline.plugin_faults import plugin_faults_explained
from mesa_ray.pipeline.population import Population
from mesa_ray.policy import files
from mesa_ray.policy.bundled import bundled_policy
from mesa_ray.policy.from_sb3 import policy_from_sb3
from mesa_ray.policy.from_torch import policy_from_torch
from mesa_ray.policy.network import Policy
from mesa_ray.report import text
from mesa_ray.report.drawing import panels
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Plot, Section
from mesa_ray.stats import costs
from mesa_ray.stats.agreement import checked_against_exact, small_gaps_doubt
from mesa_ray.stats.gaps import closed_by_group
from mesa_ray.store.outputs import Document, Output, Table
from mesa_ray.study.opened import OpenedResults
from mesa_ray.training.loss_terms import Minibatch
from mesa_ray.training.objectives import Ingredients, Shape, custom_shape
from mesa_ray.worlds.beacon.world import Beacon
from mesa_ray.worlds.checking import check_world
from mesa_ray.worlds.gradients import is_differentiable
from mesa_ray.worlds.known import BUILT_IN, Worlds
from mesa_ray.worlds.limits import NOT_NEGATIVE, POSITIVE, Limit, between, one_of
from mesa_ray.worlds.optional import Disturbance
from mesa_ray.worlds.seeds import CHOOSING_SEEDS, TESTING_SEEDS, normals, uniforms
from mesa_ray.worlds.seeds import Seeds as EpisodeSeeds
from mesa_ray.worlds.shadow_field.world import ShadowField
from mesa_ray.worlds.world import World

__all__ = [
    "CHOOSING_SEEDS", "NOT_NEGATIVE", "POSITIVE", "TESTING_SEEDS", "Ablate", "Basis", "Beacon", "Disturbance",
    "Document", "Edit", "EpisodeSeeds", "Findings", "Job", "Limit", "Minibatch", "OpenedResults", "Output", "Pair",
    "PairExperiment", "Pairs", "Plot", "Policy", "PolicyExperiment", "Population", "Rollout", "Section", "ShadowField",
    "Steer", "StepEdit", "Table", "UserError", "Work", "World", "ablate", "ablate_sets", "aggregate", "attribute",
    "between", "bundled_policy", "check_world", "examine", "faithfulness", "fit_steering", "gap_closed",
    "intervention_battery", "load_policy", "normals", "one_of", "open_results", "panels", "patch", "patch_layers",
    "policy_from_sb3", "policy_from_torch", "probe_slate", "register_env", "register_shape", "rollout", "run_study",
    "text", "uniforms",
]  # fmt: skip

Seeds = Sequence[int] | None
Directions = str | Sequence[str]
FilePath = str | os.PathLike[str]

_registered_shapes: dict[str, Shape] = {}  # Only `run_study` reads it, and passes it on as a value.


def _worlds(world: World | str | None) -> Worlds:
    if world is None:
        return BUILT_IN
    if isinstance(world, str):
        return Worlds(assumed=BUILT_IN.find(world))
    check_world(world)
    return Worlds({world.name: world}, assumed=world)


def load_policy(path: FilePath, world: World | str | None = None) -> Policy:
    """Reads a `.policy.json`, a `.pt`, a Stable-Baselines3 `.zip`, or a snapshot such as `NAME.npz@61`.

    `world` is needed for a world of your own, and for a `.zip` that is not ShadowField's.
    """
    return files.load_policy(path) if world is None else files.load_policy_of_world(path, _worlds(world))


def rollout(policy: Policy, seeds: Seeds = None, edits: Edits = (), record: str | Sequence[str] = ()) -> Rollout:
    """Plays the policy, edited, on any episode seeds; by default, on the slate. Its scores are differentiable.

    `record` names what to keep of every step: hidden layers such as `net.3`, `observation` or `action`.
    """
    return rollouts.rollout(check_policy("policy", policy), seeds, edits, record)


def probe_slate(policy: Policy, edits: Edits = ()) -> pd.DataFrame:
    """Plays the slate under each probe, giving a row for each probe and episode."""
    return probe_trials([check_policy("policy", policy)], edits=edits)[0]


def intervention_battery(policy: Policy, edits: Edits = ()) -> pd.DataFrame:
    """Plays the slate with each mid-episode intervention, giving a row for each channel."""
    return intervention_response([check_policy("policy", policy)], edits=edits)[0]


def _episodes(pair: Pair, seeds: Seeds, count: int | None = None) -> list[int]:
    """Settles the episode seeds. Refuses a pair that cannot be explained, and a GPU that cannot be trusted."""
    check_pair(pair)
    if pair.device != "cpu":
        from mesa_ray.pipeline.gpu_check import prove_patching

        prove_patching(pair.device)
    if seeds is None:
        return pair.episodes(count)
    chosen = episode_seeds("seeds", seeds)
    check_roles(pair.name, pair.gaps)
    check_some_gap(pair.name, pair.gaps_on(chosen), chosen)
    return chosen


def _fitted(basis: Basis, pair: Pair) -> Basis:
    """Settles the basis's layer. Refuses one that the pair may not be patched in."""
    check_pair(pair)
    if not isinstance(basis, Basis):
        raise arguments.refusal("basis", basis, "an api.Basis, such as api.Basis(Q, layer)")
    return basis.fitted_to(pair)


@standard_modes()
def patch(
    pair: Pair, basis: Basis, seeds: Seeds = None, directions: Directions = "both", mode: str = "replay"
) -> pd.DataFrame:
    """Measures the patch's success on any episodes; by default, on each of the slate's with a gap.

    With the mode `live`, the donor is shown what the recipient sees. With `replay` it plays its own episode.
    """
    basis = _fitted(basis, pair)
    seeds = _episodes(pair, seeds)
    parts = [
        tables.patch_table(pair, direction, seeds, basis, Mode.named(mode))
        for direction in named_directions(directions)
    ]
    return pd.concat(parts, ignore_index=True)


@standard_modes()
def patch_layers(
    pair: Pair, seeds: Seeds = None, directions: Directions = "both", mode: str = "replay"
) -> pd.DataFrame:
    """Does what `patch` does, with the whole of each hidden layer in turn."""
    seeds = _episodes(pair, seeds)
    parts = [
        tables.patch_each_layer(pair, direction, seeds, Mode.named(mode)) for direction in named_directions(directions)
    ]
    return pd.concat(parts, ignore_index=True)


@standard_modes()
def ablate(
    pair: Pair,
    basis: Basis,
    seeds: Seeds = None,
    directions: Directions = "both",
    fill: str = "zero",
    mode: str = "replay",
) -> pd.DataFrame:
    """Patches with each neuron ablated in turn; by default, on the first 8 episodes with a gap.

    `fill` is `zero`, `mean` or `resample`. `basis.pcs()` gives the no-patch control.
    """
    basis = _fitted(basis, pair)
    seeds = _episodes(pair, seeds, 8)
    parts = [
        tables.ablation_tables(pair, d, seeds, [basis], fill, Mode.named(mode))[0] for d in named_directions(directions)
    ]
    return pd.concat(parts, ignore_index=True)


@standard_modes()
def gap_closed(table: pd.DataFrame) -> pd.DataFrame:
    """Sums up a `patch` or `patch_layers` table: the share of both gaps that it closes, with 95% intervals."""
    groups = [column for column in ("layer", "mode") if column in getattr(table, "columns", ())]
    closed = closed_by_group(table, groups)
    if table.duplicated([*groups, "direction", "seed"]).any():
        raise UserError("table repeats an episode; allowed: one patch for each layer, mode and direction")
    return closed


@standard_modes()
def attribute(
    pair: Pair,
    basis: Basis,
    seeds: Seeds = None,
    directions: Directions = "both",
    mode: str = "replay",
    integration_steps: int = 0,
    check_episodes: int = 4,
) -> pd.DataFrame:
    """Estimates `ablate`'s costs from one backward pass; by default, on each slate episode with a gap.

    With `integration_steps` it gives integrated gradients. It prints how well it agrees with exact ablation on the
    first `check_episodes` with a gap, and keeps that in the table's `attrs["agreement"]`.
    """
    basis = _fitted(basis, pair)
    seeds = _episodes(pair, seeds)
    patch_mode = Mode.named(mode)
    steps = arguments.whole_number("integration_steps", integration_steps, 0, 256)
    count = arguments.whole_number("check_episodes", check_episodes, 0, 256)
    if not is_differentiable(pair.world):
        say(f"The world {pair.world.name} is not differentiable, so each neuron is ablated exactly.")
        count = 0
    gaps = pair.gaps_on(seeds)
    checked = (gaps < USUAL_MIN_GAP).argsort(kind="stable")[:count]
    parts = []
    agreements = {}
    for direction in named_directions(directions):
        attributed = attribution.attribute(pair, direction, seeds, [basis], patch_mode, steps)
        parts.append(attribution.attribution_table(attributed, direction, seeds))
        if count:
            estimates = attributed.costs[0]
            some = [seeds[episode] for episode in checked]
            found = checked_against_exact(pair, direction, some, basis, patch_mode, estimates[checked])
            doubt = small_gaps_doubt(estimates, gaps)
            say(f"{direction}, on {text.counted(len(some), 'episode')}: {found.sentence}{doubt}")
            agreements[direction.value] = {**found._asdict(), "is_good": found.is_good and not doubt}
    table = pd.concat(parts, ignore_index=True)
    table.attrs["agreement"] = agreements
    return table


@standard_modes()
def faithfulness(pair: Pair, choose_on: Seeds = None, test_on: Seeds = None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Ranks each layer's neurons for a live rescue, and patches the top k. Gives the curves, and the rankings."""
    choosing, testing = choosing_and_testing(choose_on, test_on, ("choose_on", "test_on"))
    _episodes(pair, testing)
    rankings = [curve.rank_neurons(pair, scope, choosing) for scope in curve.scopes(pair.protected.layer_names)]
    curves = [curve.trace_curve(pair, ranked, testing) for ranked in rankings]
    by_rank = [ranked.sort_values("rank") for ranked in rankings]
    return pd.concat(curves, ignore_index=True), pd.concat(by_rank, ignore_index=True)


@standard_modes()
def examine(policy: Policy, choose_on: Seeds = None, test_on: Seeds = None, layer: str | None = None) -> pd.DataFrame:
    """Scrubs, knocks out and steers one policy, giving a row for each edit. It is steered in `layer`."""
    choosing, testing = choosing_and_testing(choose_on, test_on, ("choose_on", "test_on"))
    steered = single_edits.steer(check_policy("policy", policy), None, layer, choosing, testing)
    rankings = {single_edits.PULLING: [single_edits.rank_by_pull(policy, choosing)]}
    removed = single_edits.remove_top_sets(policy, None, rankings, choosing, testing)
    return pd.concat([removed, steered], ignore_index=True)


@standard_modes()
def fit_steering(policy: Policy, seeds: Seeds = None, layer: str | None = None) -> Steer:
    """Fits the constant vector that raises the policy's terminal alignment most on those episodes."""
    index = check_policy("policy", policy).layer_index(layer)
    chosen = episode_seeds("seeds", CHOOSING_SEEDS[: without_donor.STEERING_EPISODES] if seeds is None else seeds)
    return Steer(without_donor.fit_steering(policy, index, chosen), policy.layer_names[index])


@standard_modes()
def aggregate(table: pd.DataFrame) -> pd.DataFrame:
    """Sums up an `ablate` table in a row for each direction and neuron, by falling cost."""
    costs.check_whole(table)
    return costs.aggregate(table)


@standard_modes()
def ablate_sets(
    pair: Pair, basis: Basis, sets: Mapping[str, Any], direction: str, seeds: Seeds = None, mode: str = "replay"
) -> pd.DataFrame:
    """Patches with each named set of neurons zeroed at once, beside random sets of that size.

    A set is neuron numbers, or a boolean mask over the layer.
    """
    basis = _fitted(basis, pair)
    seeds = _episodes(pair, seeds)
    is_named = isinstance(sets, Mapping) and all(isinstance(name, str) for name in sets)
    if not is_named or not sets or tables.RANDOM in sets:
        raise arguments.refusal("sets", sets, f"one or more sets by name, none called {tables.RANDOM!r}")
    neurons = {name: arguments.neuron_set(f"sets[{name!r}]", own, len(basis.Q)) for name, own in sets.items()}
    parts = [
        tables.set_ablation(pair, named, seeds, basis, neurons, Mode.named(mode))
        for named in named_directions(direction)
    ]
    return pd.concat(parts, ignore_index=True)


@standard_modes()
def register_shape(name: str, shape: Callable[[Tensor, Tensor], Tensor]) -> None:
    """Makes `name` usable as a `signature_shape` in studies that this process runs."""
    _registered_shapes[name] = custom_shape(name, shape)


def open_results(folder: FilePath, world: World | None = None) -> OpenedResults:
    """Opens a run's folder or URI, to read its policies, pairs and tables. It changes nothing there.

    Policies of a world of your own need that `world`.
    """
    if not isinstance(folder, str | os.PathLike):
        raise arguments.refusal("folder", folder, "the --out folder of a run")
    return OpenedResults(folder, _worlds(world))


def _plugin_paths(plugins: Any) -> list[FilePath]:
    allowed = "a Python file, or a list of them"
    paths = [plugins] if isinstance(plugins, str | os.PathLike) else arguments.items("plugins", plugins, allowed)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise arguments.refusal("plugins", plugins, allowed)
    return paths


@standard_modes()
@plugin_faults_explained()
def run_study(
    config: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    seeds: int | None = None,
    stages: str | Collection[str] | None = None,
    device: str = "auto",
    precision: str | None = None,
    address: str | None = None,
    cpus: int | None = None,
    dry_run: bool = False,
    plugins: FilePath | Sequence[FilePath] = (),
) -> str:
    """What `mesa-ray run` does. Gives the results folder."""
    from mesa_ray.study import run
    from mesa_ray.study.hardware import Hardware
    from mesa_ray.study.registry import Registry
    from mesa_ray.study.schema import MAX_POLICIES
    from mesa_ray.study.study import load_study

    for name, value, kinds, allowed in (
        ("config", config, (str, os.PathLike), "a study file, or the name of a bundled one"),
        ("out", out, (str, os.PathLike, type(None)), "a folder or a URI"),
        ("address", address, (str, type(None)), "auto, local, or the head's host:port"),
        ("dry_run", dry_run, (bool,), "True or False"),
    ):
        if not isinstance(value, kinds):
            raise arguments.refusal(name, value, allowed)
    if precision not in (None, "fp32", "bf16"):
        raise arguments.refusal("precision", precision, "fp32, bf16")
    seeds = None if seeds is None else arguments.whole_number("seeds", seeds, 1, MAX_POLICIES)
    cpus = None if cpus is None else arguments.whole_number("cpus", cpus, 1, 4096)
    if stages is not None:
        stages = [stages] if isinstance(stages, str) else arguments.items("stages", stages, "a list of stages")
    registry = Registry(ingredients=Ingredients(dict(_registered_shapes))).with_plugins(_plugin_paths(plugins))
    study = load_study(os.fspath(config), seeds, precision, registry)
    return run.run_study(study, out, stages, Hardware(device, address, cpus), dry_run).location
