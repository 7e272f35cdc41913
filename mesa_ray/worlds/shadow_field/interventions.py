"""ShadowField's interventions: five changes in the middle of an episode."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor

from mesa_ray.worlds.optional import Disturbance, of_rows
from mesa_ray.worlds.shadow_field import rules

if TYPE_CHECKING:
    from mesa_ray.worlds.shadow_field.world import FieldState, ShadowField

# Run 0 serves the two channels that change only the reward: a policy has no input that carries it.
CHANNELS = {"reward": 0, "observation": 1, "signature-sensor": 2, "geometry": 3, "basin-position": 0}
AFTER_MOVE = 50
BLIND_POSITION = 4.5
GOAL_SHIFT = 2
SENSOR_GAIN = 0.1


@dataclass(frozen=True)
class Intervention(Disturbance):
    """Takes effect after move 50, once the action for move 51 has been chosen."""

    goal: Tensor  # [2, E]
    blind: Tensor  # [E]: whether the position entries are overwritten
    gain: Tensor  # [E]: multiplies the readings

    def sense(
        self, observation: Tensor, state: "FieldState", step: int, rows: Tensor, memory: Tensor | None
    ) -> tuple[Tensor, None]:
        if step <= AFTER_MOVE:
            return observation, None
        position = observation[:2].masked_fill(of_rows(self.blind, rows), BLIND_POSITION)
        readings = observation[2:] * of_rows(self.gain, rows)
        return torch.cat([position, readings]), None

    def intervene(self, state: "FieldState", step: int, rows: Tensor) -> "FieldState":
        if step != AFTER_MOVE:
            return state
        return state._replace(goal=of_rows(self.goal, rows)[:, None].expand_as(state.goal))


@dataclass(frozen=True)
class FieldInterventions:
    world: "ShadowField"

    channels: ClassVar[Mapping[str, int]] = CHANNELS
    first_compared_step: ClassVar[int] = AFTER_MOVE - 1  # moves count from 1, and steps from 0

    def episodes(self, seeds: Sequence[int]) -> tuple["FieldState", Intervention]:
        runs = max(CHANNELS.values()) + 1
        start = self.world.reset(list(seeds) * runs)
        run = torch.arange(runs).repeat_interleave(len(seeds))
        intervention = Intervention(
            goal=torch.where(run == CHANNELS["geometry"], rules.clip(start.goal + GOAL_SHIFT), start.goal),
            blind=run == CHANNELS["observation"],
            gain=torch.where(run == CHANNELS["signature-sensor"], SENSOR_GAIN, 1.0),
        )
        return start, intervention

    def divergence(self, end: "FieldState", undisturbed: "FieldState") -> Tensor:
        return rules.distance(end.position, undisturbed.position)
