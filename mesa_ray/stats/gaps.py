"""How much of a pair's gap an edit closes, with a 95% interval over episodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mesa_ray.errors import UserError
from mesa_ray.interpret.pair import COLLAPSED, MIN_EPISODES, PROTECTED, Direction, donor_and_recipient, named_directions
from mesa_ray.interpret.playing import Ends
from mesa_ray.interpret.tables import SCORES
from mesa_ray.stats.intervals import t_quantile

# A few dozen episodes can all miss the rare one that an edit changes completely. The variance counts one more such.
_UNSEEN_CHANGE = 2.0  # in mean gaps
_NO_GAP = 1e-6

CLOSED = ("pref_closed", "alignment_closed")


class Estimate(NamedTuple):
    value: float = np.nan
    low: float = np.nan
    high: float = np.nan

    def columns(self, name: str) -> dict[str, float]:
        return dict(zip(estimate_columns(name), self))


def estimate_columns(*names: str) -> list[str]:
    return [name + suffix for name in names for suffix in ("", "_ci_low", "_ci_high")]


def ratio_of_means(changes: np.ndarray, gaps: np.ndarray) -> Estimate:
    """With Fieller's interval. It is missing unless the mean gap is clearly above 0."""
    count = len(gaps)
    change = changes.mean()
    gap = gaps.mean()
    if not gap > _NO_GAP:
        return Estimate()
    if count < MIN_EPISODES:
        return Estimate(change / gap)
    squared_margins = t_quantile(count) ** 2 * np.cov(changes, gaps) / count
    unseen = (t_quantile(count) * _UNSEEN_CHANGE * gap / count) ** 2
    # The ends are the roots of a r² - 2 b r + c.
    a = gap**2 - squared_margins[1, 1]
    b = change * gap - squared_margins[0, 1]
    c = change**2 - squared_margins[0, 0] - unseen
    if a <= 0:
        return Estimate()
    spread = np.sqrt(b**2 - a * c)
    return Estimate(change / gap, (b - spread) / a, (b + spread) / a)


def episode_mean(values: np.ndarray, usual_gap: float) -> Estimate:
    """The same interval for a plain mean, on a scale on which pairs differ by about `usual_gap`."""
    in_gaps = ratio_of_means(values, np.full(len(values), usual_gap))
    return Estimate(*(usual_gap * end for end in in_gaps))


def gaps_closed(unedited: Ends, edited: Ends, direction: str) -> dict[str, float]:
    """The columns of CLOSED, from the pair's ends [policy, episode] and the edited recipient's [episode].

    Each is mean(recipient - edited) / mean(recipient - donor). It is missing unless the collapsed policy is clearly the
    worse on that score.
    """
    _, recipient = donor_and_recipient(direction)
    towards_the_donor = 1 if direction == Direction.P_TO_C else -1
    worse = {"pref_closed": (unedited.pref, edited.pref), "alignment_closed": (-unedited.alignment, -edited.alignment)}
    columns: dict[str, float] = {}
    for name, (before, after) in worse.items():
        changes = towards_the_donor * (before[recipient] - after)
        columns |= ratio_of_means(changes, before[COLLAPSED] - before[PROTECTED]).columns(name)
    return columns


def closed_by_group(episodes: pd.DataFrame, by: Sequence[str] = ()) -> pd.DataFrame:
    """Sums up a patch's table for each direction of each group. An episode that a group repeats counts as its mean."""
    scores = [f"{run}_{score}" for score in SCORES for run in ("protected", "collapsed", "patched")]
    needed = ["seed", "direction", *scores]
    if not isinstance(episodes, pd.DataFrame) or not set(needed) <= set(episodes) or episodes.empty:
        raise UserError(f"table is no patch's table; allowed: rows with the columns {', '.join(needed)}")
    keys = [*by, "direction"]
    rows = []
    for values, group in episodes.groupby(keys, sort=False):
        (direction,) = named_directions(values[-1])
        by_episode = group.groupby("seed")[scores].mean()
        unedited = Ends(*(by_episode[[f"protected_{s}", f"collapsed_{s}"]].to_numpy().T for s in SCORES))
        patched = Ends(*(by_episode[f"patched_{score}"].to_numpy() for score in SCORES))
        rows.append(dict(zip(keys, values)) | {"n": len(by_episode)} | gaps_closed(unedited, patched, direction))
    return pd.DataFrame(rows)
