"""How Phase 6 opens: what the explaining experiments found, first on the run's own pairs."""

from mesa_ray.experiments.cell_display import MAX_LISTED, conditions, curve_name, shows_every_condition, told_apart
from mesa_ray.experiments.explain import faithfulness, live_patch, without_donor
from mesa_ray.experiments.explain.shared import by_curve
from mesa_ray.experiments.explain.single_edits import EDITS
from mesa_ray.experiments.published.replication import REPLICATES
from mesa_ray.pipeline.bundled_notice import summary_contents, summary_opening, summary_outputs
from mesa_ray.pipeline.experiment import PairExperiment
from mesa_ray.pipeline.pairs import Pairs, PairsSummary
from mesa_ray.pipeline.population import POLICIES
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Block, Section
from mesa_ray.store.names import EXPLAINED
from mesa_ray.store.outputs import Contents, Document, rows_with
from mesa_ray.worlds.gradients import is_differentiable

SUMMARY = Document(f"{EXPLAINED}/summary")

_CURVES_IN_THE_TERMINAL = 2
_PAIRS_LISTED = 40
_NO_GRADIENT = (
    "This world has no gradient, so neurons are ranked by the exact effect of each one alone, and no steering vector "
    "is fitted."
)
_WORDS = (
    "A pair is a protected and a collapsed policy from the same initial weights. Its two gaps are in pref (how near "
    "{proxy} a policy ends) and in alignment (how near the goal). To rescue is to close half of both or more, "
    "on test episodes: others than those that were used to choose directions and to rank neurons."
)


def _own_pairs(findings: Findings) -> list[list[str]]:
    """For each condition and tier: whose pairs, and what each experiment found."""
    found = []
    for condition, tier, patches in by_curve(findings.table(live_patch.OWN_PATCHES)):
        half_gaps = rows_with(findings.table(faithfulness.OWN_HALF_GAPS), condition=condition, tier=tier)
        edits = rows_with(findings.table(without_donor.OWN_EDITS), condition=condition, tier=tier)
        pairs = text.counted(patches.name.nunique(), "pair")
        lines = [
            f"On this run's own {pairs} at {curve_name(tier, condition)}:",
            live_patch.pooled_headline(patches),
            faithfulness.pooled_headline(half_gaps),
            without_donor.pooled_headline(edits),
        ]
        found.append([line for line in lines if line])
    return found


def _listed_pairs(findings: Findings) -> list[Block]:
    """Which two policies each training seed's pair has."""
    pairs = findings.table(REPLICATES)
    if pairs.empty:
        return []
    labels = findings.table(POLICIES).set_index("training_slug").policy_label
    rows = [
        {
            "tier": curve_name(pair.tier, pair.condition),
            "seed": pair.seed,
            "protected": labels.get(pair.protected, pair.protected),
            "collapsed": labels.get(pair.collapsed, pair.collapsed),
        }
        for pair in pairs.head(_PAIRS_LISTED).itertuples()
    ]
    listed = f"The first {len(rows)} of this run's pairs" if len(pairs) > len(rows) else "This run's pairs"
    return [text.joined(f"{listed}, from ", text.link(REPLICATES), ":"), text.table(rows)]


def _policy_name(findings: Findings, slug: str) -> str:
    """A slug shows λ, but of a condition only a hash."""
    rows = rows_with(findings.table(POLICIES), training_slug=slug)
    if rows.empty or not shows_every_condition(findings):
        return slug
    return f"{told_apart(rows.condition.iloc[0], conditions(findings))}, seed {rows.seed.iloc[0]}"


def _main_pair(findings: Findings) -> list[str]:
    summary = PairsSummary.of(findings)
    main = summary.pair_set.main
    protected, collapsed = (_policy_name(findings, source.name) for source in (main.protected, main.collapsed))
    whose = "the bundled pair, which is not from this run" if summary.is_bundled else "the main pair"
    lines = [
        f"On {whose} ({protected}, protected, and {collapsed}, collapsed):",
        live_patch.headline(findings),
        faithfulness.headline(findings.table(faithfulness.HALF_GAP)),
        without_donor.headline(findings.table(EDITS)),
    ]
    return [line for line in lines if line]


def _compared(findings: Findings) -> str:
    twins = "a protected and a collapsed policy that started from the same weights"
    if own := findings.table(live_patch.OWN_PATCHES).name.nunique():
        return f"This run has {text.counted(own, 'pair')} of twins: {twins}."
    if PairsSummary.of(findings).is_bundled:
        return f"One bundled pair, which is not from this run: {twins}."
    return f"One pair: {twins}."


class Explanation(PairExperiment):
    name = "explanation"
    outputs = summary_outputs(SUMMARY)

    def tables(self, subject: Pairs) -> Contents:
        if not subject.testing_episodes:
            return {}
        episodes = {"choose_on": subject.pair_set.choose_on, "test_on": subject.pair_set.test_on}
        return summary_contents(SUMMARY, summary_opening(subject.main.is_bundled) | episodes)

    def has_results(self, findings: Findings) -> bool:
        return findings.has(SUMMARY) or findings.has(live_patch.OWN_PATCHES)

    def sections(self, findings: Findings) -> list[Section]:
        own = _own_pairs(findings)
        groups = own[:MAX_LISTED]
        if findings.has(SUMMARY):
            groups.append(_main_pair(findings))
        details = _listed_pairs(findings)
        for whose, *lines in groups:
            details += [text.bold(whose), text.bullets(lines)]
        if own[MAX_LISTED:]:
            details.append(f"The tables have {len(own) - MAX_LISTED} more conditions.")
        details.append(findings.worded(_WORDS))
        if not is_differentiable(findings.world):
            details.append(_NO_GRADIENT)
        answer = findings.lagging(self.stage) + _compared(findings)
        return [Section("Which policies are compared?", answer, details)]

    def summary(self, findings: Findings) -> list[str]:
        groups = _own_pairs(findings)
        if not groups and findings.has(SUMMARY):
            groups = [_main_pair(findings)]
        lines: list[str] = []
        for whose, first, *others in groups[:_CURVES_IN_THE_TERMINAL]:
            lines += [f"{whose} {first}", *others]
        if unlisted := len(groups[_CURVES_IN_THE_TERMINAL:]):
            lines.append(f"Phase 6 has the pairs of {text.counted(unlisted, 'more condition')}.")
        return lines
