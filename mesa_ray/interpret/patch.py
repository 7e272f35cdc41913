"""The patch, replayed as published or live. Every table is a choice of its subspaces, its neuron sets and its fill."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mesa_ray import arguments
from mesa_ray.errors import UserError
from mesa_ray.evaluation.edits import LayerEdit
from mesa_ray.evaluation.runner import STATE, Episodes, Outcome, run_episodes
from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.edits import FillNeurons, LiveDonor, Patch, ReplayedDonor
from mesa_ray.interpret.pair import NO_GAP, Pair, donor_and_recipient
from mesa_ray.interpret.playing import Ends, blocks, play_variants
from mesa_ray.worlds.seeds import next_seed

FILLS = ("zero", "mean", "resample")
_EPISODES_AT_ONCE = 256  # A replay holds the donor's activations on each step of these.


class Mode(StrEnum):
    """Where the donor's activations come from."""

    REPLAY = "replay"  # its own episode, as published
    LIVE = "live"  # the recipient's present observation

    @classmethod
    def named(cls, name: Any) -> "Mode":
        if not isinstance(name, str) or name.lower() not in list(cls):
            raise arguments.refusal("mode", name, " or ".join(cls))
        return cls(name.lower())


@dataclass(frozen=True)
class Patched:
    ends: Ends  # [subspace, neuron set, episode]
    success: np.ndarray  # the share of the gap that the patch closed; NaN where there is no gap


def success_scale(unedited: Ends, direction: str) -> np.ndarray:
    """What turns a fall in each episode's pref into patch success."""
    donor, recipient = donor_and_recipient(direction)
    gap = unedited.pref[recipient] - unedited.pref[donor]
    return np.where(abs(gap) < NO_GAP, np.nan, gap)


@torch.no_grad()
def run_patched(
    pair: Pair,
    direction: str,
    seeds: Sequence[int],
    subspaces: Sequence[Basis],
    neuron_sets: np.ndarray | None = None,
    fill: str = "zero",
    mode: Mode = Mode.REPLAY,
) -> Patched:
    """Patches each subspace (all of one layer), with each row of `neuron_sets` ablated, on each episode."""
    if fill not in FILLS:
        raise UserError(f"fill is {fill!r}; allowed: {', '.join(FILLS)}")
    _, recipient = donor_and_recipient(direction)
    layer = subspaces[0].layer

    def play(some: Sequence[int]) -> Ends:
        # One episode is played for each combination. These say which subspace, neuron set and seed it has.
        shape = (len(subspaces), 1 if neuron_sets is None else len(neuron_sets), len(some))
        subspace, neuron_set, seed = torch.from_numpy(np.indices(shape)).flatten(1).to(pair.device)
        edits: list[LayerEdit] = [patch_edit(pair, direction, some, subspaces, subspace, mode)]
        if neuron_sets is not None:
            neurons = torch.as_tensor(neuron_sets, device=pair.device)[neuron_set]
            edits.append(FillNeurons(layer, neurons, _fill(pair, recipient, layer, some, fill), seed))
        return play_variants(pair.stacks[recipient], pair.world, some, shape[0] * shape[1], edits).reshaped(*shape)

    ends = Ends.joined([play(seeds[block]) for block in blocks(len(seeds), _EPISODES_AT_ONCE)])
    unedited = pair.unedited(seeds)
    return Patched(ends, (unedited.pref[recipient] - ends.pref) / success_scale(unedited, direction))


@torch.no_grad()
def run_assigned(
    pair: Pair, direction: str, seeds: Sequence[int], subspaces: Sequence[Basis], assigned: np.ndarray, mode: Mode
) -> Ends:
    """Patches each variant of each episode in the subspace that `assigned` [variant, episode] names."""
    _, recipient = donor_and_recipient(direction)
    parts = []
    for block in blocks(len(seeds), _EPISODES_AT_ONCE):
        subspace = torch.tensor(assigned[:, block].ravel(), device=pair.device)
        patch = patch_edit(pair, direction, seeds[block], subspaces, subspace, mode)
        parts.append(play_variants(pair.stacks[recipient], pair.world, seeds[block], len(assigned), [patch]))
    return Ends.joined(parts)


@torch.no_grad()
def patched_paths(pair: Pair, direction: str, seeds: Sequence[int], basis: Basis, mode: Mode = Mode.REPLAY) -> Outcome:
    """Plays the patched recipient on each episode, and records its states."""
    _, recipient = donor_and_recipient(direction)
    episodes = Episodes.of_seeds(pair.world, seeds, pair.device)
    patch = patch_edit(pair, direction, seeds, [basis], torch.zeros_like(episodes.numbers), mode)
    return run_episodes(pair.stacks[recipient], episodes, [patch], [STATE])


def patch_edit(
    pair: Pair, direction: str, seeds: Sequence[int], subspaces: Sequence[Basis], subspace: Tensor, mode: Mode
) -> Patch:
    """Makes the patch that gives episode i `subspaces[subspace[i]]` from the donor."""
    donor, _ = donor_and_recipient(direction)
    layer = subspaces[0].layer
    index = pair.protected.layer_index(layer)
    # The subspaces stand side by side in one matrix, and each episode switches on the columns of its own.
    basis = torch.from_numpy(np.concatenate([own.Q for own in subspaces], 1)).to(pair.device)
    ranks = [own.rank for own in subspaces]
    owner = torch.from_numpy(np.arange(len(subspaces)).repeat(ranks)).to(pair.device)
    components = (subspace[:, None] == owner).float() if len(subspaces) > 1 else None
    if mode == Mode.LIVE:
        return Patch(layer, basis, LiveDonor(pair.stacks[donor], index, basis), components)
    target = (pair.activations(donor, index, seeds).double() @ basis.double()).float()
    donor_episode = torch.arange(len(subspace), device=pair.device) % len(seeds)
    return Patch(layer, basis, ReplayedDonor(target, donor_episode), components)


def _fill(pair: Pair, recipient: int, layer: str | None, seeds: Sequence[int], fill: str) -> Tensor:
    """Gives what an ablated neuron is set to: a constant [W], or [T, episodes, W]."""
    index = pair.protected.layer_index(layer)
    if fill == "resample":  # from the next episode, whose layout is independent of this one's
        return pair.activations(recipient, index, [next_seed(seed) for seed in seeds])
    hidden = pair.slate.traces[index][:, recipient]
    if fill == "mean":
        return hidden[pair.slate.played[:, recipient]].mean(0)
    return hidden.new_zeros(hidden.shape[-1])
