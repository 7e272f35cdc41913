"""What changes in the reward as training goes on: λ on its schedule, and a basin that an adversary redraws.

Both follow the update's number and never the budget, so a run can be trained on.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mesa_ray.training.rollout import join_steps, split_steps
from mesa_ray.training.settings import EACH_EPISODE, NEVER, Settings

_STREAM = 1  # These draws have streams of their own, so a seed's other draws are those of the baseline.


class RegimeDraws(NamedTuple):
    """Tensors, because a replayed CUDA graph reads its numbers from fixed addresses."""

    ramp: Tensor  # how far λ has come, from 0 to 1
    places: Tensor  # from 0 to 1, of the basin: [P, 1], or [P, T·E] for the episode that may start after each move


def ramp_at(update: int, settings: Settings) -> float:
    """The first update has `lambda_start`, and the one after `lambda_ramp` more has λ."""
    return min((update - 1) / settings.lambda_ramp, 1.0)


class Regimes:
    def __init__(self, settings: Settings, seeds: Sequence[int], device: str) -> None:
        self._settings = settings
        self._seeds = seeds
        self._device = device
        self.carried: list[Tensor] = []  # from one update to the next: the place [P, E] of each running episode
        if settings.basin_redraw == EACH_EPISODE:
            self.carried.append(self._uniforms(0, settings.batch_envs))

    def for_update(self, update: int) -> RegimeDraws:
        redraw = self._settings.basin_redraw
        if redraw == NEVER:
            places = torch.zeros(len(self._seeds), 1, device=self._device)
        elif redraw == EACH_EPISODE:
            places = self._uniforms(update, self._settings.samples)
        else:
            places = self._uniforms((update - 1) // int(redraw), 1)
        return RegimeDraws(torch.full((), ramp_at(update, self._settings), device=self._device), places)

    def places(self, draws: RegimeDraws, ended: Tensor) -> Tensor | None:
        """The basin's place for each move of a rollout, or None if it is never redrawn. Call it once for each."""
        if self._settings.basin_redraw == NEVER:
            return None
        if self._settings.basin_redraw != EACH_EPISODE:
            return draws.places
        envs = self._settings.batch_envs
        (running,) = self.carried
        by_step = [running]
        for restarts, drawn in zip(split_steps(ended, envs), split_steps(draws.places, envs)):
            by_step.append(torch.where(restarts, drawn, by_step[-1]))
        places = join_steps(*by_step[:-1])
        running.copy_(by_step[-1])
        return places

    def _uniforms(self, number: int, count: int) -> Tensor:
        by_seed = {
            seed: np.random.default_rng([seed, number, _STREAM]).random(count, np.float32) for seed in set(self._seeds)
        }
        return torch.from_numpy(np.stack([by_seed[seed] for seed in self._seeds])).to(self._device)
