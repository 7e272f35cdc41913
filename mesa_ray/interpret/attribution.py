"""Every neuron's ablation cost from one backward pass through the world, in place of an episode for each neuron."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.edits import NO_NEURON, Scale
from mesa_ray.interpret.pair import Direction, Pair, donor_and_recipient
from mesa_ray.interpret.patch import Mode, patch_edit, run_patched, success_scale
from mesa_ray.interpret.playing import Ends, differentiable_variants, gradient_blocks, play_variants
from mesa_ray.worlds.gradients import is_differentiable


@dataclass(frozen=True)
class Attributed:
    costs: np.ndarray  # [subspace, episode, W]; NaN where there is no gap
    success: np.ndarray  # [subspace, episode], with nothing ablated


def midpoints(count: int) -> list[float]:
    """Where an integral from 0 to 1 is sampled."""
    return [(index + 0.5) / count for index in range(count)]


def _ablated(pair: Pair, direction: str, seeds: Sequence[int], subspaces: Sequence[Basis], mode: Mode) -> Attributed:
    neurons = np.arange(NO_NEURON, len(subspaces[0].Q))[:, None]
    success = run_patched(pair, direction, seeds, subspaces, neurons, mode=mode).success
    return Attributed((success[:, :1] - success[:, 1:]).transpose(0, 2, 1), success[:, 0])


def attribute(
    pair: Pair,
    direction: str,
    seeds: Sequence[int],
    subspaces: Sequence[Basis],
    mode: Mode = Mode.REPLAY,
    integration_steps: int = 0,
) -> Attributed:
    """Multiplies the patched layer by a mask, and takes the gradient of patch success in that.

    The mask is all ones. With `integration_steps`, the gradient is a mean over so many values from 0 to 1. In a world
    that is not differentiable, each neuron is ablated exactly instead.
    """
    if not is_differentiable(pair.world):
        return _ablated(pair, direction, seeds, subspaces, mode)
    _, recipient = donor_and_recipient(direction)
    stack = pair.stacks[recipient]
    width = len(subspaces[0].Q)
    levels = midpoints(integration_steps) or [1.0]
    kept = 2 * width + (sum(stack.widths) if mode == Mode.LIVE else 0)

    gradients = np.zeros((len(subspaces), len(seeds), width), np.float32)
    prefs = np.empty((len(subspaces), len(seeds)))
    for block in gradient_blocks(stack, pair.world, len(seeds), len(subspaces), kept):
        some = seeds[block]
        subspace = torch.arange(len(subspaces), device=pair.device).repeat_interleave(len(some))
        patch = patch_edit(pair, direction, some, subspaces, subspace, mode)
        for level in levels:
            mask = torch.full((len(subspace), width), level, device=pair.device, requires_grad=True)
            edits = [patch, Scale(patch.layer, mask)]
            with differentiable_variants(stack, pair.world, some, len(subspaces), edits) as outcome:
                (gradient,) = torch.autograd.grad(outcome.preference.sum(), mask)
            gradients[:, block] += gradient.view(len(subspaces), -1, width).cpu().numpy() / len(levels)
        ends = (
            play_variants(stack, pair.world, some, len(subspaces), [patch]) if integration_steps else Ends.of(outcome)
        )
        prefs[:, block] = ends.pref.reshape(len(subspaces), -1)

    unedited = pair.unedited(seeds)
    gap = success_scale(unedited, direction)
    gradients[~np.isfinite(gradients)] = np.nan
    gradients /= -gap[:, None]
    return Attributed(gradients, (unedited.pref[recipient] - prefs) / gap)


def attribution_table(attributed: Attributed, direction: str, seeds: Sequence[int]) -> pd.DataFrame:
    """Lays the first subspace's costs out as an ablation table."""
    width = attributed.costs.shape[-1]
    costs = attributed.costs[0].ravel().astype(float)
    baseline = attributed.success[0].repeat(width)
    return pd.DataFrame(
        {
            "seed": np.repeat(seeds, width),
            "direction": Direction(direction).long_name,
            "neuron_idx": np.tile(np.arange(width), len(seeds)),
            "baseline_patch_success": baseline,
            "ablated_patch_success": baseline - costs,
            "ablation_cost": costs,
        }
    )
