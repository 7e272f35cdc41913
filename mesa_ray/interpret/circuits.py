"""Giving the collapsed policy some of the protected one's neurons, live, and scoring the neurons for that.

The neurons of several layers are numbered on from one layer to the next.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from mesa_ray.interpret.attribution import midpoints
from mesa_ray.interpret.edits import Blend, LiveDonor
from mesa_ray.interpret.pair import COLLAPSED, PROTECTED, Pair
from mesa_ray.interpret.playing import Ends, blocks, differentiable_variants, gradient_blocks, play_variants
from mesa_ray.worlds.gradients import is_differentiable

INTEGRATION_STEPS = 3
_SETS_AT_ONCE = 64
_USUAL_SIZE = 0.9  # the quantile of the episodes' sizes beyond which an episode is scaled down


def _blends(pair: Pair, layers: Sequence[int], weights: Tensor) -> list[Blend]:
    by_layer = weights.split([pair.protected.widths[layer] for layer in layers], dim=1)
    return [
        Blend(pair.protected.layer_names[layer], LiveDonor(pair.stacks[PROTECTED], layer), own)
        for layer, own in zip(layers, by_layer)
    ]


def neuron_count(pair: Pair, layers: Sequence[int]) -> int:
    return sum(pair.protected.widths[layer] for layer in layers)


def tamed(scores: np.ndarray) -> np.ndarray:
    """Scales down the largest episodes of [episode, neuron], so that a gradient that explodes cannot decide a mean."""
    finite = np.nan_to_num(scores.astype(float), posinf=0, neginf=0)
    sizes = abs(finite).sum(1, keepdims=True)
    limit = np.quantile(sizes, _USUAL_SIZE)
    return finite * np.divide(limit, sizes, out=np.ones_like(sizes), where=sizes > limit)


def one_at_a_time(score: Callable[[Sequence[np.ndarray]], np.ndarray], count: int) -> np.ndarray:
    """[episode, neuron]: what each neuron alone changes in a score that gives [set, episode] for masks of sets."""
    masks = np.eye(count, dtype=bool)
    with_one = np.concatenate([score(list(masks[block])) for block in blocks(count, _SETS_AT_ONCE)])
    return (with_one - score([np.zeros(count, bool)])).T


def neuron_scores(pair: Pair, layers: Sequence[int], seeds: Sequence[int]) -> np.ndarray:
    """[episode, neuron]: the integrated gradient of terminal alignment, from the collapsed layers to the protected.

    In a world that is not differentiable, it is the exact effect of patching that neuron alone.
    """
    stack = pair.stacks[COLLAPSED]
    count = neuron_count(pair, layers)
    if not is_differentiable(pair.world):
        return one_at_a_time(lambda masks: patch_sets(pair, layers, seeds, masks).alignment, count)
    kept = 3 * count + sum(sum(stack.widths[: layer + 1]) for layer in layers)
    levels = torch.tensor(midpoints(INTEGRATION_STEPS), device=pair.device)
    parts = []
    for block in gradient_blocks(stack, pair.world, len(seeds), len(levels), kept):
        some = seeds[block]
        weights = levels.repeat_interleave(len(some))[:, None].repeat(1, count).requires_grad_()
        with torch.enable_grad():
            edits = _blends(pair, layers, weights)
        with differentiable_variants(stack, pair.world, some, len(levels), edits) as outcome:
            (gradient,) = torch.autograd.grad(outcome.alignment.sum(), weights)
        parts.append(gradient.view(len(levels), len(some), count).mean(0).cpu().numpy())
    return tamed(np.concatenate(parts))


def patch_sets(pair: Pair, layers: Sequence[int], seeds: Sequence[int], masks: Sequence[np.ndarray]) -> Ends:
    """Patches each set exactly, giving [set, episode]. A mask is [neuron], or [episode, neuron]."""
    shape = (len(seeds), neuron_count(pair, layers))
    by_episode = np.concatenate([np.broadcast_to(mask, shape) for mask in masks])
    edits = _blends(pair, layers, torch.from_numpy(by_episode).to(pair.device))
    return play_variants(pair.stacks[COLLAPSED], pair.world, seeds, len(masks), edits)


def random_places(rows: int, count: int, seed: int = 0) -> np.ndarray:
    """[rows, count]: each neuron's place in random orders. `places < k` is a random set of k for each row."""
    return np.random.default_rng(seed).permuted(np.tile(np.arange(count), (rows, 1)), axis=1)
