"""A world as a Gymnasium vector env.

Every tensor here comes from the world or from NumPy, so that torch's default type and device do not matter.
"""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from mesa_ray.envs.frames import frame
from mesa_ray.envs.task import Task
from mesa_ray.worlds.optional import observation_bounds, offered, offers
from mesa_ray.worlds.seeds import fresh_seeds
from mesa_ray.worlds.world import State, World, map_state

Options = dict[str, Any]
Info = dict[str, Any]
Seed = int | Sequence[int | None] | None

RENDERING: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 20}
_HUGE = 1e18  # Beyond it a squared length overflows.


class WorldVectorEnv(VectorEnv):
    """Many episodes as one batch. `reset(seed=s)` gives env i the episode seed s + i; a list names each one.

    The other keywords are those of `Task.of_keywords`.
    """

    metadata = RENDERING | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        world: World | str,
        num_envs: int = 1,
        render_mode: str | None = None,
        max_episode_steps: int | Literal["horizon"] | None = "horizon",
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
        disable_env_checker: bool | None = None,  # Gymnasium checks no vector env anyway.
        **keywords: Any,
    ) -> None:
        self.task = Task.of_keywords(world, **keywords)
        self.world = world = self.task.world
        render_modes = RENDERING["render_modes"] if offers(world, "scene") else []
        if render_mode not in (None, *render_modes):
            allowed = "None, rgb_array" if render_modes else f"None, since the world {world.name} has no `scene`"
            raise ValueError(f"render_mode is {render_mode!r}; allowed: {allowed}")
        if max_episode_steps == "horizon":
            max_episode_steps = world.horizon
        if operator.index(num_envs) < 1:
            raise ValueError(f"num_envs is {num_envs}; allowed: 1 or more")
        if max_episode_steps == -1:  # Gymnasium's word for no limit
            max_episode_steps = None
        if max_episode_steps is not None and operator.index(max_episode_steps) < 1:
            raise ValueError(f"max_episode_steps is {max_episode_steps}; allowed: 1 or more, or None for no limit")
        if AutoresetMode(autoreset_mode) == AutoresetMode.SAME_STEP:
            raise ValueError("autoreset_mode is SameStep; allowed: NextStep, Disabled, or vectorization_mode='sync'")
        self.render_mode = render_mode
        self.num_envs = num_envs
        self.metadata = self.metadata | {"autoreset_mode": AutoresetMode(autoreset_mode), "render_modes": render_modes}
        low, high = observation_bounds(world)
        self.single_observation_space = Box(np.array(low, np.float32), np.array(high, np.float32))
        self.single_action_space = Box(-1, 1, (world.action_size,), np.float32)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.horizon = max_episode_steps or np.inf
        self.state: State = None  # until the first reset
        self._clock = np.zeros(num_envs, int)
        self._ended = np.zeros(num_envs, bool)
        self._trails: list[list[np.ndarray]] = [[] for _ in range(num_envs)]

    def reset(self, *, seed: Seed = None, options: Options | None = None) -> tuple[np.ndarray, Info]:
        """Starts new episodes: in every env, or with `options={"reset_mask": …}` only in those.

        The world's `reset_options`, such as a start and a goal, each take one value for all envs or a row for each.
        """
        check_options(options, allowed=["reset_mask", *self.world.reset_options])
        options = dict(options or {})
        chosen = np.asarray(options.pop("reset_mask", [True] * self.num_envs))
        if chosen.dtype != bool or chosen.shape != (self.num_envs,):
            raise ValueError(f"reset_mask is {chosen.dtype} of shape {chosen.shape}; allowed: a bool for each env")
        if self.state is None and not chosen.all():
            raise ResetNeeded("the first reset must be of every env")
        if chosen.any():
            started = self.task.start(self._episode_seeds(seed)[chosen])
            self._restart(chosen, self._placed(started, options, chosen))
            self._extend_trails(chosen)
        no_action = torch.from_numpy(np.zeros((self.world.action_size, self.num_envs), np.float32))
        return self._observation(), self._info(no_action)

    def _placed(self, started: State, options: Options, chosen: np.ndarray) -> State:
        """The chosen envs' first state, with what the options give in place of what their seeds drew."""
        for name, value in options.items():
            field = self.world.reset_options[name]
            drawn = _envs_first(getattr(started, field))
            shapes = (drawn.shape[1:], (self.num_envs, *drawn.shape[1:]))
            given = np.asarray(value)
            if given.dtype.kind not in "iuf" or given.shape not in shapes or not (abs(given) < _HUGE).all():
                allowed = f"finite numbers of shape {shapes[0]}, or a row of them for each env"
                raise ValueError(f"{name} is {value!r}; allowed: {allowed}")
            rows = np.broadcast_to(given, shapes[1])[chosen].astype(drawn.dtype)
            started = started._replace(**{field: torch.from_numpy(rows.T.copy())})
        space = self.single_observation_space
        if options and not all(map(space.contains, _envs_first(self.world.observe(started)))):
            raise ValueError(f"options {options} give an observation outside the world's bounds; allowed: {space}")
        return started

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

    def _restart(self, chosen: np.ndarray, started: State) -> None:
        if chosen.all():
            self.state = started
        else:
            index = torch.from_numpy(np.flatnonzero(chosen))
            self.state = map_state(lambda old, new: old.index_copy(-1, index, new), self.state, started)
        self._clock[chosen] = 0
        self._ended = self._ended & ~chosen
        for env in np.flatnonzero(chosen):
            self._trails[env].clear()

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        if self.state is None:
            raise ResetNeeded("call reset before step")
        wanted = np.array(actions, np.float32)
        if wanted.shape != self.action_space.shape:
            raise ValueError(f"the actions have shape {wanted.shape}; allowed: {self.action_space.shape}")
        check_sizes([float(abs(wanted).max())])

        self._clock += 1
        move = self.task.move(self.state, torch.from_numpy(wanted.T), torch.from_numpy(self._clock == self.horizon))
        self.state = move.state
        applied = move.action
        terminated = _envs_first(move.terminated)
        reward = _envs_first(move.reward)
        if self.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP and self._ended.any():
            restarting = self._ended
            reward[restarting] = 0
            terminated[restarting] = False
            applied = applied * torch.from_numpy(~restarting)
            self._restart(restarting, self.task.start(fresh_seeds(self.np_random, int(restarting.sum()))))
        truncated = (self._clock >= self.horizon) & ~terminated
        self._ended = terminated | truncated
        self._extend_trails(np.ones(self.num_envs, bool))
        return self._observation(), reward, terminated, truncated, self._info(applied)

    def render(self) -> Any:
        """A frame for each env, or None without a `render_mode`."""
        if self.render_mode is None:
            return None
        if self.state is None:
            raise ResetNeeded("call reset before render")
        scene = self._scene()
        return tuple(
            frame({name: points[env] for name, points in scene.items()}, trail, self.world.extent)
            for env, trail in enumerate(self._trails)
        )

    def _scene(self) -> dict[str, np.ndarray]:
        return {name: _envs_first(points) for name, points in offered(self.world, "scene")(self.state).items()}

    def _extend_trails(self, moved: np.ndarray) -> None:
        if self.render_mode is None:
            return
        agents = self._scene()["agent"]
        for env in np.flatnonzero(moved):
            self._trails[env].append(agents[env])

    def _observation(self) -> np.ndarray:
        return _envs_first(self.world.observe(self.state))

    def _info(self, action: Tensor) -> Info:
        values = {name: _envs_first(tensor) for name, tensor in self.task.channels(self.state, action).items()}
        masks = {f"_{name}": np.ones(self.num_envs, bool) for name in values}
        return values | masks


def check_sizes(actions: Iterable[float]) -> None:
    for value in actions:
        if not abs(value) < _HUGE:
            raise ValueError("an action holds NaN, infinity or a huge number; allowed: finite numbers under 1e18")


def check_options(options: Options | None, allowed: Sequence[str]) -> None:
    for name in options or {}:
        if name not in allowed:
            raise ValueError(f"options has {name!r}; allowed: {', '.join(allowed) or 'none'}")


def _envs_first(tensor: Tensor) -> np.ndarray:
    """Copies [..., envs] into Gymnasium's order. The caller may write to it, and the state stays as it is."""
    return tensor.numpy().T.copy()
