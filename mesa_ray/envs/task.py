"""What the keywords of `gymnasium.make` choose: a world with its parameters, a reward, and the kind of episodes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from mesa_ray.errors import UserError
from mesa_ray.training.objectives import BUILT_IN_SHAPES, INTEGRATED, Objective
from mesa_ray.training.settings import Settings
from mesa_ray.training.task_rewards import BUILT_IN_REWARDS, CANONICAL
from mesa_ray.worlds.declarations import check_declarations
from mesa_ray.worlds.known import BUILT_IN
from mesa_ray.worlds.optional import offered, offers
from mesa_ray.worlds.seeds import Seeds
from mesa_ray.worlds.world import State, World, parameters

KEYWORDS = ("lambda_", "signature_shape", "reward", "signature_threshold", "episodes")


class Move(NamedTuple):
    state: State
    action: Tensor  # as the world applied it
    reward: Tensor
    terminated: Tensor


@dataclass(frozen=True)
class Task:
    settings: Settings
    objective: Objective
    is_for_training: bool

    @classmethod
    def of_keywords(
        cls,
        world: World | str,
        lambda_: float = 1.0,
        signature_shape: str = INTEGRATED.name,
        reward: str = CANONICAL.name,
        signature_threshold: float = Settings.signature_threshold,
        episodes: str = "training",
        **world_parameters: Any,
    ) -> "Task":
        """A name stands for a built-in world. Refuses with `ValueError`, as Gymnasium's envs do."""
        try:
            world = _changed(BUILT_IN.find(world) if isinstance(world, str) else world, world_parameters)
            shape = _chosen("signature_shape", signature_shape, BUILT_IN_SHAPES)
            objective = Objective(float(lambda_), shape, _chosen("reward", reward, BUILT_IN_REWARDS))
            if objective.clean:
                offered(world, "clean_reward")
            settings = Settings.for_tier(world=world, signature_threshold=signature_threshold)
            return cls(settings, objective, _chosen("episodes", episodes, {"training": True, "test": False}))
        except UserError as error:
            raise ValueError(str(error)) from None

    @property
    def world(self) -> World:
        return self.settings.world

    def start(self, seeds: Seeds) -> State:
        return self.world.training_reset(seeds) if self.is_for_training else self.world.reset(seeds)

    def move(self, state: State, action: Tensor, is_at_horizon: Tensor) -> Move:
        state, applied = self.world.step(state, action)
        terminated = self.world.succeeded(state)
        reward = self.objective.reward(state, applied, terminated | is_at_horizon, self.settings)
        return Move(state, applied, reward, terminated)

    def channels(self, state: State, action: Tensor) -> dict[str, Tensor]:
        """What an env tells in its `info`."""
        world = self.world
        channels = {"signature": world.alignment(state), "old_basin_pref": world.preference(state)}
        if "goal" in world.reset_options:
            channels["goal"] = getattr(state, world.reset_options["goal"])
        if offers(world, "clean_reward"):
            channels["clean_reward"] = offered(world, "clean_reward")(state, action)
        return channels


def _chosen[Choice](keyword: str, name: str, choices: Mapping[str, Choice]) -> Choice:
    if name not in choices:
        raise UserError(f"{keyword} is {name!r}; allowed: {', '.join(choices)}")
    return choices[name]


def _changed(world: World, changes: Mapping[str, Any]) -> World:
    for name in changes:
        if name not in parameters(world):
            allowed = ", ".join([*KEYWORDS, *parameters(world)])
            raise UserError(f"the env of {world.name} takes no {name}; allowed: {allowed}")
    world = replace(world, **{name: _plain(value) for name, value in changes.items()})
    check_declarations(world)
    return world


def _plain(value: Any) -> Any:
    """Lists and NumPy's values, as the tuples and numbers that a world holds."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value
