"""A Jaccard figure's floor and ceiling: how far a set agrees with chance, and with itself on other episodes."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from mesa_ray.analysis import intervals
from mesa_ray.analysis.costs import Costs, Means, jaccard

RESAMPLES = 1000
SPLITS = 200

Selection = Callable[[Means], np.ndarray]  # mean costs -> a mask over neurons


def chance_overlap(width: int, first: int, second: int) -> float:
    """The expected Jaccard overlap of two random sets of these sizes."""
    if not first + second:
        return np.nan
    shared = np.arange(min(first, second) + 1)
    return float(stats.hypergeom.pmf(shared, width, first, second) @ (shared / (first + second - shared)))


def split_half(costs: Costs, select: Selection) -> float:
    """The mean overlap of the sets that two disjoint halves of the episodes select, over random splits."""
    count = len(costs.seeds)
    if count < 2:
        return np.nan
    halves = np.random.default_rng(0).permuted(np.tile(np.arange(count) % 2, (SPLITS, 1)), axis=1)
    return float(intervals.mean(jaccard(select(costs.means(halves)), select(costs.means(1 - halves)))))


def bootstrap_overlap(costs: Costs, select: Selection) -> float:
    """The mean overlap of the selected set with those that resamples of the episodes select."""
    if len(costs.seeds) < intervals.MIN_FOR_INTERVAL:
        return np.nan
    resampled = costs.means(intervals.bootstrap_weights(len(costs.seeds), SPLITS))
    return float(intervals.mean(jaccard(select(costs.means()), select(resampled))))
