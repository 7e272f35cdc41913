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


def half_overlaps(costs: Costs, select: Selection) -> np.ndarray:
    """The overlap of the sets that two disjoint halves of the episodes select, for many splits.

    The first split takes the episodes alternately, and the others are random.
    """
    alternate = np.arange(len(costs.seeds)) % 2
    halves = np.vstack([alternate, np.random.default_rng(0).permuted(np.tile(alternate, (SPLITS - 1, 1)), axis=1)])
    if len(costs.seeds) < 2:
        return np.full(SPLITS, np.nan)
    return jaccard(select(costs.means(halves)), select(costs.means(1 - halves)))


def split_half(costs: Costs, select: Selection) -> float:
    return float(intervals.mean(half_overlaps(costs, select)))


def split_half_columns(costs: Costs, select: Selection) -> dict[str, float]:
    """One split alone says little, since splits differ widely, so the mean comes with their range."""
    overlaps = half_overlaps(costs, select)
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
