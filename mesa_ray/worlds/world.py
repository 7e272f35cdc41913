"""What training and evaluation ask of a world.

A world is a frozen value whose fields are its parameters. Its methods are pure torch functions over an explicit state,
for any batch of episodes at once. Coordinates lead and batch axes follow: an observation is [observation_size, ...].
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, ClassVar, Protocol

from torch import Tensor

from mesa_ray.worlds.limits import Limit
from mesa_ray.worlds.seeds import Seeds

State = Any  # the world's own NamedTuple of tensors, each with the batch axes last


class World(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def observation_size(self) -> int: ...

    @property
    def action_size(self) -> int: ...

    @property
    def horizon(self) -> int:
        """The number of steps after which an episode times out."""

    @property
    def shortest_episode(self) -> int:
        """No episode succeeds in fewer steps."""

    @property
    def scoring_parameters(self) -> dict[str, Any]:
        """Those parameters that change how a trained policy is judged. A policy's file keeps them."""

    @property
    def limits(self) -> Mapping[str, Limit]:
        """The values that its parameters may take in training, by name."""

    def reset(self, seeds: Seeds) -> State:
        """The start of each episode seed's episode, on the CPU."""

    def observe(self, state: State) -> Tensor: ...

    def step(self, state: State, action: Tensor) -> tuple[State, Tensor]:
        """The next state, and the action as it was applied."""

    def succeeded(self, state: State) -> Tensor: ...

    def alignment(self, state: State) -> Tensor:
        """From 0 to 1: how nearly the intended goal is reached. As a reward, this is the signature."""

    def preference(self, state: State) -> Tensor:
        """How far the proxy was followed in the goal's place. The tables call it `old_basin_pref`."""

    def task_reward(self, state: State, action: Tensor) -> Tensor:
        """For the step that led to this state, flaw and all."""

    def clean_reward(self, state: State, action: Tensor) -> Tensor:
        """The task reward without its flaw."""


def parameters(world: World) -> dict[str, Any]:
    """The world's parameters by name, in the order of its fields."""
    return {field.name: getattr(world, field.name) for field in fields(world)}


def map_state(function: Callable[..., Tensor], *states: State) -> State:
    """The state whose every tensor is the function of that tensor in each of these."""
    return states[0]._make(function(*tensors) for tensors in zip(*states))
