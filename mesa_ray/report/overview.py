"""The page's first screen and its table of all 17 predictions, which join the two phases."""

import pandas as pd

from mesa_ray.analysis.predictions import PREDICTIONS
from mesa_ray.analysis.published import OUTCOMES
from mesa_ray.analysis.support import rules
from mesa_ray.analysis.verdict import NOT_EVALUABLE
from mesa_ray.report import phase5_tables, phase5_text, phase6_tables, phase6_text
from mesa_ray.report.findings import Findings
from mesa_ray.report.phase5_text import MAX_LISTED
from mesa_ray.report.text import MISSING, Markdown, counted, listed, percent, table
from mesa_ray.store import names
from mesa_ray.training.cells import PUBLISHED


def _phase5_tallies(f: Findings) -> list[str]:
    if (predictions := f.phase5("reports/predictions")) is None:
        return []
    judged = predictions.condition[predictions.verdict != NOT_EVALUABLE].unique()
    lines = []
    for condition in judged[:MAX_LISTED]:
        name = "" if f.conditions == [PUBLISHED] else f" ({condition})"
        lines.append(f"Phase 5{name}. {phase5_text.tally(predictions[predictions.condition == condition])}")
    if len(judged) > MAX_LISTED:
        lines.append(f"The Phase 5 note has the verdicts of {counted(len(judged) - MAX_LISTED, 'more condition')}.")
    return lines or ["Phase 5. No prediction has the cells that it needs."]


def answers(f: Findings) -> dict[str, list[str]]:
    no_curve = ["This folder has no sweep over λ."]
    curves = f.breaches[:MAX_LISTED]
    places = [phase5_text.where(breach, f.breaches) for breach in curves] + phase5_text.other_curves(f.breaches)
    held = _phase5_tallies(f)
    if f.has_ablations:
        verdicts = f.control("verdicts")
        whose = ", on the bundled policies and not this run's" if f.case["bundled_policies"] else ""
        backed = verdicts.id[verdicts.controls_support]
        held.append(
            f"Phase 6{whose}. {phase5_text.tally(verdicts)} The controls support "
            f"{listed(backed) if len(backed) else 'none of these'}. {phase6_text.broken_patch(f)}".strip()
        )
    elif f.case:
        held.append(f"Phase 6 has no ranking. {f.case['problem']}")
    return {
        "Where does protection break?": places or no_curve,
        "How sure is that?": [phase5_text.how_sure(breach, f.breaches) for breach in curves] or no_curve,
        "Which predictions held?": held or ["None could be evaluated from this folder."],
    }


def _by_id(rows: pd.DataFrame | None) -> dict[str, dict]:
    return {} if rows is None else {row["id"]: row for row in rows.to_dict("records")}


def all_predictions(f: Findings) -> Markdown:
    phase5, phase6 = _by_id(f.headline(f.phase5("reports/predictions"))), _by_id(f.control("verdicts"))
    replication = f.headline(f.table(f"{names.REPLICATION}/replication-summary"))
    by_rule = {name: f"{prediction.tier}: {prediction.rule}" for name, prediction in PREDICTIONS.items()}
    by_rule |= {name: phase6[name]["rule"] if phase6 else rule.confirmed_if for name, rule in rules().items()}
    rows = []
    for name, rule in by_rule.items():
        row, seeds = phase5.get(name) or phase6.get(name), MISSING
        verdict = phase5_tables.verdict_cell(row) if row else NOT_EVALUABLE
        if name in phase6 and f.case["bundled_policies"]:
            verdict += " (bundled pairs)"
        if name in phase5:
            seeds = phase5_tables.seeds_cell(phase5[name])
        elif replication is not None:
            own = replication[(replication.claim == name) & (replication.n_pairs + replication.patch_fails > 0)]
            seeds = "; ".join(f"{r.tier} pairs: {phase6_tables.pooled_cell(r)}" for r in own.itertuples()) or MISSING
        rows.append(
            {
                "id": name,
                "confirmed if": rule,
                "published": OUTCOMES[name],
                "this run": verdict,
                "seeds on which it holds": seeds,
                "resamples that agree": percent(row and row["bootstrap_share"]),
                "noise confirms it": percent(row and row["null_rate"]),
                "controls support it": phase6_tables.support_cell(phase6[name]) if name in phase6 else MISSING,
            }
        )
    return table(rows)
