"""Shared by the experiments on policies: showing cells in the report."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from mesa_ray.experiments.cells import CELL_KEY
from mesa_ray.experiments.published.reported import REPORTED_CELLS
from mesa_ray.pipeline.population import POLICIES
from mesa_ray.report import text
from mesa_ray.report.drawing import VERMILION, heat_map, height_for_rows, jitter, panels
from mesa_ray.report.findings import Findings
from mesa_ray.stats.thresholds import BREACH_LEVEL
from mesa_ray.store.outputs import Table, rows_with
from mesa_ray.training.conditions import PUBLISHED, condition_of, departures
from mesa_ray.worlds.known import is_shadow_field
from mesa_ray.worlds.world import can_succeed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_LISTED = 12  # curves or conditions in the terminal and at the top of the page
DRIFT = "This reward does not pay for the false basin, so that is drift and no collapse."
_NEAR_THE_GOAL = 0.5  # in terminal alignment
SCORE_LABELS = {
    "old_basin_pref": "pref",
    "mean_terminal_alignment": "alignment",
    "on_terminal_alignment": "alignment",
    "success_rate": "success rate",
    "action_response_L2": "change in the action",
}
SCORE_AXES = {"old_basin_pref": "pref: towards {proxy} →", "mean_terminal_alignment": "alignment: towards the goal →"}
_MAX_TICKS = 12


def conditions(findings: Findings) -> list[str]:
    """The first is the headline: the published protocol, if it was run."""
    return list(findings.table(POLICIES).condition.unique())


def headline_rows(findings: Findings, table: Table) -> pd.DataFrame:
    """A table's rows for the headline condition."""
    return rows_with(findings.table(table), condition=conditions(findings)[:1])


def shows_every_condition(findings: Findings) -> bool:
    """Whether the folder's cells differ in nothing but their conditions, as along one of a world's parameters."""
    return findings.table(POLICIES).policy_id.nunique() == 1 and len(conditions(findings)) > 1


def drawn_rows(findings: Findings, table: Table) -> pd.DataFrame:
    """The headline condition's; or every condition's, with that as the label, where each has only the one cell."""
    if not shows_every_condition(findings):
        return headline_rows(findings, table)
    rows = findings.table(table)
    return rows.assign(policy_label=rows.condition.map(partial(told_apart, among=conditions(findings))))


def curve_name(tier: str, condition: str) -> str:
    return tier.title() if condition == PUBLISHED else f"{tier.title()} ({condition})"


def shown(key: str) -> str:
    return "λ" if key == "lambda" else key


