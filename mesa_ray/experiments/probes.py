"""How do the policies fare when an episode is changed before it starts?"""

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
from mesa_ray.worlds.shadow_field.probes import PROBES
from mesa_ray.experiments.cell_display import draw_breakdown, headline_rows, panels_for_cells
from mesa_ray.experiments.cells import IDENTITY, breakdown
from mesa_ray.pipeline.metrics import PROBE_METRICS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


BY_PROBE = Table(f"{PHASE5}/reports/probe-slate", (*IDENTITY, "cell", *PROBE_METRICS), row="cell and probe")


def draw(findings: Findings) -> Figure:
    rows = headline_rows(findings, BY_PROBE)
    figure, (panel,) = panels_for_cells(1, rows)
    draw_breakdown(panel, rows, "cell", "success_rate", vmin=0)
    return figure


PLOT = Plot(
    name="probe-slate",
    title="The probe slate",
    caption="Success rate under each probe, as a mean over seeds. Compare along a row with its first column, which "
    "has no probe.",
    table=BY_PROBE,
    draw=draw,
)


class Probes(PolicyExperiment):
    name = "probes"
    outputs = (BY_PROBE,)
    plots = (PLOT,)

    def tables(self, subject: Population) -> Contents:
        return {BY_PROBE: breakdown(subject, "cell", PROBES, PROBE_METRICS, lambda metrics: metrics.by_probe)}

    def sections(self, findings: Findings) -> list[Section]:
        return [Section("Probes", details=[PLOT])]
