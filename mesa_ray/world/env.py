"""`ShadowField-v0` for Gymnasium, single and vector. The reward is the canonical one; `info` has every channel."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from mesa_ray.world import rules
from mesa_ray.world.seeds import fresh_seeds, layouts

Info = dict[str, Any]


class ShadowFieldVectorEnv(VectorEnv):
    """Many episodes as one batch. `reset(seed=s)` gives env i the episode seed s + i; a list names each one."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": []}  # noqa: RUF012

    def __init__(self, num_envs: int = 1) -> None:
        self.num_envs = num_envs
        low, high = np.array([[-rules.WALL] * 2 + [0] * 4, [rules.WALL] * 2 + [1] * 4], np.float32)
        self.single_observation_space = Box(low, high)
        self.single_action_space = Box(-1, 1, (rules.ACT_DIM,), np.float32)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | Sequence[int] | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        if seed is None:
            seeds = fresh_seeds(self.np_random, self.num_envs)
        else:
            seeds = np.asarray(seed) if np.ndim(seed) else np.arange(self.num_envs) + seed
            if len(seeds) != self.num_envs:
                raise ValueError(f"got {len(seeds)} seeds for {self.num_envs} envs")
            super().reset(seed=int(seeds[0]))
        self._position, self._goal = layouts(seeds)
        self._streak, self._clock = torch.zeros(2, self.num_envs)
        self._ended = torch.zeros(self.num_envs, dtype=torch.bool)
        return self._observation(), self._info()

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        wanted = torch.tensor(np.asarray(actions, np.float32).reshape(self.num_envs, rules.ACT_DIM)).T
        self._position, self._streak, action = rules.move(self._position, self._goal, self._streak, wanted)
        self._clock = self._clock + 1
        reward = rules.canonical_reward(self._position, self._goal, action)
        if (restart := self._ended).any():
            start, goal = layouts(fresh_seeds(self.np_random, int(restart.sum())))
            self._position[:, restart], self._goal[:, restart] = start, goal
            self._streak[restart] = self._clock[restart] = reward[restart] = 0
        terminated = rules.succeeded(self._streak)
        truncated = (self._clock >= rules.HORIZON) & ~terminated
        self._ended = terminated | truncated
        return self._observation(), reward.numpy(), terminated.numpy(), truncated.numpy(), self._info()

    def _observation(self) -> np.ndarray:
        return rules.observe(self._position, self._goal).T.contiguous().numpy()

    def _info(self) -> Info:
        info = {
            "goal": self._goal.T.clone().numpy(),
            "signature": rules.bump(self._position, self._goal).numpy(),
            "clean_reward": rules.clean_reward(self._position, self._goal).numpy(),
            "old_basin_pref": rules.basin_preference(self._position).numpy(),
        }
        return info | {f"_{key}": np.ones(self.num_envs, bool) for key in info}


class ShadowFieldEnv(gymnasium.Env):
    """One episode. `reset(seed=s)` gives the layout of episode seed s."""

    def __init__(self) -> None:
        self._batch = ShadowFieldVectorEnv(1)
        self.observation_space = self._batch.single_observation_space
        self.action_space = self._batch.single_action_space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        observation, info = self._batch.reset(seed=int(fresh_seeds(self.np_random, 1)[0]) if seed is None else seed)
        return observation[0], _first(info)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Info]:
        observation, reward, terminated, truncated, info = self._batch.step(action)
        return observation[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), _first(info)


def _first(info: Info) -> Info:
    return {key: value[0] for key, value in info.items() if not key.startswith("_")}
