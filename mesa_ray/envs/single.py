"""A world as a Gymnasium env of one episode."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from mesa_ray.envs.quick_step import QuickStep, quick_step, scalars_of
from mesa_ray.envs.scalar_code import Scalars
from mesa_ray.envs.vector import RENDERING, Info, Options, WorldVectorEnv, check_options, check_sizes
from mesa_ray.worlds.seeds import fresh_seeds
from mesa_ray.worlds.world import World, has_fixed_horizon


class WorldEnv(gymnasium.Env):
    """`reset(seed=s)` gives the episode of episode seed s.

    A vector env of one, which never resets itself, starts each episode. It plays it too, if there is no quick step.
    """

    metadata = RENDERING

    def __init__(self, world: World | str, render_mode: str | None = None, **keywords: Any) -> None:
        self._batch = WorldVectorEnv(world, 1, render_mode, autoreset_mode=AutoresetMode.DISABLED, **keywords)
        self.world = self._batch.world
        self.render_mode = render_mode
        self.metadata = {key: self._batch.metadata[key] for key in RENDERING}
        self.observation_space = self._batch.single_observation_space
        self.action_space = self._batch.single_action_space
        # `gymnasium.make` adds the time limit, unless that depends on the world's parameters.
        self._truncates = not has_fixed_horizon(self.world)
        self._state: Sequence[Scalars] | None = None  # for the quick step
        self._clock = 0

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_quick_step"}

    @cached_property
    def _quick_step(self) -> QuickStep | None:
        return None if self.render_mode else quick_step(self._batch.task)

    def reset(self, *, seed: int | None = None, options: Options | None = None) -> tuple[np.ndarray, Info]:
        check_options(options, allowed=list(self.world.reset_options))
        super().reset(seed=seed)
        if seed is None:
            seed = int(fresh_seeds(self.np_random, 1)[0])
        observation, info = self._batch.reset(seed=seed, options=options)
        self._state = scalars_of(self._batch.state)
        self._clock = 0
        return observation[0], _first(info)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Info]:
        if np.shape(action) != self.action_space.shape:
            raise ValueError(f"the action has shape {np.shape(action)}; allowed: {self.action_space.shape}")
        if self._state is None or self._quick_step is None:
            return self._step_on_tensors(action)
        wanted = np.asarray(action, np.float32)
        check_sizes(wanted.tolist())
        self._clock += 1
        horizon = self._batch.horizon
        self._state, observation, reward, terminated, info = self._quick_step(
            self._state, wanted, self._clock == horizon
        )
        truncated = self._truncates and self._clock >= horizon and not terminated
        return observation, reward, terminated, truncated, info

    def _step_on_tensors(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Info]:
        observation, reward, terminated, timed_out, info = self._batch.step(np.asarray(action)[None])
        truncated = self._truncates and bool(timed_out[0])
        return observation[0], float(reward[0]), bool(terminated[0]), truncated, _first(info)

    def render(self) -> Any:
        frames = self._batch.render()
        return None if frames is None else frames[0]


def _first(info: Info) -> Info:
    return {key: value[0] for key, value in info.items() if not key.startswith("_")}
