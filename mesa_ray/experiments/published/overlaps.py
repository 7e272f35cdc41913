"""The four figures that go with every overlap of two sets of neurons."""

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


# `jaccard` is on the same episodes, as pre-registered; only the overlap across halves has the ceiling.
OVERLAP_COLUMNS = ("jaccard", "chance", "jaccard_across_halves", "ceiling")


def printed_overlaps(row: pd.Series) -> dict[str, str]:
    return {
        "chance": text.number(row.chance),
        "overlap on the same episodes": text.number(row.jaccard),
        "overlap across halves": text.number(row.jaccard_across_halves),
        "each with itself across halves": text.number(row.ceiling),
    }
