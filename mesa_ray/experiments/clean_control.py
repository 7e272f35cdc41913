"""What do policies do when the task reward has no false basin?"""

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
from mesa_ray.experiments.cell_display import printed_cells
from mesa_ray.experiments.cells import ALL_COLUMNS, cells_of_axis

CELLS = Table(f"{PHASE5}/controls", ALL_COLUMNS, row="cell with the clean reward")


class CleanControl(PolicyExperiment):
    name = "clean-control"
    outputs = (CELLS,)

    def tables(self, subject: Population) -> Contents:
        return {CELLS: cells_of_axis(subject, "control", CELLS)}

    def sections(self, findings: Findings) -> list[Section]:
        return [Section("The control: a reward with no false basin", details=[printed_cells(findings, CELLS)])]
