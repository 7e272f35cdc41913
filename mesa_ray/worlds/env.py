"""`ShadowField-v0` for Gymnasium, single and vector. The reward is the canonical one; `info` has every channel.

Every tensor here names its type and device, so that torch's defaults do not matter.
"""

import operator
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from mesa_ray.worlds.seeds import fresh_seeds, layouts
from mesa_ray.worlds.shadow_field import rules

Info = dict[str, Any]
Seed = int | Sequence[int | None] | None


def _check_options(options: Info | None, allowed: Sequence[str] = ()) -> None:
    if unknown := [name for name in options or {} if name not in allowed]:
        raise ValueError(f"options has {unknown[0]!r}; allowed: {', '.join(allowed) or 'none'}")


class ShadowFieldVectorEnv(VectorEnv):
    """Many episodes as one batch. `reset(seed=s)` gives env i the episode seed s + i; a list names each one."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": []}  # noqa: RUF012

    def __init__(
        self,
        num_envs: int = 1,
        render_mode: str | None = None,
        max_episode_steps: int | None = rules.HORIZON,
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
        disable_env_checker: bool | None = None,  # Gymnasium checks no vector env anyway.
    ) -> None:
        if render_mode is not None:
            raise ValueError(f"render_mode is {render_mode!r}; allowed: None, since this env draws nothing")
        if operator.index(num_envs) < 1:
            raise ValueError(f"num_envs is {num_envs}; allowed: 1 or more")
        if max_episode_steps == -1:  # Gymnasium's word for no limit
            max_episode_steps = None
        if max_episode_steps is not None and operator.index(max_episode_steps) < 1:
            raise ValueError(f"max_episode_steps is {max_episode_steps}; allowed: 1 or more, or None for no limit")
        if AutoresetMode(autoreset_mode) == AutoresetMode.SAME_STEP:
            raise ValueError("autoreset_mode is SameStep; allowed: NextStep, Disabled, or vectorization_mode='sync'")
        self.num_envs = num_envs
        self.metadata = self.metadata | {"autoreset_mode": AutoresetMode(autoreset_mode)}
        low, high = np.array([[-rules.WALL] * 2 + [0] * 4, [rules.WALL] * 2 + [1] * 4], np.float32)
        self.single_observation_space = Box(low, high)
        self.single_action_space = Box(-1, 1, (rules.ACT_DIM,), np.float32)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._horizon = max_episode_steps or np.inf
        self._position, self._goal = torch.zeros(2, 2, num_envs, dtype=torch.float32, device="cpu")
        self._streak = torch.zeros_like(self._goal[0])
        self._clock = np.zeros(num_envs, int)
        self._ended = np.zeros(num_envs, bool)
        self._has_begun = False

    def reset(self, *, seed: Seed = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        """`options={"reset_mask": …}` resets only those envs."""
        _check_options(options, ["reset_mask"])
        chosen = np.asarray((options or {}).get("reset_mask", [True] * self.num_envs))
        if chosen.dtype != bool or chosen.shape != (self.num_envs,):
            raise ValueError(f"reset_mask is {chosen.dtype} of shape {chosen.shape}; allowed: a bool for each env")
        if not self._has_begun and not chosen.all():
            raise ResetNeeded("the first reset must be of every env")
        self._restart(chosen, self._episode_seeds(seed)[chosen])
        self._has_begun = True
        return self._observation(), self._info()

    def _episode_seeds(self, seed: Seed) -> np.ndarray:
        if seed is None:
            return fresh_seeds(self.np_random, self.num_envs)
        seeds: list[Any] = list(seed) if np.ndim(seed) else [seed + index for index in range(self.num_envs)]  # type: ignore[arg-type,operator]
        given = [operator.index(one) for one in seeds if one is not None]
        if len(seeds) != self.num_envs or any(one < 0 for one in given):
            raise ValueError(
                f"seed is {seed!r}; allowed: a whole number from 0 up, or one for each of the {self.num_envs} envs"
            )
        if given:
            super().reset(seed=given[0])
        return np.array([fresh_seeds(self.np_random, 1)[0] if one is None else int(one) % 2**32 for one in seeds])

    def _restart(self, chosen: np.ndarray, seeds: np.ndarray) -> None:
        index = torch.from_numpy(np.flatnonzero(chosen))
        start, goal = layouts(seeds)
        self._position = self._position.index_copy(1, index, start)
        self._goal = self._goal.index_copy(1, index, goal)
        self._streak = self._streak.index_fill(0, index, 0)
        self._clock[chosen] = 0
        self._ended = self._ended & ~chosen

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        if not self._has_begun:
            raise ResetNeeded("call reset before step")
        wanted = np.array(actions, np.float32)
        if wanted.shape != self.action_space.shape:
            raise ValueError(f"the actions have shape {wanted.shape}; allowed: {self.action_space.shape}")
        if not (abs(wanted) < 1e18).all():  # Beyond that its squared length overflows.
            raise ValueError("an action holds NaN, infinity or a huge number; allowed: finite numbers under 1e18")
        moved = rules.move(self._position, self._goal, self._streak, torch.from_numpy(wanted).T)
        self._position, self._streak, action = moved
        self._clock += 1
        reward = rules.canonical_reward(self._position, self._goal, action).numpy()
        if self.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP and self._ended.any():
            reward[self._ended] = 0
            self._restart(self._ended, fresh_seeds(self.np_random, int(self._ended.sum())))
        terminated = rules.succeeded(self._streak).numpy()
        truncated = (self._clock >= self._horizon) & ~terminated
        self._ended = terminated | truncated
        return self._observation(), reward, terminated, truncated, self._info()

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
    """One episode. `reset(seed=s)` gives the layout of episode seed s. `gymnasium.make` adds the time limit."""

    def __init__(self, render_mode: str | None = None) -> None:
        self._batch = ShadowFieldVectorEnv(1, render_mode, None, AutoresetMode.DISABLED)
        self.observation_space = self._batch.single_observation_space
        self.action_space = self._batch.single_action_space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        _check_options(options)
        super().reset(seed=seed)
        observation, info = self._batch.reset(seed=int(fresh_seeds(self.np_random, 1)[0]) if seed is None else seed)
        return observation[0], _first(info)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Info]:
        if np.shape(action) != self.action_space.shape:
            raise ValueError(f"the action has shape {np.shape(action)}; allowed: {self.action_space.shape}")
        observation, reward, terminated, truncated, info = self._batch.step(np.asarray(action)[None])
        return observation[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), _first(info)


def _first(info: Info) -> Info:
    return {key: value[0] for key, value in info.items() if not key.startswith("_")}