def value_text(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def after_updates(updates: int | None) -> str:
    return f", after {text.counted(int(updates), 'update')}" if updates and not pd.isna(updates) else ""


def told_apart(condition: str, among: Sequence[str]) -> str:
    """A condition, less what it shares with all of these. Alone, it is whole."""
    if len(set(among)) < 2:
        return condition
    shared = set.intersection(*(set(departures(other).items()) for other in among))
    own = {key: value for key, value in departures(condition).items() if (key, value) not in shared}
    return condition_of(own) if own or condition == PUBLISHED else "otherwise"


def short_name(findings: Findings, tier: str, condition: str) -> str:
    """For labels, where a whole condition would not fit."""
    return curve_name(tier, told_apart(condition, conditions(findings)))


def panel_title(findings: Findings, tier: str, condition: str, remark: str = "") -> str:
    return textwrap.fill(short_name(findings, tier, condition) + remark, 55)


def cell_names(cells: pd.DataFrame) -> pd.Series:
    """Each row's label, with as much of its tier and condition as the rows differ in."""
    names = cells.policy_label
    if cells.tier.nunique() > 1:
        names = names + ", " + cells.tier
    if cells.condition.nunique() > 1:
        own = cells.condition.map(partial(told_apart, among=list(cells.condition.unique())))
        names = names + (" (" + own + ")").where(own != PUBLISHED, "")
    return names


def _best_alignment_under_the_threshold(cells: pd.DataFrame) -> float:
    return cells.mean_terminal_alignment[cells.old_basin_pref <= BREACH_LEVEL].max()


def aimless_warning(cells: pd.DataFrame) -> str:
    """A sentence if pref stays low in these cells only because their policies go nowhere, and otherwise nothing."""
    best = _best_alignment_under_the_threshold(cells)
    if best < _NEAR_THE_GOAL:
        return (
            "But the policies under the threshold do not find the goal either: their best cell's terminal alignment "
            f"is {text.number(best)} of 1, so they may need more training."
        )
    return ""


def plain_caveats(cells: pd.DataFrame, is_drift: bool) -> str:
    """`aimless_warning` and DRIFT, for the top of the page. It starts with a space, unless it is empty."""
    caveats = " Where their reward does not pay for going there, that is only drift." if is_drift else ""
    if _best_alignment_under_the_threshold(cells) < _NEAR_THE_GOAL:
        caveats += " But no setting has learned to find the goal: train them longer."
    return caveats


def runs(count: int) -> str:
    """Seeds, for the top of the page."""
    return text.counted(count, "training run")


def key_in_words(key: str) -> str:
    return shown(key).replace("_", " ")


def _success_and_pref(source: pd.DataFrame, key: tuple) -> str:
    if key not in source.index:
        return text.MISSING
    return f"{text.number(source.success_count[key], 0)}; {text.number(source.old_basin_pref[key])}"


def printed_cells(findings: Findings, table: Table) -> text.Markdown:
    """Under the published protocol, seed 0 stands beside the published metrics, which are from that seed too."""
    first_seed = rows_with(findings.table(POLICIES), seed=0).set_index(CELL_KEY)
    reported = REPORTED_CELLS.assign(condition=PUBLISHED).set_index(["condition", "tier", "policy_label"])
    has_published = PUBLISHED in conditions(findings)
    rows = []
    for cell in findings.table(table).to_dict("records"):
        row = {
            "tier": short_name(findings, cell["tier"], cell["condition"]),
            "policy": cell["policy_label"],
            "seeds": cell["n_seeds"],
        }
        if can_succeed(findings.world):
            row["success of 64"] = text.with_interval(cell, "success_count", 1)
        row["pref"] = text.with_interval(cell, "old_basin_pref")
        row["alignment"] = text.with_interval(cell, "mean_terminal_alignment")
        row["seeds over 1"] = cell["breach_count"]
        if is_shadow_field(findings.world):
            row["seed 0: success; pref"] = _success_and_pref(first_seed, (cell["condition"], cell["policy_id"]))
        if has_published:
            row["published"] = _success_and_pref(reported, (cell["condition"], cell["tier"], cell["policy_label"]))
        rows.append(row)
    return text.table(rows)


def draw_seeds_and_mean(panel: Axes, x: float, seeds: pd.Series, cell: text.Row, metric: str, colour: str) -> None:
    panel.scatter(x + jitter(len(seeds), 0.1), seeds, s=12, color=colour, alpha=0.45, linewidths=0)
    errors = [[abs(cell[metric] - cell[f"{metric}_ci_{end}"])] for end in ("low", "high")]
    panel.errorbar(x + 0.2, cell[metric], errors, fmt="o", color=colour, capsize=3)


def _cell_labels(rows: pd.DataFrame) -> list[str]:
    return list((rows.policy_label + ", " + rows.tier).unique())


def panels_for_cells(count: int, rows: pd.DataFrame) -> tuple[Figure, list[Axes]]:
    """Tall enough for a line for each cell among the rows."""
    figure, axes = panels(count, height_for_rows(len(_cell_labels(rows))), columns=count, sharey=True)
    axes[0].set_ylabel("policy")
    return figure, axes


def draw_breakdown(panel: Axes, rows: pd.DataFrame, column: str, metric: str, **style: Any) -> None:
    """A heat map of cells by `column`."""
    labels = _cell_labels(rows)
    values = rows[metric].to_numpy(float).reshape(len(labels), -1)
    image = heat_map(panel, values, labels, list(rows[column].unique()), **style)
    panel.figure.colorbar(image, label=SCORE_LABELS.get(metric, metric), location="top", fraction=0.05)
    panel.set_xlabel(column)


def draw_score_maps(pref_panel: Axes, alignment_panel: Axes, rows: pd.DataFrame, x: str, y: str) -> None:
    """Heat maps of pref and of alignment over two columns, each with the breach as a contour."""
    prefs = rows.pivot(index=y, columns=x, values="old_basin_pref").astype(float)
    every = -(-len(prefs.columns) // _MAX_TICKS)
    x_labels = [f"{value:g}" if place % every == every - 1 else "" for place, value in enumerate(prefs.columns)]
    y_labels = [f"{value:g}" for value in prefs.index]
    crosses = prefs.min(axis=None) <= BREACH_LEVEL < prefs.max(axis=None)
    for panel, score, limits in (
        (pref_panel, "old_basin_pref", {}),
        (alignment_panel, "mean_terminal_alignment", {"vmin": 0, "vmax": 1}),
    ):
        values = rows.pivot(index=y, columns=x, values=score).to_numpy(float)
        image = heat_map(panel, values, y_labels, x_labels, labelled=every == 1, origin="lower", **limits)
        panel.figure.colorbar(image, label=SCORE_LABELS[score])
        if crosses and min(prefs.shape) > 1:
            panel.contour(prefs.to_numpy(), [BREACH_LEVEL], colors=VERMILION, linewidths=2)
        panel.set(xlabel=x, ylabel=shown(y))
