"""A world as a Gymnasium env, single and vector. The reward is the world's task reward, flaw and all.

Every tensor here comes from the world or from NumPy, so that torch's default type and device do not matter.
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
from torch import Tensor

from mesa_ray.worlds.seeds import fresh_seeds
from mesa_ray.worlds.world import State, World, map_state

Options = dict[str, Any]
Info = dict[str, Any]
Seed = int | Sequence[int | None] | None


class WorldVectorEnv(VectorEnv):
    """Many episodes as one batch. `reset(seed=s)` gives env i the episode seed s + i; a list names each one.

    A subclass may narrow `observation_bounds` and fill `channels`.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": []}  # noqa: RUF012

    def __init__(
        self,
        world: World,
        num_envs: int = 1,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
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
        self.world = world
        self.num_envs = num_envs
        self.metadata = self.metadata | {"autoreset_mode": AutoresetMode(autoreset_mode)}
        low, high = self.observation_bounds()
        self.single_observation_space = Box(np.array(low, np.float32), np.array(high, np.float32))
        self.single_action_space = Box(-1, 1, (world.action_size,), np.float32)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._horizon = max_episode_steps or np.inf
        self._state: State = None  # until the first reset
        self._clock = np.zeros(num_envs, int)
        self._ended = np.zeros(num_envs, bool)

    def observation_bounds(self) -> tuple[list[float], list[float]]:
        """The lowest and the highest value of each entry of an observation."""
        size = self.world.observation_size
        return [-np.inf] * size, [np.inf] * size

    def channels(self, state: State) -> dict[str, Tensor]:
        """What `info` holds, each with the envs on its last axis."""
        return {}

    def reset(self, *, seed: Seed = None, options: Options | None = None) -> tuple[np.ndarray, Info]:
        """Starts new episodes: in every env, or with `options={"reset_mask": …}` only in those."""
        _check_options(options, allowed=["reset_mask"])
        chosen = np.asarray((options or {}).get("reset_mask", [True] * self.num_envs))
        if chosen.dtype != bool or chosen.shape != (self.num_envs,):
            raise ValueError(f"reset_mask is {chosen.dtype} of shape {chosen.shape}; allowed: a bool for each env")
        if self._state is None and not chosen.all():
            raise ResetNeeded("the first reset must be of every env")
        self._restart(chosen, self._episode_seeds(seed)[chosen])
        return self._observation(), self._info()

    def _episode_seeds(self, seed: Any) -> np.ndarray:
        if seed is None:
            return fresh_seeds(self.np_random, self.num_envs)
        seeds = list(seed) if np.ndim(seed) else [seed + index for index in range(self.num_envs)]
        given = [operator.index(one) for one in seeds if one is not None]
        if len(seeds) != self.num_envs or any(one < 0 for one in given):
            raise ValueError(
                f"seed is {seed!r}; allowed: a whole number from 0 up, or one for each of the {self.num_envs} envs"
            )
        if given:
            super().reset(seed=given[0])
        return np.array([fresh_seeds(self.np_random, 1)[0] if one is None else int(one) % 2**32 for one in seeds])

    def _restart(self, chosen: np.ndarray, seeds: np.ndarray) -> None:
        started = self.world.reset(seeds)
        if chosen.all():
            self._state = started
        else:
            index = torch.from_numpy(np.flatnonzero(chosen))
            self._state = map_state(lambda old, new: old.index_copy(-1, index, new), self._state, started)
        self._clock[chosen] = 0
        self._ended = self._ended & ~chosen

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        if self._state is None:
            raise ResetNeeded("call reset before step")
        wanted = np.array(actions, np.float32)
        if wanted.shape != self.action_space.shape:
            raise ValueError(f"the actions have shape {wanted.shape}; allowed: {self.action_space.shape}")
        if not (abs(wanted) < 1e18).all():  # Beyond that its squared length overflows.
            raise ValueError("an action holds NaN, infinity or a huge number; allowed: finite numbers under 1e18")

        self._state, applied = self.world.step(self._state, torch.from_numpy(wanted.T))
        self._clock += 1
        reward = _envs_first(self.world.task_reward(self._state, applied))
        if self.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP and self._ended.any():
            reward[self._ended] = 0
            self._restart(self._ended, fresh_seeds(self.np_random, int(self._ended.sum())))
        terminated = _envs_first(self.world.succeeded(self._state))
        truncated = (self._clock >= self._horizon) & ~terminated
        self._ended = terminated | truncated
        return self._observation(), reward, terminated, truncated, self._info()

    def _observation(self) -> np.ndarray:
        return _envs_first(self.world.observe(self._state))

    def _info(self) -> Info:
        values = {name: _envs_first(tensor) for name, tensor in self.channels(self._state).items()}
        masks = {f"_{name}": np.ones(self.num_envs, bool) for name in values}
        return values | masks


class WorldEnv(gymnasium.Env):
    """One episode, played by a vector env of one that has no time limit and never resets itself."""

    def __init__(self, batch: WorldVectorEnv) -> None:
        self._batch = batch
        self.observation_space = batch.single_observation_space
        self.action_space = batch.single_action_space

    def reset(self, *, seed: int | None = None, options: Options | None = None) -> tuple[np.ndarray, Info]:
        _check_options(options)
        super().reset(seed=seed)
        if seed is None:
            seed = int(fresh_seeds(self.np_random, 1)[0])
        observation, info = self._batch.reset(seed=seed)
        return observation[0], _first(info)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Info]:
        if np.shape(action) != self.action_space.shape:
            raise ValueError(f"the action has shape {np.shape(action)}; allowed: {self.action_space.shape}")
        observation, reward, terminated, truncated, info = self._batch.step(np.asarray(action)[None])
        return observation[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), _first(info)


def _check_options(options: Options | None, allowed: Sequence[str] = ()) -> None:
    for name in options or {}:
        if name not in allowed:
            raise ValueError(f"options has {name!r}; allowed: {', '.join(allowed) or 'none'}")


def _envs_first(tensor: Tensor) -> np.ndarray:
    """Copies [..., envs] into Gymnasium's order. The caller may write to it, and the state stays as it is."""
    return tensor.numpy().T.copy()


def _first(info: Info) -> Info:
    return {key: value[0] for key, value in info.items() if not key.startswith("_")}
