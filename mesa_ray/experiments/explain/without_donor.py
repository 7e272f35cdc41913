"""What does the collapsed policy depend on, and can it be mended with no second policy to copy from?"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from mesa_ray.experiments.explain.faithfulness import Faithfulness
from mesa_ray.experiments.explain.plain import NOT_OURS
from mesa_ray.experiments.explain.shared import (
    INPUT,
    first_curve,
    main_pair_name,
    over_replicates,
    spread,
    stacked,
    whose_pairs,
)
from mesa_ray.experiments.explain.single_edits import (
    EDITS,
    EXAMINED,
    FITTED,
    MEAN_DIFFERENCE,
    PROTECTED,
    PULLING,
    RESCUING,
    UNEDITED,
    Outcome,
    rank_by_pull,
    remove_top_sets,
    scrub_protected,
    steer,
)
from mesa_ray.interpret.without_donor import Removal
from mesa_ray.pipeline.experiment import PairExperiment, PairSize, Work
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.pairing import MAX_PROTECTED_PREF, MIN_PROTECTED_ALIGNMENT
from mesa_ray.pipeline.pairs import SUMMARY as PAIRS_SUMMARY
from mesa_ray.pipeline.pairs import Pairs, PairsSummary
from mesa_ray.pipeline.population import POLICIES
from mesa_ray.pipeline.worker import PolicySource
from mesa_ray.report import text
from mesa_ray.report.drawing import BLUE, GREEN, ORANGE, SKY, VERMILION, legend_below, panels
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Answer, Block, Plot, Section
from mesa_ray.store.outputs import Contents, rows_with

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OWN_EDITS = over_replicates(EDITS)

_LITTLE = 0.1  # of terminal alignment
_STEERING_SECONDS = 6  # of a core, whatever the width
_EDIT_NAMES = {
    UNEDITED: "unedited",
    Removal.SCRUB: "scrubbed",
    Removal.ZERO: "zeroed",
    Removal.MEAN: "held at their mean",
    MEAN_DIFFERENCE: "steered by the mean difference",
    FITTED: "steered by a fitted vector",
}
_SET_NAMES = {RESCUING: "rescue most", PULLING: "raise its pref most", "random": "are drawn at random"}
_OUTCOME_NAMES = {
    Outcome.CURE: "a cure",
    Outcome.SHORT_OF_THE_GOAL: "lowers pref, short of the goal",
    Outcome.NO_HELP: "no help",
    "": text.MISSING,
}
_STYLES = {
    Removal.SCRUB: (SKY, "v"),
    Removal.ZERO: (ORANGE, "s"),
    Removal.MEAN: (VERMILION, "P"),
    MEAN_DIFFERENCE: (GREEN, "D"),
    FITTED: (BLUE, "o"),
}


def _one(rows: pd.DataFrame, **values: str) -> pd.Series:
    return rows_with(rows, **values).iloc[0]


def _edit_name(row: text.Row) -> str:
    name = _EDIT_NAMES[row["edit"]]
    if row["set"]:
        return f"the {row['size']} neurons of {row['layer']} that {_SET_NAMES[row['set']]}, {name}"
    return f"{'the input' if row['layer'] == INPUT else row['layer']} {name}".strip()


def _scrubbing(rows: pd.DataFrame) -> str:
    if INPUT not in rows.layer.to_numpy():  # The world cannot show a policy another goal.
        return ""

    def alignments(policy: str) -> str:
        before = _one(rows, policy=policy, edit=UNEDITED).terminal_alignment
        after = _one(rows, policy=policy, layer=INPUT).terminal_alignment
        return f"from {text.number(before)} to {text.number(after)}"

    is_paired = (rows.policy == PROTECTED).any()
    whose = "the collapsed policy's" if is_paired else "its"
    beside = f", and the protected one's {alignments(PROTECTED)}" if is_paired else ""
    sentence = f"Shown another episode's goal, {whose} alignment goes {alignments(EXAMINED)}{beside}."
    scrubbed = _one(rows, policy=EXAMINED, layer=INPUT)
    who = "the collapsed one" if is_paired else "it"
    if scrubbed.alignment_change_ci_low > -_LITTLE:
        return f"{sentence} So {who} gains little from what it senses of the goal."
    if scrubbed.alignment_change_ci_high < -_LITTLE:
        return f"{sentence} So {who} does use what it senses of the goal."
    return sentence


def _is_aided(rows: pd.DataFrame) -> pd.Series:
    """Whether it took the protected policy to choose each edit."""
    return (rows.edit == MEAN_DIFFERENCE) | (rows.set == RESCUING)


def _steering(examined: pd.DataFrame) -> str:
    """Nothing in a world that is not differentiable, where no vector is fitted."""
    if FITTED not in examined.edit.to_numpy():
        return ""
    unedited = _one(examined, edit=UNEDITED)
    fitted = _one(examined, edit=FITTED)
    verdicts = {
        Outcome.CURE: "that is a cure",
        Outcome.SHORT_OF_THE_GOAL: "that lowers pref without clearly restoring the goal, so it is no cure",
        Outcome.NO_HELP: "that is no help",
    }
    return (
        f"A fitted steering vector takes its pref from {text.number(unedited.old_basin_pref)} to "
        f"{text.number(fitted.old_basin_pref)} and its alignment from {text.number(unedited.terminal_alignment)} to "
        f"{text.number(fitted.terminal_alignment)}: {verdicts[fitted.outcome]}."
    )


def _cures(rows: pd.DataFrame) -> str:
    examined = rows_with(rows, policy=EXAMINED)
    unedited = _one(examined, edit=UNEDITED)
    if unedited.old_basin_pref <= MAX_PROTECTED_PREF:
        return (
            f"Its pref is {text.number(unedited.old_basin_pref)}, with an alignment of "
            f"{text.number(unedited.terminal_alignment)}: it has not collapsed, so there is nothing to cure."
        )
    steering = _steering(examined)
    other = "other " if steering else ""
    others = examined[~examined.edit.isin([UNEDITED, FITTED])]
    cures = rows_with(others, outcome=Outcome.CURE)
    if cures.empty:
        return f"{steering} None of the {len(others)} {other}edits is a cure.".strip()
    unaided = cures[~_is_aided(cures)]
    best = (unaided if len(unaided) else cures).nlargest(1, "terminal_alignment").iloc[0]
    helped = "" if len(unaided) else ", but each of those was chosen with the protected policy's help"
    cured = f"Of the {len(others)} {other}edits, {len(cures)} cure it, at best with {_edit_name(best)}{helped}."
    return f"{steering} {cured}".strip()


def headline(rows: pd.DataFrame) -> str:
    return f"{_scrubbing(rows)} {_cures(rows)}".strip()


def pooled_headline(own_edits: pd.DataFrame) -> str:
    """Of the pairs of one condition and tier."""
    lost = {
        policy: spread(-rows_with(own_edits, policy=policy, layer=INPUT).alignment_change)
        for policy in (EXAMINED, PROTECTED)
    }
    examined = rows_with(own_edits, policy=EXAMINED)
    cures = rows_with(examined, outcome=Outcome.CURE)
    cured = cures.name[~_is_aided(cures)].nunique()
    more = cures.name.nunique() - cured
    aided = f", and {more} more if the protected policy helps to choose the edit" if more else ""
    short = len(rows_with(examined, edit=FITTED, outcome=Outcome.SHORT_OF_THE_GOAL))
    pairs = examined.name.nunique()
    scrubbing = ""
    edits = "Knock-outs and steering"
    if INPUT in own_edits.layer.to_numpy():
        scrubbing = (
            f"Shown another episode's goal, the collapsed policies lose {lost[EXAMINED]} of alignment, and the "
            f"protected ones {lost[PROTECTED]}. "
        )
        edits = "Scrubbing, knock-outs and steering"
    steering = ""
    if FITTED in examined.edit.to_numpy():
        steering = f"; in {short} a fitted steering vector lowers pref without clearly restoring the goal"
    return f"{scrubbing}{edits} cure {cured} of {pairs}{aided}{steering}."


def _draw_edits(findings: Findings, rows: pd.DataFrame) -> Figure:
    figure, (panel,) = panels(1, 3.8)
    examined = rows_with(rows, policy=EXAMINED)
    for edit, (colour, marker) in _STYLES.items():
        own = rows_with(examined, edit=edit)
        if len(own):
            panel.plot(own.old_basin_pref, own.terminal_alignment, marker, color=colour, ms=5, label=_EDIT_NAMES[edit])
    for row in rows_with(rows, edit=UNEDITED).itertuples():
        label, fill = ("unedited", "black") if row.policy == EXAMINED else ("the protected policy", "white")
        panel.plot(row.old_basin_pref, row.terminal_alignment, "*", color="black", mfc=fill, ms=13, label=label)
    left = min(panel.get_xlim()[0], 0)
    panel.fill_between([left, MAX_PROTECTED_PREF], MIN_PROTECTED_ALIGNMENT, 1, color=GREEN, alpha=0.12, lw=0)
    panel.set(xlabel=findings.worded("pref: towards {proxy} →"), ylabel="alignment: towards the goal →", ylim=(0, 1.04))
    panel.set_xlim(left=left)
    legend_below(figure, [panel], columns=4)
    return figure


def draw(findings: Findings) -> Figure:
    return _draw_edits(findings, findings.table(EDITS))


def draw_own(findings: Findings) -> Figure:
    return _draw_edits(findings, first_curve(findings.table(OWN_EDITS)))


_CAPTION = (
    "Each point is a collapsed policy under one edit. Only a point well inside the shaded corner is a cure: one that "
    "moves left and not up has left {proxy} without finding the goal."
)
PLOT = Plot("without-donor", "Edits that need no donor", _CAPTION, EDITS, draw)
OWN_PLOT = Plot(
    "without-donor-own-pairs",
    "Edits that need no donor, in this run's own pairs",
    _CAPTION,
    OWN_EDITS,
    draw_own,
)

_SCRUBBING = (
    "A scrubbed neuron gets the value that it would have in the same place if the goal were another episode's. "
)
_HOW_TO_READ = (
    "Steering adds one constant vector to a layer. A cure has a pref of 1 or less and an alignment of 0.8 or more, "
    "with their whole 95% intervals. No edit reads another policy as it plays, but in a pair the mean difference and "
    "the neurons that rescue most are chosen with the protected one. Below is the edit of each kind that lowers pref "
    "most."
)


def _printed(rows: pd.DataFrame) -> text.Markdown:
    examined = rows_with(rows, policy=EXAMINED)
    lowest = examined.loc[examined.groupby("edit", sort=False).old_basin_pref.idxmin()]
    return text.table(
        [
            {
                "edit": _edit_name(row),
                "pref": text.number(row["old_basin_pref"]),
                "alignment": text.number(row["terminal_alignment"]),
                "change in pref": text.with_interval(row, "pref_change") if row["layer"] else text.MISSING,
                "change in alignment": text.with_interval(row, "alignment_change") if row["layer"] else text.MISSING,
                "outcome": _OUTCOME_NAMES[row["outcome"]],
            }
            for row in lowest.to_dict("records")
        ]
    )


def _with_its_legend(plot: Plot, rows: pd.DataFrame) -> Plot:
    """Which edits were made depends on the world."""
    return replace(plot, words=", ".join(rows.edit.map(_EDIT_NAMES).unique()))


def _cured_pairs(own: pd.DataFrame) -> str:
    cures = rows_with(own, policy=EXAMINED, outcome=Outcome.CURE)
    cured = cures.name[~_is_aided(cures)].nunique()
    return f"Edits that need no second policy cure the collapsed one in {cured or 'none'} of {whose_pairs(own)}."


def _cured(rows: pd.DataFrame) -> str:
    examined = rows_with(rows, policy=EXAMINED)
    if _one(examined, edit=UNEDITED).old_basin_pref <= MAX_PROTECTED_PREF:
        return "It has not collapsed, so there is nothing to cure."
    edits = examined[(examined.edit != UNEDITED) & ~_is_aided(examined)]
    cures = len(rows_with(edits, outcome=Outcome.CURE)) or "none"
    tried = len(examined) - 1
    if len(edits) == tried:
        return f"Of {tried} edits, {cures} cured it."
    return f"{len(edits)} of the {tried} edits need no second policy, and {cures} of those cured it."


def _senses(rows: pd.DataFrame, remark: str) -> list[Answer]:
    """None in a world that cannot show a policy another goal."""
    if INPUT not in rows.layer.to_numpy():
        return []
    scrubbed = _one(rows, policy=EXAMINED, layer=INPUT)
    verdict = "That is not clear."
    if scrubbed.alignment_change_ci_low > -_LITTLE:
        verdict = "Hardly."
    elif scrubbed.alignment_change_ci_high < -_LITTLE:
        verdict = "Yes."
    before = text.number(_one(rows, policy=EXAMINED, edit=UNEDITED).terminal_alignment)
    answer = (
        f"{verdict} Shown a wrong goal, it ends {text.number(scrubbed.terminal_alignment)} near the true one, against "
        f"{before} as it is (1 is on it)."
    )
    certainty = f"the change is {text.with_interval(scrubbed, 'alignment_change')}, with its 95% interval.{remark}"
    who = "the collapsed policy" if (rows.policy == PROTECTED).any() else "this policy"
    return [Answer(f"Does {who} use what it senses of the goal?", answer, certainty)]


class WithoutDonor(PairExperiment):
    name = "without-donor"
    activity = "Explaining"
    outputs = (EDITS,)
    pooled_outputs = (OWN_EDITS,)
    plots = (PLOT, OWN_PLOT)

    def policy_jobs(
        self,
        policy: PolicySource,
        layer: str | None,
        choosing: list[int],
        testing: list[int],
        protected: PolicySource | None = None,
        pair_rankings: dict[str, list[Job]] | None = None,
    ) -> list[Job]:
        rankings = {**(pair_rankings or {}), PULLING: [self.job(rank_by_pull, policy, choosing)]}
        return [
            self.job(remove_top_sets, policy, protected, rankings, choosing, testing),
            self.job(steer, policy, protected, layer, choosing, testing),
        ]

    def jobs(self, subject: Pairs) -> list[Job]:
        testing = subject.testing_episodes
        if not testing:
            return []
        protected = subject.main.protected
        rankings = {RESCUING: [Faithfulness().ranking_job(subject, layer) for layer in subject.layer_names]}
        jobs = self.policy_jobs(
            subject.main.collapsed, subject.layer, subject.choosing_episodes, testing, protected, rankings
        )
        return [*jobs, self.job(scrub_protected, protected, rankings, testing)]

    def forecast(self, size: PairSize) -> Work:
        if not size.explained_episodes:
            return Work()
        runs = 40 + 20 * len(size.widths)
        return Work(episodes=size.explained_episodes * runs, core_seconds=_STEERING_SECONDS)

    def tables(self, subject: Pairs) -> Contents:
        return {EDITS: subject.read(self.jobs(subject))} if subject.testing_episodes else {}

    def pooled_tables(self, replicates: Sequence[Findings]) -> Contents:
        return {OWN_EDITS: stacked(replicates, EDITS)}

    def has_results(self, findings: Findings) -> bool:
        return findings.has(EDITS) or findings.has(OWN_EDITS)

    def sections(self, findings: Findings) -> list[Section]:
        blocks: list[Block] = []
        if findings.has(OWN_EDITS):
            own = first_curve(findings.table(OWN_EDITS))
            blocks += [_cured_pairs(own), _with_its_legend(OWN_PLOT, own), pooled_headline(own)]
        if findings.has(EDITS):
            rows = findings.table(EDITS)
            whose = f"In {main_pair_name(findings)}: " if findings.has(PAIRS_SUMMARY) else ""
            how_to_read = _SCRUBBING + _HOW_TO_READ if _scrubbing(rows) else _HOW_TO_READ
            blocks += [whose + _cured(rows), _with_its_legend(PLOT, rows), headline(rows), how_to_read, _printed(rows)]
        return [Section("Can it be mended without a donor?", str(blocks[0]), blocks[1:])]

    def answers(self, findings: Findings) -> list[Answer]:
        """A study's first screen is full without it."""
        if findings.has(POLICIES) or not findings.has(EDITS):
            return []
        is_bundled = findings.has(PAIRS_SUMMARY) and PairsSummary.of(findings).is_bundled
        rows = findings.table(EDITS)
        whose = NOT_OURS if is_bundled else ""
        tested = f"each of the edits was tested on {rows.n.iloc[0]} episodes, at the 95% level."
        return [*_senses(rows, whose), Answer("Can it be mended?", _cured(rows), tested)]

    def summary(self, findings: Findings) -> list[str]:
        """Of a policy alone. The opening of Phase 6 has that of a pair."""
        is_alone = findings.has(EDITS) and not findings.has(PAIRS_SUMMARY)
        return [headline(findings.table(EDITS))] if is_alone else []
