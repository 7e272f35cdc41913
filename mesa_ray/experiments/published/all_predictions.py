"""Which of the 17 predictions held? This joins the two phases, in the terminal and at the end of the page."""

from collections.abc import Iterator

import pandas as pd

from mesa_ray.experiments.attribution.outputs import fresh_verdict_cell
from mesa_ray.experiments.cell_display import MAX_LISTED, conditions, headline_rows
from mesa_ray.experiments.directions import in_words
from mesa_ray.experiments.k_sweep import broken_patch
from mesa_ray.experiments.published.curve_predictions import PREDICTIONS_TABLE, by_condition
from mesa_ray.experiments.published.curve_rules import PREDICTIONS
from mesa_ray.experiments.published.in_words import CLAIMS, PREDICTIONS_HEADING
from mesa_ray.experiments.published.pair_rules import rules_in_words
from mesa_ray.experiments.published.replication import POOLED, pooled_cell
from mesa_ray.experiments.published.reported import REPORTED_OUTCOMES
from mesa_ray.experiments.published.support import VERDICTS
from mesa_ray.experiments.published.verdict_display import (
    certainty_cells,
    seeds_cell,
    support_cell,
    tally,
    verdict_cell,
    verdict_name,
)
from mesa_ray.pipeline.experiment import OnShadowField, PolicyExperiment
from mesa_ray.pipeline.pairs import SUMMARY, PairsSummary
from mesa_ray.pipeline.searches import SEARCHES
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Part, Section
from mesa_ray.stats.verdict import Verdict
from mesa_ray.store.outputs import rows_with
from mesa_ray.training.conditions import PUBLISHED

_IN_SIGHT = ("id", "prediction", "published", "this run")
_NOT_TESTED = verdict_name(Verdict.NOT_EVALUABLE)
_HOW_TO_READ = (
    "A verdict is unstable if under 80% of bootstrap resamples give it. “Noise confirms it” is how often the rule "
    "would hold if no cell, or in Phase 6 no neuron, made any difference. Success is out "
    "of 64. Each published outcome rests on one training seed."
)


def _curve_tallies(findings: Findings) -> list[str]:
    predictions = findings.table(PREDICTIONS_TABLE)
    if predictions.empty:
        return []
    judged = predictions.condition[predictions.verdict != Verdict.NOT_EVALUABLE].unique()
    lines = []
    for condition in judged[:MAX_LISTED]:
        name = "" if conditions(findings) == [PUBLISHED] else f" ({condition})"
        lines.append(f"Phase 5{name}. {tally(rows_with(predictions, condition=condition))}")
    if unlisted := len(judged[MAX_LISTED:]):
        lines.append(f"The Phase 5 note has the verdicts of {text.counted(unlisted, 'more condition')}.")
    return lines or ["Phase 5. No prediction has the cells that it needs."]


def _pair_tally(findings: Findings) -> list[str]:
    if not findings.has(SUMMARY):
        return []
    summary = PairsSummary.of(findings)
    if summary.problem:
        return [f"Phase 6 has no ranking. {summary.problem}"]
    verdicts = findings.table(VERDICTS)
    whose = ", on the bundled policies and not this run's" if summary.is_bundled else ""
    supported = verdicts.id[verdicts.controls_support]
    which = text.listed(supported) if len(supported) else "none of these"
    return [
        f"Phase 6 as published{whose}. {tally(verdicts)} The controls support {which}. {broken_patch(findings)}".strip()
    ]


def _by_id(rows: pd.DataFrame) -> dict[str, text.Row]:
    return {row["id"]: row for row in rows.to_dict("records")}


def _printed_row(name: str, rule: str, found: text.Row, this_run: str, seeds: str, support: str) -> text.Row:
    return {
        "id": name,
        "prediction": CLAIMS[name],
        "confirmed if": in_words(rule),
        "published": str(REPORTED_OUTCOMES[name]),
        "this run": this_run,
        "seeds on which it holds": seeds,
        **certainty_cells(found),
        "controls support it": support,
    }


def _curve_rows(findings: Findings) -> Iterator[text.Row]:
    by_id = _by_id(headline_rows(findings, PREDICTIONS_TABLE))
    for name, prediction in PREDICTIONS.items():
        found = by_id.get(name, {})
        yield _printed_row(
            name,
            f"{prediction.tier}: {prediction.rule}",
            found,
            this_run=verdict_cell(found) if found else _NOT_TESTED,
            seeds=seeds_cell(found) if found else text.MISSING,
            support=text.MISSING,
        )


def _pair_rows(findings: Findings) -> Iterator[text.Row]:
    by_id = _by_id(findings.table(VERDICTS))
    whose = " (bundled pairs)" if by_id and PairsSummary.of(findings).is_bundled else ""
    pooled = headline_rows(findings, POOLED)
    pooled = pooled[pooled.n_pairs + pooled.patch_fails > 0]
    for name, rule in rules_in_words().items():
        found = by_id.get(name, {})
        by_tier = [f"{row.tier} pairs: {pooled_cell(row)}" for row in rows_with(pooled, claim=name).itertuples()]
        yield _printed_row(
            name,
            found.get("rule", rule.confirmed_if),
            found,
            this_run=verdict_cell(found) + fresh_verdict_cell(findings, name) + whose if found else _NOT_TESTED,
            seeds="; ".join(by_tier) or text.MISSING,
            support=support_cell(found) if found else text.MISSING,
        )


def _counts(findings: Findings) -> str:
    of_pairs = findings.table(VERDICTS)
    rows = pd.concat([headline_rows(findings, PREDICTIONS_TABLE), of_pairs])
    judged = rows[rows.verdict != Verdict.NOT_EVALUABLE]
    if judged.empty:
        return "This run has the policies to test none of them."
    same = [row for row in judged.itertuples() if REPORTED_OUTCOMES[row.id].verdict == row.verdict]
    sentence = f"This run can test {len(judged)}, and reaches the original's verdict on {len(same) or 'none'} of those"
    if unstable := sum(bool(row.unstable) for row in same):
        sentence += f" ({unstable} unstable)"
    if about_neurons := (of_pairs.verdict != Verdict.NOT_EVALUABLE).sum():
        is_bundled = PairsSummary.of(findings).is_bundled
        whose = ", tested on the bundled pairs and not on this run's policies" if is_bundled else ""
        supported = of_pairs.controls_support.sum() or "none"
        sentence += (
            f". The {len(judged)} include {about_neurons} about neurons{whose}; the controls support {supported} of "
            "the verdicts reached here on those"
        )
    return f"{sentence}."


class AllPredictions(OnShadowField, PolicyExperiment):
    name = "all-predictions"
    part = Part("The original study")

    def sections(self, findings: Findings) -> list[Section]:
        rows = [*_curve_rows(findings), *_pair_rows(findings)]
        brief = text.table([{column: row[column] for column in _IN_SIGHT} for row in rows])
        whole = text.table([{column: cell for column, cell in row.items() if column != "prediction"} for row in rows])
        details = [_HOW_TO_READ, whole, *by_condition(findings)]
        return [Section(PREDICTIONS_HEADING, _counts(findings), details, figure=brief)]

    def summary(self, findings: Findings) -> list[str]:
        held = _curve_tallies(findings) + _pair_tally(findings)
        if not held and not findings.has(SEARCHES):
            return ["No prediction could be evaluated from this folder."]
        return held
