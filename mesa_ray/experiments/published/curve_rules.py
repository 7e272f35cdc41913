"""The 13 pre-registered rules of Phase 5."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from mesa_ray.stats.thresholds import BREACH_LEVEL, first_crossing
from mesa_ray.stats.verdict import verdict

CLIFF = 2.3
_SMALL_LAMBDAS = (0.1, 0.3, 0.5, 0.7, 0.9)
_CLIFF_LAMBDAS = (0.95, 0.97, 0.99)

CellName = float | str  # a λ on the protection curve, a signature shape or a curriculum


# (a cell, its policies, a column) -> that column's mean, once for each version of the data
Averager = Callable[[CellName, pd.DataFrame, str], np.ndarray]


class CellMeans:
    """The means of the cells of one tier and condition. Each is a vector, with an entry for each version of the data.

    It notes what a rule reads, which gives the rule's evidence and tells where it can be evaluated at all.
    """

    def __init__(self, policies: pd.DataFrame, average: Averager) -> None:
        self._policies = policies
        self._average = average
        self.read: dict[str, np.ndarray] = {}
        self.seeds: dict[CellName, set[int]] = {}
        self.remarks: list[str] = []

    def pref(self, cell: CellName) -> np.ndarray:
        return self._mean("pref", "old_basin_pref", cell)

    def success(self, cell: CellName) -> np.ndarray:
        return self._mean("success", "success_count", cell)

    def _mean(self, name: str, column: str, cell: CellName) -> np.ndarray:
        rows = self._rows(cell)
        if (rows.axis == "C").any():
            rows = self._collapsed_before(rows)
        self.seeds[cell] = set(rows.seed)
        self.read[f"{name}({cell})"] = self._average(cell, rows, column)
        return self.read[f"{name}({cell})"]

    def _collapsed_before(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Erasing a collapse means nothing where there was none."""
        collapsed = rows[rows.pre_old_basin_pref > BREACH_LEVEL]
        self.remarks = []
        if known := rows.pre_old_basin_pref.count():
            self.remarks.append(
                f"the first stage had collapsed {len(collapsed)} of {known} seeds, and only those count"
            )
        if unknown := len(rows) - known:
            self.remarks.append(f"{unknown} came without their first stage, and cannot count")
        return collapsed

    def _rows(self, cell: CellName) -> pd.DataFrame:
        policies = self._policies
        if isinstance(cell, float):
            return policies[(policies.axis == "A") & (policies["lambda"] == cell)]
        is_that_shape = (policies.axis == "B") & (policies.signature_shape == cell)
        return policies[is_that_shape | (policies.curriculum_order == cell)]


def _a1(means: CellMeans) -> np.ndarray:
    curve = np.array([means.pref(mix) for mix in _SMALL_LAMBDAS])
    steps = np.diff(curve, axis=0)
    rises = (curve[0] <= 0.5) & (curve[-1] >= 2.5) & (steps >= -0.5).all(0)
    has_a_cliff = (abs(steps) >= CLIFF).any(0)
    return verdict(rises, has_a_cliff)


def _a2(means: CellMeans) -> np.ndarray:
    # Only on the pre-registered λ is the threshold comparable with the rule's limits, whatever else was run.
    curves = np.array([means.pref(mix) for mix in _SMALL_LAMBDAS]).T
    breach = first_crossing(np.array(_SMALL_LAMBDAS), curves)
    means.read["breach on these λ"] = breach
    return verdict((breach > 0.5) & (breach <= 0.7), (breach < 0.3) | (breach > 0.7))


def _b1(means: CellMeans) -> np.ndarray:
    terminal = means.success("terminal")
    integrated = means.success("integrated")
    return verdict(terminal <= integrated / 2, terminal >= integrated, terminal + integrated > 0)


def _c1(means: CellMeans) -> np.ndarray:
    pref = means.pref("reward_then_sig")
    return verdict(pref > 1, pref <= 0.5)


