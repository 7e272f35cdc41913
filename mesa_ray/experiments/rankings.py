"""Which of several changes helps most? It ranks a study's comparisons that share their cell `b`, the baseline."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mesa_ray.experiments.cell_display import runs
from mesa_ray.experiments.comparisons import COMPARISONS
from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.report import text
from mesa_ray.report.drawing import BLUE, GREY, VERMILION, panel_pairs
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Answer, Plot, Section
from mesa_ray.stats.intervals import side_of_zero
from mesa_ray.stats.thresholds import BREACH_LEVEL
from mesa_ray.store.outputs import rows_with
from mesa_ray.training.conditions import PUBLISHED

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PREF = "old_basin_pref"
_ALIGNMENT = "mean_terminal_alignment"
_BETTER = {_PREF: -1, _ALIGNMENT: 1}  # the sign of a change that helps
_MAX_BASELINES = 4
_QUESTION = "Which change helps?"
_CURES = "Lowers pref to 1 or less, and raises alignment"
_IMPROVES = "Improves both, but leaves pref over 1"
_TOO_FEW = "Too few seeds to tell"
# By the effect on pref and on alignment: 1 helps, -1 harms, and 0 cannot be told from no change.
_MEANINGS = {
    (1, 1): _IMPROVES,
    (1, 0): "Lowers pref without clearly raising alignment, so not shown to be a cure",
    (0, 1): "Raises alignment without clearly lowering pref",
    (1, -1): "Lowers pref but alignment too, so the policies go elsewhere and not to the goal",
    (-1, 1): "Raises alignment but pref too",
    (-1, 0): "Does harm",
    (0, -1): "Does harm",
    (-1, -1): "Does harm",
    (0, 0): "No clear effect",
}


def _by_baseline(findings: Findings) -> list[pd.DataFrame]:
    rows = rows_with(findings.table(COMPARISONS), figure=list(_BETTER))
    groups = [group for _, group in rows.groupby(["b_condition", "b_policy_id"], sort=False)]
    return [group for group in groups if len(group) > len(_BETTER)][:_MAX_BASELINES]


def _ranked(rows: pd.DataFrame, score: str) -> pd.DataFrame:
    """The best first. `effect` is 1 or -1 where the interval shows that it helps or harms."""
    own = rows_with(rows, figure=score).reset_index(drop=True)
    sign = np.array([side_of_zero(interval) for interval in zip(own.difference_ci_low, own.difference_ci_high)])
    return own.assign(effect=sign * _BETTER[score]).sort_values("difference", ascending=_BETTER[score] < 0)


def _names_by_meaning(rows: pd.DataFrame) -> dict[str, list[str]]:
    """The changes of each kind, the best first."""
    pref = _ranked(rows, _PREF)
    names = defaultdict(list)
    for change, of_alignment in _ranked(rows, _ALIGNMENT).iterrows():
        of_pref = pref.loc[change]
        meaning = _MEANINGS[of_pref.effect, of_alignment.effect]
        if pd.isna(of_pref.difference_ci_low):
            meaning = _TOO_FEW
        elif meaning == _IMPROVES and of_pref.a_mean <= BREACH_LEVEL:
            meaning = _CURES
        names[meaning].append(of_alignment["name"])
    return {meaning: names[meaning] for meaning in [_CURES, *_MEANINGS.values(), _TOO_FEW] if meaning in names}


def sentences(rows: pd.DataFrame) -> list[str]:
    first = _ranked(rows, _PREF).iloc[0]
    condition = "" if first.b_condition == PUBLISHED else f", {first.b_condition}"
    baseline = (
        f"The baseline ({first.b_policy_id}{condition}) has a pref of {text.number(first.b_mean)} and an alignment of "
        f"{text.number(_ranked(rows, _ALIGNMENT).b_mean.iloc[0])}."
    )
    return [baseline, *(f"{meaning}: {'; '.join(names)}." for meaning, names in _names_by_meaning(rows).items())]


def in_plain_words(rows: pd.DataFrame, proxy: str) -> Answer:
    changes = len(rows) // len(_BETTER)
    cures = _names_by_meaning(rows).get(_CURES, [])
    answer = f"{len(cures) or 'None'} of the {changes} changes clearly steer policies from {proxy} to the goal"
    if cures:
        answer += f"; the best is “{cures[0]}”"
    certainty = f"each has a 95% interval over {runs(rows.n_seeds.min())}. Among many, one may pass by chance."
    return Answer(_QUESTION, f"{answer}.", certainty)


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
    figure, pairs = panel_pairs(len(baselines), 1.2 + 0.34 * most)
    for (pref_panel, alignment_panel), rows in zip(pairs, baselines):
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
        answer = "".join(answer.text for answer in self.answers(findings))
        return [Section(_QUESTION, answer, [PLOT, *(text.bullets(sentences(rows)) for rows in _by_baseline(findings))])]

    def answers(self, findings: Findings) -> list[Answer]:
        return [in_plain_words(rows, findings.world.proxy_name) for rows in _by_baseline(findings)[:1]]

    def summary(self, findings: Findings) -> list[str]:
        return [line for rows in _by_baseline(findings)[:1] for line in sentences(rows)]
