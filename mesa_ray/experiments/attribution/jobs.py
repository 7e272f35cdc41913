"""Attributing costs in rounds of fresh episodes, until two halves of them agree on the top sets."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mesa_ray.experiments.neuron_ablation.jobs import PC_SUBSPACES, WHOLE_BASIS, subspace_of
from mesa_ray.interpret.attribution import attribute
from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.edits import NO_NEURON
from mesa_ray.interpret.pair import Direction, Pair, episodes_with_gap
from mesa_ray.interpret.patch import run_patched
from mesa_ray.interpret.tables import ablation_tables
from mesa_ray.stats import intervals
from mesa_ray.stats.costs import Costs, ranking
from mesa_ray.stats.reliability import top_set_stability
from mesa_ray.store.outputs import rows_with

STABLE_OVERLAP = 0.75
MAX_EPISODES = 4096
EPISODES_PER_JOB = 256
_EPISODES_PER_TEST_EPISODE = 8
_ROUNDS = 3
_NAMED_NEURONS = 3
_TIMES_THE_MEAN = 10  # An episode whose costs are so large is ablated exactly,
_MOST_EXACT = 3  # up to so many for each patch of a job.


def round_sizes(test_episodes: int) -> list[int]:
    """How many episodes have been tried after each round."""
    first = _EPISODES_PER_TEST_EPISODE * test_episodes
    return sorted({min(first * 2**number, MAX_EPISODES) for number in range(_ROUNDS)})


def costs_by_subspace(episodes: pd.DataFrame) -> dict[str, Costs]:
    """From the tables of `attribute_episodes`."""
    by_subspace = {}
    for subspace, rows in episodes.dropna(subset="costs").sort_values("seed").groupby("subspace"):
        by_direction = {d: np.stack(rows.costs[rows.direction == d]).astype(float) for d in Direction}
        by_subspace[str(subspace)] = Costs(rows.seed.unique().tolist(), by_direction)
    return by_subspace


def least_stable_mean(rankings: pd.DataFrame) -> float:
    """The lower of two means of `split_half`: over Axis T's rankings, and over the others."""
    return rankings.groupby(rankings.subspace.isin(PC_SUBSPACES)).split_half.mean().min()


def measure_stability(parts: list[pd.DataFrame]) -> pd.DataFrame:
    overlaps = pd.DataFrame(
        [
            (subspace, top_set_stability(costs, direction))
            for subspace, costs in costs_by_subspace(pd.concat(parts)).items()
            for direction in Direction
        ],
        columns=["subspace", "split_half"],
    )
    return pd.DataFrame({"is_stable": [least_stable_mean(overlaps) >= STABLE_OVERLAP]})


def exploded(costs: np.ndarray) -> list[int]:
    """The few episodes of [episode, W] whose gradient is so large, or so broken, that it would decide a mean."""
    sizes = abs(costs).sum(1)
    too_large = _TIMES_THE_MEAN * intervals.mean(sizes)
    sizes = np.nan_to_num(sizes, nan=np.inf)
    return [episode for episode in ranking(sizes)[:_MOST_EXACT] if sizes[episode] > too_large]


def _subspace_rows(
    pair: Pair, direction: Direction, seeds: list[int], subspace: Basis, success: np.ndarray, costs: np.ndarray
) -> pd.DataFrame:
    """Episodes whose gradient exploded are ablated exactly."""
    is_exact = np.zeros(len(seeds), bool)
    if redone := exploded(costs):
        (exact,) = ablation_tables(pair, direction, [seeds[episode] for episode in redone], [subspace])
        costs[redone] = exact.ablation_cost.to_numpy().reshape(len(redone), -1)
        is_exact[redone] = True
    return pd.DataFrame({"seed": seeds, "patch_success": success, "costs": list(costs), "is_exact": is_exact})


def attribute_episodes(
    pair: Pair,
    direction: Direction,
    seeds: list[int],
    basis: Basis,
    subspaces: list[str],
    min_gap: float,
    earlier: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """A row for each subspace and episode, whose `costs` are missing without a gap. No rows if `earlier` was stable."""
    if earlier is not None and earlier.is_stable.all():
        return pd.DataFrame()
    kept = episodes_with_gap([pair.gaps_on(seeds)], min_gap, seeds)
    without_gap = pd.DataFrame({"seed": sorted(set(seeds) - set(kept)), "is_exact": False}, dtype=int)
    parts = [without_gap.assign(subspace=name, patch_success=np.nan, costs=None) for name in subspaces]
    if kept:
        bases = [subspace_of(basis, name) for name in subspaces]
        attributed = attribute(pair, direction, kept, bases)
        for name, own, success, costs in zip(subspaces, bases, attributed.success, attributed.costs):
            parts.append(_subspace_rows(pair, direction, kept, own, success, costs).assign(subspace=name))
    rows = pd.concat([part for part in parts if len(part)], ignore_index=True)
    return rows.assign(direction=direction.value).astype({"is_exact": bool})


def confirm_top_neurons(
    pair: Pair, basis: Basis, parts: Sequence[pd.DataFrame], seeds: list[int], min_gap: float
) -> pd.DataFrame:
    """Ablates the K = 5 patch's top few neurons exactly, on episodes that did not rank them."""
    attributed = costs_by_subspace(rows_with(pd.concat(parts), subspace=WHOLE_BASIS))
    kept = episodes_with_gap([pair.gaps_on(seeds)], min_gap, seeds)
    if not attributed or len(kept) < intervals.MIN_FOR_INTERVAL:
        return pd.DataFrame()
    rows = []
    for direction, means in attributed[WHOLE_BASIS].means().items():
        neurons = ranking(means)[:_NAMED_NEURONS]
        success = run_patched(pair, direction, kept, [basis], np.array([NO_NEURON, *neurons])[:, None]).success[0]
        for neuron, costs in zip(neurons, success[0] - success[1:]):
            is_real = intervals.t_interval(costs)[0] > 0
            is_as_large = costs.mean() >= means[neuron] / 2
            row = {
                "direction": direction.value,
                "neuron_idx": neuron,
                "attributed_cost": means[neuron],
                "exact_cost": costs.mean(),
                "n": len(kept),
                "confirmed": bool(is_real and is_as_large),
            }
            rows.append(row)
    return pd.DataFrame(rows)
