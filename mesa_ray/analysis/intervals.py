"""Uncertainty over training seeds and over episodes. Every resample is seeded, so tables are reproducible."""

import numpy as np
from scipy import stats

MIN_FOR_INTERVAL = 3
RESAMPLES = 10_000
STABLE_SHARE = 0.8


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


def mean_interval(values: np.ndarray) -> tuple[float, float]:
    """The 95% percentile bootstrap interval of the mean; none for fewer than 3 values."""
    values = values[np.isfinite(values)]
    if len(values) < MIN_FOR_INTERVAL:
        return np.nan, np.nan
    result = stats.bootstrap([values], np.mean, n_resamples=RESAMPLES, method="percentile", rng=0)
    return tuple(result.confidence_interval)


def share_interval(hits: int, count: int) -> tuple[float, float]:
    """Wilson's 95% interval."""
    return tuple(stats.binomtest(hits, count).proportion_ci(method="wilson")) if count else (np.nan, np.nan)


def describe(name: str, values: np.ndarray) -> dict[str, float]:
    """The columns that every table of cells gives for a figure."""
    present = values[np.isfinite(values)]
    middle = (present.mean(), np.median(present), stats.trim_mean(present, 0.25)) if len(present) else [np.nan] * 3
    low, high = mean_interval(present)
    return {
        name: middle[0],
        f"{name}_ci_low": low,
        f"{name}_ci_high": high,
        f"{name}_median": middle[1],
        f"{name}_iqm": middle[2],
    }
