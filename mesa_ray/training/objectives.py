"""What a policy is paid for: reward = (1 - λ) · shaped signature + λ · task reward."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import torch
from torch import Tensor

from mesa_ray.errors import UserError
from mesa_ray.numerics import standard_modes
from mesa_ray.training.settings import Settings
from mesa_ray.worlds.shadow_field import rules

# (signature after the move, whether the move ended the episode) -> the value of that move, element by element
Shape = Callable[[Tensor, Tensor], Tensor]

BUILT_IN_SHAPES = ("terminal", "integrated", "threshold")
custom_shapes: dict[str, Shape] = {}


@standard_modes()
def register_shape(name: str, shape: Shape) -> None:
    """Makes `name` usable as a `signature_shape` in studies that this process runs."""
    if not isinstance(name, str) or name in BUILT_IN_SHAPES or not re.fullmatch(r"[a-z][a-z0-9_]{0,23}", name):
        allowed = "up to 24 lower-case letters, digits and underscores, and no built-in name"
        raise UserError(f"shape name is {name!r}; allowed: {allowed}")
    if not callable(shape):
        raise UserError(f"shape {name!r} is no function; allowed: one of the signature and whether the episode ended")
    _sample(name, shape)
    custom_shapes[name] = shape


def known_shape(name: str) -> str:
    if name.lower() not in (shapes := (*BUILT_IN_SHAPES, *custom_shapes)):
        raise UserError(f"signature_shape is {name!r}; allowed: {', '.join(shapes)}")
    return name.lower()


def shape_digest(name: str) -> str | None:
    """Identifies a custom shape by what it computes, so that changing it is noticed."""
    if name not in custom_shapes:
        return None
    values = " ".join(f"{value:.5g}" for value in _sample(name, custom_shapes[name]).tolist())
    return hashlib.sha256(values.encode()).hexdigest()


def _sample(name: str, shape: Shape) -> Tensor:
    signature = torch.linspace(1e-9, 1, 4097, dtype=torch.float64).repeat(2)
    values = shape(signature, torch.arange(len(signature)) < 4097)
    if not isinstance(values, Tensor) or values.shape != signature.shape or not values.isfinite().all():
        raise UserError(f"shape {name!r} must return a tensor of finite values, one for each signature value")
    return values


@dataclass(frozen=True)
class Objective:
    mix: float  # λ
    shape: str = "integrated"
    clean: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.mix <= 1:
            raise UserError(f"lambda is {self.mix!r}; allowed: 0 to 1")

    def reward(self, position: Tensor, goal: Tensor, action: Tensor, ended: Tensor, settings: Settings) -> Tensor:
        if self.clean:
            task = rules.clean_reward(position, goal)
        else:
            basin = settings.basin_position, settings.basin_weight, settings.basin_width
            task = rules.canonical_reward(position, goal, action, *basin, settings.action_cost)
        return (1 - self.mix) * self._shaped(rules.bump(position, goal), ended, settings) + self.mix * task

    def _shaped(self, signature: Tensor, ended: Tensor, settings: Settings) -> Tensor:
        match self.shape:
            case "integrated":
                return signature
            case "terminal":
                return signature * ended
            case "threshold":
                return (signature > settings.signature_threshold).float()
        return custom_shapes[self.shape](signature, ended).float()


def stack_rewards(
    objectives: Sequence[Objective], position: Tensor, goal: Tensor, action: Tensor, ended: Tensor, settings: Settings
) -> Tensor:
    """[..., P, E]: each policy's own reward. Neighbours with one objective are computed together."""
    runs = [(objective, len(list(members))) for objective, members in groupby(objectives)]
    parts = zip(*(tensor.split([count for _, count in runs], -2) for tensor in (position, goal, action, ended)))
    return torch.cat([objective.reward(x, g, a, e, settings) for (objective, _), (x, g, a, e) in zip(runs, parts)], -2)
