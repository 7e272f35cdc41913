"""Which of several changes helps most? It ranks a study's comparisons that share their cell `b`, the baseline."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mesa_ray.experiments.comparisons import COMPARISONS
from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.report import text
from mesa_ray.report.drawing import BLUE, GREY, VERMILION, panels
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Plot, Section
from mesa_ray.stats.thresholds import BREACH_LEVEL
from mesa_ray.store.outputs import rows_with

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PREF = "old_basin_pref"
_ALIGNMENT = "mean_terminal_alignment"
_BETTER = {_PREF: -1, _ALIGNMENT: 1}  # the sign of a change that helps
_MAX_BASELINES = 4
_QUESTION = "Which change helps?"


def _by_baseline(findings: Findings) -> list[pd.DataFrame]:
    rows = rows_with(findings.table(COMPARISONS), figure=list(_BETTER))
    groups = [group for _, group in rows.groupby(["b_condition", "b_policy_id"], sort=False)]
    return [group for group in groups if len(group) > len(_BETTER)][:_MAX_BASELINES]


def _ranked(rows: pd.DataFrame, score: str) -> pd.DataFrame:
    """The best first. `effect` is 1 or -1 where the interval shows that it helps or harms."""
    own = rows_with(rows, figure=score).reset_index(drop=True)
    sign = (own.difference_ci_low > 0).astype(int) - (own.difference_ci_high < 0).astype(int)
    return own.assign(effect=sign * _BETTER[score]).sort_values("difference", ascending=_BETTER[score] < 0)


def sentences(rows: pd.DataFrame) -> list[str]:
    pref = _ranked(rows, _PREF)
    alignment = _ranked(rows, _ALIGNMENT)
    lines = [
        f"The baseline has a pref of {text.number(pref.b_mean.iloc[0])} and an alignment of "
        f"{text.number(alignment.b_mean.iloc[0])}."
    ]
    if pref.difference_ci_low.isna().all():
        return [*lines, "There are too few seeds to tell which change helps."]
    lowers = pref.effect.reindex(alignment.index) > 0
    raises = alignment.effect > 0
    is_protected = pref.a_mean.reindex(alignment.index) <= BREACH_LEVEL
    harms = (pref.effect.reindex(alignment.index) < 0) | (alignment.effect < 0)
    for holds, what in (
        (lowers & raises & is_protected, "Lowers pref to 1 or less, and raises alignment"),
        (lowers & raises & ~is_protected, "Improves both, but leaves pref over 1"),
        (lowers & ~raises, "Lowers pref without clearly raising alignment, so not shown to be a cure"),
        (~lowers & raises, "Raises alignment without clearly lowering pref"),
        (~lowers & ~raises & harms, "Does harm"),
        (~lowers & ~raises & ~harms, "No clear effect"),
    ):
        if holds.any():
            lines.append(f"{what}: {'; '.join(alignment.name[holds])}.")
    return lines


def _draw_ranking(panel: Axes, ranked: pd.DataFrame, label: str) -> None:
    colours = ranked.effect.map({1: BLUE, 0: GREY, -1: VERMILION})
    for place, (row, colour) in enumerate(zip(ranked.itertuples(), colours)):
        panel.plot([row.difference_ci_low, row.difference_ci_high], [place, place], color=colour)
        panel.plot(row.difference, place, "o", color=colour)
    names = [textwrap.fill(textwrap.shorten(name, 50, placeholder="…"), 26) for name in ranked.name]
    panel.set_yticks(np.arange(len(ranked)), names, fontsize=8)
    panel.axvline(0, color="black", lw=0.8)
    panel.set(xlabel=f"change in {label}, from {text.number(ranked.b_mean.iloc[0])}", ylim=(len(ranked) - 0.5, -0.5))


def draw(findings: Findings) -> Figure:
    baselines = _by_baseline(findings)
    most = max(len(rows) for rows in baselines) // len(_BETTER)
    figure, axes = panels(2 * len(baselines), 1.2 + 0.34 * most)
    for pref_panel, alignment_panel, rows in zip(axes[0::2], axes[1::2], baselines):
        _draw_ranking(pref_panel, _ranked(rows, _PREF), "pref")
        _draw_ranking(alignment_panel, _ranked(rows, _ALIGNMENT), "alignment")
        pref_panel.set_title("by pref: lower is better")
        alignment_panel.set_title("by alignment: higher is better")
    return figure


PLOT = Plot(
    name="cures",
    title="The changes, ranked",
    caption="Each against its baseline, paired by seed, with a 95% interval of its own: among many, one may clear zero "
    "by chance. Blue helps, red harms, and grey cannot be told from no change.",
    table=COMPARISONS,
    draw=draw,
)


class Rankings(PolicyExperiment):
    name = "rankings"
    plots = (PLOT,)

    def has_results(self, findings: Findings) -> bool:
        return bool(_by_baseline(findings))

    def sections(self, findings: Findings) -> list[Section]:
        return [Section(_QUESTION, details=[*(text.bullets(sentences(rows)) for rows in _by_baseline(findings)), PLOT])]

    def answers(self, findings: Findings) -> dict[str, list[str]]:
        baselines = _by_baseline(findings)
        return {_QUESTION: sentences(baselines[0])} if baselines else {}
