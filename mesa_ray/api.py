"""mesa-ray from Python. Everything but `run_study` works without Ray. docs/python.md has examples."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import pandas as pd

from mesa_ray import arguments
from mesa_ray.analysis import costs
from mesa_ray.errors import UserError
from mesa_ray.evaluation.interventions import intervention_response
from mesa_ray.evaluation.probes import probe_trials
from mesa_ray.interpret import tables as experiments
from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.pair import DIRECTIONS, Pair, check_policy, check_roles, check_some_gap, named_directions
from mesa_ray.numerics import standard_modes
from mesa_ray.policy.bundled import bundled_policy
from mesa_ray.policy.files import load_policy
from mesa_ray.policy.network import Policy
from mesa_ray.training.objectives import custom_shape
from mesa_ray.worlds.seeds import SLATE

__all__ = [
    "Basis", "Pair", "Policy", "UserError", "ablate", "ablate_sets", "aggregate", "bundled_policy",
    "intervention_battery", "load_policy", "patch", "patch_layers", "probe_slate", "register_shape", "run_study",
]  # fmt: skip

Seeds = Sequence[int] | None
Directions = str | Sequence[str]


@standard_modes()
def probe_slate(policy: Policy) -> pd.DataFrame:
    """A row for each probe cell and slate episode."""
    return probe_trials([check_policy("policy", policy)])[0]


@standard_modes()
def intervention_battery(policy: Policy) -> pd.DataFrame:
    """A row for each channel."""
    return intervention_response([check_policy("policy", policy)])[0]


def _episodes(pair: Pair, seeds: Seeds, count: int | None = None) -> list[int]:
    """Refuses a pair that cannot be explained, and a GPU that cannot be trusted."""
    if not isinstance(pair, Pair):
        raise arguments.refusal("pair", pair, "an api.Pair")
    if pair.device != "cpu":
        from mesa_ray.stages.gpu_check import prove_patching

        prove_patching(pair.device)
    if seeds is None:
        return pair.episodes(count)
    chosen = arguments.distinct_numbers("seeds", seeds, SLATE[0], SLATE[-1])
    check_roles(pair.name, pair.gaps)
    check_some_gap(pair.name, pair.gaps, chosen)
    return chosen


def _fitted(basis: Basis, pair: Pair) -> Basis:
    if not isinstance(basis, Basis):
        raise arguments.refusal("basis", basis, "an api.Basis, such as api.Basis(Q, layer)")
    return basis.fitted_to(pair)


@standard_modes()
def patch(pair: Pair, basis: Basis, seeds: Seeds = None, directions: Directions = DIRECTIONS) -> pd.DataFrame:
    """The patch's success on each episode; by default, on every one with a gap."""
    seeds, basis = _episodes(pair, seeds), _fitted(basis, pair)
    tables = [experiments.patch_table(pair, direction, seeds, basis) for direction in named_directions(directions)]
    return pd.concat(tables, ignore_index=True)


@standard_modes()
def patch_layers(pair: Pair, seeds: Seeds = None, directions: Directions = DIRECTIONS) -> pd.DataFrame:
    """As `patch`, with the whole of each hidden layer in turn."""
    seeds = _episodes(pair, seeds)
    tables = [experiments.layer_sweep(pair, direction, seeds) for direction in named_directions(directions)]
    return pd.concat(tables, ignore_index=True)


@standard_modes()
def ablate(
    pair: Pair, basis: Basis, seeds: Seeds = None, directions: Directions = DIRECTIONS, fill: str = "zero"
) -> pd.DataFrame:
    """The patch with each neuron ablated in turn; by default, on the first 8 episodes with a gap.

    `fill` is `zero`, `mean` or `resample`. `basis.pcs()` gives the no-patch control.
    """
    seeds, basis = _episodes(pair, seeds, 8), _fitted(basis, pair)
    tables = [experiments.ablation_tables(pair, d, seeds, [basis], fill)[0] for d in named_directions(directions)]
    return pd.concat(tables, ignore_index=True)


@standard_modes()
def aggregate(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each direction and neuron of an `ablate` table, by falling cost."""
    costs.check_whole(table)
    return costs.aggregate(table)


@standard_modes()
def ablate_sets(pair: Pair, basis: Basis, sets: Mapping[str, Any], direction: str, seeds: Seeds = None) -> pd.DataFrame:
    """The patch with each named set of neurons zeroed at once, beside random sets of that size.

    A set is neuron numbers, or a boolean mask over the layer.
    """
    seeds, basis = _episodes(pair, seeds), _fitted(basis, pair)
    if not isinstance(sets, Mapping) or not sets or experiments.RANDOM in sets:
        raise arguments.refusal("sets", sets, f"one or more sets by name, none called {experiments.RANDOM!r}")
    neurons = {name: arguments.neuron_set(f"sets[{name!r}]", own, len(basis.Q)) for name, own in sets.items()}
    tables = [experiments.set_ablation(pair, named, seeds, basis, neurons) for named in named_directions(direction)]
    return pd.concat(tables, ignore_index=True)


def register_shape(name: str, shape: Callable[..., Any]) -> None:
    """Makes `name` usable as a `signature_shape` in studies that this process runs."""
    from mesa_ray.study.grid import registered_shapes

    registered_shapes[name] = custom_shape(name, shape)


@standard_modes()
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
) -> str:
    """What `mesa-ray run` does. Gives the results folder."""
    from mesa_ray.study import run
    from mesa_ray.study.schema import MAX_POLICIES
    from mesa_ray.study.session import Hardware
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
    study = load_study(os.fspath(config), seeds, precision)
    return run.run_study(study, out, stages, Hardware(device, address, cpus), dry_run).location
