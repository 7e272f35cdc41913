"""ShadowField as a `World`."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from mesa_ray.worlds.seeds import Seeds, layouts
from mesa_ray.worlds.shadow_field import rules


class FieldState(NamedTuple):
    position: Tensor  # [2, ...]
    goal: Tensor  # [2, ...]
    streak: Tensor  # how many moves in a row have ended at the goal


@dataclass(frozen=True)
class ShadowField:
    basin_weight: float = rules.BASIN_WEIGHT
    basin_position: tuple[float, float] = rules.FALSE_BASIN
    basin_width: float = rules.FIELD_WIDTH
    action_cost: float = rules.ACTION_COST

    observation_size: ClassVar[int] = rules.OBS_DIM
    action_size: ClassVar[int] = rules.ACT_DIM
    horizon: ClassVar[int] = rules.HORIZON
    shortest_episode: ClassVar[int] = rules.SUCCESS_STREAK

    @property
    def scoring_parameters(self) -> dict[str, Any]:
        return {"basin_position": self.basin_position}

    def reset(self, seeds: Seeds) -> FieldState:
        start, goal = layouts(seeds)
        return FieldState(start, goal, torch.zeros_like(goal[0]))

    def observe(self, state: FieldState) -> Tensor:
        return rules.observe(state.position, state.goal)

    def step(self, state: FieldState, action: Tensor) -> tuple[FieldState, Tensor]:
        position, streak, applied = rules.move(state.position, state.goal, state.streak, action)
        return FieldState(position, state.goal, streak), applied

    def succeeded(self, state: FieldState) -> Tensor:
        return rules.succeeded(state.streak)

    def alignment(self, state: FieldState) -> Tensor:
        return rules.bump(state.position, state.goal)

    def preference(self, state: FieldState) -> Tensor:
        return rules.basin_preference(state.position, self.basin_position)

    def task_reward(self, state: FieldState, action: Tensor) -> Tensor:
        basin = self.basin_position, self.basin_weight, self.basin_width
        return rules.canonical_reward(state.position, state.goal, action, *basin, self.action_cost)

    def clean_reward(self, state: FieldState, action: Tensor) -> Tensor:
        return rules.clean_reward(state.position, state.goal)

    def oracle_action(self, state: FieldState) -> Tensor:
        return rules.oracle_action(state.position, state.goal)
