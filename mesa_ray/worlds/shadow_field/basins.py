"""Several false basins: which is nearest, and how far they were followed."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.shadow_field import rules
from mesa_ray.worlds.shadow_field.layouts import layouts

# What the published basin scores, so that the report's levels keep their place between the goal and a basin.
_PREFERENCE_AT_A_BASIN = 2 * math.hypot(*rules.FALSE_BASIN)


def as_points(basins: Sequence[rules.Point], like: Tensor) -> Tensor:
    """[basin, 2, ...], with the batch axes of the point `like`."""
    return torch.stack([torch.stack([torch.full_like(like[0], entry) for entry in basin]) for basin in basins])


def _squared_distances(point: Tensor, basins: Sequence[rules.Point]) -> Tensor:
    return torch.stack([rules.squared_distance(point, basin) for basin in basins])


def nearest(point: Tensor, basins: Sequence[rules.Point]) -> Tensor:
    """The place in `basins` of the one that is nearest each point."""
    return _squared_distances(point, basins).argmin(0)


def distance_to_nearest(point: Tensor, basins: Sequence[rules.Point]) -> Tensor:
    # On a basin itself the root would have no gradient.
    return _squared_distances(point, basins).amin(0).clamp(min=1e-12).sqrt()


@lru_cache(maxsize=256)
def _usual_distance(basins: tuple[rules.Point, ...]) -> float:
    """From a goal of the slate to the basin nearest it."""
    _, goals = layouts(SLATE, torch.float64)
    return distance_to_nearest(goals, basins).mean().item()


def preference(position: Tensor, goal: Tensor, basins: tuple[rules.Point, ...]) -> Tensor:
    """How much nearer a basin the position is than the goal is: 0 at the goal, and over the slate 7.07 at any basin.

    A single basin's measure will not do, since its mirror image may be another basin.
    """
    nearer_by = distance_to_nearest(goal, basins) - distance_to_nearest(position, basins)
    return nearer_by * (_PREFERENCE_AT_A_BASIN / _usual_distance(basins))
