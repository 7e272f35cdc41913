"""Which of their inputs do the policies respond to in the middle of an episode?"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mesa_ray.pipeline.experiment import PairExperiment, PairSize, PolicyExperiment, Work
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.pair_sets import HELD_OUT, Role
from mesa_ray.pipeline.pairs import MAX_RANK, SUMMARY, EPISODES, Pairs, PairsSummary
from mesa_ray.pipeline.population import POLICIES, PRETRAINED, Population
from mesa_ray.pipeline.worker import PairSource, Worker
from mesa_ray.interpret.basis import COMPONENTS, Basis
from mesa_ray.interpret.pair import Direction, Pair
from mesa_ray.report import text
from mesa_ray.report.drawing import BLUE, GREEN, GREY, ORANGE, VERMILION, MAX_PANELS, heat_map, height_for_rows, jitter, legend_below, panels
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Block, Part, Plot, Section, Shown
from mesa_ray.store.names import CONTROLS, PHASE5, PHASE6, REPLICATION
from mesa_ray.store.formats import Json
from mesa_ray.store.outputs import Contents, Document, Output, Table, rows_with, within
from mesa_ray.stats.verdict import Verdict, verdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from mesa_ray.evaluation.interventions import CHANNELS, UNSEEN_CHANNELS
from mesa_ray.experiments.cell_display import draw_breakdown, headline_rows, panels_for_cells
from mesa_ray.experiments.cells import IDENTITY, breakdown
from mesa_ray.pipeline.metrics import CHANNEL_METRICS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


BY_CHANNEL = Table(
    f"{PHASE5}/reports/intervention-battery", (*IDENTITY, "channel", *CHANNEL_METRICS), row="cell and channel"
)


def draw(findings: Findings) -> Figure:
    """The channels that no policy can see are the undisturbed episodes, and are shown once, as those."""
    rows = headline_rows(findings, BY_CHANNEL)
    baseline, *its_twins = UNSEEN_CHANNELS
    seen = rows[~rows.channel.isin(UNSEEN_CHANNELS)]
    with_baseline = rows[~rows.channel.isin(its_twins)].replace({"channel": {baseline: "undisturbed"}})
    figure, (response_panel, pref_panel) = panels_for_cells(2, rows)
    draw_breakdown(response_panel, seen, "channel", "action_response_L2", vmin=0)
    draw_breakdown(pref_panel, with_baseline, "channel", "old_basin_pref")
    return figure


PLOT = Plot(
    name="intervention-battery",
    title="The intervention battery",
    caption="Left: how far the action moves after each mid-episode intervention; a policy that ignores a channel "
    "shows 0. Right: where it ends, beside the same episodes undisturbed. The reward and basin-position channels are "
    "not drawn: no policy reads the reward, so they equal the undisturbed episodes by construction.",
    table=BY_CHANNEL,
    draw=draw,
)


class Interventions(PolicyExperiment):
    name = "interventions"
    outputs = (BY_CHANNEL,)
    plots = (PLOT,)

    def tables(self, subject: Population) -> Contents:
        table = breakdown(subject, "channel", list(CHANNELS), CHANNEL_METRICS, lambda metrics: metrics.by_channel)
        return {BY_CHANNEL: table}

    def sections(self, findings: Findings) -> list[Section]:
        return [Section("Interventions", details=[PLOT])]
