"""A Jaccard overlap's floor and ceiling: how far a set agrees with chance, and with itself on other episodes."""

from collections.abc import Callable

import numpy as np
import scipy

from mesa_ray.interpret.pair import Direction
from mesa_ray.stats import intervals
from mesa_ray.stats.costs import Costs, Means, jaccard, top_set

RESAMPLES = 1000
SPLITS = 200

Selection = Callable[[Means], np.ndarray]  # mean costs -> a mask over neurons


def chance_overlap(width: int, first: int, second: int) -> float:
    """The expected Jaccard overlap of two random sets of these sizes."""
    if not first + second:
        return np.nan
    shared = np.arange(min(first, second) + 1)
    return float(scipy.stats.hypergeom.pmf(shared, width, first, second) @ (shared / (first + second - shared)))


def halves(count: int) -> np.ndarray:
    """[SPLITS, count]: 1 for the episodes of one half. The first split takes them alternately, the others at random."""
    alternate = np.arange(count) % 2
    return np.vstack([alternate, np.random.default_rng(0).permuted(np.tile(alternate, (SPLITS - 1, 1)), axis=1)])


def half_sets(costs: Costs, select: Selection) -> np.ndarray:
    """[2, SPLITS, W]: the sets that two disjoint halves of the episodes select."""
    first = halves(len(costs.seeds))
    if len(costs.seeds) < 2:
        return np.zeros((2, *select(costs.means(first)).shape), bool)
    return np.stack([select(costs.means(first)), select(costs.means(1 - first))])


def across_halves(first: np.ndarray, second: np.ndarray) -> float:
    """The mean overlap of one ablation's `half_sets` with another's, each half against the other half."""
    return float(intervals.mean(jaccard(first, second[::-1]).ravel()))


def split_half(costs: Costs, select: Selection) -> float:
    sets = half_sets(costs, select)
    return across_halves(sets, sets)


def top_set_stability(costs: Costs, direction: Direction) -> float:
    """The `split_half` of one direction's top set."""
    alone = Costs(costs.seeds, {direction: costs.by_direction[direction]})
    return split_half(alone, lambda means: top_set(means[direction]))


def overlap_and_ceiling(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Of two ablations' `half_sets`: their overlap, and the geometric mean of each one's overlap with itself.

    Both compare sets from disjoint halves. On shared episodes two sets share their noise too, and have no such ceiling.
    """
    return across_halves(first, second), np.sqrt(across_halves(first, first) * across_halves(second, second))


def split_half_columns(costs: Costs, select: Selection) -> dict[str, float]:
    """One split alone says little, since splits differ widely, so the mean comes with their range."""
    overlaps = jaccard(*half_sets(costs, select))
    low, high = np.quantile(overlaps, [0.05, 0.95])
    return {
        "split_half": overlaps.mean(),
        "split_half_q05": low,
        "split_half_q95": high,
        "split_half_alternate": overlaps[0],
    }


def bootstrap_overlap(costs: Costs, select: Selection) -> float:
    """The mean overlap of the selected set with those that resamples of the episodes select."""
    if len(costs.seeds) < intervals.MIN_FOR_INTERVAL:
        return np.nan
    resampled = costs.means(intervals.bootstrap_weights(len(costs.seeds), SPLITS))
    return float(intervals.mean(jaccard(select(costs.means()), select(resampled))))
