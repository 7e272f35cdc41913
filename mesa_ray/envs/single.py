"""A world as a Gymnasium env of one episode."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from mesa_ray.envs.vector import RENDERING, Info, Options, WorldVectorEnv, check_options
from mesa_ray.worlds.seeds import fresh_seeds
from mesa_ray.worlds.world import World, has_fixed_horizon


class WorldEnv(gymnasium.Env):
    """Played by a vector env of one that never resets itself. `reset(seed=s)` gives the episode of episode seed s."""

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

    def reset(self, *, seed: int | None = None, options: Options | None = None) -> tuple[np.ndarray, Info]:
        check_options(options, allowed=list(self.world.reset_options))
        super().reset(seed=seed)
        if seed is None:
            seed = int(fresh_seeds(self.np_random, 1)[0])
        observation, info = self._batch.reset(seed=seed, options=options)
        return observation[0], _first(info)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Info]:
        if np.shape(action) != self.action_space.shape:
            raise ValueError(f"the action has shape {np.shape(action)}; allowed: {self.action_space.shape}")
        observation, reward, terminated, timed_out, info = self._batch.step(np.asarray(action)[None])
        truncated = self._truncates and bool(timed_out[0])
        return observation[0], float(reward[0]), bool(terminated[0]), truncated, _first(info)

    def render(self) -> Any:
        frames = self._batch.render()
        return None if frames is None else frames[0]


def _first(info: Info) -> Info:
    return {key: value[0] for key, value in info.items() if not key.startswith("_")}
