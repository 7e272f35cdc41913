"""Axis T's files."""

import pandas as pd

from mesa_ray.experiments.published.overlaps import OVERLAP_COLUMNS
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.store.names import CONTROLS, PHASE6
from mesa_ray.store.outputs import Document, Table, rows_with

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
    (
        "pair",
        "basis",
        "measure",
        "direction",
        "pc_a",
        "pc_b",
        *OVERLAP_COLUMNS,
        "a_overlap_no_patch",
        "b_overlap_no_patch",
    ),
    row="pair, basis, measure, direction and two PCs",
)


def main_overlaps(overlaps: pd.DataFrame, measure: str = "zero") -> pd.DataFrame:
    """The main pair's means over each two PCs, by direction."""
    rows = rows_with(overlaps, pair=Role.MAIN, measure=measure)
    return rows.groupby("direction", sort=False)[list(OVERLAP_COLUMNS)].mean()
