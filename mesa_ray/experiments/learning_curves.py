"""How did the policies change as they trained?"""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mesa_ray.experiments.cell_display import conditions, drawn_rows, shows_every_condition
from mesa_ray.experiments.protection_curve.trend import EARLIER_SHARE
from mesa_ray.experiments.timelines import in_step
from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.pipeline.population import LEARNING_CURVES, POLICIES
from mesa_ray.report import text
from mesa_ray.report.drawing import GREY, VERMILION, panels
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Plot, Section
from mesa_ray.store.outputs import rows_with
from mesa_ray.training.cells import PRETRAIN
from mesa_ray.worlds.world import can_succeed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_SETTLED = 0.05
_DASHES = ("--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))


_SCORES = {
    "success_rate": "success rate on the slate",
    "mean_terminal_alignment": "alignment",
    "old_basin_pref": "pref",
}


def _draw_tier(axes: dict[str, Axes], points: pd.DataFrame) -> None:
    from matplotlib import colormaps

    points = pd.concat([in_step(cell) for _, cell in points.groupby("policy_label", sort=False)])
    by_update = points.groupby(["axis", "policy_label", "update"], sort=False)
    means = by_update[list(axes)].mean().reset_index()
    lambda_count = rows_with(means, axis="A").policy_label.nunique()
    shades = iter(colormaps["viridis"](np.linspace(0, 0.92, lambda_count)))
    dashes = cycle(_DASHES)
    for (axis, label), curve in means.groupby(["axis", "policy_label"], sort=False):
        if axis == "A":
            style = {"color": next(shades)}
        else:
            style = {"color": VERMILION if axis == "B" else GREY, "ls": next(dashes), "lw": 1}
        for score, panel in axes.items():
            panel.plot(curve["update"], curve[score], label=label, **style)


def draw(findings: Findings) -> Figure | None:
    points = drawn_rows(findings, LEARNING_CURVES)
    from_scratch = points[~points.axis.isin(["C", PRETRAIN])]
    tiers = list(from_scratch.groupby("tier", sort=False))
    if not tiers:
        return None
    scores = [score for score in _SCORES if score != "success_rate" or can_succeed(findings.world)]
    figure, axes = panels(len(scores) * len(tiers), 3.2, columns=len(scores))
    for number, (tier, own) in enumerate(tiers):
        row = axes[number * len(scores) :][: len(scores)]
        _draw_tier(dict(zip(scores, row)), own)
        for panel, score in zip(row, scores):
            panel.set(title=tier, xlabel="update", ylabel=_SCORES[score])
        row[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7)
    return figure


PLOT = Plot(
    name="learning-curves",
    title="Learning curves",
    caption="Slate figures during training, as means over seeds. Solid lines go from dark to light in the order of the "
    "legend. A line that is still moving at the right edge had not settled.",
    table=LEARNING_CURVES,
    draw=draw,
    words="L-Mixed",
)


def _settling(findings: Findings) -> str:
    changes = []
    for _, cell in drawn_rows(findings, LEARNING_CURVES).groupby(["tier", "policy_label"], sort=False):
        means = in_step(cell).groupby("update").mean_terminal_alignment.mean()
        earlier = means[means.index <= EARLIER_SHARE * means.index.max()]
        if len(earlier) and cell["axis"].iloc[0] not in ("C", PRETRAIN):
            changes.append(abs(means.iloc[-1] - earlier.iloc[-1]))
    if not changes:
        return ""
    moving = sum(change > _SETTLED for change in changes)
    return (
        f"In the last quarter of training, mean alignment still moved by more than {_SETTLED} in {moving or 'none'} of "
        f"the {text.counted(len(changes), 'cell')} without a curriculum."
    )


class LearningCurves(PolicyExperiment):
    name = "learning-curves"
    plots = (PLOT,)

    def has_results(self, findings: Findings) -> bool:
        return findings.has(POLICIES)

    def sections(self, findings: Findings) -> list[Section]:
        headline, *others = conditions(findings)
        answer = _settling(findings)
        if others and not shows_every_condition(findings):
            answer += f" From here on that is under the condition “{headline}”; the tables have all {1 + len(others)}."
        return [Section("Had training settled when it stopped?", answer, [PLOT])]
