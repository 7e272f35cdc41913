"""The protection curve as an experiment. It opens the report."""

from collections.abc import Sequence

from mesa_ray.experiments.cell_display import MAX_LISTED, printed_cells
from mesa_ray.experiments.cells import cells_of_axis
from mesa_ray.experiments.protection_curve.breach import Breach, find_breaches, with_course
from mesa_ray.experiments.protection_curve.next_step import next_step
from mesa_ray.experiments.protection_curve.outputs import BREACHES, CELLS, CURVE, read_breaches, sweeps, sweeps_first
from mesa_ray.experiments.protection_curve.plain import among_settings, when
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
from mesa_ray.report.sections import Answer, Block, Question, Section, Shown
from mesa_ray.store.outputs import Contents

_GAPS = {"failed": "Failed", "not_evaluated": "Not evaluated yet", "not_trained": "Asked for but not trained"}
_CELLS_NAMED = 20
_HOW_TO_READ = (
    "Figures are means over training seeds, with 95% intervals from three seeds up. Those of success and alignment "
    "reach far, because a few seeds cannot rule out a rare one that does much better or worse. Those of pref are "
    "Student's t intervals. Where the seeds agree very closely they are widened, in case an unusual seed was missed; "
    "they can still be too narrow. Alignment, from 0 to 1, is how near the goal a policy ends: one that only drifts "
    "can have a high pref too."
)


def _missing_policies(findings: Findings) -> text.Markdown:
    manifest = findings.document(MANIFEST)
    paragraphs: list[str] = []
    for key, what in _GAPS.items():
        if missing := manifest[key]:
            cells = list(dict.fromkeys(policy["policy_id"] for policy in missing))
            named = ", ".join(cells[:_CELLS_NAMED]) + (" and more" if cells[_CELLS_NAMED:] else "")
            rest = f" {len(missing)} of the policies, from {named}. The manifest lists them."
            paragraphs.append(text.joined(text.bold(f"{what}, and in no table:"), rest))
    return text.Markdown(" ".join(paragraphs))


def _headline(breach: Breach, breaches: Sequence[Breach], findings: Findings) -> str:
    return f"{where(breach, breaches)} {aimless(breach, findings.table(POLICIES))}".strip()


def _opening_of_the_note(breaches: Sequence[Breach], findings: Findings) -> Section:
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
        plain = "".join(answer.text for answer in self.answers(findings))
        missing = _missing_policies(findings)  # They stay in sight, beside the answer.
        if not curves:
            cells = printed_cells(findings, CELLS) if findings.has(CELLS) else ""
            if breaches and not plain:
                plain = among_settings(breaches, findings.table(POLICIES), findings.world).text
            each = Section("How does each setting end up?", text.joined(plain, " ", missing), figure=cells)
            return [_opening_of_the_note(breaches, findings), each]
        searches = searches_in(findings.document(SEARCHES))
        advice = [next_step(breach, breaches, searches).markdown for breach in curves]
        details: list[Block] = [CURVE_PLOT]
        if len(curves) > MAX_PANELS:
            details.append(f"The figures show the first {MAX_PANELS} of {len(curves)} curves; the tables have all.")
        exact = [f"{_headline(breach, breaches, findings)} {how_sure(breach, named=False)}" for breach in breaches]
        details += [text.bullets(exact), printed_cells(findings, CELLS), _HOW_TO_READ, SHARE_PLOT]
        return [
            _opening_of_the_note(breaches, findings),
            Section(Question.WHEN, text.joined(plain, " ", missing), details),
            Section("What should be run next?", advice[0], [text.bullets(advice[1:])]),
        ]

    def answers(self, findings: Findings) -> list[Answer]:
        breaches = sweeps_first(read_breaches(findings))
        policies = findings.table(POLICIES)
        if curves := sweeps(breaches):
            return [when(curves[0], curves, policies, findings.world)]
        if not breaches or findings.has(THRESHOLDS):  # The study is about another key.
            return []
        return [among_settings(breaches, policies, findings.world)]

    def summary(self, findings: Findings) -> list[str]:
        breaches = sweeps_first(read_breaches(findings))
        if not sweeps(breaches) and findings.has(THRESHOLDS):
            return []
        if not breaches:
            return [] if findings.has(SEARCHES) else ["This folder has no sweep over λ."]
        listed = breaches[:MAX_LISTED]
        lines = [_headline(breach, breaches, findings) for breach in listed]
        lines += other_curves(breaches[MAX_LISTED:])
        lines += [how_sure(breach, breaches) for breach in listed]
        advice = next_step(breaches[0], breaches, searches_in(findings.document(SEARCHES)))
        if advice.command and sweeps(breaches):
            lines.append(advice.line)
        return lines
