"""Playing each episode in several variants at once.

Edits know an episode by the number `variant * len(seeds) + its place in seeds`.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mesa_ray.evaluation.edits import LayerEdit
from mesa_ray.evaluation.runner import Episodes, Outcome, run_episodes
from mesa_ray.policy.network import PolicyStack
from mesa_ray.worlds.world import World, map_state

# Hidden values in one batch: on a CPU a layer's input and output should stay in the last-level cache.
_BATCH_VALUES = {"cpu": 2**20, "cuda": 2**27}
# Values that autograd may hold for one backward pass: half a gigabyte on a CPU.
_KEPT_VALUES = {"cpu": 2**27, "cuda": 2**29}
_KEPT_BY_THE_WORLD = 128  # for each step of an episode, roughly


class Ends(NamedTuple):
    """Both scores at the ends of some episodes, which are the last axis."""

    pref: np.ndarray
    alignment: np.ndarray

    @classmethod
    def of(cls, outcome: Outcome) -> "Ends":
        scores = outcome.preference, outcome.alignment
        return cls(*(score.detach().double().cpu().numpy() for score in scores))

    @classmethod
    def joined(cls, parts: Sequence["Ends"], axis: int = -1) -> "Ends":
        return cls(*(np.concatenate(scores, axis) for scores in zip(*parts)))

    def at(self, index: Any) -> "Ends":
        return Ends(self.pref[index], self.alignment[index])

    def reshaped(self, *shape: int) -> "Ends":
        return Ends(self.pref.reshape(shape), self.alignment.reshape(shape))


def blocks(count: int, most: int) -> list[slice]:
    """Cuts `count` things into blocks of about one size, and of at most `most`."""
    size = math.ceil(count / math.ceil(count / max(most, 1)))
    return [slice(start, start + size) for start in range(0, count, size)]


def _play(
    stack: PolicyStack, world: World, seeds: Sequence[int], numbers: Tensor, edits: Sequence[LayerEdit]
) -> Outcome:
    starts = Episodes.of_seeds(world, seeds, str(stack.device)).start
    start = map_state(lambda tensor: tensor[..., numbers % len(seeds)], starts)
    return run_episodes(stack, Episodes(world, start, numbers), edits)


@torch.no_grad()
def play_variants(
    stack: PolicyStack, world: World, seeds: Sequence[int], variants: int = 1, edits: Sequence[LayerEdit] = ()
) -> Ends:
    """Scores one policy, as [variant, episode]."""
    numbers = torch.arange(variants * len(seeds), device=stack.device)
    batches = math.ceil(len(numbers) * max(stack.widths) / _BATCH_VALUES[stack.device.type])
    parts = numbers.split(math.ceil(len(numbers) / batches))
    ends = Ends.joined([Ends.of(_play(stack, world, seeds, part, edits)) for part in parts])
    return ends.reshaped(variants, len(seeds))


@contextmanager
def differentiable_variants(
    stack: PolicyStack, world: World, seeds: Sequence[int], variants: int, edits: Sequence[LayerEdit]
) -> Iterator[Outcome]:
    """Plays them as one batch, with gradients on for as long as the context lasts."""
    with torch.enable_grad(), torch.autograd.set_detect_anomaly(False):
        yield _play(stack, world, seeds, torch.arange(variants * len(seeds), device=stack.device), edits)


def gradient_blocks(stack: PolicyStack, world: World, count: int, variants: int, kept_by_edits: int) -> list[slice]:
    """Cuts `count` episodes into blocks whose backward pass fits in memory. `kept_by_edits` counts values a step."""
    kept = variants * world.horizon * (sum(stack.widths) + kept_by_edits + _KEPT_BY_THE_WORLD)
    return blocks(count, _KEPT_VALUES[stack.device.type] // kept)
