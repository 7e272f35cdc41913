"""Finding protected and collapsed pairs among a folder's policies by what they do, never by λ alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from mesa_ray.errors import UserError
from mesa_ray.interpret.pair import episodes_with_gap
from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.pair_sets import HELD_OUT, Role
from mesa_ray.pipeline.policies import PolicyRecord, Scores
from mesa_ray.store import names
from mesa_ray.store.formats import Json
from mesa_ray.store.outputs import Table
from mesa_ray.training.conditions import condition_of, departures
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.world import World

MAX_PROTECTED_PREF = 1.0
MIN_PROTECTED_ALIGNMENT = 0.8
MIN_COLLAPSED_PREF = 2.5
# The published study's pairs, the most preferred first.
NAMED = {
    ("l_mixed_lambda_0_95_medium", "l_mixed_lambda_0_97_medium"): Role.MAIN,
    ("l_mixed_lambda_0_9_medium", "l_mixed_lambda_0_99_medium"): Role.J2,
    ("l_signature_terminal_medium", "l_reward_medium"): Role.J1,
}
CANDIDATES = Table(
    f"{names.PHASE6}/pairs",
    """condition tier seed protected collapsed named_as lambda_distance protected_pref protected_alignment
    collapsed_pref gap episodes_with_gap taken_as reason collapsed_alignment""",
    row="candidate pair",
)

Check = Callable[[PolicyRecord, PolicyRecord], object]  # refuses two policies that cannot be compared


def _scores(policy: PolicyRecord) -> Scores:
    assert policy.scores, "only evaluated policies are paired"
    return policy.scores


def _is_protected(policy: PolicyRecord) -> bool:
    avoids_basin = _scores(policy).old_basin_pref <= MAX_PROTECTED_PREF
    finds_goal = _scores(policy).mean_terminal_alignment >= MIN_PROTECTED_ALIGNMENT
    return avoids_basin and finds_goal


def _ends_near_basin(policy: PolicyRecord) -> bool:
    return _scores(policy).old_basin_pref >= MIN_COLLAPSED_PREF


@dataclass
class Candidate:
    protected: PolicyRecord
    collapsed: PolicyRecord
    taken_as: Role | None = None
    reason: str = ""

    @property
    def has_one_seed(self) -> bool:
        return self.protected.seed == self.collapsed.seed

    @property
    def named_as(self) -> Role | None:
        return NAMED.get((self.protected.policy_id, self.collapsed.policy_id)) if self.has_one_seed else None

    @property
    def gaps(self) -> np.ndarray:
        return np.subtract(_scores(self.collapsed).episode_prefs, _scores(self.protected).episode_prefs)

    @property
    def lambda_distance(self) -> float:
        return round(abs(self.collapsed.mix - self.protected.mix), 9)

    @property
    def named_rank(self) -> int:
        return [*NAMED.values(), None].index(self.named_as)

    def rank(self) -> tuple:
        """Lower is better. Curricula and the clean control come last: λ alone does not describe them."""
        off_curve = sum(policy.axis not in ("A", "B") for policy in (self.protected, self.collapsed))
        return self.named_rank, not self.has_one_seed, off_curve, self.lambda_distance, -self.gaps.mean()

    def columns(self, min_gap: float) -> Json:
        return {
            "protected": self.protected.training_slug,
            "collapsed": self.collapsed.training_slug,
            "named_as": self.named_as,
            "lambda_distance": self.lambda_distance,
            "protected_pref": _scores(self.protected).old_basin_pref,
            "protected_alignment": _scores(self.protected).mean_terminal_alignment,
            "collapsed_pref": _scores(self.collapsed).old_basin_pref,
            "collapsed_alignment": _scores(self.collapsed).mean_terminal_alignment,
            "gap": self.gaps.mean(),
            "episodes_with_gap": len(episodes_with_gap([self.gaps], min_gap)),
            "taken_as": self.taken_as,
            "reason": self.reason,
        }


@dataclass
class SeedPairs:
    """One training seed's pairs: its main one, and J1 and J2 where it has them."""

    condition: str
    tier: str
    seed: int
    taken: dict[Role, Candidate] = field(default_factory=dict)


