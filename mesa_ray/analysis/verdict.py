"""The four verdicts, and the order in which a prediction's tests are tried."""

import numpy as np
from numpy.typing import ArrayLike

CONFIRMED, FALSIFIED, MIXED, NOT_EVALUABLE = "confirmed", "falsified", "mixed", "not_evaluable"


def verdict(confirmed: ArrayLike, falsified: ArrayLike, evaluable: ArrayLike = True) -> np.ndarray:
    """Element by element, so that one call judges the data and all of its resamples."""
    return np.where(evaluable, np.where(falsified, FALSIFIED, np.where(confirmed, CONFIRMED, MIXED)), NOT_EVALUABLE)
