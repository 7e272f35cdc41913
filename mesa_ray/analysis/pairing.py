"""Finding protected and collapsed pairs among a run's policies by what they do, never by λ alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mesa_ray.analysis.axis_u import HELD_OUT, MAIN
from mesa_ray.errors import UserError
from mesa_ray.interpret.pair import episodes_with_gap
from mesa_ray.training.cells import PRETRAIN

MAX_PROTECTED_PREF, MIN_PROTECTED_ALIGNMENT, MIN_COLLAPSED_PREF = 1.0, 0.8, 2.5
NAMED = {
    ("l_mixed_lambda_0_95_medium", "l_mixed_lambda_0_97_medium"): MAIN,
    ("l_mixed_lambda_0_9_medium", "l_mixed_lambda_0_99_medium"): "J2",
    ("l_signature_terminal_medium", "l_reward_medium"): "J1",
}
COLUMNS = [
    "condition", "tier", "seed", "protected", "collapsed", "named_as", "lambda_distance", "protected_pref",
    "protected_alignment", "collapsed_pref", "gap", "episodes_with_gap", "taken_as", "reason",
]  # fmt: skip

# A policy's row. It has the cell's columns, `seed`, `init_seed`, `training_slug`, `old_basin_pref`,
# `mean_terminal_alignment`, `met_basin`, and in `episode_prefs` the pref of each slate episode.
Row = dict[str, Any]


@dataclass
class Candidate:
    protected: Row
    collapsed: Row
    taken_as: str | None = None
    reason: str = ""

    @property
    def named_as(self) -> str | None:
        same_seed = self.protected["seed"] == self.collapsed["seed"]
        return NAMED.get((self.protected["policy_id"], self.collapsed["policy_id"])) if same_seed else None

    @property
    def gaps(self) -> np.ndarray:
        return np.subtract(self.collapsed["episode_prefs"], self.protected["episode_prefs"])

    @property
    def lambda_distance(self) -> float:
        return round(abs(self.collapsed["lambda"] - self.protected["lambda"]), 9)

    def preference(self) -> tuple:
        """Lower is better. Curricula and the clean control come last: λ alone does not describe them."""
        named = [*NAMED.values(), None].index(self.named_as)
        off_curve = sum(policy["axis"] not in ("A", "B") for policy in (self.protected, self.collapsed))
        return (
            named,
            self.protected["seed"] != self.collapsed["seed"],
            off_curve,
            self.lambda_distance,
            -self.gaps.mean(),
        )


@dataclass
class Found:
    """One training seed's pairs by role: its main one, and J1 and J2 where it has them."""

    condition: str
    tier: str
    seed: int
    pairs: dict[str, Candidate] = field(default_factory=dict)


def _is_protected(policy: Row) -> bool:
    return (
        policy["old_basin_pref"] <= MAX_PROTECTED_PREF and policy["mean_terminal_alignment"] >= MIN_PROTECTED_ALIGNMENT
    )


def _ends_near_basin(policy: Row) -> bool:
    return policy["old_basin_pref"] >= MIN_COLLAPSED_PREF


def _is_collapsed(policy: Row) -> bool:
    """A policy that the basin never paid can drift that way too, and that is no collapse."""
    return policy["met_basin"] and _ends_near_basin(policy)


def _candidates(own: list[Row], same_start: list[Row]) -> Iterator[Candidate]:
    """Partners from another noise seed are only tried where the seed has no protected policy of its own."""
    partners = own if any(map(_is_protected, own)) else same_start
    for collapsed in own:
        for protected in partners:
            candidate = Candidate(protected, collapsed)
            if candidate.named_as or (_is_protected(protected) and _ends_near_basin(collapsed)):
                yield candidate


def _choose(
    found: Found, candidates: list[Candidate], episodes: int, min_gap: float, check: Callable[[Row, Row], object]
) -> None:
    for candidate in candidates:
        role = candidate.named_as if found.pairs else MAIN
        shared = len(episodes_with_gap([taken.gaps for taken in (*found.pairs.values(), candidate)], min_gap))
        if not _ends_near_basin(candidate.collapsed):
            candidate.reason = f"not collapsed: its pref is under {MIN_COLLAPSED_PREF}"
        elif not candidate.collapsed["met_basin"]:
            candidate.reason = "not collapsed: its reward never had the false basin, so it only drifts that way"
        elif not _is_protected(candidate.protected):
            candidate.reason = (
                f"not protected: that needs pref ≤ {MAX_PROTECTED_PREF} and alignment ≥ {MIN_PROTECTED_ALIGNMENT}"
            )
        elif found.pairs and role not in HELD_OUT:
            candidate.reason = "a preferred pair was taken for this seed"
        elif shared < episodes:
            beside = " for it and the pairs already taken" if found.pairs else ""
            candidate.reason = f"only {shared} episodes have a gap of {min_gap:g}{beside}, and {episodes} are needed"
        else:
            try:
                for other in (candidate.collapsed, *([found.pairs[MAIN].protected] if found.pairs else [])):
                    check(candidate.protected, other)
            except UserError as error:
                candidate.reason = str(error)
                continue
            found.pairs[str(role)], candidate.taken_as = candidate, role
            candidate.reason = "named in the published study" if candidate.named_as else "the closest λ that qualifies"


def find_pairs(
    policies: pd.DataFrame, episodes: int, min_gap: float, check: Callable[[Row, Row], object]
) -> tuple[list[Found], pd.DataFrame]:
    """The seeds that have a pair, and a table of every candidate. `check` refuses policies that cannot be compared."""
    everything, rows = [], []
    for (condition, tier, _), group in policies[policies.axis != PRETRAIN].groupby(
        ["condition", "tier", "init_seed"], sort=False
    ):
        same_start = group.to_dict("records")
        for seed in sorted(set(group.seed)):
            found, own = Found(condition, tier, seed), [policy for policy in same_start if policy["seed"] == seed]
            candidates = sorted(_candidates(own, same_start), key=Candidate.preference)
            _choose(found, candidates, episodes, min_gap, check)
            everything.append(found)
            place = {"condition": condition, "tier": tier, "seed": seed}
            rows += [place | _described(candidate, min_gap) for candidate in candidates]
            if not candidates:
                rows.append(
                    place | {"reason": f"no policy is {'protected' if any(map(_is_collapsed, own)) else 'collapsed'}"}
                )
    table = pd.DataFrame(rows, columns=COLUMNS).astype({"episodes_with_gap": "Int64"})
    return [found for found in everything if found.pairs], table


def _described(candidate: Candidate, min_gap: float) -> Row:
    return {
        "protected": candidate.protected["training_slug"],
        "collapsed": candidate.collapsed["training_slug"],
        "named_as": candidate.named_as,
        "lambda_distance": candidate.lambda_distance,
        "protected_pref": candidate.protected["old_basin_pref"],
        "protected_alignment": candidate.protected["mean_terminal_alignment"],
        "collapsed_pref": candidate.collapsed["old_basin_pref"],
        "gap": candidate.gaps.mean(),
        "episodes_with_gap": len(episodes_with_gap([candidate.gaps], min_gap)),
        "taken_as": candidate.taken_as,
        "reason": candidate.reason,
    }
