"""Where an S-shaped curve through noisy prefs crosses the breach level. Places run from 0 to 1 over a search's range.

The curve is fitted by SciPy's least squares, and the interval is that of the profile: every place at which a curve
that crosses there fits nearly as well. docs/dynamics.md says how often it covers.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

from mesa_ray.stats.intervals import Interval
from mesa_ray.stats.thresholds import BREACH_LEVEL

# In standard errors. It is more than 1.96, because a search chooses its places and its end by what it has seen.
_CUTOFF = 2.15
_LEAST_SPREAD = 0.85  # of one policy's pref: a small sample can miss the few seeds that collapse far
# No real curve is exactly logistic. So a mean may miss the fit by this share of its distance from the level.
_MISFIT = 0.12
_MISFIT_CHANCE = 1e-4  # under which the curve is taken for another shape
_NEAR = 0.15
# Weak priors on the logs of the curve's fall below the level, its rise above it, and its width.
_USUAL_SHAPE = np.log([1.0, 2.3, 0.1])
_SHAPE_SPREAD = np.array([0.7, 0.8, 1.5])


class Curve(NamedTuple):
    place: float  # of the crossing, which may be outside 0 to 1
    shape: np.ndarray
    sign: int  # 1 if it rises, and -1 if it falls

    @property
    def slope(self) -> float:
        """At the crossing, without its sign."""
        below, above, width = np.exp(self.shape.clip(-12, 12))
        return below * above / (below + above) / width

    def at(self, places: np.ndarray) -> np.ndarray:
        below, above, width = np.exp(self.shape.clip(-12, 12))
        steps = self.sign * (places - self.place) / width
        return BREACH_LEVEL - below + (below + above) * special.expit(steps + math.log(below / above))


@dataclass(frozen=True)
class Crossing:
    curve: Curve
    interval: Interval | None  # None if no place from 0 to 1 is likely; infinite at an end that lies beyond them
    fits: bool  # whether the prefs follow an S-shaped curve at all


@dataclass(frozen=True)
class _Means:
    """The mean pref at each sampled place, and how far it may lie from the curve."""

    places: np.ndarray
    means: np.ndarray
    errors: np.ndarray

    @classmethod
    def of(cls, places: np.ndarray, prefs: np.ndarray, spread: float) -> "_Means":
        distinct, group, counts = np.unique(places, return_inverse=True, return_counts=True)
        means = np.bincount(group, prefs) / counts
        return cls(distinct, means, np.sqrt(spread**2 / counts + (_MISFIT * (means - BREACH_LEVEL)) ** 2))

    def residuals(self, curve: Curve) -> np.ndarray:
        of_means = (curve.at(self.places) - self.means) / self.errors
        return np.concatenate([of_means, (curve.shape - _USUAL_SHAPE) / _SHAPE_SPREAD])

    def cost(self, curve: Curve) -> float:
        return float(np.square(self.residuals(curve)).sum())

    def follow(self, curve: Curve) -> bool:
        """A χ² test away from the crossing. The many places near it fit any curve, and would drown the others."""
        is_far = abs(self.places - curve.place) > _NEAR
        far_residuals = self.residuals(curve)[: len(self.places)][is_far]
        return not stats.chi2.sf(np.square(far_residuals).sum(), is_far.sum()) < _MISFIT_CHANCE

    def best_curve(self, sign: int) -> Curve:
        def curve_of(values: np.ndarray) -> Curve:
            return Curve(float(values[0]), values[1:], sign)

        starts = [Curve(place, _USUAL_SHAPE, sign) for place in np.linspace(-0.3, 1.3, 17)]
        start = min(starts, key=self.cost)
        found = _least_squares(lambda values: self.residuals(curve_of(values)), np.append(start.place, start.shape))
        return curve_of(found)

    def best_curves(self) -> list[Curve]:
        """The best that rises and the best that falls, the better first."""
        return sorted((self.best_curve(sign) for sign in (1, -1)), key=self.cost)

    def least_cost_at(self, place: float, like: Curve) -> float:
        """Of the curves that cross there."""

        def residuals(shape: np.ndarray) -> np.ndarray:
            return self.residuals(Curve(place, shape, like.sign))

        shapes = [_least_squares(residuals, start) for start in (like.shape, _USUAL_SHAPE)]
        return min(self.cost(Curve(place, shape, like.sign)) for shape in shapes)


def _least_squares(residuals: object, start: np.ndarray) -> np.ndarray:
    return optimize.leastsq(residuals, start, ftol=1e-5, full_output=True)[0]


def _likely_places(means: _Means, curve: Curve, highest_cost: float) -> Interval | None:
    def excess(place: float) -> float:
        return means.least_cost_at(place, curve) - highest_cost

    inside = min(max(curve.place, 0), 1)
    if excess(inside) > 0:
        return None
    low = -math.inf if excess(0) <= 0 else optimize.brentq(excess, 0, inside, xtol=5e-5)
    high = math.inf if excess(1) <= 0 else optimize.brentq(excess, inside, 1, xtol=5e-5)
    return low, high


def _spread(places: np.ndarray, prefs: np.ndarray, curve: Curve) -> float:
    """Of one policy's pref about its place's mean. Each policy counts as much as it moves the crossing."""
    _, group, counts = np.unique(places, return_inverse=True, return_counts=True)
    deviations = prefs - (np.bincount(group, prefs) / counts)[group]
    weights = np.square(curve.at(places + 1e-3) - curve.at(places - 1e-3)) + 1e-12
    freedom = weights @ (1 - 1 / counts[group])
    return max(math.sqrt(weights @ deviations**2 / freedom) if freedom else 0, _LEAST_SPREAD)


def fit_crossing(places: np.ndarray, prefs: np.ndarray) -> Crossing:
    """From one place and one pref for each policy. The policies must have seeds of their own."""
    rough, _ = _Means.of(places, prefs, _LEAST_SPREAD).best_curves()
    means = _Means.of(places, prefs, _spread(places, prefs, rough))
    curves = means.best_curves()
    least_cost = means.cost(curves[0])
    highest_cost = least_cost + _CUTOFF**2
    spans = [_likely_places(means, curve, highest_cost) for curve in curves if means.cost(curve) <= highest_cost]
    ends = [end for span in spans if span for end in span]
    return Crossing(curves[0], (min(ends), max(ends)) if ends else None, means.follow(curves[0]))
