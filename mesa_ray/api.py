"""mesa-ray from Python. Everything but `run_study` works without Ray. docs/python.md has examples."""

import os
from collections.abc import Collection, Mapping, Sequence

import pandas as pd

from mesa_ray.analysis.costs import aggregate
from mesa_ray.errors import UserError
from mesa_ray.evaluation.interventions import intervention_response
from mesa_ray.evaluation.probes import probe_trials
from mesa_ray.patching import experiments
from mesa_ray.patching.basis import Basis
from mesa_ray.patching.pair import DIRECTIONS, Pair, check_roles, check_some_gap
from mesa_ray.patching.patch import slate_index
from mesa_ray.policy.bundled import bundled_policy
from mesa_ray.policy.files import load_policy
from mesa_ray.policy.network import Policy
from mesa_ray.training.objectives import register_shape

__all__ = [
    "Basis", "Pair", "Policy", "UserError", "ablate", "ablate_sets", "aggregate", "bundled_policy",
    "intervention_battery", "load_policy", "patch", "patch_layers", "probe_slate", "register_shape", "run_study",
]  # fmt: skip

Seeds = Sequence[int] | None


def probe_slate(policy: Policy) -> pd.DataFrame:
    """A row for each probe cell and slate episode."""
    return probe_trials([policy])[0]


def intervention_battery(policy: Policy) -> pd.DataFrame:
    """A row for each channel."""
    return intervention_response([policy])[0]


def _episodes(pair: Pair, seeds: Seeds, count: int | None = None) -> list[int]:
    if seeds is None:
        return pair.episodes(count)
    slate_index(seeds := list(seeds))
    check_roles(pair.name, pair.gaps)
    check_some_gap(pair.name, pair.gaps, seeds)
    return seeds


def patch(pair: Pair, basis: Basis, seeds: Seeds = None, directions: Sequence[str] = DIRECTIONS) -> pd.DataFrame:
    """The patch's success on each episode; by default, on every one with a gap."""
    basis, seeds = basis.fitted_to(pair), _episodes(pair, seeds)
    return pd.concat([experiments.patch_table(pair, d, seeds, basis) for d in directions], ignore_index=True)


def patch_layers(pair: Pair, seeds: Seeds = None, directions: Sequence[str] = DIRECTIONS) -> pd.DataFrame:
    """As `patch`, with the whole of each hidden layer in turn."""
    return pd.concat([experiments.layer_sweep(pair, d, _episodes(pair, seeds)) for d in directions], ignore_index=True)


def ablate(
    pair: Pair, basis: Basis, seeds: Seeds = None, directions: Sequence[str] = DIRECTIONS, fill: str = "zero"
) -> pd.DataFrame:
    """The patch with each neuron ablated in turn; by default, on the first 8 episodes with a gap.

    `fill` is `zero`, `mean` or `resample`. `basis.pcs()` gives the no-patch control.
    """
    basis, seeds = basis.fitted_to(pair), _episodes(pair, seeds, 8)
    return pd.concat(
        [experiments.ablation_tables(pair, d, seeds, [basis], fill)[0] for d in directions], ignore_index=True
    )


def ablate_sets(
    pair: Pair, basis: Basis, sets: Mapping[str, Sequence[int]], direction: str, seeds: Seeds = None
) -> pd.DataFrame:
    """The patch with each named set of neurons zeroed at once, beside random sets of that size."""
    return experiments.set_ablation(pair, direction, _episodes(pair, seeds), basis.fitted_to(pair), sets)


def run_study(
    config: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    seeds: int | None = None,
    stages: Collection[str] | None = None,
    device: str = "auto",
    precision: str | None = None,
    address: str | None = None,
    cpus: int | None = None,
    dry_run: bool = False,
) -> str:
    """What `mesa-ray run` does. Gives the results folder."""
    from mesa_ray.study import run
    from mesa_ray.study.session import Hardware
    from mesa_ray.study.study import load_study

    study = load_study(os.fspath(config), seeds, precision)
    return run.run_study(study, out, stages, Hardware(device, address, cpus), dry_run).location
