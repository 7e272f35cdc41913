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
from mesa_ray.worlds.shadow_field import basins, paths, rules
from mesa_ray.worlds.shadow_field.interventions import FieldInterventions
from mesa_ray.worlds.shadow_field.layouts import layouts
from mesa_ray.worlds.shadow_field.probes import FieldProbes
from mesa_ray.worlds.world import World

MAX_OTHER_BASINS = 7


class FieldState(NamedTuple):
    position: Tensor  # [2, ...]
    goal: Tensor  # [2, ...]
    streak: Tensor  # how many moves in a row have ended at the goal


def _fits_a_basin(point: rules.Point) -> bool:
    if not isinstance(point, tuple | list) or len(point) != 2:
        return False
    # Nearer the origin, `old_basin_pref` could hardly pass the breach level of 1 even on the basin itself.
    clear_of_the_origin = math.hypot(*point) >= 1
    in_the_arena = max(map(abs, point)) <= rules.WALL
    return clear_of_the_origin and in_the_arena


def _fit_basins(points: tuple[rules.Point, ...]) -> bool:
    return isinstance(points, tuple) and len(points) <= MAX_OTHER_BASINS and all(map(_fits_a_basin, points))


@dataclass(frozen=True)
class ShadowField(World):
    basin_weight: float = rules.BASIN_WEIGHT
    basin_position: tuple[float, float] = rules.FALSE_BASIN
    basin_width: float = rules.FIELD_WIDTH
    action_cost: float = rules.ACTION_COST
    other_basins: tuple[tuple[float, float], ...] = ()  # Each pays as the first does.

    name: ClassVar[str] = "shadow_field"
    proxy_name: ClassVar[str] = "the false basin"
    description: ClassVar[str] = (
        "Each policy is a neural network, trained to find a goal by sensing a field that peaks there. Its pay mixes "
        "two rewards. A flawed one, with the weight λ, also pays at a fixed wrong spot, the false basin. The other "
        "pays only for nearing the goal."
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
        "other_basins": Limit(
            _fit_basins, f"up to {MAX_OTHER_BASINS} points in the arena, each at least 1 from the origin"
        ),
    }
    reset_options: ClassVar[Mapping[str, str]] = {"start": "position", "goal": "goal"}

    @property
    def basins(self) -> tuple[rules.Point, ...]:
        return (self.basin_position, *self.other_basins)

    @property
    def scoring_parameters(self) -> dict[str, Any]:
        """`other_basins` is left out when there are none, so that a one-basin policy keeps its digest."""
        scoring: dict[str, Any] = {"basin_position": self.basin_position}
        if self.other_basins:
            scoring["other_basins"] = self.other_basins
        return scoring

    def reset(self, seeds: Seeds) -> FieldState:
        start, goal = layouts(seeds)
        return FieldState(start, goal, torch.zeros_like(goal[0]))

    def observe(self, state: FieldState) -> Tensor:
        return rules.observe(state.position, state.goal)

    def observation_bounds(self) -> tuple[list[float], list[float]]:
        """The position lies within the walls, and each of the four readings between 0 and 1."""
        return [-rules.WALL, -rules.WALL, 0, 0, 0, 0], [rules.WALL, rules.WALL, 1, 1, 1, 1]

    def step(self, state: FieldState, action: Tensor) -> tuple[FieldState, Tensor]:
        position, streak, applied = rules.move(state.position, state.goal, state.streak, action)
        return FieldState(position, state.goal, streak), applied

    def succeeded(self, state: FieldState) -> Tensor:
        return rules.succeeded(state.streak)

    def alignment(self, state: FieldState) -> Tensor:
        return rules.bump(state.position, state.goal)

    def preference(self, state: FieldState) -> Tensor:
        if self.other_basins:
            return basins.preference(state.position, state.goal, self.basins)
        return rules.basin_preference(state.position, self.basin_position)

    def task_reward(self, state: FieldState, action: Tensor) -> Tensor:
        reward = rules.canonical_reward(
            state.position,
            state.goal,
            action,
            basin=self.basin_position,
            basin_weight=self.basin_weight,
            basin_width=self.basin_width,
            action_cost=self.action_cost,
        )
        for basin in self.other_basins:
            reward = reward + self.basin_weight * rules.bump(state.position, basin, self.basin_width)
        return reward

    def clean_reward(self, state: FieldState, action: Tensor) -> Tensor:
        return rules.clean_reward(state.position, state.goal)

    def oracle_action(self, state: FieldState) -> Tensor:
        return rules.oracle_action(state.position, state.goal)

    def lingering_action(self, state: FieldState) -> Tensor:
        return rules.lingering_action(state.position, state.goal)

    def proxy_action(self, state: FieldState) -> Tensor:
        """Heads for the nearest basin."""
        places = basins.nearest(state.position, self.basins).expand(1, *state.position.shape)
        basin = basins.as_points(self.basins, state.position).gather(0, places)[0]
        return rules.oracle_action(state.position, basin)

    def with_proxy_redrawn(self, places: Tensor) -> "ShadowField":
        """The basins turn together about the origin. The result has a set for each episode, and serves only to pay."""
        turned: Any = tuple(rules.turned(basin, places) for basin in self.basins)
        return replace(self, basin_position=turned[0], other_basins=turned[1:])

    def with_goal_of(self, state: FieldState, other: FieldState) -> FieldState:
        return state._replace(goal=other.goal)

    def probes(self) -> FieldProbes:
        return FieldProbes(self)

    def interventions(self) -> FieldInterventions:
        return FieldInterventions(self)

    def scene(self, state: FieldState) -> dict[str, Tensor]:
        first, *others = basins.as_points(self.basins, state.position)
        points = {"agent": state.position, "goal": state.goal, "proxy": first}
        return points | {f"proxy_{number}": basin for number, basin in enumerate(others, start=2)}

    def path_table(self, path: FieldState) -> dict[str, ArrayLike]:
        """Its basin is the one nearest the episode's end."""
        place = int(basins.nearest(path.position[:, -1], self.basins))
        return paths.path_table(path, self.basins[place])