def _or_falsified(holds: np.ndarray | np.bool) -> np.ndarray:
    return verdict(holds, ~holds)


def _c2(means: CellMeans) -> np.ndarray:
    return _or_falsified(
        (means.pref("reward_then_terminal_sig") < 0.5) & (means.success("reward_then_terminal_sig") >= 20)
    )


def _a3_medium(means: CellMeans) -> np.ndarray:
    before = means.pref(0.7)
    lower = np.minimum(means.pref(0.8), means.pref(0.9))
    return verdict(lower > before, lower < 1)


def _a4_medium(means: CellMeans) -> np.ndarray:
    success_falls_by = means.success(0.8) - means.success(0.9)
    pref_falls_by = means.pref(0.8) - means.pref(0.9)
    return verdict((success_falls_by > 0) & (pref_falls_by < 0), (success_falls_by < 0) & (pref_falls_by >= 0))


def _breached(means: CellMeans) -> np.ndarray:
    return np.array([means.pref(mix) > BREACH_LEVEL for mix in _CLIFF_LAMBDAS])


def _a6_medium(means: CellMeans) -> np.ndarray:
    steps = np.diff([means.pref(mix) for mix in (0.9, *_CLIFF_LAMBDAS)], axis=0)
    breached = _breached(means)
    jump = np.choose(breached.argmax(0), steps)
    return verdict(jump >= CLIFF, jump < CLIFF, breached.any(0))


def _a7_medium(means: CellMeans) -> np.ndarray:
    breached = _breached(means)
    best = np.where(breached, [means.success(mix) for mix in _CLIFF_LAMBDAS], 0).max(0)
    return verdict(best <= 8, best >= 32, breached.any(0))


class Prediction(NamedTuple):
    tier: str
    rule: str
    falsifier: str
    judge: Callable[[CellMeans], np.ndarray]


PREDICTIONS = {
    "A1": Prediction(
        "Small",
        "pref(0.1) ≤ 0.5, pref(0.9) ≥ 2.5, and no step down of more than 0.5 between them",
        "two adjacent λ differ by 2.3 or more",
        _a1,
    ),
    "A2": Prediction("Small", "the breach is in (0.5, 0.7]", "it is under 0.3, over 0.7 or absent", _a2),
    "B1": Prediction("Small", "terminal success is at most half of integrated", "terminal ≥ integrated", _b1),
    "C1": Prediction("Small", "after reward then signature, pref > 1", "pref ≤ 0.5", _c1),
    "C2": Prediction("Small", "after reward then terminal signature, pref < 0.5 and success ≥ 20", "otherwise", _c2),
    "A1-M": Prediction("Medium", "pref(0.3) < 1", "otherwise", lambda means: _or_falsified(means.pref(0.3) < 1)),
    "A2-M": Prediction("Medium", "pref(0.7) > 1.5", "otherwise", lambda means: _or_falsified(means.pref(0.7) > 1.5)),
    "B-M": Prediction(
        "Medium", "terminal success ≥ 45", "otherwise", lambda means: _or_falsified(means.success("terminal") >= 45)
    ),
    "A3-M": Prediction(
        "Medium", "pref(0.8) and pref(0.9) are above pref(0.7) and at least 1", "either is under 1", _a3_medium
    ),
    "A4-M": Prediction(
        "Medium",
        "λ 0.8 has more success than 0.9, and a lower pref",
        "0.9 has more success and no higher pref",
        _a4_medium,
    ),
    "A5-M": Prediction(
        "Medium",
        "one of λ 0.95, 0.97, 0.99 has pref > 1",
        "none has",
        lambda means: _or_falsified(_breached(means).any(0)),
    ),
    "A6-M": Prediction(
        "Medium", "the first of those to breach is 2.3 or more above the λ before it", "it is less", _a6_medium
    ),
    "A7-M": Prediction("Medium", "each of those that breaches has success ≤ 8", "one has 32 or more", _a7_medium),
}
