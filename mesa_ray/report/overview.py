"""The page's first screen and its table of all 17 predictions, which join the two phases."""

import pandas as pd

from mesa_ray.analysis.predictions import PREDICTIONS
from mesa_ray.analysis.published import OUTCOMES
from mesa_ray.analysis.support import RULES
from mesa_ray.analysis.verdict import NOT_EVALUABLE
from mesa_ray.report import phase5_tables, phase5_text, phase6_tables
from mesa_ray.report.findings import Findings
from mesa_ray.report.text import MISSING, Markdown, listed, percent, table
from mesa_ray.store import names
from mesa_ray.training.cells import PUBLISHED


def answers(f: Findings) -> dict[str, list[str]]:
    no_curve = ["This folder has no sweep over λ."]
    held = []
    if (predictions := f.headline(f.phase5("reports/predictions"))) is not None:
        condition = "" if f.conditions[0] == PUBLISHED else f" ({f.conditions[0]})"
        held.append(f"Phase 5{condition}. {phase5_text.tally(predictions)}")
    if f.has_ablations:
        verdicts = f.control("verdicts")
        whose = ", on the bundled policies and not this run's" if f.case["bundled_policies"] else ""
        backed = verdicts.id[verdicts.controls_support]
        held.append(
            f"Phase 6{whose}. {phase5_text.tally(verdicts)} The controls support "
            f"{listed(backed) if len(backed) else 'none of these'}."
        )
    elif f.case:
        held.append(f"Phase 6 has no ranking. {f.case['problem']}")
    return {
        "Where does protection break?": [phase5_text.where(breach) for breach in f.headline_breaches] or no_curve,
        "How sure is that?": [phase5_text.how_sure(breach) for breach in f.headline_breaches] or no_curve,
        "Which predictions held?": held or ["None could be evaluated from this folder."],
    }


def _by_id(rows: pd.DataFrame | None) -> dict[str, dict]:
    return {} if rows is None else {row["id"]: row for row in rows.to_dict("records")}


def all_predictions(f: Findings) -> Markdown:
    phase5, phase6 = _by_id(f.headline(f.phase5("reports/predictions"))), _by_id(f.control("verdicts"))
    replication = f.headline(f.table(f"{names.REPLICATION}/replication-summary"))
    rules = {name: f"{p.tier}: {p.rule}" for name, p in PREDICTIONS.items()} | {
        name: rule for name, (rule, _) in RULES.items()
    }
    rows = []
    for name, rule in rules.items():
        row, seeds = phase5.get(name) or phase6.get(name), MISSING
        verdict = phase5_tables.verdict_cell(row) if row else NOT_EVALUABLE
        if name in phase5:
            seeds = phase5_tables.seeds_cell(phase5[name])
        elif replication is not None and len(
            own := replication[(replication.claim == name) & (replication.n_pairs > 0)]
        ):
            seeds = ", ".join(f"{r.confirmed} of {r.n_pairs} {r.tier} pairs" for r in own.itertuples())
        rows.append(
            {"id": name, "confirmed if": rule, "published": OUTCOMES[name]}
            | {
                "this run": verdict + " (bundled pairs)" * (name in phase6 and f.case["bundled_policies"]),
                "seeds on which it holds": seeds,
            }
            | {"resamples that agree": percent(row and row["bootstrap_share"])}
            | {"controls support it": phase6_tables.support_cell(phase6[name]) if name in phase6 else MISSING}
        )
    return table(rows)
