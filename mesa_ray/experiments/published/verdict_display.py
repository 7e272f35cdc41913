"""Showing verdicts, of either phase."""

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


def verdict_cell(row: text.Row) -> str:
    return f"{row['verdict']}, unstable" if row["unstable"] else row["verdict"]


def seeds_cell(row: text.Row) -> str:
    return f"{row['seeds_confirmed']} of {row['seeds_evaluable']}" if row["seeds_evaluable"] else text.MISSING


def support_cell(row: text.Row) -> str:
    if not row["checks"]:
        return text.MISSING
    return f"{'yes' if row['controls_support'] else 'no'} ({row['checks_passed']} of {row['checks']} checks pass)"


def certainty_cells(row: text.Row) -> dict[str, str]:
    return {
        "resamples that agree": text.percent(row.get("bootstrap_share")),
        "noise confirms it": text.percent(row.get("null_rate")),
    }


def tally(predictions: pd.DataFrame) -> str:
    sentences = []
    for outcome in (Verdict.CONFIRMED, Verdict.FALSIFIED, Verdict.MIXED):
        rows = rows_with(predictions, verdict=outcome).itertuples()
        if names := [f"{row.id} (unstable)" if row.unstable else row.id for row in rows]:
            sentences.append(f"{outcome.title()}: {', '.join(names)}.")
    if count := len(rows_with(predictions, verdict=Verdict.NOT_EVALUABLE)):
        sentences.append(f"Not evaluable from this run: {count} of {len(predictions)}.")
    return " ".join(sentences)
