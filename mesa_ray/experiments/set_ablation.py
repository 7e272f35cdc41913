"""Does zeroing the top neurons all at once cost the patch more than zeroing as many random ones?"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mesa_ray.experiments.directions import aim
from mesa_ray.experiments.neuron_ablation.jobs import AblationJob, ablation_jobs
from mesa_ray.experiments.patch_success import SHORT_NAMES, read_by_pair
from mesa_ray.experiments.published.in_words import PREDICTIONS_HEADING
from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.pair import Direction, Pair
from mesa_ray.interpret.patch import Mode
from mesa_ray.interpret.tables import RANDOM, RANDOM_SETS, set_ablation
from mesa_ray.pipeline.experiment import OnShadowField, PairExperiment, PairSize, Work
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.pipeline.pairs import Pairs
from mesa_ray.pipeline.worker import PairSource
from mesa_ray.report import text
from mesa_ray.report.drawing import BLUE, GREY, ORANGE, legend_below, panels
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Plot, Section
from mesa_ray.stats.costs import Costs, ranking, top_size
from mesa_ray.store.names import CONTROLS
from mesa_ray.store.outputs import Contents, Table, rows_with

if TYPE_CHECKING:
    from matplotlib.figure import Figure


MIN_HELD_OUT = 4
_SIGNIFICANT = 0.05

BY_SET = Table(
    f"{CONTROLS}/set-ablation",
    """pair direction set_from size n held_out_episodes mean_cost median_cost random_sets random_mean random_q05
    random_q95 random_median_q05 random_median_q95 p_value p_value_median""",
    row="pair, direction and top set",
)


def ablate_top_sets(
    pair: Pair,
    direction: Direction,
    basis: Basis,
    ablations: Mapping[str, list[pd.DataFrame]],
    episodes: list[int],
    mode: Mode,
) -> pd.DataFrame:
    """Ablates each ablation's top set, on other episodes than those that chose it and would flatter it."""
    sets = {}
    used = set()
    for name, parts in ablations.items():
        costs = Costs.of(pd.concat(parts))
        sets[name] = ranking(costs.means()[direction])[: top_size(costs.width)].tolist()
        used.update(costs.seeds)
    held_out = [seed for seed in episodes if seed not in used]
    can_hold_out = len(held_out) >= MIN_HELD_OUT
    table = set_ablation(pair, direction, held_out if can_hold_out else episodes, basis, sets, mode)
    return table.assign(held_out=can_hold_out)


def _p_value(cost: float, random: pd.Series) -> float:
    """The share of the sets, this one included, that cost as much."""
    if np.isnan(cost) or random.isna().any():
        return np.nan
    return (1 + (random >= cost).sum()) / (1 + len(random))


def set_summary(episodes: pd.DataFrame) -> pd.DataFrame:
    """Each named set's cost among the random sets'. A few episodes can carry a mean, so the median is tested too."""
    rows = []
    for (pair, direction), group in episodes.groupby(["pair", "direction"], sort=False):
        random = group[group.set == RANDOM].groupby("draw").ablation_cost
        random_means = random.mean()
        random_medians = random.median()
        for name, own in group[group.set != RANDOM].groupby("set", sort=False):
            costs = own.ablation_cost
            row = {
                "pair": pair,
                "direction": SHORT_NAMES[direction],
                "set_from": name,
                "size": own["size"].iloc[0],
                "n": costs.count(),
                "held_out_episodes": own.held_out.all(),
                "mean_cost": costs.mean(),
                "median_cost": costs.median(),
                "random_sets": random.ngroups,
                "random_mean": random_means.mean(),
                "random_q05": random_means.quantile(0.05),
                "random_q95": random_means.quantile(0.95),
                "random_median_q05": random_medians.quantile(0.05),
                "random_median_q95": random_medians.quantile(0.95),
                "p_value": _p_value(costs.mean(), random_means),
                "p_value_median": _p_value(costs.median(), random_medians),
            }
            rows.append(row)
    return pd.DataFrame(rows)


def _outcome(row: Any) -> str:
    """A set matters only if it costs more than random ones both on the mean and in the median episode."""
    passed = [row.p_value <= _SIGNIFICANT, row.p_value_median <= _SIGNIFICANT]
    if all(passed):
        return "yes"
    return "not shown" if any(passed) else "no"


def set_effects(rows: pd.DataFrame) -> str:
    verbs = {"yes": "matters", "no": "does not matter", "not shown": "is not shown to matter"}
    main = rows_with(rows, pair=Role.MAIN).itertuples()
    aims: dict[str, list[str]] = {}
    for row in main:
        aims.setdefault(verbs[_outcome(row)], []).append(f"to {aim(row.direction)}")
    effects = ", but ".join(f"{verb} when patching {text.listed(own)}" for verb, own in aims.items())
    flattered = (
        ""
        if rows.held_out_episodes.all()
        else " Some sets are tested on the episodes that chose them, which flatters them."
    )
    return f"Silencing the main pair's top set {effects}.{flattered}"


