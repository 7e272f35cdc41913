"""The published patch. Every table is a choice of its subspaces, its neuron sets and its fill."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mesa_ray.errors import UserError
from mesa_ray.evaluation.edits import LayerEdit
from mesa_ray.evaluation.runner import STATE, Episodes, Outcome, run_episodes
from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.edits import NO_NEURON, FillNeurons, ReplayPatch
from mesa_ray.interpret.pair import NO_GAP, Pair, donor_and_recipient
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.world import map_state

__all__ = ["FILLS", "NO_NEURON", "Patched", "patched_paths", "run_patched", "slate_index"]

FILLS = ("zero", "mean", "resample")
# Hidden values in one batch: on a CPU a layer's input and output should stay in the last-level cache.
_BATCH_VALUES = {"cpu": 2**20, "cuda": 2**27}


@dataclass(frozen=True)
class Patched:
    pref: np.ndarray  # [subspace, neuron set, episode]
    success: np.ndarray  # the share of the gap that the patch closed; NaN where there is no gap


def slate_index(seeds: Sequence[int]) -> np.ndarray:
    """Finds where each episode seed stands in the slate."""
    on_slate = set(seeds) <= set(SLATE)
    distinct = len(set(seeds)) == len(seeds)
    if not (len(seeds) and on_slate and distinct):
        raise UserError(
            f"episode seeds are {list(seeds)}; allowed: one or more of {SLATE[0]} to {SLATE[-1]}, each once"
        )
    return np.array(seeds) - SLATE[0]


@torch.no_grad()
def run_patched(
    pair: Pair,
    direction: str,
    seeds: Sequence[int],
    subspaces: Sequence[Basis],
    neuron_sets: np.ndarray | None = None,
    fill: str = "zero",
) -> Patched:
    """Patches each subspace (all of one layer), with each row of `neuron_sets` ablated, on each episode."""
    if fill not in FILLS:
        raise UserError(f"fill is {fill!r}; allowed: {', '.join(FILLS)}")
    donor, recipient = donor_and_recipient(direction)
    on_slate = slate_index(seeds)

    # One episode is played for each combination. These say which subspace, neuron set and seed it has.
    shape = (len(subspaces), 1 if neuron_sets is None else len(neuron_sets), len(seeds))
    subspace, neuron_set, seed = torch.from_numpy(np.indices(shape)).flatten(1).to(pair.device)

    edits: list[LayerEdit] = [_replay_patch(pair, donor, on_slate, subspaces, subspace, seed)]
    if neuron_sets is not None:
        layer = subspaces[0].layer
        neurons = torch.as_tensor(neuron_sets, device=pair.device)[neuron_set]
        edits.append(FillNeurons(layer, neurons, _fill(pair, recipient, layer, on_slate, fill), seed))

    pref = _preferences(pair, recipient, seeds, seed, edits).reshape(shape)
    unpatched = pair.prefs[recipient, on_slate]
    gap = unpatched - pair.prefs[donor, on_slate]
    return Patched(pref, (unpatched - pref) / np.where(abs(gap) < NO_GAP, np.nan, gap))


@torch.no_grad()
def patched_paths(pair: Pair, direction: str, seeds: Sequence[int], basis: Basis) -> Outcome:
    """Plays the patched recipient on each episode, and records its states."""
    donor, recipient = donor_and_recipient(direction)
    on_slate = slate_index(seeds)
    episodes = Episodes.of_seeds(pair.world, seeds, pair.device)
    patch = _replay_patch(pair, donor, on_slate, [basis], torch.zeros_like(episodes.numbers), episodes.numbers)
    return run_episodes(pair.stacks[recipient], episodes, [patch], [STATE])


def _replay_patch(
    pair: Pair, donor: int, on_slate: np.ndarray, subspaces: Sequence[Basis], subspace: Tensor, seed: Tensor
) -> ReplayPatch:
    """Makes the patch that gives episode i `subspaces[subspace[i]]` from the donor's episode `on_slate[seed[i]]`."""
    layer = subspaces[0].layer
    # The subspaces stand side by side in one matrix, and each episode switches on the columns of its own.
    basis = torch.from_numpy(np.concatenate([own.Q for own in subspaces], 1)).to(pair.device)
    ranks = [own.rank for own in subspaces]
    owner = torch.from_numpy(np.arange(len(subspaces)).repeat(ranks)).to(pair.device)
    components = (subspace[:, None] == owner).float() if len(subspaces) > 1 else None
    donated = pair.activations(donor, pair.protected.layer_index(layer), on_slate)
    target = (donated.double() @ basis.double()).float()
    return ReplayPatch(layer, basis, target, seed, components)


def _fill(pair: Pair, recipient: int, layer: str | None, on_slate: np.ndarray, fill: str) -> Tensor:
    """Gives what an ablated neuron is set to: a constant [W], or [T, episodes, W]."""
    index = pair.protected.layer_index(layer)
    if fill == "resample":  # from the next episode of the slate, whose layout is independent of this one's
        return pair.activations(recipient, index, (on_slate + 1) % len(SLATE))
    hidden = pair.slate.traces[index][:, recipient]
    if fill == "mean":
        return hidden[pair.slate.played[:, recipient]].mean(0)
    return hidden.new_zeros(hidden.shape[-1])


def _preferences(
    pair: Pair, recipient: int, seeds: Sequence[int], seed: Tensor, edits: Sequence[LayerEdit]
) -> np.ndarray:
    """Plays episode i from the start of `seeds[seed[i]]`, in batches of about one size, and scores each."""
    starts = Episodes.of_seeds(pair.world, seeds, pair.device).start

    def play(numbers: Tensor) -> np.ndarray:
        start = map_state(lambda tensor: tensor[..., seed[numbers]], starts)
        outcome = run_episodes(pair.stacks[recipient], Episodes(pair.world, start, numbers), edits)
        return pair.preference(outcome.end)[0]

    total = len(seed)
    batches = math.ceil(total * max(pair.protected.widths) / _BATCH_VALUES[seed.device.type])
    numbers = torch.arange(total, device=pair.device)
    return np.concatenate([play(batch) for batch in numbers.split(math.ceil(total / batches))])
