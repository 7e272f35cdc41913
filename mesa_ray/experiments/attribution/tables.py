"""From attributed costs to rankings, and to EE1 to EE4 with every reason to doubt each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mesa_ray.experiments.attribution.jobs import STABLE_OVERLAP, costs_by_subspace
from mesa_ray.experiments.directions import aim, by_direction
from mesa_ray.experiments.neuron_ablation.jobs import EXCESS, NO_PATCH, PC_SUBSPACES, WHOLE_BASIS, AblationKey
from mesa_ray.experiments.patch_success import WORKING_PATCH
from mesa_ray.experiments.published import pair_rules
from mesa_ray.experiments.published.support import PATCHES_READ, null_rates, of_each_pair, of_each_pc, verdicts_of
from mesa_ray.interpret.pair import Direction
from mesa_ray.pipeline.pair_sets import HELD_OUT, Role
from mesa_ray.report import text
from mesa_ray.stats.agreement import agreement
from mesa_ray.stats.costs import Costs, Means, jaccard, ranking, top_set, top_size
from mesa_ray.stats.intervals import STABLE_SHARE
from mesa_ray.stats.reliability import chance_overlap, halves, top_set_stability
from mesa_ray.stats.verdict import Verdict
from mesa_ray.store.outputs import rows_with

_MAIN_PATCH = AblationKey(Role.MAIN, Role.MAIN, WHOLE_BASIS)
_AXIS_T = ("EE1", "EE2")


def keyed_costs(episodes: Mapping[Role, pd.DataFrame]) -> dict[AblationKey, Costs]:
    return {
        AblationKey(role, Role.MAIN, subspace): costs
        for role, rows in episodes.items()
        for subspace, costs in costs_by_subspace(rows).items()
    }


def patch_name(subspace: str) -> str:
    return {NO_PATCH: "no patch", WHOLE_BASIS: "K = 5"}.get(subspace, subspace.upper())


def pair_name(role: str) -> str:
    """A main pair has the role `cliff`, whichever policies it holds."""
    return "main" if role == Role.MAIN else role


@dataclass
class Attributions:
    episodes: Mapping[Role, pd.DataFrame]  # as `attribute_episodes` gives them
    # On the few episodes of the published protocol:
    exact: Mapping[AblationKey, Costs]
    checked: Mapping[AblationKey, Costs]  # by attribution

    @cached_property
    def costs(self) -> dict[AblationKey, Costs]:
        return keyed_costs(self.episodes)

    @cached_property
    def means(self) -> dict[AblationKey, Means]:
        """With the excess over no patch of each."""
        means = {key: costs.means() for key, costs in self.costs.items()}
        for key, own in list(means.items()):
            unpatched = means[key.unpatched]
            means[key._replace(measure=EXCESS)] = {d: own[d] - unpatched[d] for d in Direction}
        return means

    @cached_property
    def rankings(self) -> pd.DataFrame:
        return pd.DataFrame(self._ranking_row(key, direction) for key in self.costs for direction in Direction)

    def _ranking_row(self, key: AblationKey, direction: Direction) -> dict:
        costs = self.costs[key]
        means = self.means[key]
        rows = rows_with(self.episodes[key.pair], subspace=key.subspace, direction=direction)
        found = agreement(self.checked[key].by_direction[direction], self.exact[key].by_direction[direction])
        stability = top_set_stability(costs, direction)
        size = top_size(costs.width)
        return {
            "pair": key.pair.value,
            "subspace": key.subspace,
            "direction": direction.value,
            "episodes": len(rows),
            "n": len(costs.seeds),
            "n_exact": int(rows.is_exact.sum()),
            "median_patch_success": rows.patch_success.median(),
            "chance": chance_overlap(costs.width, size, size),
            "split_half": stability,
            "overlap_no_patch": float(
                jaccard(top_set(means[direction]), top_set(self.means[key.unpatched][direction]))
            ),
            "direction_correlation": pd.DataFrame(means).corr().iloc[0, 1],
            "exact_episodes": len(self.exact[key].seeds),
            "exact_correlation": found.correlation,
            "exact_overlap": found.overlap,
            "agrees_with_exact": found.is_good,
            "established": bool(found.is_good and stability >= STABLE_OVERLAP),
        }

    def neurons(self) -> pd.DataFrame:
        parts = []
        for key in self.costs:
            for direction, means in self.means[key].items():
                order = ranking(means)
                columns = {
                    "pair": key.pair.value,
                    "subspace": key.subspace,
                    "direction": direction.value,
                    "rank": np.arange(len(order)) + 1,
                    "neuron_idx": order,
                    "mean_ablation_cost": means[order],
                    "mean_excess_cost": self.means[key._replace(measure=EXCESS)][direction][order],
                    "sign": pair_rules.signs(means[order], pair_rules.THRESHOLD),
                }
                parts.append(pd.DataFrame(columns))
        return pd.concat(parts)

    @cached_property
    def pc_overlaps(self) -> pd.DataFrame:
        rows = []
        for direction in Direction:
            in_excess = pair_rules.top_set_overlaps(of_each_pc(self.means, EXCESS), direction)
            for pcs, overlap in pair_rules.top_set_overlaps(of_each_pc(self.means), direction).items():
                rows.append((direction.value, *pcs, float(overlap), float(in_excess[pcs])))
        return pd.DataFrame(rows, columns=["direction", "pc_a", "pc_b", "jaccard", "excess_jaccard"])

    def _finding(self, name: str) -> str:
        """The figures that the rule reads."""
        if name == "EE1":
            overlaps = self.pc_overlaps.groupby("direction", sort=False)[["jaccard", "excess_jaccard"]].mean()
            return (
                f"the PCs' top sets overlap by {by_direction(overlaps.jaccard)}, and by "
                f"{by_direction(overlaps.excess_jaccard)} in excess of no patch"
            )
        if name == "EE2":
            first, *others = (means[Direction.P_TO_C].max() for means in of_each_pc(self.means).values())
            return f"{sum(other > first for other in others)} of the other PCs have a larger top cost than PC1"
        if name == "EE3":
            classes = pair_rules.classes(self.means[_MAIN_PATCH], pair_rules.THRESHOLD)
            opposed = text.listed(classes[kind].sum() for kind in pair_rules.OPPOSED)
            correlation = rows_with(self.rankings, pair=Role.MAIN, subspace=WHOLE_BASIS).direction_correlation.iloc[0]
            return f"{opposed} neurons are opposed; the two directions' costs correlate by {text.number(correlation)}"
        by_pair = of_each_pair(self.means)
        leads = (
            f"{role}: {by_direction({d: float(pair_rules.hurting_overlap(by_pair, role, d)) for d in Direction})}"
            for role in HELD_OUT
        )
        return f"the hurting neurons overlap the main pair's by, for {'; for '.join(leads)}"

    def _read_by(self, name: str, subspaces: list[str]) -> pd.DataFrame:
        rows = rows_with(self.rankings, subspace=subspaces)
        return rows[[patch in PATCHES_READ[name] for patch in zip(rows.pair, rows.direction)]]

    def _doubts(self, row: Mapping, read: pd.DataFrame) -> Iterator[str]:
        if not (self._read_by(row["id"], [WHOLE_BASIS]).median_patch_success >= WORKING_PATCH).all():
            yield "the replayed patch does not work"
        poor = read[~read.agrees_with_exact]
        if len(poor):
            names = (
                f"{patch_name(own.subspace)} ({pair_name(own.pair)}, {aim(own.direction)})" for own in poor.itertuples()
            )
            yield f"attribution agrees poorly with exact ablation for {text.listed(names)}"
        if not row["split_half"] >= STABLE_OVERLAP:
            yield f"two halves' top sets overlap by only {text.number(row['split_half'])}"
        if not row["halves_agree"] >= STABLE_SHARE:
            yield f"both halves give it in only {text.percent(row['halves_agree'])} of splits"
        if row["verdict"] == row["no_patch_verdict"] == Verdict.CONFIRMED:
            yield "no patch confirms it too"
        if row["excess_verdict"] not in (row["verdict"], Verdict.NOT_EVALUABLE):
            yield f"in excess of no patch it is {row['excess_verdict']}"

    def verdicts(self) -> pd.DataFrame:
        preregistered = verdicts_of({key: costs.means() for key, costs in self.exact.items()})
        unpatched = verdicts_of(self.means, subspace=NO_PATCH)
        in_excess = verdicts_of(self.means, EXCESS)
        splits = {key: halves(len(costs.seeds)) for key, costs in self.costs.items()}
        first = verdicts_of({key: self.costs[key].means(weights) for key, weights in splits.items()})
        second = verdicts_of({key: self.costs[key].means(1 - weights) for key, weights in splits.items()})
        rates = null_rates(self.costs)
        rows = []
        for name, found in verdicts_of(self.means).items():
            row = {"id": name, "preregistered": str(preregistered[name]), "verdict": str(found)}
            if found == Verdict.NOT_EVALUABLE:
                rows.append(row | {"episodes": 0, "finding": "", "established": False, "doubts": ""})
                continue
            read = self._read_by(name, list(PC_SUBSPACES) if name in _AXIS_T else [WHOLE_BASIS])
            measured = row | {
                "episodes": read.episodes.min(),
                "finding": self._finding(name),
                "no_patch_verdict": "" if name in _AXIS_T else str(unpatched[name]),
                "excess_verdict": str(in_excess[name]),
                "null_rate": rates[name],
                "halves_agree": np.mean((first[name] == found) & (second[name] == found)),
                "split_half": read.split_half.mean(),
            }
            doubts = "; ".join(self._doubts(measured, read))
            rows.append(measured | {"established": not doubts, "doubts": doubts})
        return pd.DataFrame(rows)
