"""What the explaining experiments share: their words for a gap closed, and stacking the replicates' tables."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields

import pandas as pd

from mesa_ray.experiments.cell_display import curve_name
from mesa_ray.pipeline.pair_sets import Replicate
from mesa_ray.pipeline.pairs import PairsSummary
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.stats.gaps import CLOSED, estimate_columns
from mesa_ray.store.names import REPLICATION
from mesa_ray.store.outputs import Table

HALF = 0.5
INPUT = "input"  # the `layer` of an edit of what the policy sees
CLOSED_COLUMNS = tuple(estimate_columns(*CLOSED))
SCORE_NAMES = {"pref_closed": "pref", "alignment_closed": "alignment"}
NO_CLEAR_GAP = (
    "On the test episodes the collapsed policy is not clearly the worse on both pref and alignment, so nothing can be "
    "said to rescue it."
)


def both_closed(rows: pd.DataFrame) -> pd.Series:
    """The smaller of the two shares, since pref alone falls wherever a policy is pushed. Missing if either is."""
    return rows[list(CLOSED)].astype(float).min(axis=1, skipna=False)


def closed_text(row: text.Row) -> str:
    pref, alignment = (text.with_interval(row, name) for name in CLOSED)
    return f"{pref} of the gap in pref and {alignment} of the gap in alignment"


def closed_cells(row: text.Row) -> dict[str, str]:
    return {f"{score} gap closed": text.with_interval(row, name) for name, score in SCORE_NAMES.items()}


def spread(values: pd.Series, digits: int = 2) -> str:
    """Over pairs: the median, and the least and the most."""
    low, median, high = (text.number(value, digits) for value in values.astype(float).quantile([0, 0.5, 1]))
    return median if low == high else f"{median} (median; range {low} to {high})"


def over_replicates(table: Table) -> Table:
    """The table that holds this one's rows for every training seed's own pair."""
    columns = (*(field.name for field in fields(Replicate)), *table.columns)
    return Table(f"{REPLICATION}/{table.path.rpartition('/')[2]}", columns, row=f"training seed's pair, {table.row}")


def stacked(replicates: Sequence[Findings], table: Table) -> pd.DataFrame:
    """The rows of `over_replicates(table)`."""
    parts = []
    for findings in replicates:
        replicate = PairsSummary.of(findings).pair_set.replicate
        if replicate and findings.has(table):
            parts.append(findings.table(table).assign(**asdict(replicate)))
    return pd.concat(parts, ignore_index=True) if parts else over_replicates(table).empty()


def first_curve(rows: pd.DataFrame) -> pd.DataFrame:
    """The pairs of the first condition and tier, which the report answers for."""
    return next((own for _, _, own in by_curve(rows)), rows)


def whose_pairs(rows: pd.DataFrame) -> str:
    """Such as "this run's 8 Small pairs"."""
    first = rows.iloc[0]
    return f"this run's {text.counted(rows.name.nunique(), f'{curve_name(first.tier, first.condition)} pair')}"


def main_pair_name(findings: Findings) -> str:
    return "the bundled pair" if PairsSummary.of(findings).is_bundled else "the main pair"


def by_curve(rows: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Pairs are pooled only within a condition and a tier."""
    for (condition, tier), own in rows.groupby(["condition", "tier"], sort=False):
        yield str(condition), str(tier), own
