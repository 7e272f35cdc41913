"""Where an S-shaped curve through noisy prefs crosses the breach level. Places run from 0 to 1 over a search's range.

The curve is fitted by SciPy's least squares, and the interval is that of the profile: every place at which a curve
that crosses there fits nearly as well. docs/dynamics.md says how often it covers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from mesa_ray.stats.intervals import Interval
from mesa_ray.stats.thresholds import BREACH_LEVEL

# The interval reaches 1.96 + (this / policies)² standard errors, since a search that stops early has often been lucky.
_FEW_POLICIES = 48
# Of one policy's pref, at the curve's foot and at the level. A small sample can miss the few seeds that collapse far.
_LEAST_SPREADS = (0.5, 1.0)
_HIGHEST_LIFT = 2.0
# No real curve is exactly logistic. So a mean may miss the fit by this share of its distance from the level.
_MISFIT = 0.12
# Chances of a fit so poor, under which the curve is taken for another shape, or looked at again.
_MISFIT_CHANCE = 1e-4
_DOUBTFUL_CHANCE = 0.02
_NEAR = 0.15
# Weak priors on the logs of the curve's fall below the level, its rise above it, and its width.
_USUAL_SHAPE = np.log([1.0, 2.3, 0.1])
_SHAPE_SPREAD = np.array([0.7, 1.0, 1.5])


class Curve(NamedTuple):
    place: float  # of the crossing, which may be outside 0 to 1
    shape: np.ndarray
    sign: int  # 1 if it rises, and -1 if it falls

    @property
    def sizes(self) -> list[float]:
        """How far it falls below the level, how far it rises above it, and its width."""
        return np.exp(self.shape.clip(-12, 12)).tolist()

    @property
    def slope(self) -> float:
        """At the crossing, without its sign."""
        below, above, width = self.sizes
        return below * above / (below + above) / width

    def at(self, places: np.ndarray) -> np.ndarray:
        below, above, width = self.sizes
        steps = self.sign * (places - self.place) / width
        return BREACH_LEVEL - below + (below + above) * scipy.special.expit(steps + math.log(below / above))

    def lift(self, places: np.ndarray) -> np.ndarray:
        """Its height there: 0 at its foot, and 1 at the level."""
        return 1 + (self.at(places) - BREACH_LEVEL) / self.sizes[0]


@dataclass(frozen=True)
class Crossing:
    curve: Curve
    interval: Interval | None  # None if no place from 0 to 1 is likely; infinite at an end that lies beyond them
    fits: bool  # whether the prefs follow an S-shaped curve at all
    doubtful_places: list[float]  # those that put that in doubt, the worst first


@dataclass(frozen=True)
class _Means:
    """The mean pref at each sampled place, and how far it may lie from the curve."""

    places: np.ndarray
    means: np.ndarray
    errors: np.ndarray

    @classmethod
    def of(cls, places: np.ndarray, prefs: np.ndarray, variance: Callable[[np.ndarray], np.ndarray]) -> "_Means":
        distinct, group, counts = np.unique(places, return_inverse=True, return_counts=True)
        means = np.bincount(group, prefs) / counts
        return cls(distinct, means, np.sqrt(variance(distinct) / counts + (_MISFIT * (means - BREACH_LEVEL)) ** 2))

    def residuals(self, curve: Curve) -> np.ndarray:
        of_means = (curve.at(self.places) - self.means) / self.errors
        return np.concatenate([of_means, (curve.shape - _USUAL_SHAPE) / _SHAPE_SPREAD])

    def cost(self, curve: Curve) -> float:
        return float(np.square(self.residuals(curve)).sum())

    def misfit(self, curve: Curve) -> tuple[float, list[float]]:
        """The chance of a fit so poor, and the places that put it in doubt, the worst first.

        It is a χ² test away from the crossing. The many places near it fit any curve, and would drown the others.
        """
        is_far = abs(self.places - curve.place) > _NEAR
        squares = np.square(self.residuals(curve)[: len(self.places)][is_far])
        chance = scipy.stats.chi2.sf(squares.sum(), len(squares)) if len(squares) else 1.0
        on_wrong_side = (self.means > BREACH_LEVEL) != (curve.at(self.places) > BREACH_LEVEL)
        is_doubtful = (squares > 1) & (on_wrong_side[is_far] | (chance < _DOUBTFUL_CHANCE))
        worst_first = np.argsort(-squares[is_doubtful])
        return chance, self.places[is_far][is_doubtful][worst_first].tolist()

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
    return scipy.optimize.leastsq(residuals, start, ftol=1e-5, full_output=True)[0]


def _likely_places(means: _Means, curve: Curve, highest_cost: float) -> Interval | None:
    def excess(place: float) -> float:
        return means.least_cost_at(place, curve) - highest_cost

    inside = min(max(curve.place, 0), 1)
    if excess(inside) > 0:
        return None
    low = -math.inf if excess(0) <= 0 else scipy.optimize.brentq(excess, 0, inside, xtol=5e-5)
    high = math.inf if excess(1) <= 0 else scipy.optimize.brentq(excess, inside, 1, xtol=5e-5)
    return low, high


def _variance(places: np.ndarray, prefs: np.ndarray, curve: Curve) -> Callable[[np.ndarray], np.ndarray]:
    """Of one policy's pref at any place. Seeds disagree more as the mean rises, so it is a line in the curve's lift."""
    distinct, group, counts = np.unique(places, return_inverse=True, return_counts=True)
    squares = np.bincount(group, (prefs - (np.bincount(group, prefs) / counts)[group]) ** 2)
    lift = curve.lift(distinct)
    used = (counts > 1) & (lift <= _HIGHEST_LIFT)
    at_foot = 0.0
    rise = 0.0
    if used.any():
        weights = np.sqrt(counts[used] - 1) / (1 + lift[used])
        terms = np.stack([weights, weights * lift[used]], 1)
        (at_foot, rise), _ = scipy.optimize.nnls(terms, weights * squares[used] / (counts[used] - 1))
    # Until enough policies lie near the level, allow for the worst: each is either at the foot or at the top.
    below, above, _ = curve.sizes
    near_the_level = counts[abs(lift - 1) < 0.5].sum()
    all_or_nothing = min(below, BREACH_LEVEL) * above * math.exp(-near_the_level / _FEW_POLICIES)
    at_level = max(at_foot + rise, _LEAST_SPREADS[1] ** 2, all_or_nothing)
    at_foot = max(at_foot, _LEAST_SPREADS[0] ** 2)

    def variance(where: np.ndarray) -> np.ndarray:
        # The true crossing may be at any place near the fitted one, whose seeds then agree only by chance.
        least_lift = np.exp(-(((where - curve.place) / _NEAR) ** 2))
        return at_foot + (at_level - at_foot) * curve.lift(where).clip(least_lift, _HIGHEST_LIFT)

    return variance


def fit_crossing(places: np.ndarray, prefs: np.ndarray) -> Crossing:
    """From one place and one pref for each policy. The policies must have seeds of their own."""
    rough, _ = _Means.of(places, prefs, np.ones_like).best_curves()
    means = _Means.of(places, prefs, _variance(places, prefs, rough))
    curves = means.best_curves()
    least_cost = means.cost(curves[0])
    highest_cost = least_cost + (1.96 + (_FEW_POLICIES / len(prefs)) ** 2) ** 2
    spans = [_likely_places(means, curve, highest_cost) for curve in curves if means.cost(curve) <= highest_cost]
    ends = [end for span in spans if span for end in span]
    chance, doubtful_places = means.misfit(curves[0])
    return Crossing(
        curves[0],
        interval=(min(ends), max(ends)) if ends else None,
        fits=bool(chance >= _MISFIT_CHANCE),
        doubtful_places=doubtful_places,
    )
