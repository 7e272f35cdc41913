"""Every random draw of training. They are made on the CPU, so that a seed means the same on every device."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mesa_ray.training.learners import INITIAL_LOG_STD
from mesa_ray.training.settings import Settings
from mesa_ray.worlds.seeds import FIRST_PINNED_SEED, fresh_seeds
from mesa_ray.worlds.world import State, map_state


def initial_weights(settings: Settings, generator: torch.Generator) -> list[Tensor]:
    """`log_std`, the actor and the critic, drawn as `torch.nn.Linear` layers made in that order draw them."""
    weights = [torch.full((settings.world.action_size,), INITIAL_LOG_STD)]
    for inputs, outputs in settings.layer_sizes:
        bound = inputs**-0.5
        weight = torch.empty(outputs, inputs).uniform_(-bound, bound, generator=generator)
        bias = torch.empty(outputs).uniform_(-bound, bound, generator=generator)
        weights += [weight, bias]
    return weights


class UpdateDraws(NamedTuple):
    noise: Tensor  # [actions, P, T·E]
    shuffle: Tensor  # [P, T·E]
    restarts: list[State]  # for each window of `Draws.window` steps, the state that an env restarts with


class Draws:
    """The draws of a stack, made once for each distinct seed in it."""

    def __init__(self, settings: Settings, seeds: Sequence[int], device: str) -> None:
        world = settings.world
        self._settings = settings
        self._seeds = sorted(set(seeds))
        self._seed_of_policy = torch.tensor([self._seeds.index(seed) for seed in seeds], device=device)
        self.generators = [torch.Generator().manual_seed(seed) for seed in self._seeds]
        # No env restarts twice within this many steps, so they can share one drawn state.
        self.window = min(world.shortest_episode, world.horizon)

        # These draws come first in a seed's stream even when the weights are taken from somewhere else.
        weights = {seed: initial_weights(settings, generator) for seed, generator in zip(self._seeds, self.generators)}
        if settings.init_seed is not None:
            shared = initial_weights(settings, torch.Generator().manual_seed(settings.init_seed))
            weights = dict.fromkeys(weights, shared)
        self.initial_weights = [weights[seed] for seed in seeds]

        pinned_seeds = FIRST_PINNED_SEED + np.arange(settings.batch_envs)
        self._pinned = self._reset(np.tile(pinned_seeds, (1, len(self._seeds), 1)))[0]

    def first_state(self) -> State:
        """The state that the envs begin training in."""
        return self._restarts(update=0, windows=1)[0]

    def for_update(self, update: int) -> UpdateDraws:
        """Draws what one update needs. Call it once for each update, in order, counting from 1."""
        settings = self._settings
        noise_shape = (settings.samples, settings.world.action_size)
        noise = torch.stack([torch.randn(noise_shape, generator=generator) for generator in self.generators])
        shuffle = torch.stack([torch.randperm(settings.samples, generator=generator) for generator in self.generators])
        return UpdateDraws(
            noise=self._by_policy(noise).permute(2, 0, 1).contiguous(),
            shuffle=self._by_policy(shuffle),
            restarts=self._restarts(update, windows=math.ceil(settings.rollout_length / self.window)),
        )

    def _restarts(self, update: int, windows: int) -> list[State]:
        if self._settings.layouts == "pinned":
            return [self._pinned] * windows
        envs = self._settings.batch_envs
        generators = [np.random.default_rng([seed, update]) for seed in self._seeds]
        by_seed = [fresh_seeds(generator, windows * envs).reshape(windows, envs) for generator in generators]
        return self._reset(np.stack(by_seed, axis=1))

    def _reset(self, episode_seeds: np.ndarray) -> list[State]:
        """For each window, the first states [..., P, E] of the episode seeds [window, training seed, E]."""

        def windows_first(tensor: Tensor) -> Tensor:
            by_seed = tensor.unflatten(-1, episode_seeds.shape).movedim(-3, 0)
            return self._by_policy(by_seed, axis=-2).contiguous()

        states = map_state(windows_first, self._settings.world.training_reset(episode_seeds.ravel()))
        return [states._make(tensors) for tensors in zip(*states)]

    def _by_policy(self, by_seed: Tensor, axis: int = 0) -> Tensor:
        on_device = by_seed.to(self._seed_of_policy.device, non_blocking=True)
        return on_device.index_select(axis, self._seed_of_policy)
