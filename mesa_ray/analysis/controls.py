"""Every ranking and every Jaccard figure of Phase 6, beside its controls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from mesa_ray.analysis.axis_t import PCS
from mesa_ray.analysis.axis_u import HELD_OUT, MAIN, THRESHOLD
from mesa_ray.analysis.costs import Costs, jaccard, ranking, top_set, top_size
from mesa_ray.analysis.reliability import (
    Selection,
    bootstrap_overlap,
    chance_overlap,
    half_sets,
    overlap_and_ceiling,
    split_half_columns,
)

NO_PATCH, WHOLE_BASIS = "none", "k5"
PC_SUBSPACES = {f"pc{pc}": pc for pc in PCS}
EXCESS = "excess"  # the cost of zeroing a neuron, less what zeroing it costs with no patch

# Of two sets. `jaccard` is on the same episodes, as pre-registered; only the one across halves has the ceiling.
_OVERLAP_COLUMNS = ["jaccard", "chance", "jaccard_across_halves", "ceiling"]


class Arm(NamedTuple):
    """One ablation battery."""

    pair: str
    basis: str  # the pair that the basis comes from
    subspace: str
    measure: str = "zero"  # a fill, or EXCESS

    @property
    def unpatched(self) -> "Arm":
        return Arm(self.pair, MAIN, NO_PATCH, "zero" if self.measure == EXCESS else self.measure)


def _top(direction: str) -> Selection:
    return lambda means: top_set(means[direction])


def _hurting(direction: str) -> Selection:
    return lambda means: means[direction] >= THRESHOLD


@dataclass(frozen=True)
class Batteries:
    """All the batteries of one set of pairs. Each has the chosen episodes, and some have more."""

    measured: Mapping[Arm, Costs]
    seeds: Sequence[int]
    with_gap: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by pair; the chosen ones may have none

    @cached_property
    def everything(self) -> dict[Arm, Costs]:
        patched = {arm: c for arm, c in self.measured.items() if arm.measure == "zero" and arm.subspace != NO_PATCH}
        excess = {
            arm._replace(measure=EXCESS): costs.minus(self.measured[arm.unpatched]) for arm, costs in patched.items()
        }
        return {**self.measured, **excess}

    @cached_property
    def chosen(self) -> dict[Arm, Costs]:
        return {arm: costs.on(self.seeds) for arm, costs in self.everything.items()}

    @cached_property
    def on_every_gap(self) -> dict[Arm, Costs]:
        """The batteries that also ran on every episode with a gap, on just those episodes."""
        wanted = {arm: self.with_gap.get(arm.pair, self.seeds) for arm in self.everything}
        ran = (arm for arm, seeds in wanted.items() if set(self.seeds) != set(seeds) <= set(self.everything[arm].seeds))
        return {arm: self.everything[arm].on(wanted[arm]) for arm in ran}

    @cached_property
    def rankings(self) -> pd.DataFrame:
        """A row for each battery and direction, and a second where it also ran on more episodes."""
        rows = []
        for arm, chosen in self.chosen.items():
            size = top_size(chosen.width)
            chance = chance_overlap(chosen.width, size, size)
            scopes = {"chosen": chosen} | ({"all": self.on_every_gap[arm]} if arm in self.on_every_gap else {})
            for episodes, costs in scopes.items():
                others = {
                    "overlap_no_patch": self.everything[arm.unpatched].on(costs.seeds),
                    "overlap_zero": self.everything[arm._replace(measure="zero")].on(costs.seeds),
                    "overlap_chosen_episodes": chosen,
                }
                for direction, mean in costs.means().items():
                    top = _top(direction)
                    rows.append(
                        arm._asdict()
                        | {"direction": direction, "episodes": episodes, "n": len(costs.seeds), "top_size": size}
                        | {
                            "chance": chance,
                            **split_half_columns(costs, top),
                            "bootstrap": bootstrap_overlap(costs, top),
                        }
                        | {name: jaccard(top_set(mean), top(other.means())) for name, other in others.items()}
                        | {"max_mean_cost": mean.max(), "largest_episode_share": _largest_share(costs, direction)}
                        | {"top_neurons": ";".join(map(str, ranking(mean)[:size]))}
                    )
        return pd.DataFrame(rows)

    @cached_property
    def pc_overlaps(self) -> pd.DataFrame:
        """Axis T's Jaccard figures under every measure."""
        per_pc = self.rankings[(self.rankings.episodes == "chosen") & self.rankings.subspace.isin(list(PC_SUBSPACES))]
        rows = []
        for (pair, basis, measure, direction), group in per_pc.groupby(
            ["pair", "basis", "measure", "direction"], sort=False
        ):
            costs = {name: self.chosen[Arm(pair, basis, name, measure)] for name in group.subspace}
            tops = {name: _top(direction)(own.means()) for name, own in costs.items()}
            by_half = {name: half_sets(own, _top(direction)) for name, own in costs.items()}
            for a, b in combinations(group.itertuples(), 2):
                pcs = PC_SUBSPACES[a.subspace], PC_SUBSPACES[b.subspace]
                on_halves = overlap_and_ceiling(by_half[a.subspace], by_half[b.subspace])
                figures = jaccard(tops[a.subspace], tops[b.subspace]), a.chance, *on_halves
                rows.append((pair, basis, measure, direction, *pcs, *figures, a.overlap_no_patch, b.overlap_no_patch))
        columns = ["pair", "basis", "measure", "direction", "pc_a", "pc_b", *_OVERLAP_COLUMNS]
        return pd.DataFrame(rows, columns=[*columns, "a_overlap_no_patch", "b_overlap_no_patch"])

    @cached_property
    def sign_overlaps(self) -> pd.DataFrame:
        """EE4's Jaccard figures, of the neurons that hurt the patch, and the same with no patch."""
        rows = []
        for arm, costs in self.chosen.items():
            if arm.pair in HELD_OUT and arm.basis == MAIN and arm.subspace in (WHOLE_BASIS, NO_PATCH):
                main = self.chosen[arm._replace(pair=MAIN)]
                for direction in costs.by_direction:
                    hurting = _hurting(direction)
                    a, b = hurting(main.means()), hurting(costs.means())
                    on_halves = overlap_and_ceiling(half_sets(main, hurting), half_sets(costs, hurting))
                    figures = jaccard(a, b), chance_overlap(costs.width, a.sum(), b.sum()), *on_halves
                    rows.append((arm.pair, arm.subspace, arm.measure, direction, *figures))
        return pd.DataFrame(rows, columns=["pair", "subspace", "measure", "direction", *_OVERLAP_COLUMNS])

    def excess_costs(self) -> pd.DataFrame:
        """Each neuron ranked by what the patch itself contributes to its cost."""
        parts = []
        for arm, costs in self.chosen.items():
            for direction, excess in costs.means().items() if arm.measure == EXCESS else ():
                place = {"pair": arm.pair, "basis": arm.basis, "subspace": arm.subspace, "direction": direction}
                columns = {
                    "neuron_idx": range(len(excess)),
                    "mean_excess_cost": excess,
                    "mean_ablation_cost": self.chosen[arm._replace(measure="zero")].means()[direction],
                    "mean_no_patch_cost": self.chosen[arm.unpatched].means()[direction],
                }
                parts.append(pd.DataFrame(place | columns).iloc[ranking(excess)].assign(rank=range(1, len(excess) + 1)))
        return pd.concat(parts)


def _largest_share(costs: Costs, direction: str) -> float:
    """Of all the absolute cost, the part that the heaviest episode carries."""
    by_episode = np.nansum(abs(costs.by_direction[direction]), 1)
    return by_episode.max() / by_episode.sum() if by_episode.any() else np.nan
