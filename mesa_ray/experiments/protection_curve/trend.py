"""Whether a curve's breach was still moving when training stopped."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mesa_ray.stats.escapes import pref_direction
from mesa_ray.stats.intervals import mean
from mesa_ray.stats.thresholds import first_crossing

EARLIER_SHARE = 0.75  # of the budget


@dataclass(frozen=True)
class Trend:
    earlier_update: int
    earlier_breach: float  # infinity for none
    has_moved: bool  # It has not if it lay beyond the same end of the curve both times.
    tested_at: float  # the λ midway between the two breaches, or that end
    pref_direction: int  # there: 1 or -1 if it clearly rose or fell since, and otherwise 0


def find_trend(points: pd.DataFrame) -> Trend | None:
    """From one curve's points, in step. None if they have no update early enough."""
    last = points["update"].max()
    earlier_update = points["update"][points["update"] <= EARLIER_SHARE * last].max()
    if math.isnan(earlier_update):
        return None
    prefs = points.pivot(index="seed", columns=["update", "lambda"], values="old_basin_pref").sort_index(axis=1)
    lambdas = prefs[last].columns.to_numpy(float)
    earlier = prefs[earlier_update].to_numpy(float)
    later = prefs[last].to_numpy(float)
    breaches = first_crossing(lambdas, np.stack([mean(earlier), mean(later)]))
    place = float(np.minimum(breaches, lambdas[-1]).mean())
    return Trend(
        earlier_update=int(earlier_update),
        earlier_breach=float(breaches[0]),
        has_moved=bool(breaches[0] != breaches[1]),
        tested_at=place,
        pref_direction=pref_direction(lambdas, earlier, later, place),
    )
