"""Axis T's files."""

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
from mesa_ray.experiments.published.overlaps import OVERLAP_COLUMNS

FOLDER = f"{PHASE6}/axis-t-per-pc"

# In an Axis T folder
MATRIX = Table(
    "reports/pc-neuron-ablation-matrix",
    "pc direction neuron_idx mean_ablation_cost median_ablation_cost sign",
    row="PC, direction and neuron",
)
JACCARD = Table("reports/pc-top{size}-jaccard", "direction pc_a pc_b jaccard_top{size}", row="direction and two PCs")
PARTITION = Document("reports/pc-partition-summary")

MAIN_PARTITION = PARTITION.within(FOLDER)
PC_OVERLAPS = Table(
    f"{CONTROLS}/pc-overlaps",
    ("pair", "basis", "measure", "direction", "pc_a", "pc_b", *OVERLAP_COLUMNS, "a_overlap_no_patch", "b_overlap_no_patch"),
    row="pair, basis, measure, direction and two PCs",
)


def main_overlaps(overlaps: pd.DataFrame, measure: str = "zero") -> pd.DataFrame:
    """The main pair's means over each two PCs, by direction."""
    rows = rows_with(overlaps, pair=Role.MAIN, measure=measure)
    return rows.groupby("direction", sort=False)[list(OVERLAP_COLUMNS)].mean()
