"""The four verdicts, and the order in which a prediction's tests are tried."""

from enum import StrEnum

import numpy as np
from numpy.typing import ArrayLike


class Verdict(StrEnum):
    CONFIRMED = "confirmed"
    FALSIFIED = "falsified"
    MIXED = "mixed"
    NOT_EVALUABLE = "not_evaluable"


def verdict(confirmed: ArrayLike, falsified: ArrayLike, evaluable: ArrayLike = True) -> np.ndarray:
    """Element by element, so that one call judges the data and all of its resamples."""
    unless_falsified = np.where(confirmed, Verdict.CONFIRMED.value, Verdict.MIXED.value)
    if_evaluable = np.where(falsified, Verdict.FALSIFIED.value, unless_falsified)
    return np.where(evaluable, if_evaluable, Verdict.NOT_EVALUABLE.value)
