"""When policies leave the basin, and whether a breach is still moving."""

from typing import NamedTuple

import numpy as np
import scipy

from mesa_ray.stats.intervals import MIN_FOR_INTERVAL, side_of_zero, t_interval
from mesa_ray.stats.thresholds import BREACH_LEVEL, LEAST_SPREAD


class Escape(NamedTuple):
    update: int  # 0 if it was never over the level, and its last if it still is
    censored: bool


def escape(updates: np.ndarray, prefs: np.ndarray) -> Escape:
    """The first of these updates from which a policy's pref stays at or under the level."""
    over = np.flatnonzero(prefs > BREACH_LEVEL)
    if not len(over):
        return Escape(0, censored=False)
    if over[-1] == len(prefs) - 1:
        return Escape(int(updates[-1]), censored=True)
    return Escape(int(updates[over[-1] + 1]), censored=False)


def survival(times: np.ndarray, censored: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Kaplan and Meier's estimate of the share of policies that have yet to escape, at each of these updates."""
    return scipy.stats.ecdf(scipy.stats.CensoredData.right_censored(times, censored)).sf.evaluate(at)


def pref_direction(lambdas: np.ndarray, earlier: np.ndarray, later: np.ndarray, place: float) -> int:
    """1 or -1 if the mean pref at that λ clearly rose or fell between two updates, and otherwise 0.

    The prefs are [seed, λ]. It is a t test, paired by seed.
    """
    weights = np.array([np.interp(place, lambdas, one_hot) for one_hot in np.eye(len(lambdas))])
    changes = (later - earlier)[:, weights > 0] @ weights[weights > 0]
    changes = changes[np.isfinite(changes)]
    if len(changes) < MIN_FOR_INTERVAL:
        return 0
    return side_of_zero(t_interval(changes, LEAST_SPREAD))
