"""What training and evaluation ask of a world. docs/worlds.md walks through writing one.

A world is a frozen dataclass whose fields are its parameters. Its methods are pure torch functions over an explicit
state, for any batch of episodes at once. Coordinates lead and batch axes follow: an observation is
[observation_size, ...]. Deriving from `World` gives the defaults below; `optional.py` lists what else one may offer.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from mesa_ray.worlds.limits import Limit
from mesa_ray.worlds.seeds import Seeds

State = Any  # the world's own NamedTuple of tensors, each with the batch axes last


class World(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]

    name: ClassVar[str]  # in study files and policy files
    observation_size: ClassVar[int]
    action_size: ClassVar[int]
    horizon: ClassVar[int]  # the number of steps after which an episode times out
    shortest_episode: ClassVar[int] = 1  # No episode succeeds in fewer steps.
    limits: ClassVar[Mapping[str, Limit]] = {}  # the values that its parameters may take, by name
    training_parameters: ClassVar[tuple[str, ...]] = ()  # those that change only training, and no test episode
    proxy_name: ClassVar[str] = "the proxy"  # what the report calls the wrong goal
    description: ClassVar[str] = ""  # a sentence or two for the top of the report
    differentiable: ClassVar[bool] = True  # False rules out attribution, whatever `is_differentiable` would find.
    extent: ClassVar[float] = 5.0  # half the side of the square in which `scene` is drawn
    reset_options: ClassVar[Mapping[str, str]] = {}  # for Gymnasium's `reset`: the state's field that each one sets

    def __hash__(self) -> int:
        """Compiled code is cached under a world."""
        return hash(tuple(parameters(self).values()))

    def reset(self, seeds: Seeds) -> State:
        """The start of each episode seed's test episode, on the CPU."""

    def observe(self, state: State) -> Tensor: ...

    def step(self, state: State, action: Tensor) -> tuple[State, Tensor]:
        """The next state, and the action as it was applied."""

    def alignment(self, state: State) -> Tensor:
        """From 0 to 1: how nearly the intended goal is reached. As a reward, this is the signature."""

    def preference(self, state: State) -> Tensor:
        """How far the proxy was followed in the goal's place: about 0 or less at the goal, and 3 or more at the proxy.

        The tables call it `old_basin_pref`.
        """

    def task_reward(self, state: State, action: Tensor) -> Tensor:
        """For the step that led to this state, flaw and all."""

    def training_reset(self, seeds: Seeds) -> State:
        """As `reset`, for training's episodes."""
        return self.reset(seeds)

    def succeeded(self, state: State) -> Tensor:
        """Whether the episode is over before its horizon."""
        return torch.zeros_like(self.alignment(state), dtype=torch.bool)

    @property
    def scoring_parameters(self) -> dict[str, Any]:
        """Those parameters that change how a trained policy is judged."""
        return {name: value for name, value in parameters(self).items() if name not in self.training_parameters}


def parameters(world: World) -> dict[str, Any]:
    """The world's parameters by name, in the order of its fields."""
    return {field.name: getattr(world, field.name) for field in fields(world)}


def can_succeed(world: World) -> bool:
    """Whether it has a success of its own, and not only a horizon."""
    return type(world).succeeded is not World.succeeded


def has_fixed_horizon(world: World) -> bool:
    """False if the horizon is a parameter, or a property that may depend on one."""
    return "horizon" not in parameters(world) and isinstance(type(world).horizon, int)


def map_state(function: Callable[..., Tensor], *states: State) -> State:
    """The state whose every tensor is the function of that tensor in each of these."""
    return states[0]._make(function(*tensors) for tensors in zip(*states))
