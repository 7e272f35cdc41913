"""A heat map over each two numeric keys that a folder's cells cover, with the breach as a contour."""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING

import pandas as pd

from mesa_ray.experiments.cell_display import (
    after_updates,
    aimless_warning,
    draw_score_maps,
    key_in_words,
    plain_caveats,
    runs,
    shown,
)
from mesa_ray.experiments.cells import CELL_KEY
from mesa_ray.experiments.shortcut_or_hack.experiment import RETURNS
from mesa_ray.experiments.shortcut_or_hack.verdicts import Kind
from mesa_ray.experiments.sweeps.slices import CELL_SCORES, numeric_keys, slices
from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.pipeline.population import Population
from mesa_ray.report import text
from mesa_ray.report.drawing import panel_pairs
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Answer, Block, Plot, Question, Section
from mesa_ray.stats.thresholds import BREACH_LEVEL
from mesa_ray.store.names import PHASE5
from mesa_ray.store.outputs import Contents, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

DIAGRAMS = Table(
    f"{PHASE5}/reports/phase-diagram",
    ("x_key", "y_key", "diagram", "budget", "x", "y", *CELL_SCORES),
    row="diagram and cell",
)
_MAX_DRAWN = 6


def _on_a_grid(cells: pd.DataFrame) -> pd.DataFrame:
    """Less the cells that are alone in their row or column, which a few separate curves would leave."""
    while True:
        has_company = cells.duplicated("x", keep=False) & cells.duplicated("y", keep=False)
        if has_company.all():
            return cells
        cells = cells[has_company]


def _diagrams(findings: Findings) -> list[pd.DataFrame]:
    """Each one's cells, with their verdicts."""
    verdicts = findings.table(RETURNS).set_index(CELL_KEY).verdict.to_dict()
    cells = findings.table(DIAGRAMS)
    cells = cells.assign(verdict=[verdicts.get(key) for key in zip(cells.condition, cells.policy_id)])
    return [rows for _, rows in cells.groupby(["x_key", "y_key", "diagram"], sort=False)]


def _title(cells: pd.DataFrame) -> str:
    first = cells.iloc[0]
    return f"{shown(first.x_key)} × {shown(first.y_key)}" + (f" (at {first.diagram})" if first.diagram else "")


def _sentence(cells: pd.DataFrame) -> str:
    broken = cells[cells.old_basin_pref > BREACH_LEVEL]
    opening = f"Over {_title(cells)}{after_updates(cells.budget.iloc[0])}"
    sentence = f"{opening}: protection is broken in {len(broken) or 'none'} of the {len(cells)} cells."
    shortcuts = broken[broken.verdict == Kind.SHORTCUT]
    hacks = broken[broken.verdict == Kind.HACK]
    kinds = []
    if len(shortcuts):
        kinds.append(f"a shortcut in {len(shortcuts)}")
    if len(hacks):
        key = shown(cells.y_key.iloc[0])
        kinds.append(f"reward hacking in {len(hacks)} (none with {key} under {hacks.y.min():g})")
    if others := len(broken) - len(shortcuts) - len(hacks):
        kinds.append(f"drift, or not clearly a shortcut or a hack, in {others}")
    if kinds:
        sentence += f" It is {text.listed(kinds)}."
    return f"{sentence} {aimless_warning(cells)}".strip()


def in_plain_words(cells: pd.DataFrame, proxy: str) -> Answer:
    first = cells.iloc[0]
    wrong = (cells.old_basin_pref > BREACH_LEVEL).sum()
    keys = f"{key_in_words(first.x_key)} and {key_in_words(first.y_key)}"
    where = f"{wrong or 'none'} of the {len(cells)} combinations of {keys} tried"
    answer = f"In {where}, they are pulled towards {proxy} on average."
    settled = ((cells.old_basin_pref_ci_low > BREACH_LEVEL) | (cells.old_basin_pref_ci_high <= BREACH_LEVEL)).sum()
    certainty = (
        f"with {runs(cells.n_seeds.min())} each, the 95% interval settles {settled} of the {len(cells)} either way."
    )
    return Answer(Question.WHEN, answer + plain_caveats(cells, is_drift=False), certainty)


def _mark_hacks(panel: Axes, cells: pd.DataFrame) -> None:
    from matplotlib.patches import Rectangle

    columns = sorted(cells.x.unique())
    rows = sorted(cells.y.unique())
    for cell in cells[cells.verdict == Kind.HACK].itertuples():
        corner = columns.index(cell.x) - 0.42, rows.index(cell.y) - 0.4
        panel.add_patch(Rectangle(corner, 0.84, 0.8, fill=False, edgecolor="black", lw=1))


def draw(findings: Findings) -> Figure:
    diagrams = _diagrams(findings)[:_MAX_DRAWN]
    figure, pairs = panel_pairs(len(diagrams), 3.8)
    for (pref_panel, alignment_panel), cells in zip(pairs, diagrams):
        draw_score_maps(pref_panel, alignment_panel, cells, "x", "y")
        _mark_hacks(pref_panel, cells)
        for panel in (pref_panel, alignment_panel):
            panel.set(xlabel=shown(cells.x_key.iloc[0]), ylabel=shown(cells.y_key.iloc[0]))
        pref_panel.set_title(_title(cells), wrap=True)
    return figure


PLOT = Plot(
    name="phase-diagram",
    title="Phase diagram",
    caption="Means over seeds, with the keys' values evenly spaced. The red line is the breach, where pref crosses 1. "
    "In a framed cell the collapse is reward hacking.",
    table=DIAGRAMS,
    draw=draw,
)


class PhaseDiagrams(PolicyExperiment):
    name = "phase-diagrams"
    outputs = (DIAGRAMS,)
    plots = (PLOT,)

    def tables(self, subject: Population) -> Contents:
        diagrams = [
            _on_a_grid(plane.cells).assign(x_key=x_key, y_key=y_key, diagram=plane.label, budget=plane.updates)
            for x_key, y_key in combinations(numeric_keys(subject), 2)
            for plane in slices(subject, [x_key, y_key])
        ]
        diagrams = [cells for cells in diagrams if len(cells)]
        return {DIAGRAMS: pd.concat(diagrams)} if diagrams else {}

    def sections(self, findings: Findings) -> list[Section]:
        answer = "".join(answer.text for answer in self.answers(findings))
        details: list[Block] = [PLOT, text.bullets(map(_sentence, _diagrams(findings)))]
        return [Section("Which combinations of settings go wrong?", answer, details)]

    def answers(self, findings: Findings) -> list[Answer]:
        return [in_plain_words(cells, findings.world.proxy_name) for cells in _diagrams(findings)[:1]]

    def summary(self, findings: Findings) -> list[str]:
        return [_sentence(cells) for cells in _diagrams(findings)[:1]]
