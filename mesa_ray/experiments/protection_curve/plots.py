"""The protection curve, and the share of seeds that breach."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mesa_ray.experiments.cell_display import SCORE_AXES, panel_title
from mesa_ray.experiments.protection_curve.breach import Breach
from mesa_ray.experiments.protection_curve.outputs import CURVE, read_breaches, sweeps
from mesa_ray.experiments.published.reported import REPORTED_CELLS
from mesa_ray.pipeline.population import POLICIES
from mesa_ray.report.drawing import (
    BLUE,
    GREY,
    MAX_PANELS,
    ORANGE,
    SKY,
    VERMILION,
    jitter,
    legend_below,
    panel_pairs,
    panels,
)
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Plot
from mesa_ray.stats.thresholds import BREACH_LEVEL
from mesa_ray.store.outputs import rows_with
from mesa_ray.training.conditions import PUBLISHED

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_TICKS = 12


def _is_crowded(breach: Breach) -> bool:
    return len(breach.lambdas) > 2 and bool(np.diff(breach.lambdas).min() < np.ptp(breach.lambdas) / 15)


def _x(breach: Breach, mix: ArrayLike) -> np.ndarray:
    """Where a λ goes on its axis. Crowded ones are spaced evenly."""
    lambdas = breach.lambdas
    places = np.linspace(lambdas[0], lambdas[-1], len(lambdas)) if _is_crowded(breach) else np.array(lambdas)
    return np.interp(np.asarray(mix, float), lambdas, places)


def _label_panel(panel: Axes, findings: Findings, breach: Breach) -> None:
    every = -(-len(breach.lambdas) // _MAX_TICKS)
    ticks = breach.lambdas[::every]
    panel.set_xticks(_x(breach, ticks), [f"{mix:g}" for mix in ticks])
    remark = " (evenly spaced, not to scale)" if _is_crowded(breach) else ""
    panel.set_xlabel(f"λ, the task reward's weight{remark}")
    panel.set_title(panel_title(findings, breach.tier, breach.condition, f", seeds: {breach.n_seeds}"))


def _cells(findings: Findings, breach: Breach) -> pd.DataFrame:
    cells = rows_with(findings.table(CURVE), tier=breach.tier.title(), condition=breach.condition)
    return cells[cells["lambda"].isin(breach.lambdas)]


def _draw_score(panel: Axes, findings: Findings, breach: Breach, score: str) -> None:
    cells = _cells(findings, breach)
    x = _x(breach, cells["lambda"])
    spread = 0.012 * (np.ptp(x) or 1)
    for place, cell in zip(x, cells.itertuples()):
        seeds = rows_with(findings.table(POLICIES), condition=cell.condition, policy_id=cell.policy_id)[score]
        panel.scatter(place + jitter(len(seeds), spread), seeds, s=12, color=SKY, linewidths=0, label="one seed")
    if breach.interval:
        band = cells[f"{score}_ci_low"], cells[f"{score}_ci_high"]
        panel.fill_between(x, *band, color=BLUE, alpha=0.18, lw=0, label="95% interval")
    panel.plot(x, cells[score], "o-", color=BLUE, ms=4, label="mean")
    panel.set_ylabel(findings.worded(SCORE_AXES[score]))


def _draw_curve(panel: Axes, findings: Findings, breach: Breach) -> None:
    _draw_score(panel, findings, breach, "old_basin_pref")
    panel.axhline(BREACH_LEVEL, color=GREY, ls="--", lw=1, label="threshold")
    if breach.breaches:
        panel.axvline(float(_x(breach, breach.lambda_breach)), color=VERMILION, ls=":", label="breach")
    reported = rows_with(REPORTED_CELLS, tier=breach.tier.title(), curve_lambda=breach.lambdas)
    if breach.condition == PUBLISHED and len(reported):
        panel.scatter(
            _x(breach, reported.curve_lambda),
            reported.old_basin_pref,
            marker="D",
            s=30,
            color=ORANGE,
            edgecolors="black",
            lw=0.5,
            zorder=3,
            label="published (one seed)",
        )


def draw_protection_curve(findings: Findings) -> Figure:
    breaches = sweeps(read_breaches(findings))[:MAX_PANELS]
    figure, pairs = panel_pairs(len(breaches), 3.9 if len(breaches) == 1 else 2.8, sharey="col")
    for (pref_panel, alignment_panel), breach in zip(pairs, breaches):
        _label_panel(pref_panel, findings, breach)
        _draw_curve(pref_panel, findings, breach)
        _label_panel(alignment_panel, findings, breach)
        _draw_score(alignment_panel, findings, breach, "mean_terminal_alignment")
    legend_below(figure, figure.axes, columns=6)
    return figure


def draw_breach_share(findings: Findings) -> Figure:
    breaches = sweeps(read_breaches(findings))[:MAX_PANELS]
    figure, axes = panels(len(breaches), 2.6, sharey=True)
    for panel, breach in zip(axes, breaches):
        _label_panel(panel, findings, breach)
        cells = _cells(findings, breach)
        ends = cells[["breach_share_ci_low", "breach_share_ci_high"]].to_numpy().T
        errors = abs(ends - cells.breach_share.to_numpy())
        panel.errorbar(_x(breach, cells["lambda"]), cells.breach_share, errors, fmt="o-", color=BLUE, capsize=3)
        panel.set(ylabel="share of seeds that breach", ylim=(-0.03, 1.03))
    return figure


CURVE_PLOT = Plot(
    name="protection-curve",
    title="The protection curve",
    caption="Each dot is one training seed's mean over the 64 slate episodes. Left: pref is about 0 or less for a "
    "policy that finds the goal, and far above 1 for one that goes to {proxy}. Protection breaks where the mean first "
    "crosses the dashed line. Right: alignment is 1 at the goal.",
    table=CURVE,
    draw=draw_protection_curve,
    words="task reward, breach, published",
)
SHARE_PLOT = Plot(
    name="breach-share",
    title="The share of seeds that breach",
    caption="The share of training seeds whose own pref is over 1, with exact 95% intervals. A slow rise "
    "means that seeds disagree about where protection ends.",
    table=CURVE,
    draw=draw_breach_share,
)
