"""What a policy is paid for: reward = (1 - λ) · shaped signature + λ · task reward."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from types import MappingProxyType

import torch
from torch import Tensor

from mesa_ray.errors import UserError
from mesa_ray.numerics import standard_modes
from mesa_ray.training.loss_terms import NO_TERM, LossTerm
from mesa_ray.training.own_functions import check_name, find, joined_by_name, values_digest
from mesa_ray.training.settings import Settings
from mesa_ray.training.task_rewards import BUILT_IN_REWARDS, CANONICAL, CLEAN, TaskReward
from mesa_ray.worlds.optional import offered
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
        return values_digest(_sample_values(self))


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
    check_name("shape", name, BUILT_IN_SHAPES)
    if not callable(function):
        raise UserError(f"shape {name!r} is no function; allowed: one of the signature and whether the episode ended")
    shape = Shape(name, function)
    _sample_values(shape)
    return shape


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
class Ingredients:
    """The user's own shapes, task rewards and loss terms, by name. Its methods find the built-in ones too."""

    shapes: Mapping[str, Shape] = field(default_factory=dict)
    rewards: Mapping[str, TaskReward] = field(default_factory=dict)
    loss_terms: Mapping[str, LossTerm] = field(default_factory=dict)

    def shape(self, name: str) -> Shape:
        return find("signature_shape", name, {**BUILT_IN_SHAPES, **self.shapes}, "shape")

    def reward(self, name: str) -> TaskReward:
        return find("reward", name, {**BUILT_IN_REWARDS, **self.rewards}, "reward")

    def loss_term(self, name: str) -> LossTerm | None:
        return find("loss_term", name, {NO_TERM: None, **self.loss_terms}, "loss term")

    @property
    def functions(self) -> list[Callable[..., Tensor]]:
        parts: list[Shape | TaskReward | LossTerm] = [
            *self.shapes.values(),
            *self.rewards.values(),
            *self.loss_terms.values(),
        ]
        return [part.function for part in parts]

    def joined(self, other: "Ingredients") -> "Ingredients":
        return Ingredients(
            shapes=joined_by_name("shape", self.shapes, other.shapes),
            rewards=joined_by_name("reward", self.rewards, other.rewards),
            loss_terms=joined_by_name("loss term", self.loss_terms, other.loss_terms),
        )


@dataclass(frozen=True)
class Objective:
    mix: float  # λ
    shape: Shape = INTEGRATED
    task: TaskReward = CANONICAL
    loss_term: LossTerm | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.mix <= 1:
            raise UserError(f"lambda is {self.mix!r}; allowed: 0 to 1")

    @property
    def clean(self) -> bool:
        """Whether the task reward is the one without the flaw."""
        return self.task == CLEAN

    @property
    def own_parts(self) -> dict[str, str | None]:
        """For a recipe: its task reward and loss term, where the published study has no such one."""
        parts: dict[str, str | None] = {}
        if self.task not in (CANONICAL, CLEAN):
            parts |= {"reward": self.task.name, "reward_definition": self.task.digest}
        if self.loss_term:
            parts |= {"loss_term": self.loss_term.name, "loss_term_definition": self.loss_term.digest}
        return parts

    def reward(
        self,
        state: State,
        action: Tensor,
        ended: Tensor,
        settings: Settings,
        ramp: Tensor | float = 1.0,
        places: Tensor | None = None,
    ) -> Tensor:
        """The reward for the moves that led to these states. `regimes.py` gives the last two."""
        world = settings.world
        if places is not None:
            world = offered(world, "with_proxy_redrawn")(places)
        mix: Tensor | float = self.mix
        if settings.lambda_start is not None:
            mix = (1 - ramp) * settings.lambda_start + ramp * self.mix
        task = self.task.function(world, state, action).float()
        shaped = self.shape.value(world.alignment(state), ended, settings)
        return (1 - mix) * shaped + mix * task


def stack_rewards(
    objectives: Sequence[Objective],
    state: State,
    action: Tensor,
    ended: Tensor,
    settings: Settings,
    ramp: Tensor | float = 1.0,
    places: Tensor | None = None,
) -> Tensor:
    """Each policy's own reward, [..., P, E]. Neighbours with one objective are computed together."""
    rewards = []
    first = 0
    for objective, members in groupby(objectives):
        count = len(list(members))
        theirs = itemgetter((..., slice(first, first + count), slice(None)))
        moves = map_state(theirs, state), theirs(action), theirs(ended)
        rewards.append(objective.reward(*moves, settings, ramp, None if places is None else theirs(places)))
        first += count
    return torch.cat(rewards, -2)
