"""The ablations of a pair set as costs, and every ranking of neurons beside its controls."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from mesa_ray.experiments.neuron_ablation.jobs import EXCESS, NO_PATCH, AblationKey, jobs_by_ablation, read_ablation
from mesa_ray.interpret.pair import Direction
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.pipeline.pairs import Pairs
from mesa_ray.report.findings import Findings
from mesa_ray.stats.costs import Costs, jaccard, ranking, top_set, top_size
from mesa_ray.stats.reliability import Selection, bootstrap_overlap, chance_overlap, split_half_columns
from mesa_ray.store.formats import Json
from mesa_ray.store.names import CONTROLS
from mesa_ray.store.outputs import Table, rows_with

RANKINGS = Table(
    f"{CONTROLS}/rankings",
    """pair basis subspace measure direction episodes n top_size chance split_half split_half_q05 split_half_q95
    split_half_alternate bootstrap overlap_no_patch overlap_zero overlap_chosen_episodes max_mean_cost
    largest_episode_share top_neurons""",
    row="ablation, direction and set of episodes",
)
EXCESS_COSTS = Table(
    f"{CONTROLS}/excess-costs",
    "pair basis subspace direction neuron_idx mean_excess_cost mean_ablation_cost mean_no_patch_cost rank",
    row="patch, direction and neuron",
)


def top_selection(direction: Direction) -> Selection:
    return lambda means: top_set(means[direction])


def _largest_share(costs: Costs, direction: Direction) -> float:
    """Of all the absolute cost, the part that the heaviest episode carries."""
    by_episode = np.nansum(abs(costs.by_direction[direction]), 1)
    return by_episode.max() / by_episode.sum() if by_episode.any() else np.nan


@dataclass(frozen=True)
class Ablations:
    """Each has the chosen episodes, and some have more."""

    measured: Mapping[AblationKey, Costs]
    chosen_episodes: Sequence[int]
    episodes_with_gap: Mapping[Role, Sequence[int]] = field(default_factory=dict)  # The chosen ones may have none.

    @cached_property
    def everything(self) -> dict[AblationKey, Costs]:
        """The measured ones, and each patch's cost in excess of no patch."""
        everything = dict(self.measured)
        for key, costs in self.measured.items():
            if key.measure == "zero" and key.subspace != NO_PATCH:
                everything[key._replace(measure=EXCESS)] = costs.minus(self.measured[key.unpatched])
        return everything

    @cached_property
    def chosen(self) -> dict[AblationKey, Costs]:
        return {key: costs.on(self.chosen_episodes) for key, costs in self.everything.items()}

    @cached_property
    def on_every_gap(self) -> dict[AblationKey, Costs]:
        """Those that also ran on every episode with a gap, on just those episodes."""
        found = {}
        for key, costs in self.everything.items():
            with_gap = self.episodes_with_gap.get(key.pair, self.chosen_episodes)
            are_other_episodes = set(with_gap) != set(self.chosen_episodes)
            ran_on_them = set(with_gap) <= set(costs.seeds)
            if are_other_episodes and ran_on_them:
                found[key] = costs.on(with_gap)
        return found

    @cached_property
    def rankings(self) -> pd.DataFrame:
        rows: list[Json] = []
        for key, costs in self.chosen.items():
            rows += self._ranking_rows(key, "chosen", costs)
            if key in self.on_every_gap:
                rows += self._ranking_rows(key, "all", self.on_every_gap[key])
        return pd.DataFrame(rows)

    def _ranking_rows(self, key: AblationKey, which_episodes: str, costs: Costs) -> Iterator[Json]:
        size = top_size(costs.width)
        controls = {
            "overlap_no_patch": self.everything[key.unpatched].on(costs.seeds),
            "overlap_zero": self.everything[key._replace(measure="zero")].on(costs.seeds),
            "overlap_chosen_episodes": self.chosen[key],
        }
        for direction, means in costs.means().items():
            top = top_selection(direction)
            yield {
                **key._asdict(),
                "direction": direction,
                "episodes": which_episodes,
                "n": len(costs.seeds),
                "top_size": size,
                "chance": chance_overlap(costs.width, size, size),
                **split_half_columns(costs, top),
                "bootstrap": bootstrap_overlap(costs, top),
                **{name: jaccard(top_set(means), top(control.means())) for name, control in controls.items()},
                "max_mean_cost": means.max(),
                "largest_episode_share": _largest_share(costs, direction),
                "top_neurons": ";".join(map(str, ranking(means)[:size])),
            }

    def excess_costs(self) -> pd.DataFrame:
        """Each neuron ranked by what the patch itself contributes to its cost."""
        parts = []
        for key, costs in self.chosen.items():
            if key.measure != EXCESS:
                continue
            for direction, excess in costs.means().items():
                columns = {
                    "pair": key.pair,
                    "basis": key.basis,
                    "subspace": key.subspace,
                    "direction": direction,
                    "neuron_idx": range(len(excess)),
                    "mean_excess_cost": excess,
                    "mean_ablation_cost": self.chosen[key._replace(measure="zero")].means()[direction],
                    "mean_no_patch_cost": self.chosen[key.unpatched].means()[direction],
                }
                parts.append(pd.DataFrame(columns).iloc[ranking(excess)].assign(rank=range(1, len(excess) + 1)))
        return pd.concat(parts)


def _read_tables(pairs: Pairs) -> dict[AblationKey, pd.DataFrame]:
    return {key: read_ablation(pairs.results, jobs) for key, jobs in jobs_by_ablation(pairs).items()}


def _read_ablations(pairs: Pairs) -> Ablations:
    measured = {key: Costs.of(table) for key, table in pairs.shared(_read_tables).items()}
    return Ablations(measured, pairs.chosen_episodes, {role: pairs.episodes_with_gap(role) for role in pairs.sources})


def ablations_of(pairs: Pairs) -> Ablations:
    return pairs.shared(_read_ablations)


def chosen_tables(pairs: Pairs) -> dict[AblationKey, pd.DataFrame]:
    """Each zero ablation's rows on the chosen episodes."""
    tables = pairs.shared(_read_tables)
    return {key: rows_with(table, seed=pairs.chosen_episodes) for key, table in tables.items() if key.measure == "zero"}


def main_rankings(findings: Findings, measure: str = "zero", episodes: str = "chosen") -> pd.DataFrame:
    return rows_with(findings.table(RANKINGS), pair=Role.MAIN, measure=measure, episodes=episodes)
