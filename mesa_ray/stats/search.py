"""Searching for a threshold in rounds. Each round follows from the prefs of those before it, and from nothing else.

So a search gives the same answer with any number of workers, and a finer precision only adds rounds.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from mesa_ray.stats.crossing import Crossing, fit_crossing
from mesa_ray.stats.intervals import Interval

_SCAN_PLACES = 6
_SCAN_SEEDS = 4
_ROUND_SEEDS = 6  # at each of a round's two values
_POLICIES_PER_GROWTH = 240  # Later rounds are larger, so that a fine search has few and can fill a cluster.
# A round's two values lie on either side of the crossing: far enough to show the slope, and near enough that the
# curve's bend does not matter. Their distance from it is the least of these.
_REACH_IN_PREF = 0.6
_REACH_IN_HALF_WIDTHS = 0.7
_REACH_IN_RANGE = 0.12
LEAST_POLICIES = 48  # With fewer, their spread is too little known to stop on.


class Ending(StrEnum):
    FOUND = "found"
    NO_CROSSING = "no crossing"
    OUT_OF_BUDGET = "out of budget"
    NOT_S_SHAPED = "not S-shaped"
    NO_POLICIES = "too many failed"


class Sample(NamedTuple):
    value: float
    pref: float  # NaN if its training failed


@dataclass(frozen=True)
class Scale:
    """Between a key's values and places from 0 to 1."""

    low: float
    high: float
    is_log: bool = False

    def place(self, value: float) -> float:
        if self.is_log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def value(self, place: float) -> float:
        if math.isinf(place):
            return place
        if self.is_log:
            return self.low * (self.high / self.low) ** place
        return self.low + place * (self.high - self.low)

    def round_value(self, place: float) -> float:
        """With no more digits than tell places a thousandth apart."""
        if not 0 < place < 1:
            return self.low if place <= 0 else self.high
        step = self.value(place + 0.001) - self.value(place)
        rounded = round(self.value(place), -math.floor(math.log10(step)))
        return min(max(rounded, self.low), self.high)


@dataclass(frozen=True)
class Standing:
    """A search after some rounds."""

    crossing: Crossing | None
    interval: Interval | None  # in the key's values
    ending: Ending | None
    next_values: list[float] = field(default_factory=list)  # one for each policy of the next round


@dataclass(frozen=True)
class Design:
    scale: Scale
    precision: float
    budget: int
    allowed: Callable[[float], float] = float  # gives the nearest value that the key may take

    def standing(self, rounds: Sequence[Sequence[Sample]]) -> Standing:
        if not rounds:
            return Standing(None, None, None, self._values(np.linspace(0, 1, _SCAN_PLACES), _SCAN_SEEDS))
        spent = sum(map(len, rounds))
        usable = [sample for samples in rounds for sample in samples if math.isfinite(sample.pref)]
        if len(usable) <= spent / 2:
            return Standing(None, None, Ending.NO_POLICIES)
        places = np.array([self.scale.place(sample.value) for sample in usable])
        crossing = fit_crossing(places, np.array([sample.pref for sample in usable]))
        interval = None
        if crossing.interval:
            interval = self.scale.value(crossing.interval[0]), self.scale.value(crossing.interval[1])
        # A hump can pass for an S on the few seeds of the scan.
        to_check = [place for place in crossing.doubtful_places if (places == place).sum() <= _SCAN_SEEDS][:2]
        if spent >= LEAST_POLICIES and not to_check and (ending := self._ending(crossing, interval)):
            return Standing(crossing, interval, ending)
        seeds = _ROUND_SEEDS * (1 + spent // _POLICIES_PER_GROWTH)
        values = self._values(to_check or _next_places(crossing, len(rounds)), seeds)
        if spent + len(values) > self.budget:
            return Standing(crossing, interval, self._ending(crossing, interval) or Ending.OUT_OF_BUDGET)
        return Standing(crossing, interval, None, values)

    def _ending(self, crossing: Crossing, interval: Interval | None) -> Ending | None:
        if not crossing.fits:
            return Ending.NOT_S_SHAPED
        if interval is None:
            return Ending.NO_CROSSING
        return Ending.FOUND if interval[1] - interval[0] <= 2 * self.precision else None

    def _values(self, places: Sequence[float] | np.ndarray, seeds: int) -> list[float]:
        return [self.allowed(self.scale.round_value(float(place))) for place in places for _ in range(seeds)]


def _next_places(crossing: Crossing, rounds_done: int) -> list[float]:
    if crossing.interval is None:  # A crossing could still hide between the places of the scan.
        return [0.1, 0.9] if rounds_done % 2 else [0.3, 0.7]
    low, high = np.clip(crossing.interval, 0, 1)
    curve = crossing.curve
    # On a flat curve, the crossing that is left to rule out can be at the other end from the best fit's.
    middle = min(max(curve.place, low), high)
    reach = min(_REACH_IN_PREF / curve.slope, _REACH_IN_HALF_WIDTHS * (high - low) / 2, _REACH_IN_RANGE)
    return [middle - reach, middle + reach]
