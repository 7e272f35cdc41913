"""Uncertainty over training seeds and over episodes. Every resample is seeded, so tables are reproducible.

docs/method.md says which metric gets which interval, and how often each covers.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import scipy

MIN_FOR_INTERVAL = 3
RESAMPLES = 10_000
STABLE_SHARE = 0.8
TAIL = 0.025  # on each side of a 95% interval

Interval = tuple[float, float]
IntervalRule = Callable[[np.ndarray], Interval]
NO_INTERVAL: Interval = (np.nan, np.nan)


def weighted_means(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[rows, ...]: means of values [n, ...] under each row of weights [rows, n]. Missing values are skipped."""
    with np.errstate(invalid="ignore"):
        return (weights @ np.nan_to_num(values)) / (weights @ np.isfinite(values).astype(float))


def mean(values: np.ndarray) -> np.ndarray:
    """Over the first axis, skipping missing values."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, 0) / np.isfinite(values).sum(0)


def bootstrap_weights(count: int, resamples: int = RESAMPLES) -> np.ndarray:
    """[resamples, count]: how often each resample draws each unit."""
    return np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), resamples).astype(float)


@lru_cache
def t_quantile(count: int, tail: float = TAIL) -> float:
    return float(scipy.stats.t.isf(tail, count - 1))


def standard_error(values: np.ndarray, least_spread: float) -> float:
    """Of the mean.

    A few seeds can all miss the rare one that lies far out, and then agree too well. So their sum of squares counts
    as at least that of one seed `least_spread` from the mean.
    """
    squares = max(np.square(values - values.mean()).sum(), least_spread**2)
    return np.sqrt(squares / (len(values) - 1) / len(values))


def t_interval(values: np.ndarray, least_spread: float = 0.0) -> Interval:
    """Student's 95% interval of the mean."""
    margin = t_quantile(len(values)) * standard_error(values, least_spread)
    return values.mean() - margin, values.mean() + margin


def side_of_zero(interval: Interval) -> int:
    """1 or -1 if it lies wholly above or below zero. 0 if it holds zero, or if there is none."""
    low, high = interval
    return int(low > 0) - int(high < 0)


@lru_cache(maxsize=2)
def _random_shares(count: int) -> np.ndarray:
    return np.random.default_rng(0).dirichlet(np.ones(count), RESAMPLES)


def bounded_interval(values: np.ndarray, highest: float) -> Interval:
    """Gaffke's 95% interval for the mean of a metric from 0 to `highest`. It holds however skewed the metric is.

    Each end is a quantile of randomly weighted means, with one more seed that lies at that bound.
    """
    shares = _random_shares(len(values) + 1)
    of_seeds = shares[:, 1:] @ np.sort(values)
    return np.quantile(of_seeds, TAIL), np.quantile(of_seeds + shares[:, 0] * highest, 1 - TAIL)


def share_interval(hits: int, count: int) -> Interval:
    """Clopper and Pearson's 95% interval. Wilson's covers under 90% for some shares of a few seeds."""
    if not count:
        return NO_INTERVAL
    return tuple(scipy.stats.binomtest(hits, count).proportion_ci(method="exact"))


def centres(name: str, values: np.ndarray) -> dict[str, float]:
    """A metric's mean, median and interquartile mean. Missing values are skipped."""
    present = values[np.isfinite(values)]
    if not len(present):
        return dict.fromkeys([name, f"{name}_median", f"{name}_iqm"], np.nan)
    return {
        name: present.mean(),
        f"{name}_median": np.median(present),
        f"{name}_iqm": scipy.stats.trim_mean(present, 0.25),
    }


def describe(name: str, values: np.ndarray, interval: IntervalRule) -> dict[str, float]:
    """The columns that every table of cells gives for a metric."""
    present = values[np.isfinite(values)]
    low, high = interval(present) if len(present) >= MIN_FOR_INTERVAL else NO_INTERVAL
    averages = centres(name, present)
    return {name: averages[name], f"{name}_ci_low": low, f"{name}_ci_high": high} | averages


def described_columns(*metrics: str) -> list[str]:
    """The names of the columns that `describe` gives."""
    return [metric + suffix for metric in metrics for suffix in ("", "_ci_low", "_ci_high", "_median", "_iqm")]
