"""The four figures that go with every overlap of two sets of neurons."""

import pandas as pd

from mesa_ray.report import text

# `jaccard` is on the same episodes, as pre-registered; only the overlap across halves has the ceiling.
OVERLAP_COLUMNS = ("jaccard", "chance", "jaccard_across_halves", "ceiling")


def printed_overlaps(row: pd.Series) -> dict[str, str]:
    return {
        "chance": text.number(row.chance),
        "overlap on the same episodes": text.number(row.jaccard),
        "overlap across halves": text.number(row.jaccard_across_halves),
        "each with itself across halves": text.number(row.ceiling),
    }
