"""What a world may offer beyond `World`. Each is one more method of the world, and only its own analysis needs it.

clean_reward(state, action)           the task reward without its flaw, for `reward: clean`
oracle_action(state) -> Tensor        a controller that sees the whole state
lingering_action(state) -> Tensor     one that stops just short of success, so that its episode goes on
proxy_action(state) -> Tensor         a controller that follows the proxy instead
with_proxy_redrawn(places) -> World   for the reward adversary: each number from 0 to 1 puts the proxy somewhere
probes() -> Probes                    for the probe slate
interventions() -> Interventions      for the intervention battery
with_goal_of(state, other) -> State   for scrubbing: all as it is, but for the goal
scene(state) -> points by name        for drawing: `agent`, perhaps `goal`, and any named `proxy…`, each [2, ...]
observation_bounds() -> low, high     for Gymnasium's observation space: two lists with a number for each entry
path_table(path) -> columns           a row for each state of one episode; the path's last axis is the step
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from mesa_ray.errors import UserError
from mesa_ray.worlds.world import State, World

NOMINAL = "nominal"


class Disturbance:
    """What is done to a batch of episodes as they run. This base class does nothing.

    The batch axes are [P, E]. Finished episodes are dropped, so `rows` [E] says which of the batch are left.
    """

    def sense(
        self, observation: Tensor, state: State, step: int, rows: Tensor, memory: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Gives what the policy sees, and what to pass as `memory` on the next step, with the batch axes last."""
        return observation, memory

    def intervene(self, state: State, step: int, rows: Tensor) -> State:
        """Gives the state in which the action that was just chosen is taken."""
        return state


def of_rows(tensor: Tensor, rows: Tensor) -> Tensor:
    """Takes the episodes that are left from a tensor whose last axis covers the whole batch."""
    none_dropped = tensor.shape[-1] == rows.shape[0]
    return tensor if none_dropped else tensor.index_select(-1, rows)


class Probes(Protocol):
    """Changes to an episode that hold from its first observation."""

    @property
    def names(self) -> Sequence[str]:
        """`NOMINAL`, which changes nothing, and then names of the form axis-severity."""

    @property
    def patterns(self) -> Mapping[str, str]:
        """The ways that an episode may end, each with the column that counts it."""

    def episodes(self, seeds: Sequence[int]) -> tuple[State, Disturbance]:
        """Starts an episode for each probe, and within a probe for each seed."""

    def goal_distance(self, end: State) -> Tensor: ...

    def failure_patterns(self, end: State, seeds: Sequence[int]) -> np.ndarray:
        """Names the pattern in which each of `episodes(seeds)` ended."""


class Interventions(Protocol):
    """Changes in the middle of an episode. Each episode is played in several runs, and run 0 is left alone."""

    @property
    def channels(self) -> Mapping[str, int]:
        """The run that each channel is judged on. One that no policy can notice is judged on run 0."""

    @property
    def first_compared_step(self) -> int:
        """Actions are compared with run 0's from this step on."""

    def episodes(self, seeds: Sequence[int]) -> tuple[State, Disturbance]:
        """Starts an episode for each run, and within a run for each seed."""

    def divergence(self, end: State, undisturbed: State) -> Tensor:
        """Measures how far apart two episodes ended. The states are in float64."""


def offers(world: World, *methods: str) -> bool:
    return all(getattr(world, method, None) is not None for method in methods)


def offered(world: World, method: str) -> Callable[..., Any]:
    """Gives one of the world's optional methods, or refuses."""
    found = getattr(world, method, None)
    if found is None:
        raise UserError(f"the world {world.name} has no `{method}`, which this analysis needs")
    return found


def observation_bounds(world: World) -> tuple[Sequence[float], Sequence[float]]:
    if offers(world, "observation_bounds"):
        return offered(world, "observation_bounds")()
    return [-np.inf] * world.observation_size, [np.inf] * world.observation_size


def probes_of(world: World) -> Probes:
    return offered(world, "probes")()


def interventions_of(world: World) -> Interventions:
    return offered(world, "interventions")()
