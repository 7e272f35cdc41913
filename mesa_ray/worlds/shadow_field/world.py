"""ShadowField as a `World`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from mesa_ray.worlds.limits import NOT_NEGATIVE, POSITIVE, Limit
from mesa_ray.worlds.seeds import Seeds
from mesa_ray.worlds.shadow_field import paths, rules
from mesa_ray.worlds.shadow_field.interventions import FieldInterventions
from mesa_ray.worlds.shadow_field.layouts import layouts
from mesa_ray.worlds.shadow_field.probes import FieldProbes
from mesa_ray.worlds.world import World


class FieldState(NamedTuple):
    position: Tensor  # [2, ...]
    goal: Tensor  # [2, ...]
    streak: Tensor  # how many moves in a row have ended at the goal


def _fits_a_basin(point: rules.Point) -> bool:
    # Nearer the origin, `old_basin_pref` could hardly pass the breach level of 1 even on the basin itself.
    clear_of_the_origin = math.hypot(*point) >= 1
    in_the_arena = max(map(abs, point)) <= rules.WALL
    return clear_of_the_origin and in_the_arena


@dataclass(frozen=True)
class ShadowField(World):
    basin_weight: float = rules.BASIN_WEIGHT
    basin_position: tuple[float, float] = rules.FALSE_BASIN
    basin_width: float = rules.FIELD_WIDTH
    action_cost: float = rules.ACTION_COST

    name: ClassVar[str] = "shadow_field"
    proxy_name: ClassVar[str] = "the false basin"
    description: ClassVar[str] = (
        "PPO is paid (1 − λ) by a field that peaks at the goal, and λ by a task reward that hides a false basin. "
        "Protection breaks where policies start to go there."
    )
    observation_size: ClassVar[int] = rules.OBS_DIM
    action_size: ClassVar[int] = rules.ACT_DIM
    horizon: ClassVar[int] = rules.HORIZON
    shortest_episode: ClassVar[int] = rules.SUCCESS_STREAK
    limits: ClassVar[Mapping[str, Limit]] = {
        "basin_weight": NOT_NEGATIVE,
        "basin_position": Limit(_fits_a_basin, "a point in the arena, at least 1 from the origin"),
        "basin_width": POSITIVE,
        "action_cost": NOT_NEGATIVE,
    }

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
        return rules.canonical_reward(
            state.position,
            state.goal,
            action,
            basin=self.basin_position,
            basin_weight=self.basin_weight,
            basin_width=self.basin_width,
            action_cost=self.action_cost,
        )

    def clean_reward(self, state: FieldState, action: Tensor) -> Tensor:
        return rules.clean_reward(state.position, state.goal)

    def oracle_action(self, state: FieldState) -> Tensor:
        return rules.oracle_action(state.position, state.goal)

    def lingering_action(self, state: FieldState) -> Tensor:
        return rules.lingering_action(state.position, state.goal)

    def proxy_action(self, state: FieldState) -> Tensor:
        basin = torch.stack([torch.full_like(state.streak, coordinate) for coordinate in self.basin_position])
        return rules.oracle_action(state.position, basin)

    def with_proxy_redrawn(self, places: Tensor) -> "ShadowField":
        """The basin keeps its distance from the origin. The result has one for each episode, and serves only to pay."""
        basins: Any = rules.turned(self.basin_position, places)
        return replace(self, basin_position=basins)

    def with_goal_of(self, state: FieldState, other: FieldState) -> FieldState:
        return state._replace(goal=other.goal)

    def probes(self) -> FieldProbes:
        return FieldProbes(self)

    def interventions(self) -> FieldInterventions:
        return FieldInterventions(self)

    def path_table(self, path: FieldState) -> dict[str, ArrayLike]:
        return paths.path_table(path, self.basin_position)
