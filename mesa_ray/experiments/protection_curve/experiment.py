"""The protection curve as an experiment. It opens the report."""

from collections.abc import Sequence

from mesa_ray.experiments.cell_display import HOW_SURE, MAX_LISTED, WHERE_IT_BREAKS, printed_cells
from mesa_ray.experiments.cells import cells_of_axis
from mesa_ray.experiments.protection_curve.breach import Breach, find_breaches, with_course
from mesa_ray.experiments.protection_curve.next_step import next_step
from mesa_ray.experiments.protection_curve.outputs import BREACHES, CELLS, CURVE, read_breaches, sweeps, sweeps_first
from mesa_ray.experiments.protection_curve.plots import CURVE_PLOT, SHARE_PLOT
from mesa_ray.experiments.protection_curve.sentences import aimless, how_sure, other_curves, where
from mesa_ray.experiments.sweeps.key_curves import THRESHOLDS
from mesa_ray.experiments.timelines import curve_points
from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.pipeline.population import MANIFEST, POLICIES, Population
from mesa_ray.pipeline.searches import SEARCHES, searches_in
from mesa_ray.report import text
from mesa_ray.report.drawing import MAX_PANELS
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Block, Section, Shown
from mesa_ray.store.outputs import Contents

_GAPS = {"failed": "Failed", "not_evaluated": "Not evaluated yet", "not_trained": "Asked for but not trained"}
_CELLS_NAMED = 20
_UNFOLDED = 2  # curves at the top of the page
_HOW_TO_READ = (
    "Figures are means over training seeds, with 95% intervals from three seeds up. Those of success and alignment "
    "reach far, because a few seeds cannot rule out a rare one that does much better or worse. Those of pref are "
    "Student's, widened where the seeds agree so well that a far-out one may have been missed; they can still be too "
    "narrow. Alignment, from 0 to 1, is how near the goal a policy ends: one that only drifts can have a high pref too."
)


def _missing_policies(findings: Findings) -> list[str]:
    manifest = findings.document(MANIFEST)
    paragraphs: list[str] = []
    for key, what in _GAPS.items():
        if missing := manifest[key]:
            cells = list(dict.fromkeys(policy["policy_id"] for policy in missing))
            named = ", ".join(cells[:_CELLS_NAMED]) + (" and more" if cells[_CELLS_NAMED:] else "")
            rest = f" {len(missing)} of the policies, from {named}. The manifest lists them."
            paragraphs.append(text.joined(text.bold(f"{what}, and in no table:"), rest))
    return paragraphs


def _headline(breach: Breach, breaches: Sequence[Breach], findings: Findings) -> str:
    return f"{where(breach, breaches)} {aimless(breach, findings.table(POLICIES))}".strip()


def _folded_after(count: int, lines: list[str]) -> list[str]:
    return [*lines[:count], *map(text.Folded, lines[count:])]


def _opening_of_the_note(breaches: Sequence[Breach], findings: Findings) -> Section:
    """The page has these lines at its top."""
    lines = [
        text.joined(text.bold(_headline(breach, breaches, findings)), " ", how_sure(breach, named=False))
        for breach in breaches[:MAX_LISTED]
    ]
    lines += [text.bold(line) for line in other_curves(breaches[MAX_LISTED:])]
    no_curve = "" if breaches else "This folder has no sweep over λ, and so no protection curve."
    return Section("", no_curve, lines, Shown.IN_THE_NOTE)


class ProtectionCurve(PolicyExperiment):
    name = "protection-curve"
    outputs = (CELLS, CURVE, BREACHES)
    plots = (CURVE_PLOT, SHARE_PLOT)

    def tables(self, subject: Population) -> Contents:
        breaches = [with_course(breach, subject.shared(curve_points)) for breach in find_breaches(subject.summary)]
        return {
            CELLS: cells_of_axis(subject, "A", CELLS),
            CURVE: cells_of_axis(subject, "A", CURVE),
            BREACHES: [breach.to_json() for breach in breaches],
        }

    def has_results(self, findings: Findings) -> bool:
        return findings.has(POLICIES)

    def sections(self, findings: Findings) -> list[Section]:
        breaches = sweeps_first(read_breaches(findings))
        curves = sweeps(breaches)
        if not curves:
            cells = [printed_cells(findings, CELLS)] if findings.has(CELLS) else []
            return [
                _opening_of_the_note(breaches, findings),
                Section("", details=[*_missing_policies(findings), *cells]),
            ]
        searches = searches_in(findings.document(SEARCHES))
        advice = [next_step(breach, breaches, searches).markdown for breach in curves]
        details: list[Block] = [CURVE_PLOT, *_missing_policies(findings)]
        if len(curves) > MAX_PANELS:
            details.append(f"The figures show the first {MAX_PANELS} of {len(curves)} curves; the tables have all.")
        unlisted = [
            f"{_headline(breach, breaches, findings)} {how_sure(breach, named=False)}"
            for breach in breaches[MAX_LISTED:]
        ]
        details += [text.bullets(unlisted), printed_cells(findings, CELLS), _HOW_TO_READ, SHARE_PLOT]
        return [
            _opening_of_the_note(breaches, findings),
            Section("", details=details),
            Section("What to run next", text.bullets(advice)),
        ]

    def answers(self, findings: Findings) -> dict[str, list[str]]:
        breaches = sweeps_first(read_breaches(findings))
        if not sweeps(breaches) and findings.has(THRESHOLDS):  # The study is about another key.
            return {}
        if not breaches:
            return {} if findings.has(SEARCHES) else {WHERE_IT_BREAKS: ["This folder has no sweep over λ."]}
        listed = breaches[:MAX_LISTED]
        places = [_headline(breach, breaches, findings) for breach in listed]
        places += other_curves(breaches[MAX_LISTED:])
        certainties = [how_sure(breach, breaches) for breach in listed]
        advice = next_step(breaches[0], breaches, searches_in(findings.document(SEARCHES)))
        if advice.command and sweeps(breaches):
            certainties.append(text.Folded(advice.line))
        # Many conditions at one λ each are set side by side elsewhere.
        unfolded = _UNFOLDED if len(breaches) <= _UNFOLDED else min(len(sweeps(breaches)), _UNFOLDED) or 1
        return {WHERE_IT_BREAKS: _folded_after(unfolded, places), HOW_SURE: _folded_after(unfolded, certainties)}
