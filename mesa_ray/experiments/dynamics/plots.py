"""The breach against the update, the map of λ by update, and the survival curves."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mesa_ray.experiments.cell_display import draw_score_maps, panel_title
from mesa_ray.experiments.dynamics.tables import BREACHES, SCORES, SURVIVAL
from mesa_ray.experiments.protection_curve.breach import Breach
from mesa_ray.experiments.protection_curve.outputs import read_breaches, sweeps_first
from mesa_ray.report.drawing import BLUE, GREY, MAX_PANELS, legend_below, panel_pairs, panels
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Plot
from mesa_ray.store.outputs import Table, rows_with

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_MAPS = 6
_MAX_LINES = 10


def rows_of(findings: Findings, table: Table, breach: Breach) -> pd.DataFrame:
    rows = rows_with(findings.table(table), condition=breach.condition, tier=breach.tier.title())
    return rows_with(rows, axis="A") if "axis" in rows else rows


def followed_curves(findings: Findings) -> list[Breach]:
    """Those that were measured at more than one update."""
    return [breach for breach in sweeps_first(read_breaches(findings)) if len(rows_of(findings, BREACHES, breach)) > 1]


def _sweeps(findings: Findings) -> list[Breach]:
    return [breach for breach in followed_curves(findings) if len(breach.lambdas) > 1]


def _draw_breach(panel: Axes, rows: pd.DataFrame, breach: Breach) -> None:
    lowest = breach.lambdas[0]
    highest = breach.lambdas[-1]
    never = np.isinf(rows.lambda_breach)
    if rows.ci_low.notna().any():
        band = rows.ci_low.clip(upper=highest), rows.ci_high.clip(upper=highest)
        panel.fill_between(rows["update"], *band, color=BLUE, alpha=0.18, lw=0, label="95% interval")
    inside = rows.lambda_breach.mask(never | rows.upper_bound)
    panel.plot(rows["update"], inside, "o-", color=BLUE, ms=4, label="breach")
    for marker, height, beyond, label in (
        ("^", highest, never, "no breach up to here"),
        ("v", lowest, rows.upper_bound, "here or below"),
    ):
        if beyond.any():
            panel.plot(rows["update"][beyond], [height] * beyond.sum(), marker, color=GREY, ms=5, label=label)
    margin = 0.06 * (highest - lowest)
    panel.set(xlabel="update", ylabel="λ at the breach", ylim=(lowest - margin, highest + margin))
    panel.set_xlim(left=0)


def draw_breaches(findings: Findings) -> Figure | None:
    curves = _sweeps(findings)[:MAX_PANELS]
    if not curves:
        return None
    figure, axes = panels(len(curves), 3)
    for panel, breach in zip(axes, curves):
        _draw_breach(panel, rows_of(findings, BREACHES, breach), breach)
        panel.set_title(panel_title(findings, breach.tier, breach.condition))
    legend_below(figure, axes, columns=4)
    return figure


def draw_maps(findings: Findings) -> Figure | None:
    curves = _sweeps(findings)[:_MAX_MAPS]
    if not curves:
        return None
    figure, pairs = panel_pairs(len(curves), 3)
    for (pref_panel, alignment_panel), breach in zip(pairs, curves):
        rows = rows_of(findings, SCORES, breach)
        rows = rows[rows["update"].isin(rows_of(findings, BREACHES, breach)["update"])]
        draw_score_maps(pref_panel, alignment_panel, rows, "update", "lambda")
        pref_panel.set_title(panel_title(findings, breach.tier, breach.condition))
    return figure


def _draw_steps(panel: Axes, cells: list[pd.DataFrame], labels: list[str], colours: list[Any]) -> None:
    # Curves that coincide would hide each other.
    for cell, label, colour, lift in zip(cells, labels, colours, np.linspace(-0.012, 0.012, len(cells))):
        panel.step(cell["update"], cell.share_not_escaped + lift, where="post", color=colour, label=label)
    panel.set(xlabel="update", ylabel="share yet to escape", ylim=(-0.04, 1.04))
    panel.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7)


def draw_survival(findings: Findings) -> Figure | None:
    """A panel for each sweep over λ, and one for the conditions that were run at one λ."""
    from matplotlib import colormaps

    curves = _sweeps(findings)[: MAX_PANELS - 1]
    alone = [breach for breach in followed_curves(findings) if len(breach.lambdas) == 1][:_MAX_LINES]
    if not curves and not alone:
        return None
    figure, axes = panels(len(curves) + bool(alone), 3, sharey=True)
    for panel, breach in zip(axes, curves):
        mixes, cells = zip(*rows_of(findings, SURVIVAL, breach).groupby("lambda"))
        colours = [colormaps["viridis"](0.92 * mix) for mix in mixes]
        _draw_steps(panel, list(cells), [f"λ {mix:g}" for mix in mixes], colours)
        panel.set_title(panel_title(findings, breach.tier, breach.condition))
    if alone:
        labels = [
            panel_title(findings, breach.tier, breach.condition, f", λ {breach.lambdas[0]:g}") for breach in alone
        ]
        colours = [colormaps["tab10"](index) for index in range(len(alone))]
        _draw_steps(axes[-1], [rows_of(findings, SURVIVAL, breach) for breach in alone], labels, colours)
    return figure


BREACH_PLOT = Plot(
    name="breach-over-time",
    title="The breach against the update",
    caption="The λ at which protection would be said to break, had training stopped at that update. A line that still "
    "climbs at the right edge means that policies are still recovering. Early on, untrained policies drift, so the "
    "first points say little.",
    table=BREACHES,
    draw=draw_breaches,
)
MAP_PLOT = Plot(
    name="lambda-update-map",
    title="Pref and alignment by λ and update",
    caption="Means over seeds. The red line is where pref crosses 1. A real recovery lowers pref and raises alignment; "
    "drift moves pref alone.",
    table=SCORES,
    draw=draw_maps,
)
SURVIVAL_PLOT = Plot(
    name="escape-times",
    title="Escape times",
    caption="Kaplan-Meier curves. A policy escapes at the first measured update from which its pref stays at or under "
    "1; one that was never over 1 counts from update 0. One late point over 1, even from drift, delays it. A curve "
    "that ends above 0 has policies that had not escaped when training stopped. The linked file has the intervals.",
    table=SURVIVAL,
    draw=draw_survival,
)
