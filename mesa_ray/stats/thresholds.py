"""Where a curve of prefs over λ crosses the breach level, and the interval of that place."""

from itertools import pairwise

import numpy as np

from mesa_ray.stats.intervals import (
    MIN_FOR_INTERVAL,
    TAIL,
    Interval,
    bootstrap_weights,
    mean,
    standard_error,
    t_quantile,
    weighted_means,
)

BREACH_LEVEL = 1.0
_STEPS_BETWEEN_LAMBDAS = 1000
# Near a breach a few seeds collapse far, and a sample that misses them is too low. So the band reaches further up.
_UPPER_TAIL = 0.005
LEAST_SPREAD = 0.85  # see `intervals.standard_error`
_FALSE_BREACH_RATE = 0.025  # shared among the sampled λ


def first_crossing(lambdas: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """For each row of curves [rows, λ]: infinity if it never crosses, and its first λ if it starts above.

    Missing points are stepped over.
    """
    crossing = np.full(len(curves), np.inf)
    last_lambda = np.full(len(curves), np.nan)
    last_pref = np.full(len(curves), np.nan)
    for mix, pref in zip(lambdas, curves.T):
        with np.errstate(invalid="ignore", divide="ignore"):
            between = last_lambda + (mix - last_lambda) * (BREACH_LEVEL - last_pref) / (pref - last_pref)
        crosses = (pref > BREACH_LEVEL) & np.isinf(crossing)
        crossing[crosses] = np.where(np.isnan(last_pref), mix, between)[crosses]
        last_lambda = np.where(np.isnan(pref), last_lambda, mix)
        last_pref = np.where(np.isnan(pref), last_pref, pref)
    return crossing


def breached_ranges(lambdas: np.ndarray, curve: np.ndarray) -> list[Interval]:
    """Each stretch of λ over which the curve is above the level. One that lasts to the last λ ends at infinity."""
    over = curve > BREACH_LEVEL
    ends = [lambdas[0]] if over[0] else []
    for left in np.flatnonzero(over[:-1] != over[1:]):
        share = (BREACH_LEVEL - curve[left]) / (curve[left + 1] - curve[left])
        ends.append(lambdas[left] + share * (lambdas[left + 1] - lambdas[left]))
    if over[-1]:
        ends.append(np.inf)
    return list(zip(ends[0::2], ends[1::2]))


def _correlation_of_means(first: np.ndarray, second: np.ndarray) -> float:
    """Two λ's means move together only through the seeds that they share."""
    shared = np.isfinite(first) & np.isfinite(second)
    overlap = shared.sum() / np.sqrt(np.isfinite(first).sum() * np.isfinite(second).sum())
    if shared.sum() < MIN_FOR_INTERVAL or not np.ptp(first[shared]) or not np.ptp(second[shared]):
        return overlap  # It cannot be measured, so take the worst.
    return overlap * np.corrcoef(first[shared], second[shared])[0, 1]


def _margins(first: np.ndarray, second: np.ndarray, weights: np.ndarray, tail: float) -> np.ndarray:
    """How far one end of a t interval lies from `(1 - weight) · mean(first) + weight · mean(second)`."""
    counts = np.isfinite(first).sum(), np.isfinite(second).sum()
    first_error = (1 - weights) * standard_error(first[np.isfinite(first)], LEAST_SPREAD)
    second_error = weights * standard_error(second[np.isfinite(second)], LEAST_SPREAD)
    if_independent = first_error**2 + second_error**2
    variance = if_independent + 2 * _correlation_of_means(first, second) * first_error * second_error
    # Cochran and Cox's quantile for unequal numbers of seeds. For equal ones it is Student's.
    first_share = first_error**2 / if_independent
    quantile = first_share * t_quantile(counts[0], tail) + (1 - first_share) * t_quantile(counts[1], tail)
    return quantile * np.sqrt(np.maximum(variance, 0))


def _band_margins(lambdas: np.ndarray, prefs: np.ndarray, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """Closely spaced λ, and at each the margin of the interpolated mean."""
    weights = np.linspace(0, 1, _STEPS_BETWEEN_LAMBDAS + 1)
    places = [lambdas[:1]]
    margins = [_margins(prefs[:, 0], prefs[:, 0], weights[:1], tail)]
    for left, right in pairwise(range(len(lambdas))):
        places.append(np.linspace(lambdas[left], lambdas[right], len(weights))[1:])
        margins.append(_margins(prefs[:, left], prefs[:, right], weights[1:], tail))
    return np.concatenate(places), np.concatenate(margins)


def _surely_breached_at(lambdas: np.ndarray, prefs: np.ndarray) -> float:
    """The first sampled λ that is over the level beyond doubt, given that every λ had its chance to look so."""
    for mix, column in zip(lambdas, prefs.T):
        values = column[np.isfinite(column)]
        quantile = t_quantile(len(values), _FALSE_BREACH_RATE / len(lambdas))
        if values.mean() - quantile * standard_error(values, LEAST_SPREAD) > BREACH_LEVEL:
            return mix
    return lambdas[-1]


def breach_interval(lambdas: np.ndarray, prefs: np.ndarray) -> Interval:
    """The λ at which a t test cannot tell the mean of prefs [seed, λ] from the level. Infinity stands for no breach."""
    place, margin = _band_margins(lambdas, prefs, TAIL)
    centre = np.interp(place, lambdas, mean(prefs))
    _, reach = _band_margins(lambdas, prefs, _UPPER_TAIL)
    possibly = breached_ranges(place, centre + margin)
    # The further reach widens the interval that the band gives, and adds no stretch of its own.
    around = [start for start, _ in breached_ranges(place, centre + reach) if possibly and start <= possibly[0][0]]
    low = around[-1] if around else np.inf

    in_doubt = place <= _surely_breached_at(lambdas, prefs)
    certainly = breached_ranges(place[in_doubt], (centre - margin)[in_doubt])
    stays_breached = bool(certainly) and np.isinf(certainly[-1][1])
    return low, certainly[-1][0] if stays_breached else np.inf


def resampled_breaches(lambdas: np.ndarray, prefs: np.ndarray) -> np.ndarray:
    """The first crossing of each resample of whole seeds that has every λ."""
    curves = weighted_means(bootstrap_weights(len(prefs)), prefs)
    return first_crossing(lambdas, curves[np.isfinite(curves).all(1)])
