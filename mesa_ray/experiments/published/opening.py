"""How the published protocol opens: whose pairs these are, and what EE1 and its no-patch control say."""

import pandas as pd

from mesa_ray.experiments.k_sweep import broken_patch
from mesa_ray.experiments.neuron_ablation.jobs import EXCESS
from mesa_ray.experiments.neuron_ablation.rankings import RANKINGS, main_rankings
from mesa_ray.experiments.published.axis_t_outputs import PC_OVERLAPS, main_overlaps
from mesa_ray.experiments.published.pair_rules import SHARED
from mesa_ray.experiments.published.replication import own_pairs
from mesa_ray.experiments.published.support import VERDICTS, overlap_with_no_patch
from mesa_ray.pipeline.experiment import OnShadowField, PairExperiment
from mesa_ray.pipeline.pair_sets import Origin, PairSet, Role
from mesa_ray.pipeline.pairing import CANDIDATES
from mesa_ray.pipeline.pairs import SUMMARY, PairsSummary
from mesa_ray.policy.bundled import NOTICE
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Section

_WHOSE = {
    Origin.BUNDLED: NOTICE,
    Origin.OWN: "These figures are about a pair found among this run's policies.",
    Origin.NAMED: "These figures are about pairs that the study file names.",
}


def _origin(pair_set: PairSet) -> str:
    main = pair_set.pairs[Role.MAIN]
    which = f"The main pair is {main.protected.name} (protected) and {main.collapsed.name} (collapsed)."
    return f"{_WHOSE[pair_set.origin]} {which}"


def _meaning_of_no_patch(overlap: pd.Series) -> str:
    leaning = overlap.index[overlap >= SHARED]
    if leaning.empty:
        return "So the rankings are not mainly the recipient's own."
    return (
        f"So in {text.listed(leaning)} a PC's ranking is largely the recipient's own, and overlap between PCs is no "
        "evidence that they share a substrate."
    )


def _ee1(findings: Findings) -> str:
    prediction = findings.table(VERDICTS).set_index("id").loc["EE1"]
    raw = main_overlaps(findings.table(PC_OVERLAPS))
    in_excess = main_overlaps(findings.table(PC_OVERLAPS), EXCESS)
    unpatched = overlap_with_no_patch(findings.table(RANKINGS))
    support = "support" if prediction.controls_support else "do not support"
    sentences = [
        f"EE1 is {prediction.verdict} as pre-registered, and the controls {support} that verdict.",
        f"The five PCs' top {main_rankings(findings).top_size.iloc[0]} neurons overlap each other by "
        f"{text.by_direction(raw.jaccard)} (chance {text.number(raw.chance.iloc[0])}), and the ranking with no patch "
        f"at all by {text.numbers(unpatched)}.",
        _meaning_of_no_patch(unpatched),
        f"Ranked by cost in excess of no patch, the PCs overlap by {text.numbers(in_excess.jaccard)}.",
    ]
    if raw.ceiling.notna().all():
        sentences.append(
            "Taken from disjoint halves of the episodes, two PCs' top sets overlap by "
            f"{text.numbers(raw.jaccard_across_halves)}, where one overlaps itself by {text.numbers(raw.ceiling)}."
        )
    return " ".join(sentences)


class Opening(OnShadowField, PairExperiment):
    name = "opening"

    def has_results(self, findings: Findings) -> bool:
        return findings.was_written(CANDIDATES)

    def sections(self, findings: Findings) -> list[Section]:
        if not findings.has(SUMMARY):
            return [Section("", f"There is no main pair to explain. {own_pairs(findings)}")]
        summary = PairsSummary.of(findings)
        if summary.problem:
            finding = f"There is no ranking. {summary.problem}"
        else:
            finding = f"{_ee1(findings)} {broken_patch(findings)}"
        return [Section("The published protocol", text.bold(_origin(summary.pair_set)), [finding])]
