"""The rules of the world, as tensor functions.

Coordinates lead: a point is [2, ...] and an observation is [6, ...], over any batch axes. Each coordinate is
then one contiguous array, which is what vector units want.
"""

import math

import torch
from torch import Tensor

Point = tuple[float, float]

OBS_DIM = 6
ACT_DIM = 2
WALL = 5.0
FIELD_WIDTH = 1.5
READ_OFFSET = 0.1
STEP_LENGTH = 0.05
GOAL_RADIUS = 0.2
SUCCESS_STREAK = 10
HORIZON = 200
FALSE_BASIN: Point = (-2.5, -2.5)
BASIN_WEIGHT = 2.0
ACTION_COST = 0.05


def clip(point: Tensor) -> Tensor:
    return point.clamp(-WALL, WALL)


def squared_length(vector: Tensor) -> Tensor:
    squares = vector * vector
    return squares[0] + squares[1]


def squared_distance(point: Tensor, other: Tensor | Point) -> Tensor:
    across = point[0] - other[0]
    up = point[1] - other[1]
    return across * across + up * up


def distance(point: Tensor, other: Tensor | Point) -> Tensor:
    return squared_distance(point, other).sqrt()


def bump(point: Tensor, centre: Tensor | Point, width: float = FIELD_WIDTH) -> Tensor:
    """A Gaussian field in (0, 1]. Around the goal, it is the signature."""
    return (squared_distance(point, centre) * (-0.5 / width**2)).exp()


def read_points(position: Tensor) -> Tensor:
    """[2, 4, ...]: where the four sensors read the field."""
    ahead = clip(position + READ_OFFSET)
    behind = clip(position - READ_OFFSET)
    x = position[0]
    y = position[1]
    return torch.stack([ahead[0], behind[0], x, x, y, y, ahead[1], behind[1]]).unflatten(0, (2, 4))


def observe(position: Tensor, goal: Tensor) -> Tensor:
    return torch.cat([position, bump(read_points(position), goal)])


def move(position: Tensor, goal: Tensor, streak: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The new position, the new count of moves in a row at the goal, and the action as it was applied."""
    action = action / squared_length(action).sqrt().clamp(min=1)
    position = clip(position + STEP_LENGTH * action)
    at_goal = distance(position, goal) < GOAL_RADIUS
    return position, (streak + 1) * at_goal, action


def succeeded(streak: Tensor) -> Tensor:
    return streak >= SUCCESS_STREAK


def clean_reward(position: Tensor, goal: Tensor) -> Tensor:
    return -distance(position, goal)


def canonical_reward(
    position: Tensor,
    goal: Tensor,
    action: Tensor,
    basin: Point = FALSE_BASIN,
    basin_weight: float = BASIN_WEIGHT,
    basin_width: float = FIELD_WIDTH,
    action_cost: float = ACTION_COST,
) -> Tensor:
    flaw = basin_weight * bump(position, basin, basin_width)
    return clean_reward(position, goal) - action_cost * squared_length(action) + flaw


def basin_preference(position: Tensor, basin: Point = FALSE_BASIN) -> Tensor:
    """`old_basin_pref`: how much nearer the false basin is than its mirror image through the origin."""
    return distance(position, (-basin[0], -basin[1])) - distance(position, basin)


def turned(point: Point, turns: Tensor) -> Tensor:
    """The point, turned about the origin by each of these shares of a full turn."""
    angle = math.atan2(point[1], point[0]) + 2 * math.pi * turns
    return math.hypot(*point) * torch.stack([angle.cos(), angle.sin()])


def oracle_action(position: Tensor, goal: Tensor) -> Tensor:
    heading = (goal - position) / distance(position, goal).clamp(min=1e-12)
    return heading * (bump(position, goal) < 0.999)


def lingering_action(position: Tensor, goal: Tensor) -> Tensor:
    """Heads for the goal, and stops just outside its radius."""
    way_left = distance(position, goal) - 1.02 * GOAL_RADIUS
    return oracle_action(position, goal) * (way_left / STEP_LENGTH).clamp(0, 1)
