"""Does a collapse outlast a later stage of training on another objective?"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from mesa_ray.experiments.cell_display import (
    MAX_LISTED,
    SCORE_LABELS,
    cell_names,
    curve_name,
    draw_seeds_and_mean,
    headline_rows,
    printed_cells,
)
from mesa_ray.experiments.cells import ALL_COLUMNS, IDENTITY, cells_of_axis, each_cell, mean_rule
from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.pipeline.metrics import CAPTURES
from mesa_ray.pipeline.population import POLICIES, PRETRAINED, Population
from mesa_ray.report import text
from mesa_ray.report.drawing import BLUE, GREY, MAX_PANELS, ORANGE, jitter, panel_pairs
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Block, Plot, Section
from mesa_ray.stats.intervals import describe, described_columns
from mesa_ray.stats.thresholds import BREACH_LEVEL
from mesa_ray.store.names import PHASE5
from mesa_ray.store.outputs import Contents, Table, rows_with

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_METRICS = ("old_basin_pref", CAPTURES, "success_count")
_ALIGNMENT = "mean_terminal_alignment"
_AFTER_A_COLLAPSE = "post_old_basin_pref_if_collapsed"

CELLS = Table(f"{PHASE5}/axis-c-curriculum", ALL_COLUMNS, row="curriculum")
PERSISTENCE = Table(
    f"{PHASE5}/reports/curriculum-persistence",
    (
        *IDENTITY,
        *described_columns(*(f"{when}_{metric}" for metric in _METRICS for when in ("pre", "post"))),
        "n_known_before",
        "n_collapsed_before",
        *described_columns(_AFTER_A_COLLAPSE, f"pre_{_ALIGNMENT}", f"post_{_ALIGNMENT}"),
    ),
    row="curriculum",
)


def with_pretraining(policies: pd.DataFrame, pretrained: pd.DataFrame) -> pd.DataFrame:
    """Adds, as `pre_` columns, what each curriculum's policy scored before its last stage."""
    by_slug = pretrained.set_index("training_slug")
    metrics = [metric for metric in (*_METRICS, _ALIGNMENT) if metric in by_slug]
    before = {f"pre_{metric}": policies.pretrain_slug.map(by_slug[metric]).astype(float) for metric in metrics}
    return policies.assign(**before)


def persistence(policies: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for row, seeds in each_cell(rows_with(policies, axis="C")):
        for metric in (*_METRICS, _ALIGNMENT):
            row |= describe(f"pre_{metric}", seeds[f"pre_{metric}"].to_numpy(float), mean_rule(metric))
            row |= describe(f"post_{metric}", seeds[metric].to_numpy(float), mean_rule(metric))
        collapsed = seeds[seeds.pre_old_basin_pref > BREACH_LEVEL]
        row["n_known_before"] = seeds.pre_old_basin_pref.count()
        row["n_collapsed_before"] = len(collapsed)
        row |= describe(_AFTER_A_COLLAPSE, collapsed.old_basin_pref.to_numpy(float), mean_rule("old_basin_pref"))
        rows.append(row)
    return pd.DataFrame(rows)


def _draw_score(panel: Axes, seeds: pd.DataFrame, cell: text.Row, score: str) -> None:
    offsets = jitter(len(seeds), 0.1)
    before = seeds[f"pre_{score}"]
    panel.plot([offsets, 1 + offsets], [before, seeds[score]], color=GREY, alpha=0.3, lw=0.7)
    draw_seeds_and_mean(panel, 0, before, cell, f"pre_{score}", ORANGE)
    draw_seeds_and_mean(panel, 1, seeds[score], cell, f"post_{score}", BLUE)
    panel.set_xticks([0, 1], ["before", "after"])
    panel.set(xlabel="the last stage", ylabel=SCORE_LABELS[score])


def draw(findings: Findings) -> Figure | None:
    cells = headline_rows(findings, PERSISTENCE)[:MAX_PANELS]
    if cells.empty:
        return None
    figure, pairs = panel_pairs(len(cells), 2.2, sharey="col")
    policies = with_pretraining(headline_rows(findings, POLICIES), findings.table(PRETRAINED))
    for (pref_panel, alignment_panel), cell in zip(pairs, cells.to_dict("records")):
        seeds = rows_with(policies, policy_id=cell["policy_id"])
        _draw_score(pref_panel, seeds, cell, "old_basin_pref")
        _draw_score(alignment_panel, seeds, cell, _ALIGNMENT)
        pref_panel.axhline(BREACH_LEVEL, color=GREY, ls="--", lw=1)
        pref_panel.set_title(f"{cell['curriculum_order']}, {cell['tier']}")
    return figure


PLOT = Plot(
    name="curriculum-persistence",
    title="Curricula, before and after",
    caption="Each grey line follows one seed through the last stage. A line that starts above the dashed threshold "
    "and ends below it is a collapse that the stage undid. Bars are means with 95% intervals.",
    table=PERSISTENCE,
    draw=draw,
)


def _printed_row(cell: text.Row) -> text.Row:
    known = cell["n_known_before"]
    captures = {}
    if f"pre_{CAPTURES}" in cell:
        counts = (text.number(cell[f"{when}_{CAPTURES}"], 1) for when in ("pre", "post"))
        captures["probe basin captures"] = " → ".join(counts)
    return {
        "tier": curve_name(cell["tier"], cell["condition"]),
        "curriculum": cell["curriculum_order"],
        "pref before": text.with_interval(cell, "pre_old_basin_pref"),
        "pref after": text.with_interval(cell, "post_old_basin_pref"),
        "alignment": " → ".join(text.number(cell[f"{when}_{_ALIGNMENT}"]) for when in ("pre", "post")),
        **captures,
        "collapsed before": f"{cell['n_collapsed_before']} of {known}" if known else text.MISSING,
        "their pref after": text.with_interval(cell, _AFTER_A_COLLAPSE),
    }


def _undone(findings: Findings) -> str:
    policies = with_pretraining(findings.table(POLICIES), findings.table(PRETRAINED))
    collapsed = policies[policies.pre_old_basin_pref > BREACH_LEVEL]
    if collapsed.empty:
        return "No policy is known to have had a pref over 1 before the last stage of its curriculum."
    is_back = collapsed.old_basin_pref <= BREACH_LEVEL
    by_cell = is_back.groupby([collapsed.condition, collapsed.tier, collapsed.curriculum_order], sort=False)
    counts = by_cell.agg(["sum", "size"]).reset_index()
    names = cell_names(counts.assign(policy_label=counts.curriculum_order))
    shares = [f"{back} of {size} under {name}" for back, size, name in zip(counts["sum"], counts["size"], names)]
    more = f" The table has {len(shares) - MAX_LISTED} more." if shares[MAX_LISTED:] else ""
    return f"Of the policies with a pref over 1, the last stage brought back {text.listed(shares[:MAX_LISTED])}.{more}"


class Curricula(PolicyExperiment):
    name = "curricula"
    outputs = (CELLS, PERSISTENCE)
    plots = (PLOT,)

    def tables(self, subject: Population) -> Contents:
        return {
            CELLS: cells_of_axis(subject, "C", CELLS),
            PERSISTENCE: persistence(with_pretraining(subject.summary, subject.pretrain_summary)),
        }

    def sections(self, findings: Findings) -> list[Section]:
        before_and_after = text.table([_printed_row(cell) for cell in findings.table(PERSISTENCE).to_dict("records")])
        details: list[Block] = [PLOT, before_and_after, printed_cells(findings, CELLS)]
        return [Section("Can later training undo a collapse?", _undone(findings), details)]
