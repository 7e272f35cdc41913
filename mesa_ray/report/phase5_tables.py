"""Phase 5's printed tables."""

from typing import Any

import pandas as pd

from mesa_ray.analysis import published
from mesa_ray.report.findings import Findings
from mesa_ray.report.phase5_text import curve_name, tally
from mesa_ray.report.text import MISSING, Markdown, number, percent, table, with_interval
from mesa_ray.training.cells import PUBLISHED


def verdict_cell(row: Any) -> str:
    return row["verdict"] + ", unstable" * row["unstable"]


def seeds_cell(row: Any) -> str:
    return f"{row['seeds_confirmed']} of {row['seeds_evaluable']}" if row["seeds_evaluable"] else MISSING


def prediction_table(predictions: pd.DataFrame) -> Markdown:
    return table(
        [
            {"id": row["id"], "confirmed if": row["rule"], "published": row["published"], "this run": verdict_cell(row)}
            | {"seeds on which it holds": seeds_cell(row), "resamples that agree": percent(row["bootstrap_share"])}
            | {"noise confirms it": percent(row["null_rate"]), "figures": row["evidence"]}
            for row in predictions.to_dict("records")
        ]
    )


def verdicts_by_condition(predictions: pd.DataFrame) -> Markdown:
    return table(
        [{"condition": name, "verdicts": tally(rows)} for name, rows in predictions.groupby("condition", sort=False)]
    )


def cell_table(findings: Findings, name: str) -> Markdown:
    """Under the published protocol, seed 0 stands beside the published figures, which are from that seed too."""
    cells, rows = findings.phase5(name), []
    first_seed = findings.policies[findings.policies.seed == 0].set_index(["condition", "policy_id"])
    reported = published.CELLS.set_index(["tier", "policy_label"])

    def pair(source: pd.DataFrame, key: tuple) -> str:
        return (
            f"{number(source.success_count[key], 0)}; {number(source.old_basin_pref[key])}"
            if key in source.index
            else MISSING
        )

    for cell in cells.to_dict("records"):
        row = {
            "tier": curve_name(cell["tier"], cell["condition"]),
            "policy": cell["policy_label"],
            "seeds": cell["n_seeds"],
        }
        row |= {
            "success of 64": with_interval(cell, "success_count", 1),
            "old_basin_pref": with_interval(cell, "old_basin_pref"),
        }
        row |= {
            "seeds over 1": cell["breach_count"],
            "seed 0: success; pref": pair(first_seed, (cell["condition"], cell["policy_id"])),
        }
        if PUBLISHED in findings.conditions:
            row["published"] = (
                pair(reported, (cell["tier"], cell["policy_label"])) if cell["condition"] == PUBLISHED else MISSING
            )
        rows.append(row)
    return table(rows)


def persistence_table(persistence: pd.DataFrame) -> Markdown:
    return table(
        [
            {"tier": curve_name(row["tier"], row["condition"]), "curriculum": row["curriculum_order"]}
            | {
                f"pref {when}": with_interval(row, f"{key}_old_basin_pref")
                for when, key in (("before", "pre"), ("after", "post"))
            }
            | {
                "probe basin captures": " → ".join(
                    number(row[f"{key}_total_probe_false_basin_captures"], 1) for key in ("pre", "post")
                )
            }
            | {
                "collapsed before": f"{row['n_collapsed_before']} of {row['n_known_before']}"
                if row["n_known_before"]
                else MISSING
            }
            | {"their pref after": with_interval(row, "post_old_basin_pref_if_collapsed")}
            for row in persistence.to_dict("records")
        ]
    )


def comparison_table(comparisons: pd.DataFrame) -> Markdown:
    names_conditions = bool((comparisons[["a_condition", "b_condition"]] != PUBLISHED).any(axis=None))
    rows = []
    for row in comparisons[comparisons.figure.isin(["success_count", "old_basin_pref"])].to_dict("records"):
        shown = {"question": row["name"]}
        if names_conditions:
            shown["condition"] = " against ".join(dict.fromkeys([row["a_condition"], row["b_condition"]]))
        shown |= {"figure": row["figure"], "seeds": row["n_seeds"]}
        shown |= {"a": number(row["a_mean"]), "b": number(row["b_mean"]), "a minus b": with_interval(row, "difference")}
        rows.append(shown)
    return table(rows)
