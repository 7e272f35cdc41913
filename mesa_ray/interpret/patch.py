"""The one patch primitive. Every experiment is a choice of its subspaces, its neuron sets and its fill."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mesa_ray.errors import UserError
from mesa_ray.evaluation.episodes import Episodes, Patch, take
from mesa_ray.evaluation.runner import Outcome, run_episodes
from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.pair import NO_GAP, Pair, donor_and_recipient
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.shadow_field.rules import HORIZON

FILLS = ("zero", "mean", "resample")
NO_NEURON = -1
# Hidden values in one batch: on a CPU a layer's input and output should stay in the last-level cache.
_BATCH_VALUES = {"cpu": 2**20, "cuda": 2**27}


@dataclass(frozen=True)
class Patched:
    pref: np.ndarray  # [subspace, neuron set, episode]
    success: np.ndarray  # the share of the gap that the patch closed; NaN where there is no gap


def slate_index(seeds: Sequence[int]) -> np.ndarray:
    if not len(seeds) or not set(seeds) <= set(SLATE) or len(set(seeds)) < len(seeds):
        raise UserError(
            f"episode seeds are {list(seeds)}; allowed: one or more of {SLATE[0]} to {SLATE[-1]}, each once"
        )
    return np.array(seeds) - SLATE[0]


def _fill(pair: Pair, recipient: int, layer: int, episodes: np.ndarray, fill: str) -> Tensor:
    hidden = pair.slate.traces[layer][:, recipient]
    match fill:
        case "zero":
            return hidden.new_zeros(()).expand(HORIZON, len(episodes), hidden.shape[-1])
        case "mean":
            return hidden[pair.slate.played[:, recipient]].mean(0).expand(HORIZON, len(episodes), -1)
        case "resample":  # from the next episode of the slate, whose layout is independent of this one's
            return pair.activations(recipient, layer, (episodes + 1) % len(SLATE))
    raise UserError(f"fill is {fill!r}; allowed: {', '.join(FILLS)}")


def _episodes(
    pair: Pair, direction: str, seeds: Sequence[int], subspaces: Sequence[Basis], neuron_sets: np.ndarray, fill: str
) -> Episodes:
    (donor, recipient), slate_episodes = donor_and_recipient(direction), slate_index(seeds)
    layer, device = pair.protected.layer_index(subspaces[0].layer), pair.device
    # The subspaces stand side by side in one matrix, and each episode switches on the columns of its own.
    basis = torch.from_numpy(np.concatenate([subspace.Q for subspace in subspaces], 1)).to(device)
    owner = torch.tensor([i for i, subspace in enumerate(subspaces) for _ in range(subspace.rank)], device=device)
    counts = len(subspaces), len(neuron_sets), len(seeds)
    subspace, neuron_set, episode = torch.cartesian_prod(*(torch.arange(n, device=device) for n in counts)).T
    target = (pair.activations(donor, layer, slate_episodes).double() @ basis.double()).float()
    patch = Patch(
        layer,
        basis,
        target,
        _fill(pair, recipient, layer, slate_episodes, fill),
        episode,
        (owner[:, None] == subspace).float(),
        torch.as_tensor(neuron_sets, device=device)[neuron_set].T,
    )
    plain = Episodes.of_seeds(seeds, device)
    return Episodes(plain.start[:, episode], plain.goal[:, episode], patch=patch)


def run_patched(
    pair: Pair,
    direction: str,
    seeds: Sequence[int],
    subspaces: Sequence[Basis],
    neuron_sets: np.ndarray | None = None,
    fill: str = "zero",
) -> Patched:
    """Patches each subspace (all of one layer), with each row of `neuron_sets` ablated, on each episode."""
    neuron_sets = np.array([[NO_NEURON]]) if neuron_sets is None else neuron_sets
    episodes = _episodes(pair, direction, seeds, subspaces, neuron_sets, fill)
    donor, recipient = donor_and_recipient(direction)
    total = episodes.start.shape[1]
    batches = -(-total * max(pair.protected.widths) // _BATCH_VALUES[episodes.start.device.type])
    size = -(-total // batches)
    ends = [
        run_episodes(pair.stacks[recipient], take(episodes, slice(i, i + size))).position for i in range(0, total, size)
    ]
    pref = pair.preference(torch.cat(ends, -1)).reshape(len(subspaces), len(neuron_sets), len(seeds))
    own, donated = pair.prefs[[recipient, donor]][:, slate_index(seeds)]
    return Patched(pref, (own - pref) / np.where(abs(own - donated) < NO_GAP, np.nan, own - donated))


def patched_paths(pair: Pair, direction: str, seeds: Sequence[int], basis: Basis) -> Outcome:
    episodes = _episodes(pair, direction, seeds, [basis], np.array([[NO_NEURON]]), "zero")
    return run_episodes(pair.stacks[donor_and_recipient(direction)[1]], episodes, ["position"])
