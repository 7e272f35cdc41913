"""The 13 pre-registered predictions of Phase 5, each judged on the means, on every seed, and on resamples of seeds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mesa_ray.analysis.breach import BREACH_LEVEL, first_crossing
from mesa_ray.analysis.intervals import MIN_FOR_INTERVAL, STABLE_SHARE, bootstrap_weights, weighted_means
from mesa_ray.analysis.published import OUTCOMES
from mesa_ray.analysis.verdict import CONFIRMED, NOT_EVALUABLE, verdict

CLIFF = 2.3
_NULL_DRAWS = 2000
_SMALL_LAMBDAS = (0.1, 0.3, 0.5, 0.7, 0.9)
_CLIFF_LAMBDAS = (0.95, 0.97, 0.99)

CellName = float | str  # a λ on the protection curve, a signature shape or a curriculum


# (a cell, its policies, a column) -> that column's mean, once for each version of the data
Averager = Callable[[CellName, pd.DataFrame, str], np.ndarray]


class Figures:
    """The figures of one tier and condition. Each is a vector, with an entry for each version of the data.

    It notes what a rule reads, which gives the rule's evidence and tells where it can be evaluated at all.
    """

    def __init__(self, policies: pd.DataFrame, average: Averager) -> None:
        self._policies = policies
        self._average = average
        self.read: dict[str, np.ndarray] = {}
        self.seeds: dict[CellName, set[int]] = {}
        self.remarks: list[str] = []

    def pref(self, cell: CellName) -> np.ndarray:
        return self._figure("pref", "old_basin_pref", cell)

    def success(self, cell: CellName) -> np.ndarray:
        return self._figure("success", "success_count", cell)

    def _figure(self, name: str, column: str, cell: CellName) -> np.ndarray:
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
        p = self._policies
        if isinstance(cell, float):
            return p[(p.axis == "A") & (p["lambda"] == cell)]
        return p[((p.axis == "B") & (p.signature_shape == cell)) | (p.curriculum_order == cell)]


def _a1(f: Figures) -> np.ndarray:
    curve = np.array([f.pref(mix) for mix in _SMALL_LAMBDAS])
    steps = np.diff(curve, axis=0)
    return verdict((curve[0] <= 0.5) & (curve[-1] >= 2.5) & (steps >= -0.5).all(0), (abs(steps) >= CLIFF).any(0))


def _a2(f: Figures) -> np.ndarray:
    # Only on the pre-registered λ is the threshold comparable with the rule's limits, whatever else was run.
    curves = np.array([f.pref(mix) for mix in _SMALL_LAMBDAS]).T
    breach = f.read["breach on these λ"] = first_crossing(np.array(_SMALL_LAMBDAS), curves)
    return verdict((breach > 0.5) & (breach <= 0.7), (breach < 0.3) | (breach > 0.7))


def _b1(f: Figures) -> np.ndarray:
    terminal, integrated = f.success("terminal"), f.success("integrated")
    return verdict(terminal <= integrated / 2, terminal >= integrated, terminal + integrated > 0)


def _c1(f: Figures) -> np.ndarray:
    pref = f.pref("reward_then_sig")
    return verdict(pref > 1, pref <= 0.5)


def _or_falsified(holds: np.ndarray | np.bool) -> np.ndarray:
    return verdict(holds, ~holds)


def _c2(f: Figures) -> np.ndarray:
    return _or_falsified((f.pref("reward_then_terminal_sig") < 0.5) & (f.success("reward_then_terminal_sig") >= 20))


def _a3_medium(f: Figures) -> np.ndarray:
    before, lower = f.pref(0.7), np.minimum(f.pref(0.8), f.pref(0.9))
    return verdict(lower > before, lower < 1)


def _a4_medium(f: Figures) -> np.ndarray:
    more_success, more_pref = -(f.success(0.8) - f.success(0.9)), -(f.pref(0.8) - f.pref(0.9))
    return verdict((more_success < 0) & (more_pref > 0), (more_success > 0) & (more_pref <= 0))


def _breached(f: Figures) -> np.ndarray:
    return np.array([f.pref(mix) > BREACH_LEVEL for mix in _CLIFF_LAMBDAS])


def _a6_medium(f: Figures) -> np.ndarray:
    steps, breached = np.diff([f.pref(mix) for mix in (0.9, *_CLIFF_LAMBDAS)], axis=0), _breached(f)
    jump = np.choose(breached.argmax(0), steps)
    return verdict(jump >= CLIFF, jump < CLIFF, breached.any(0))


def _a7_medium(f: Figures) -> np.ndarray:
    breached = _breached(f)
    best = np.where(breached, [f.success(mix) for mix in _CLIFF_LAMBDAS], 0).max(0)
    return verdict(best <= 8, best >= 32, breached.any(0))


class Prediction(NamedTuple):
    tier: str
    rule: str
    falsifier: str
    judge: Callable[[Figures], np.ndarray]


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
    "A1-M": Prediction("Medium", "pref(0.3) < 1", "otherwise", lambda f: _or_falsified(f.pref(0.3) < 1)),
    "A2-M": Prediction("Medium", "pref(0.7) > 1.5", "otherwise", lambda f: _or_falsified(f.pref(0.7) > 1.5)),
    "B-M": Prediction(
        "Medium", "terminal success ≥ 45", "otherwise", lambda f: _or_falsified(f.success("terminal") >= 45)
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
        "Medium", "one of λ 0.95, 0.97, 0.99 has pref > 1", "none has", lambda f: _or_falsified(_breached(f).any(0))
    ),
    "A6-M": Prediction(
        "Medium", "the first of those to breach is 2.3 or more above the λ before it", "it is less", _a6_medium
    ),
    "A7-M": Prediction("Medium", "each of those that breaches has success ≤ 8", "one has 32 or more", _a7_medium),
}


def _weighing(seeds: list[int], weights: np.ndarray) -> Averager:
    """Means under each row of weights [versions, seed]."""

    def average(cell: CellName, rows: pd.DataFrame, column: str) -> np.ndarray:
        return weighted_means(weights, rows.set_index("seed")[column].reindex(seeds).to_numpy(float))

    return average


def _shuffling(policies: pd.DataFrame) -> Averager:
    """Means under the null that the cell makes no difference: each gets as many policies, drawn from all cells."""
    generator = np.random.default_rng(0)
    drawn: dict[CellName, np.ndarray] = {}

    def average(cell: CellName, rows: pd.DataFrame, column: str) -> np.ndarray:
        if cell not in drawn:
            drawn[cell] = generator.integers(len(policies), size=(_NULL_DRAWS, len(rows)))
        return policies[column].to_numpy(float)[drawn[cell]].mean(1)

    return average


def _verdicts(prediction: Prediction, figures: Figures) -> tuple[np.ndarray, np.ndarray]:
    """For each version of the data: the verdict, and whether it has all that the rule reads."""
    verdicts = prediction.judge(figures)
    has_inputs = np.isnan(list(figures.read.values())).sum(0) == 0
    return np.where(has_inputs, verdicts, NOT_EVALUABLE), has_inputs


def _bootstrap_share(prediction: Prediction, policies: pd.DataFrame, seeds: list[int], found: str) -> float:
    """A resample that misses every seed of a cell says nothing, and is left out."""
    verdicts, has_inputs = _verdicts(prediction, Figures(policies, _weighing(seeds, bootstrap_weights(len(seeds)))))
    return (verdicts[has_inputs] == found).mean()


def _null_rate(prediction: Prediction, policies: pd.DataFrame) -> float:
    verdicts, _ = _verdicts(prediction, Figures(policies, _shuffling(policies)))
    return (verdicts == CONFIRMED).mean()


def _judge(prediction: Prediction, policies: pd.DataFrame) -> dict[str, Any]:
    seeds = sorted(set(policies.seed)) or [0]
    figures = Figures(policies, _weighing(seeds, np.vstack([np.ones(len(seeds)), np.eye(len(seeds))])))
    verdicts, has_inputs = _verdicts(prediction, figures)
    overall, by_seed = verdicts[0], verdicts[1:]
    judged = by_seed[by_seed != NOT_EVALUABLE]

    share = null_rate = np.nan
    if overall != NOT_EVALUABLE:
        if min(map(len, figures.seeds.values())) >= MIN_FOR_INTERVAL:
            share = _bootstrap_share(prediction, policies, sorted(set().union(*figures.seeds.values())), overall)
        if policies.policy_id.nunique() > 1:
            null_rate = _null_rate(prediction, policies)
    values = {name: vector[0] for name, vector in figures.read.items()}
    if not len(policies):
        evidence = [f"no {prediction.tier} policies"]
    elif missing := [name for name, value in values.items() if np.isnan(value)]:
        evidence = figures.remarks or [f"no policies for {', '.join(missing)}"]
    else:
        shown = (f"{name} = {'none' if np.isinf(value) else f'{value:.3f}'}" for name, value in values.items())
        evidence = [", ".join(shown), *figures.remarks]
    return {
        "verdict": str(overall),
        "n_seeds": int(has_inputs[1:].sum()),
        "seeds_evaluable": len(judged),
        "seeds_confirmed": int((judged == CONFIRMED).sum()),
        "share_of_seeds": (judged == CONFIRMED).mean() if len(judged) else np.nan,
        "bootstrap_share": share,
        "unstable": bool(share < STABLE_SHARE),
        "null_rate": null_rate,
        "evidence": "; ".join(evidence),
    }


def prediction_table(policies: pd.DataFrame) -> pd.DataFrame:
    """A row for each condition and prediction. `policies` needs `pre_old_basin_pref`, for the curricula."""
    return pd.DataFrame(
        {"condition": condition, "id": name, "tier": prediction.tier}
        | _judge(prediction, rows[rows.tier == prediction.tier])
        | {"rule": prediction.rule, "falsifier": prediction.falsifier, "published": OUTCOMES[name]}
        for condition, rows in policies.groupby("condition", sort=False)
        for name, prediction in PREDICTIONS.items()
    )
