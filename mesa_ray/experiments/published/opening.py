"""How the published protocol opens: whose pairs these are, and what EE1 and its no-patch control say."""

import pandas as pd

from mesa_ray.experiments.directions import aim, direction_table
from mesa_ray.experiments.k_sweep import broken_patch
from mesa_ray.experiments.neuron_ablation.jobs import EXCESS
from mesa_ray.experiments.neuron_ablation.rankings import RANKINGS, main_rankings
from mesa_ray.experiments.published.axis_t_outputs import PC_OVERLAPS, main_overlaps
from mesa_ray.experiments.published.in_words import CLAIMS, PREDICTIONS_HEADING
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
from mesa_ray.report.sections import Block, Section

_HEADING = "What does the published protocol find?"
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
        return "The neurons that a direction relies on are not mainly those that the recipient relies on with no patch."
    return (
        f"When patching to {text.listed(map(aim, leaning))}, the neurons that a direction relies on are largely those "
        "that the recipient relies on with no patch at all. So if two directions share them, that is no evidence of a "
        "shared mechanism."
    )


def _ee1(findings: Findings) -> list[Block]:
    prediction = findings.table(VERDICTS).set_index("id").loc["EE1"]
    raw = main_overlaps(findings.table(PC_OVERLAPS))
    unpatched = overlap_with_no_patch(findings.table(RANKINGS))
    support = "support" if prediction.controls_support else "do not support"
    overlaps = {
        f"two directions' top {main_rankings(findings).top_size.iloc[0]} neurons": raw.jaccard,
        "two random sets of that size": raw.chance,
        "a direction's top set, and that with no patch": unpatched,
        "two directions' top sets, by cost in excess of no patch": main_overlaps(
            findings.table(PC_OVERLAPS), EXCESS
        ).jaccard,
    }
    if raw.ceiling.notna().all():
        overlaps["two directions' top sets, from different halves of the episodes"] = raw.jaccard_across_halves
        overlaps["one direction's top sets, from different halves"] = raw.ceiling
    return [
        f"EE1 is {prediction.verdict} as pre-registered, and the controls {support} that verdict. It claims that "
        f"{CLAIMS['EE1'].lower()}. {_meaning_of_no_patch(unpatched)} The mean overlaps are:",
        direction_table(overlaps),
    ]


class Opening(OnShadowField, PairExperiment):
    name = "opening"

    def has_results(self, findings: Findings) -> bool:
        return findings.was_written(CANDIDATES)

    def sections(self, findings: Findings) -> list[Section]:
        if not findings.has(SUMMARY):
            return [
                Section(
                    _HEADING, f"There is no main pair to explain. {own_pairs(findings)}", within=PREDICTIONS_HEADING
                )
            ]
        summary = PairsSummary.of(findings)
        details = (
            [f"There is no ranking. {summary.problem}"]
            if summary.problem
            else [*_ee1(findings), broken_patch(findings)]
        )
        return [Section(_HEADING, text.bold(_origin(summary.pair_set)), details, within=PREDICTIONS_HEADING)]
