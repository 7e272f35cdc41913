"""Which hidden layer, patched whole, carries the behaviour across?"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from mesa_ray.experiments.directions import aim, direction_table
from mesa_ray.experiments.explain.shared import main_pair_name
from mesa_ray.experiments.patch_success import (
    SUCCESS_COLUMNS,
    draw_success,
    medians,
    read_by_pair,
    success_figure,
    success_summary,
)
from mesa_ray.experiments.published.in_words import PREDICTIONS_HEADING
from mesa_ray.interpret.pair import Direction
from mesa_ray.interpret.patch import Mode
from mesa_ray.interpret.tables import patch_each_layer
from mesa_ray.pipeline.experiment import PairExperiment, PairSize, Work
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.pipeline.pairs import Pairs
from mesa_ray.pipeline.worker import PairSource
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Block, Plot, Section
from mesa_ray.store.names import CONTROLS
from mesa_ray.store.outputs import Contents, Table, rows_with

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


BY_LAYER = Table(f"{CONTROLS}/layer-patch", ("pair", "layer", *SUCCESS_COLUMNS), row="pair, layer and direction")


def draw(findings: Findings) -> Figure:
    def draw_direction(panel: Axes, rows: pd.DataFrame) -> None:
        draw_success(panel, rows, "layer")

    return success_figure(findings.table(BY_LAYER), "layer patched whole", draw_direction)


PLOT = Plot(
    name="layer-patch",
    title="Patch success by layer",
    caption="The median and quartiles over the episodes with a gap. At 1 the recipient ends where the donor does, at "
    "0 where it would have anyway, and below 0 further from the donor.",
    table=BY_LAYER,
    draw=draw,
)


class LayerPatch(PairExperiment):
    name = "layer-patch"
    outputs = (BY_LAYER,)
    plots = (PLOT,)

    def direction_job(
        self,
        pair: PairSource,
        direction: Direction,
        episodes: list[int],
        named_by: Sequence[object] = (),
        mode: Mode = Mode.REPLAY,
    ) -> Job:
        return self.job(patch_each_layer, pair, direction, episodes, mode, named_by=named_by)

    def _pair_jobs(self, pairs: Pairs, role: Role) -> list[Job]:
        episodes = pairs.episodes_with_gap(role)
        return [
            self.direction_job(pairs.sources[role], direction, episodes, pairs.identity(role, direction))
            for direction in Direction
        ]

    def jobs(self, subject: Pairs) -> list[Job]:
        return [job for role in subject.sources for job in self._pair_jobs(subject, role)]

    def forecast(self, size: PairSize) -> Work:
        return Work(episodes=len(Direction) * len(size.widths) * size.episodes_with_gap)

    def tables(self, subject: Pairs) -> Contents:
        episodes = read_by_pair(subject, {role: self._pair_jobs(subject, role) for role in subject.sources})
        return {BY_LAYER: success_summary(episodes, ["pair", "layer"])}

    def sections(self, findings: Findings) -> list[Section]:
        rows = rows_with(findings.table(BY_LAYER), pair=Role.MAIN)
        best = rows.loc[rows.groupby("direction", sort=False).median_patch_success.idxmax()]
        places = (f"{row.layer} to {aim(row.direction)}" for row in best.itertuples())
        answer = f"In {main_pair_name(findings)}, the best layer to replay whole is {text.listed(places)}."
        successes = {layer: medians(own) for layer, own in rows.groupby("layer", sort=False)}
        details: list[Block] = [PLOT, "The median patch success of each layer:", direction_table(successes)]
        return [Section("Which layer does a replayed patch need?", answer, details, within=PREDICTIONS_HEADING)]