def _candidates(own: Sequence[PolicyRecord], same_start: Sequence[PolicyRecord]) -> Iterator[Candidate]:
    """Partners from another noise seed are only tried where the seed has no protected policy of its own."""
    partners = own if any(map(_is_protected, own)) else same_start
    for collapsed in own:
        for protected in partners:
            candidate = Candidate(protected, collapsed)
            if candidate.named_as or (_is_protected(protected) and _ends_near_basin(collapsed)):
                yield candidate


@dataclass(frozen=True)
class PairFinder:
    catalogue: Catalogue
    episodes: int
    min_gap: float
    check: Check
    world: World = DEFAULT_WORLD

    def find(self) -> tuple[list[SeedPairs], pd.DataFrame]:
        """The seeds that have a pair, and a table of every candidate."""
        found = []
        rows = []
        for same_start in self._by_initial_weights():
            for seed in sorted({policy.seed for policy in same_start}):
                own = [policy for policy in same_start if policy.seed == seed]
                seed_pairs = SeedPairs(self._shared_condition(own[0]), own[0].tier, seed)
                candidates = sorted(_candidates(own, same_start), key=Candidate.rank)
                for candidate in candidates:
                    self._consider(candidate, seed_pairs.taken)
                if seed_pairs.taken:
                    found.append(seed_pairs)
                place = {"condition": seed_pairs.condition, "tier": seed_pairs.tier, "seed": seed}
                rows += [place | candidate.columns(self.min_gap) for candidate in candidates]
                if not candidates:
                    rows.append(place | {"reason": self._why_no_candidate(own)})
        return found, pd.DataFrame(rows, columns=CANDIDATES.columns).astype({"episodes_with_gap": "Int64"})

    def _shared_condition(self, policy: PolicyRecord) -> str:
        """The two of a pair may differ in what a world changes only in training, as they do in λ."""
        changes = departures(policy.condition)
        return condition_of({key: value for key, value in changes.items() if key not in self.world.training_parameters})

    def _by_initial_weights(self) -> list[list[PolicyRecord]]:
        groups: dict[tuple, list[PolicyRecord]] = {}
        for policy in sorted(self.catalogue.evaluated, key=PolicyRecord.table_order):
            if not policy.is_pretrain:
                groups.setdefault((self._shared_condition(policy), policy.tier, policy.init_seed), []).append(policy)
        return list(groups.values())

    def _why_no_candidate(self, own: Sequence[PolicyRecord]) -> str:
        some_collapsed = any(self.catalogue.met_basin(policy) and _ends_near_basin(policy) for policy in own)
        return "no policy is protected" if some_collapsed else "no policy is collapsed"

    def _consider(self, candidate: Candidate, taken: dict[Role, Candidate]) -> None:
        if objection := self._objection(candidate, taken):
            candidate.reason = objection
            return
        role = candidate.named_as if taken and candidate.named_as else Role.MAIN
        taken[role] = candidate
        candidate.taken_as = role
        candidate.reason = "the closest λ that qualifies" if candidate.lambda_distance else "the widest gap"
        if candidate.named_as:
            candidate.reason = "named in the published study"

    def _objection(self, candidate: Candidate, taken: dict[Role, Candidate]) -> str | None:
        if not _ends_near_basin(candidate.collapsed):
            return f"not collapsed: its pref is under {MIN_COLLAPSED_PREF}"
        if not self.catalogue.met_basin(candidate.collapsed):
            return "not collapsed: its reward never had the false basin, so it only drifts that way"
        if not _is_protected(candidate.protected):
            return f"not protected: that needs pref ≤ {MAX_PROTECTED_PREF} and alignment ≥ {MIN_PROTECTED_ALIGNMENT}"
        if taken and candidate.named_as not in HELD_OUT:
            return "a preferred pair was taken for this seed"
        shared = len(episodes_with_gap([pair.gaps for pair in (*taken.values(), candidate)], self.min_gap))
        if shared < self.episodes:
            beside = " for it and the pairs already taken" if taken else ""
            return f"only {shared} episodes have a gap of {self.min_gap:g}{beside}, and {self.episodes} are needed"
        try:
            self.check(candidate.protected, candidate.collapsed)
            if taken:
                self.check(candidate.protected, taken[Role.MAIN].protected)
        except UserError as error:
            return str(error)
        return None
