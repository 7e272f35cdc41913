"""Do EE1 to EE4 hold on a pair set, and do the controls support them?"""

from mesa_ray.experiments.attribution.outputs import fresh_verdict_cell
from mesa_ray.experiments.directions import in_words
from mesa_ray.experiments.k_sweep import KSweep, whole_basis_rows
from mesa_ray.experiments.neuron_ablation.rankings import ablations_of
from mesa_ray.experiments.published.axis_t import pc_overlaps_of
from mesa_ray.experiments.published.in_words import CLAIMS, PREDICTIONS_HEADING
from mesa_ray.experiments.published.replication import REPLICATES
from mesa_ray.experiments.published.support import CHECKS, RELIABLE, VERDICTS, verdict_tables
from mesa_ray.experiments.published.verdict_display import certainty_cells, support_cell, tally, verdict_cell
from mesa_ray.pipeline.experiment import OnShadowField, PairExperiment
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.pipeline.pairs import Pairs, PairsSummary
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Section, Shown
from mesa_ray.store.outputs import Contents


def _left_out(findings: Findings) -> str:
    """Which controls did not run."""
    pair_set = PairsSummary.of(findings).pair_set
    if pair_set.controls == "all":
        return "Every control ran on every pair and every episode with a gap."
    if pair_set.controls == "main":
        omitted = ["single-PC, mean and resample ablations on episodes beyond the chosen ones"]
        for_other_pairs = "mean and resample ablation, and further episodes, for"
    else:
        omitted = ["mean and resample ablation", "any ablation on episodes beyond the chosen ones"]
        for_other_pairs = "Axis T and own bases for"
    if held_out := [role for role in pair_set.pairs if role != Role.MAIN]:
        omitted.append(f"{for_other_pairs} {text.listed(held_out)}")
    if findings.has(REPLICATES):
        omitted.append("mean and resample ablation, and further episodes, for the replicates")
    return f"Left out of this run: {'; '.join(omitted)}."


def _verdicts_section(findings: Findings) -> Section:
    """The page has these among all 17."""
    rows = [
        {
            "id": row["id"],
            "prediction": CLAIMS[row["id"]],
            "confirmed if": in_words(row["rule"]),
            "published": row["published"],
            "this run": verdict_cell(row) + fresh_verdict_cell(findings, row["id"]),
            **certainty_cells(row),
            "controls support it": support_cell(row),
        }
        for row in findings.table(VERDICTS).to_dict("records")
    ]
    how_to_read = text.joined(
        "A verdict is as pre-registered, and unstable if under 80% of bootstrap resamples of the episodes give it (",
        text.link(VERDICTS),
        "). “Noise confirms it” is how often the rule would hold if no neuron had any effect.",
    )
    return Section(
        "Did the four predictions about neurons hold?",
        tally(findings.table(VERDICTS)),
        [text.table(rows), how_to_read],
        Shown.IN_THE_NOTE,
    )


def _checks_section(findings: Findings) -> Section:
    rows = [
        {
            "id": row.id,
            "control": row.control,
            "finding": in_words(row.finding),
            "check": "passes" if row.passed else "fails",
        }
        for row in findings.table(CHECKS).itertuples()
    ]
    how_to_read = (
        "A verdict has the controls' support when it passes every check that was run; a set must overlap itself by "
        f"more than {RELIABLE:.2f}. {_left_out(findings)}"
    )
    supported = findings.table(VERDICTS).query("controls_support").id
    answer = f"They support {text.listed(supported) if len(supported) else 'none of the verdicts about neurons'}."
    return Section(
        "Do the controls support the verdicts?", answer, [text.table(rows), how_to_read], within=PREDICTIONS_HEADING
    )


class PairPredictions(OnShadowField, PairExperiment):
    """It reads the jobs of neuron ablation and of the sweep over K."""

    name = "pair-predictions"
    outputs = (VERDICTS, CHECKS)

    def tables(self, subject: Pairs) -> Contents:
        success = whole_basis_rows(KSweep().by_rank(subject)).set_index(["pair", "direction"]).median_patch_success
        verdicts, checks = verdict_tables(ablations_of(subject), subject.shared(pc_overlaps_of), success.to_dict())
        return {VERDICTS: verdicts, CHECKS: checks}

    def sections(self, findings: Findings) -> list[Section]:
        sections = [_verdicts_section(findings)]
        if findings.has(CHECKS):
            sections.append(_checks_section(findings))
        return sections
