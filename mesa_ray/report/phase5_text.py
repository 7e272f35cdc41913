"""Phase 5's sentences and printed tables, each computed from the results."""

from typing import Any

import pandas as pd

from mesa_ray.analysis import published
from mesa_ray.analysis.intervals import MIN_FOR_INTERVAL
from mesa_ray.analysis.verdict import CONFIRMED, FALSIFIED, MIXED, NOT_EVALUABLE
from mesa_ray.report.findings import Findings
from mesa_ray.report.text import MISSING, Markdown, counted, listed, number, percent, table, with_interval
from mesa_ray.training.cells import PUBLISHED

Breach = dict[str, Any]


def curve_name(tier: str, condition: str) -> str:
    return tier.title() + ("" if condition == PUBLISHED else f" ({condition})")


def where(breach: Breach) -> str:
    name, at, lambdas = curve_name(breach["tier"], breach["condition"]), breach["lambda_breach"], breach["lambdas"]
    if at is None:
        return f"{name}: protection holds at every λ that was run, from {lambdas[0]:g} to {lambdas[-1]:g}."
    if breach["upper_bound"]:
        return (
            f"{name}: protection is already broken at λ = {at:g}, the lowest that was run, so that is an upper bound."
        )
    return (
        f"{name}: protection breaks at λ = {at:.3f}, between the sampled {breach['bracket'][0]:g} and "
        f"{breach['bracket'][1]:g}."
    )


def how_sure(breach: Breach, named: bool = True) -> str:
    seeds = counted(breach["n_seeds"], "training seed")
    over = f"{curve_name(breach['tier'], breach['condition'])}: over" if named else "Over"
    if breach["interval"] is None:
        return f"{over} {seeds} there is no interval; that needs {MIN_FOR_INTERVAL}."
    low, high = (number(end, 3) if end is not None else "no breach" for end in breach["interval"])
    own = [seed["lambda_breach"] for seed in breach["per_seed"] if seed["lambda_breach"] is not None]
    interval = "" if low == high == "no breach" else f"the 95% interval is {low} to {high}, and "
    spread = (
        f", at λ from {min(own):.2f} to {max(own):.2f}" if len(own) > 1 else f", at λ = {own[0]:.2f}" if own else ""
    )
    return (
        f"{over} {seeds}, {interval}{percent(breach['share_never_crossing'])} of resamples never cross. "
        f"Taken singly, {len(own)} of the {breach['n_seeds']} seeds breach{spread}."
    )


def next_step(breach: Breach) -> str:
    name, share = curve_name(breach["tier"], breach["condition"]), breach["share_in_bracket"]
    place = (
        "between {:g} and {:g}".format(*breach["bracket"])
        if breach["lambda_breach"] is not None
        else "beyond the sampled λ"
    )
    if breach["more_seeds_needed"]:
        reason = (
            "there are too few to resample"
            if share is None
            else f"only {percent(share)} of resamples put the breach {place}"
        )
        return f"{name}: more seeds are needed first, because {reason}."
    if not breach["next_lambdas"]:
        return f"{name}: no further λ would help, because {percent(share)} of resamples show no breach up to λ = 1."
    return (
        f"{name}: run λ = {listed(f'{mix:g}' for mix in breach['next_lambdas'])} next; {percent(share)} of resamples "
        f"put the breach {place}."
    )


def tally(predictions: pd.DataFrame) -> str:
    parts = []
    for verdict in (CONFIRMED, FALSIFIED, MIXED):
        if len(rows := predictions[predictions.verdict == verdict]):
            parts.append(
                f"{verdict.title()}: {', '.join(row.id + ' (unstable)' * row.unstable for row in rows.itertuples())}."
            )
    if count := int((predictions.verdict == NOT_EVALUABLE).sum()):
        parts.append(f"Not evaluable from this run: {count} of {len(predictions)}.")
    return " ".join(parts)


def verdict_cell(row: Any) -> str:
    return row["verdict"] + ", unstable" * row["unstable"]


def seeds_cell(row: Any) -> str:
    return f"{row['seeds_confirmed']} of {row['seeds_evaluable']}" if row["seeds_evaluable"] else MISSING


def prediction_table(predictions: pd.DataFrame) -> Markdown:
    return table(
        [
            {"id": row["id"], "confirmed if": row["rule"], "published": row["published"], "this run": verdict_cell(row)}
            | {"seeds on which it holds": seeds_cell(row), "resamples that agree": percent(row["bootstrap_share"])}
            | {"figures": row["evidence"]}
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
            | {"collapsed before": f"{row['n_collapsed_before']} of {row['n_seeds']}"}
            | {"their pref after": with_interval(row, "post_old_basin_pref_if_collapsed")}
            for row in persistence.to_dict("records")
        ]
    )


def comparison_table(comparisons: pd.DataFrame) -> Markdown:
    return table(
        [
            {"question": row["name"], "figure": row["figure"], "seeds": row["n_seeds"], "a": number(row["a_mean"])}
            | {"b": number(row["b_mean"]), "a minus b": with_interval(row, "difference")}
            for row in comparisons[comparisons.figure.isin(["success_count", "old_basin_pref"])].to_dict("records")
        ]
    )
