"""Showing verdicts, of either phase."""

import pandas as pd

from mesa_ray.report import text
from mesa_ray.stats.verdict import Verdict
from mesa_ray.store.outputs import rows_with


def verdict_name(verdict: str) -> str:
    return verdict.replace("_", " ")


def verdict_cell(row: text.Row) -> str:
    name = verdict_name(row["verdict"])
    return f"{name}, unstable" if row["unstable"] else name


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
