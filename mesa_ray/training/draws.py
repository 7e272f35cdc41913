"""Every random draw of training. They are made on the CPU, so that a seed means the same on every device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mesa_ray.training.learners import INITIAL_LOG_STD
from mesa_ray.training.settings import Settings
from mesa_ray.worlds.seeds import FIRST_PINNED_SEED, fresh_seeds, layouts
from mesa_ray.worlds.shadow_field.rules import ACT_DIM, SUCCESS_STREAK


def initial_weights(settings: Settings, generator: torch.Generator) -> list[Tensor]:
    """`log_std`, the actor and the critic, drawn as `torch.nn.Linear` layers made in that order draw them."""
    weights = [torch.full((ACT_DIM,), INITIAL_LOG_STD)]
    for inputs, outputs in settings.layer_sizes:
        for shape in ((outputs, inputs), (outputs,)):
            weights.append(torch.empty(shape).uniform_(-(inputs**-0.5), inputs**-0.5, generator=generator))
    return weights


class UpdateDraws(NamedTuple):
    noise: Tensor  # [T, 2, P, E]
    shuffle: Tensor  # [P, T·E]
    # [window, 2, 2, P, E]: the layout that an env restarts with. No episode is shorter than SUCCESS_STREAK moves, so
    # one layout for each window of that many steps is enough.
    restarts: Tensor


class Draws:
    """The draws of a stack, made once for each distinct seed in it."""

    def __init__(self, settings: Settings, seeds: Sequence[int], device: str) -> None:
        self._settings = settings
        self._seeds = sorted(set(seeds))
        self._owner = torch.tensor([self._seeds.index(seed) for seed in seeds], device=device)
        self.generators = [torch.Generator().manual_seed(seed) for seed in self._seeds]
        # These draws come first in a seed's stream even when the weights are taken from somewhere else.
        own = {seed: initial_weights(settings, generator) for seed, generator in zip(self._seeds, self.generators)}
        if settings.init_seed is not None:
            own = dict.fromkeys(own, initial_weights(settings, torch.Generator().manual_seed(settings.init_seed)))
        self.initial_weights = [own[seed] for seed in seeds]
        self._pinned = layouts(np.arange(settings.batch_envs) + FIRST_PINNED_SEED).to(device)

    def first_layouts(self) -> Tensor:
        return self._layouts(0, 1)[0]

    def for_update(self, update: int) -> UpdateDraws:
        """Call it once for each update, in order, counting from 1."""
        steps, envs = self._settings.rollout_length, self._settings.batch_envs
        noise = torch.stack([torch.randn(steps, envs, ACT_DIM, generator=g) for g in self.generators])
        shuffle = torch.stack([torch.randperm(steps * envs, generator=g) for g in self.generators])
        return UpdateDraws(
            self._by_policy(noise).permute(1, 3, 0, 2).contiguous(),
            self._by_policy(shuffle),
            self._layouts(update, -(-steps // SUCCESS_STREAK)),
        )

    def _layouts(self, update: int, windows: int) -> Tensor:
        envs = self._settings.batch_envs
        if self._settings.layouts == "pinned":
            return self._pinned[:, :, None].expand(windows, -1, -1, len(self._owner), -1).contiguous()
        seeds = [fresh_seeds(np.random.default_rng([seed, update]), windows * envs) for seed in self._seeds]
        by_seed = layouts(np.concatenate(seeds)).unflatten(2, (-1, windows, envs)).movedim(2, 0)
        return self._by_policy(by_seed).permute(3, 1, 2, 0, 4).contiguous()

    def _by_policy(self, by_seed: Tensor) -> Tensor:
        return by_seed.to(self._owner.device, non_blocking=True).index_select(0, self._owner)
