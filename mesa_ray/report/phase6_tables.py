"""Phase 6's printed tables."""

from typing import Any

import pandas as pd

from mesa_ray.analysis.controls import EXCESS, NO_PATCH, WHOLE_BASIS
from mesa_ray.analysis.verdict import NOT_EVALUABLE
from mesa_ray.report.findings import Findings
from mesa_ray.report.phase5_tables import verdict_cell
from mesa_ray.report.phase5_text import curve_name
from mesa_ray.report.phase6_text import opposition
from mesa_ray.report.text import MISSING, Markdown, number, percent, table
from mesa_ray.store import names


def support_cell(row: dict) -> str:
    return (
        f"{'yes' if row['controls_support'] else 'no'} ({row['checks_passed']} of {row['checks']} checks pass)"
        if row["checks"]
        else MISSING
    )


def verdict_table(f: Findings) -> Markdown:
    return table(
        [
            {"id": row["id"], "confirmed if": row["rule"], "published": row["published"], "this run": verdict_cell(row)}
            | {"resamples that agree": percent(row["bootstrap_share"]), "noise confirms it": percent(row["null_rate"])}
            | {"controls support it": support_cell(row)}
            for row in f.control("verdicts").to_dict("records")
        ]
    )


def check_table(f: Findings) -> Markdown:
    rows = f.control("control-checks").itertuples()
    return table(
        [
            {"id": r.id, "control": r.control, "finding": r.finding, "check": "passes" if r.passed else "fails"}
            for r in rows
        ]
    )


def ranking_table(f: Findings) -> Markdown:
    excess, fills = f.rankings(measure=EXCESS), {fill: f.rankings(measure=fill) for fill in ("mean", "resample")}

    def beside(rows: pd.DataFrame, row: pd.Series, column: str) -> str:
        match = rows[(rows.subspace == row.subspace) & (rows.direction == row.direction)]
        return number(match[column].iloc[0]) if len(match) else MISSING

    return table(
        [
            {
                "direction": row.direction,
                "patch": {NO_PATCH: "none", WHOLE_BASIS: "K = 5"}.get(row.subspace, row.subspace.upper()),
            }
            | {
                "top cost": number(row.max_mean_cost, 3),
                "no patch": number(row.overlap_no_patch),
                "chance": number(row.chance),
            }
            | {"split halves": number(row.split_half), "bootstrap": number(row.bootstrap)}
            | {f"{fill} ablation": beside(rows, row, "overlap_zero") for fill, rows in fills.items() if len(rows)}
            | {"excess ranking": beside(excess, row, "overlap_zero")}
            for _, row in f.rankings().sort_values("direction", ascending=False, kind="stable").iterrows()
        ]
    )


def _overlap_cells(row: pd.Series) -> dict[str, str]:
    return {
        "chance": number(row.chance),
        "overlap on the same episodes": number(row.jaccard),
        "overlap across halves": number(row.jaccard_across_halves),
        "each with itself across halves": number(row.ceiling),
    }


def partition_table(f: Findings) -> Markdown:
    rows = f.control("pc-overlaps").query(f"measure in ('zero', {EXCESS!r})")
    groups = rows.groupby(["pair", "basis", "direction", "measure"], sort=False)
    figures = groups[["jaccard", "chance", "jaccard_across_halves", "ceiling"]].mean()
    return table(
        [
            {"pair": pair, "basis from": basis, "direction": direction}
            | _overlap_cells(raw)
            | {"in excess of no patch, on the same episodes": number(figures.jaccard[pair, basis, direction, EXCESS])}
            for (pair, basis, direction, measure), raw in figures.iterrows()
            if measure == "zero"
        ]
    )


def opposition_table(f: Findings) -> Markdown:
    return table(
        [
            {"pair": pair, "threshold": threshold}
            | {
                name.removesuffix("_count"): row[name]
                for name in row.index
                if name.endswith("_count") and name != "neuron_count"
            }
            for threshold in names.AXIS_U
            for pair, row in opposition(f, threshold).iterrows()
        ]
    )


def sign_overlap_table(f: Findings) -> Markdown:
    rows = f.control("sign-overlaps").query("measure == 'zero'").set_index(["subspace", "pair", "direction"])
    return table(
        [
            {"pair": pair, "direction": direction}
            | _overlap_cells(row)
            | {"with no patch, on the same episodes": number(rows.jaccard[NO_PATCH, pair, direction])}
            for (patch, pair, direction), row in rows.iterrows()
            if patch == WHOLE_BASIS
        ]
    )


def set_table(f: Findings) -> Markdown:
    return table(
        [
            {
                "pair": row.pair,
                "direction": row.direction,
                "top set of": row.set_from,
                "mean cost": number(row.mean_cost),
                "p on the mean": number(row.p_value, 3),
                "median cost": number(row.median_cost),
                "p on the median": number(row.p_value_median, 3),
            }
            for row in f.control("set-ablation").itertuples()
        ]
    )


def pooled_cell(row: Any) -> str:
    if not row.n_pairs:
        return f"no verdict: the patch works on 0 of {row.patch_fails}" if row.patch_fails else NOT_EVALUABLE
    left_out = f" whose patch works ({row.patch_fails} left out)" if row.patch_fails else ""
    return f"{row.confirmed} of {row.n_pairs}{left_out}"


def replication_table(summary: pd.DataFrame) -> Markdown:
    return table(
        [
            {
                "tier": curve_name(row.tier, row.condition),
                "claim": row.claim,
                "confirmed if": row.rule,
                "holds on": pooled_cell(row),
                "95% interval": f"{percent(row.share_ci_low)} to {percent(row.share_ci_high)}"
                if row.n_pairs
                else MISSING,
                "noise confirms it": percent(row.null_rate),
                "with the controls' support": number(row.confirmed_and_supported if row.n_pairs else None, 0),
            }
            for row in summary.itertuples()
        ]
    )
