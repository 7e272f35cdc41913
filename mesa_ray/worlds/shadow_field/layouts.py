"""Where an episode seed puts the start and the goal."""

import numpy as np
import torch
from torch import Tensor

from mesa_ray.worlds.seeds import Seeds, uniforms


def _polar(radius: np.ndarray, turns: np.ndarray) -> np.ndarray:
    return radius * np.stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)])


def disk_point(u: np.ndarray) -> np.ndarray:
    """[2, seed]: a point in the disk of radius 3, from two rows of uniforms."""
    return _polar(3 * np.sqrt(u[0]), u[1])


def layouts(seeds: Seeds, dtype: torch.dtype = torch.float32) -> Tensor:
    """[2, 2, seed]: the start and the goal of each episode seed."""
    seeds = np.asarray(seeds)
    layout = np.empty((2, 2, len(seeds)))
    pending = np.arange(len(seeds))
    drawn = 0
    while len(pending):
        u = uniforms(seeds[pending], "initial-conditions", 4, skip=drawn)
        start = _polar(np.sqrt(4 + 12 * u[0]), u[1])
        goal = disk_point(u[2:])
        layout[..., pending] = start, goal
        pending = pending[np.hypot(*(start - goal)) <= 1]
        drawn += 4
    return torch.from_numpy(layout).to(dtype)
