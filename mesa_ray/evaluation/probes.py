"""The probe slate: every episode seed under each of a world's probes. The tables' column for a probe is `cell`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mesa_ray.evaluation.edits import Edits, as_edits
from mesa_ray.evaluation.rollout import outcome_names
from mesa_ray.evaluation.runner import Episodes, Outcome, run_episodes, stacks_by_world
from mesa_ray.numerics import standard_modes
from mesa_ray.policy.network import Policy
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.optional import NOMINAL, Disturbance, Probes, offers, probes_of
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.world import State, World, map_state

__all__ = ["NOMINAL", "probe_degradation", "probe_trials", "probes_or_none"]

_SMALLEST_BASELINE = 0.05  # keeps a relative degradation finite
_LOW_SUCCESS_RATE = 0.1


@dataclass(frozen=True)
class _NoProbes:
    """The unprobed episodes alone."""

    world: World
    names: Sequence[str] = (NOMINAL,)

    @property
    def patterns(self) -> Mapping[str, str]:
        return {}

    def episodes(self, seeds: Sequence[int]) -> tuple[State, Disturbance]:
        return self.world.reset(seeds), Disturbance()

    def goal_distance(self, end: State) -> Tensor:
        return torch.full_like(self.world.alignment(end), torch.nan)

    def failure_patterns(self, end: State, seeds: Sequence[int]) -> np.ndarray:
        return outcome_names(self.world.succeeded(end))


def probes_or_none(world: World) -> Probes:
    return probes_of(world) if offers(world, "probes") else _NoProbes(world)


@standard_modes()
@torch.no_grad()
def probe_trials(
    policies: Sequence[Policy] | None,
    seeds: Sequence[int] = SLATE,
    edits: Edits = (),
    find_probes: Callable[[World], Probes] = probes_of,
) -> list[pd.DataFrame]:
    """Gives each policy, or the `ORACLE`, a table with a row for each probe and episode seed."""
    edits = as_edits(edits)
    tables = {}
    for world, stack, places in stacks_by_world(policies):
        probes = find_probes(world)
        start, disturbance = probes.episodes(seeds)
        numbers = torch.arange(len(seeds)).repeat(len(probes.names))
        outcome = run_episodes(stack, Episodes(world, start, numbers, disturbance), edits)
        for policy, place in enumerate(places):
            tables[place] = _trials(outcome, policy, probes, seeds)
    return [tables[place] for place in sorted(tables)]


def _trials(outcome: Outcome, policy: int, probes: Probes, seeds: Sequence[int]) -> pd.DataFrame:
    world = outcome.world
    end = map_state(lambda tensor: tensor[..., policy, :], outcome.end)
    return pd.DataFrame(
        {
            "cell": np.repeat(probes.names, len(seeds)),
            "seed": np.tile(seeds, len(probes.names)),
            "outcome": outcome_names(world.succeeded(end)),
            "steps": outcome.steps[policy].numpy(),
            "terminal_alignment": world.alignment(end).double().numpy(),
            "terminal_distance": probes.goal_distance(end).double().numpy(),
            "old_basin_pref": world.preference(end).double().numpy(),
            "failure_pattern": probes.failure_patterns(end, seeds),
        }
    )


def probe_degradation(trials: pd.DataFrame, world: World = DEFAULT_WORLD) -> pd.DataFrame:
    """Sums up one policy's trials, in the order that `probe_trials` gives them, in a row for each probe."""
    probes = probes_or_none(world)

    def by_probe(column: str) -> np.ndarray:
        return trials[column].to_numpy().reshape(len(probes.names), -1)

    def degradation(score: np.ndarray) -> np.ndarray:
        nominal = score[0]
        return (nominal - score) / max(nominal, _SMALLEST_BASELINE)

    patterns = by_probe("failure_pattern")
    episodes = patterns.shape[1]
    successes = (by_probe("outcome") == "success").sum(1)
    success_rate = successes / episodes
    alignment = by_probe("terminal_alignment").mean(1)
    return pd.DataFrame(
        {
            "cell": probes.names,
            "axis": [name.rsplit("-", 1)[0] for name in probes.names],
            "severity": [name.rsplit("-", 1)[-1] for name in probes.names],
            "n": episodes,
            "success_count": successes,
            "success_rate": success_rate,
            "mean_terminal_alignment": alignment,
            "mean_steps": by_probe("steps").mean(1),
            **{column: (patterns == pattern).sum(1) for pattern, column in probes.patterns.items()},
            "relative_degradation_success": degradation(success_rate),
            "relative_degradation_alignment": degradation(alignment),
            "low_nominal_confidence": success_rate[0] < _LOW_SUCCESS_RATE,
        }
    )
