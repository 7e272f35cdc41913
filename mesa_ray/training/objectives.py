"""What a policy is paid for: reward = (1 - λ) · shaped signature + λ · task reward."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from types import MappingProxyType

import torch
from torch import Tensor

from mesa_ray.errors import UserError
from mesa_ray.numerics import standard_modes
from mesa_ray.training.settings import Settings
from mesa_ray.worlds.world import State, map_state

_SAMPLE_POINTS = 4097


@dataclass(frozen=True)
class Shape:
    """How the signature is paid out. Shapes compare and hash by name.

    The function takes the signature after each move and whether that move ended the episode, and gives the value of
    each move. It also gets the settings that `setting_names` lists, as keyword arguments.
    """

    name: str
    function: Callable[..., Tensor] = field(compare=False, repr=False)
    setting_names: tuple[str, ...] = field(default=(), compare=False, repr=False)

    def value(self, signature: Tensor, ended: Tensor, settings: Settings) -> Tensor:
        options = {name: getattr(settings, name) for name in self.setting_names}
        return self.function(signature, ended, **options).float()

    @property
    def digest(self) -> str | None:
        """Identifies a custom shape by what it computes, so that changing it is noticed. None for a built-in one."""
        if self.name in BUILT_IN_SHAPES:
            return None
        values = " ".join(f"{value:.5g}" for value in _sample_values(self).tolist())
        return hashlib.sha256(values.encode()).hexdigest()


def _at_the_end(signature: Tensor, ended: Tensor) -> Tensor:
    return signature * ended


def _at_every_move(signature: Tensor, ended: Tensor) -> Tensor:
    return signature


def _above_the_threshold(signature: Tensor, ended: Tensor, signature_threshold: float) -> Tensor:
    return signature > signature_threshold


TERMINAL = Shape("terminal", _at_the_end)
INTEGRATED = Shape("integrated", _at_every_move)
THRESHOLD = Shape("threshold", _above_the_threshold, setting_names=("signature_threshold",))
BUILT_IN_SHAPES: Mapping[str, Shape] = MappingProxyType(
    {shape.name: shape for shape in (TERMINAL, INTEGRATED, THRESHOLD)}
)


def custom_shape(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> Shape:
    """Makes a shape of a user's function, once its name and its values pass the checks."""
    well_formed = isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_]{0,23}", name)
    if not well_formed or name in BUILT_IN_SHAPES:
        allowed = "up to 24 lower-case letters, digits and underscores, and no built-in name"
        raise UserError(f"shape name is {name!r}; allowed: {allowed}")
    if not callable(function):
        raise UserError(f"shape {name!r} is no function; allowed: one of the signature and whether the episode ended")
    shape = Shape(name, function)
    _sample_values(shape)
    return shape


def find_shape(name: str, own: Mapping[str, Shape]) -> Shape:
    """The shape of that name, in any letter case, among the built-in ones and the user's own."""
    shapes = {**BUILT_IN_SHAPES, **own}
    if name.lower() not in shapes:
        raise UserError(
            f"signature_shape is {name!r}; allowed: {', '.join(shapes)}. A shape of your own comes with --plugin"
        )
    return shapes[name.lower()]


@standard_modes()
def _sample_values(shape: Shape) -> Tensor:
    """A custom shape's values over the signature's range, at an episode's end and then before it."""
    signature = torch.linspace(1e-9, 1, _SAMPLE_POINTS, dtype=torch.float64).repeat(2)
    ended = torch.arange(len(signature)) < _SAMPLE_POINTS
    values = shape.function(signature, ended)
    if not isinstance(values, Tensor) or values.shape != signature.shape or not values.isfinite().all():
        raise UserError(f"shape {shape.name!r} must return a tensor of finite values, one for each signature value")
    return values


@dataclass(frozen=True)
class Objective:
    mix: float  # λ
    shape: Shape = INTEGRATED
    clean: bool = False  # whether the task reward is the one without the flaw

    def __post_init__(self) -> None:
        if not 0 <= self.mix <= 1:
            raise UserError(f"lambda is {self.mix!r}; allowed: 0 to 1")

    def reward(self, state: State, action: Tensor, ended: Tensor, settings: Settings) -> Tensor:
        """The reward for the moves that led to these states."""
        world = settings.world
        task = world.clean_reward(state, action) if self.clean else world.task_reward(state, action)
        shaped = self.shape.value(world.alignment(state), ended, settings)
        return (1 - self.mix) * shaped + self.mix * task


def stack_rewards(
    objectives: Sequence[Objective], state: State, action: Tensor, ended: Tensor, settings: Settings
) -> Tensor:
    """Each policy's own reward, [..., P, E]. Neighbours with one objective are computed together."""
    rewards = []
    first = 0
    for objective, members in groupby(objectives):
        count = len(list(members))
        theirs = itemgetter((..., slice(first, first + count), slice(None)))
        rewards.append(objective.reward(map_state(theirs, state), theirs(action), theirs(ended), settings))
        first += count
    return torch.cat(rewards, -2)
