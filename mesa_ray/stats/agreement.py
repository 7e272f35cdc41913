"""Whether attribution can stand in for exact ablation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.pair import USUAL_MIN_GAP, Direction, Pair
from mesa_ray.interpret.patch import Mode
from mesa_ray.interpret.tables import ablation_tables
from mesa_ray.stats import intervals
from mesa_ray.stats.costs import jaccard, top_set

MIN_CORRELATION = 0.9
MIN_OVERLAP = 0.5
_SAME_SET = 0.75


class Agreement(NamedTuple):
    correlation: float  # over neurons, in the median episode
    overlap: float  # of the two top sets

    @property
    def is_good(self) -> bool:
        return bool(self.correlation >= MIN_CORRELATION and self.overlap >= MIN_OVERLAP)

    @property
    def sentence(self) -> str:
        doubt = "" if self.is_good else " That is poor, so this ranking is not established; use exact ablation."
        return (
            f"attribution correlates with exact ablation by {self.correlation:.3f} in the median episode, and their "
            f"top sets overlap by {self.overlap:.2f}.{doubt}"
        )


def agreement(attributed: np.ndarray, exact: np.ndarray) -> Agreement:
    """Of costs [episode, W] on the same episodes."""
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = pd.DataFrame(attributed).corrwith(pd.DataFrame(exact), axis=1).dropna()
    overlap = jaccard(top_set(intervals.mean(attributed)), top_set(intervals.mean(exact)))
    return Agreement(float(correlations.median()), float(overlap))


def checked_against_exact(
    pair: Pair, direction: Direction, seeds: Sequence[int], basis: Basis, mode: Mode, attributed: np.ndarray
) -> Agreement:
    """Runs the exact ablation on those episodes, for each of which `attributed` has a row."""
    (exact,) = ablation_tables(pair, direction, seeds, [basis], mode=mode)
    return agreement(attributed, exact.ablation_cost.to_numpy().reshape(len(seeds), -1))


def small_gaps_doubt(costs: np.ndarray, gaps: np.ndarray) -> str:
    """A sentence if episodes with hardly a gap, by which their costs are divided, decide the top set."""
    has_gap = gaps >= USUAL_MIN_GAP
    overlap = jaccard(top_set(intervals.mean(costs)), top_set(intervals.mean(costs[has_gap])))
    if overlap >= _SAME_SET:
        return ""
    return (
        f" {(~has_gap).sum()} of the episodes have a gap under {USUAL_MIN_GAP:g}, and they decide the top set, so "
        "this ranking is not established; pass pair.episodes(None, among=seeds)."
    )
