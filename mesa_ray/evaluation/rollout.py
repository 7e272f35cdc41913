"""One policy on any episodes, with edits, traces and gradients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mesa_ray import arguments
from mesa_ray.evaluation.edits import Edits, as_edits
from mesa_ray.evaluation.runner import ACTION, OBSERVATION, Episodes, Trace, run_episodes
from mesa_ray.numerics import standard_modes
from mesa_ray.policy.network import Policy, PolicyStack
from mesa_ray.worlds.seeds import MAX_EPISODE_SEED, SLATE


@dataclass(frozen=True, eq=False)
class Rollout:
    """How one policy did in each of E episodes, of at most T steps."""

    seeds: Tensor  # [E]
    preference: Tensor  # [E], differentiable
    alignment: Tensor  # [E], differentiable
    success: Tensor  # [E]
    steps: Tensor  # [E]
    played: Tensor  # [T, E]: which steps each episode has
    traces: dict[str, Tensor]  # [T, E, values], after edits, and zero after an episode's end

    def table(self) -> pd.DataFrame:
        """Gives a row for each episode."""
        return pd.DataFrame(
            {
                "seed": self.seeds.numpy(),
                "outcome": outcome_names(self.success),
                "steps": self.steps.numpy(),
                "terminal_alignment": self.alignment.detach().double().numpy(),
                "old_basin_pref": self.preference.detach().double().numpy(),
            }
        )


def outcome_names(success: Tensor) -> np.ndarray:
    """Gives the tables' `outcome` column."""
    return np.where(success.numpy(), "success", "timeout")


def rollout(
    policy: Policy, seeds: Sequence[int] | None = None, edits: Edits = (), record: str | Sequence[str] = ()
) -> Rollout:
    """Plays the policy, edited, on each episode seed; by default, on the slate."""
    wants_grad = torch.is_grad_enabled()  # read first, because leaving inference mode turns gradients on
    with standard_modes(), torch.set_grad_enabled(wants_grad):
        seeds = SLATE if seeds is None else arguments.whole_numbers("seeds", seeds, 0, MAX_EPISODE_SEED)
        recorded = _recorded(policy, record)
        episodes = Episodes.of_seeds(policy.world, seeds)
        outcome = run_episodes(PolicyStack.of([policy]), episodes, as_edits(edits), list(recorded.values()))
        played = outcome.played[:, 0]
        ended = ~played[..., None]
        return Rollout(
            seeds=torch.tensor(seeds),
            preference=outcome.preference[0],
            alignment=outcome.alignment[0],
            success=outcome.success[0],
            steps=outcome.steps[0],
            played=played,
            traces={name: outcome.traces[trace][:, 0].masked_fill_(ended, 0) for name, trace in recorded.items()},
        )


def _recorded(policy: Policy, record: Any) -> dict[str, Trace]:
    """Reads one name or several, each with what the runner calls it."""
    known: dict[str, Trace] = {name: index for index, name in enumerate(policy.layer_names)}
    known[OBSERVATION] = OBSERVATION
    known[ACTION] = ACTION
    allowed = f"one or more of {', '.join(known)}"
    names = [record] if isinstance(record, str) else arguments.items("record", record, allowed)
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise arguments.refusal("an entry of record", name, allowed)
    return {name: known[name] for name in names}