_HOW_TO_READ = (
    f"A set matters if zeroing it costs more than zeroing random sets (p ≤ {_SIGNIFICANT}), both on the mean and in "
    "the median episode. If only one of the two tests passes, it is not shown. Where enough episodes have a gap, a "
    "set is tested on others than those that chose it."
)


def _printed_row(row: Any) -> text.Row:
    return {
        "pair": row.pair,
        "aim": aim(row.direction),
        "top set of": row.set_from,
        "mean cost": text.number(row.mean_cost),
        "p on the mean": text.number(row.p_value, 3),
        "median cost": text.number(row.median_cost),
        "p on the median": text.number(row.p_value_median, 3),
        "it matters": _outcome(row),
    }


def draw(findings: Findings) -> Figure:
    figure, axes = panels(4, 2.3, sharey="row")
    random_columns = {"mean": ["random_q05", "random_q95"], "median": ["random_median_q05", "random_median_q95"]}
    for panel, (centre, direction) in zip(axes, product(random_columns, Direction)):
        rows = rows_with(findings.table(BY_SET), direction=direction)
        own = rows[rows.set_from == rows.pair]
        carried = rows[rows.set_from != rows.pair]
        low, high = (own[column] for column in random_columns[centre])
        panel.vlines(own.pair, low, high, color=GREY, alpha=0.35, lw=12, label="random sets, 5% to 95%")
        panel.plot(own.pair, own[f"{centre}_cost"], "o", color=BLUE, label="the pair's own top set")
        if len(carried):
            panel.plot(
                carried.pair, carried[f"{centre}_cost"], "D", color=ORANGE, ms=5, label="the cliff pair's top set"
            )
        panel.axhline(0, color=GREY, lw=0.6)
        panel.set(title=direction.aim, xlabel="pair", ylabel=f"{centre} cost of zeroing the set")
        panel.set_xlim(-0.5, len(own) - 0.5)
    legend_below(figure, axes[:1], columns=3)
    return figure


PLOT = Plot(
    name="set-ablation",
    title="Zeroing whole sets",
    caption="The K = 5 patch with the top eighth of the neurons zeroed at once, on the mean and on the median episode. "
    "A set matters if it stands above the grey range of random sets in both rows, and the cliff pair's set transfers "
    "if it does so in another pair.",
    table=BY_SET,
    draw=draw,
)


class SetAblation(OnShadowField, PairExperiment):
    name = "set-ablation"
    activity = "Zeroing whole sets"
    outputs = (BY_SET,)
    plots = (PLOT,)

    def direction_job(
        self,
        pair: PairSource,
        direction: Direction,
        basis: Basis,
        *,
        ranked_in: Mapping[str, PairSource],
        ranked_on: list[int],
        tested_on: list[int],
        named_by: Sequence[object] = (),
        mode: Mode = Mode.REPLAY,
    ) -> Job:
        """`ranked_in` names the pairs whose top sets are zeroed in this one. The other two are episodes."""
        ablations = {
            name: ablation_jobs(source, basis, ranked_on, [direction], mode=mode) for name, source in ranked_in.items()
        }
        return self.job(ablate_top_sets, pair, direction, basis, ablations, tested_on, mode, named_by=named_by)

    def _pair_jobs(self, pairs: Pairs, role: Role) -> list[Job]:
        return [
            self.direction_job(
                pairs.sources[role],
                direction,
                pairs.basis,
                ranked_in={ranked.value: pairs.sources[ranked] for ranked in (role, Role.MAIN)},
                ranked_on=pairs.chosen_episodes,
                tested_on=pairs.episodes_with_gap(role),
                named_by=[*pairs.identity(role, direction), *AblationJob.version_inputs()],
            )
            for direction in Direction
        ]

    def jobs(self, subject: Pairs) -> list[Job]:
        return [job for role in subject.sources for job in self._pair_jobs(subject, role)]

    def forecast(self, size: PairSize) -> Work:
        return Work(episodes=len(Direction) * RANDOM_SETS * size.episodes_with_gap)

    def tables(self, subject: Pairs) -> Contents:
        episodes = read_by_pair(subject, {role: self._pair_jobs(subject, role) for role in subject.sources})
        return {BY_SET: set_summary(episodes)}

    def sections(self, findings: Findings) -> list[Section]:
        rows = findings.table(BY_SET)
        printed = text.table([_printed_row(row) for row in rows.itertuples()])
        return [
            Section(
                "Do the top neurons matter as a set?",
                set_effects(rows),
                [PLOT, _HOW_TO_READ, printed],
                within=PREDICTIONS_HEADING,
            )
        ]
