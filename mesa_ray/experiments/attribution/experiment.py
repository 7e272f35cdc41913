"""Do EE1 to EE4 hold once there are enough episodes for stable rankings?"""

import pandas as pd

from mesa_ray.experiments.attribution.jobs import (
    EPISODES_PER_JOB,
    STABLE_OVERLAP,
    attribute_episodes,
    confirm_top_neurons,
    least_stable_mean,
    measure_stability,
    round_sizes,
)
from mesa_ray.experiments.attribution.outputs import (
    CONFIRMED,
    FRESH_COSTS,
    FRESH_OVERLAPS,
    FRESH_RANKINGS,
    FRESH_VERDICTS,
)
from mesa_ray.experiments.attribution.tables import Attributions, keyed_costs, pair_name, patch_name
from mesa_ray.experiments.directions import aim, in_words
from mesa_ray.experiments.explain.shared import main_pair_name
from mesa_ray.experiments.neuron_ablation.jobs import (
    NO_PATCH,
    PC_SUBSPACES,
    WHOLE_BASIS,
    AblationJob,
    AblationKey,
    ablation_jobs,
    read_ablation,
    subspace_of,
)
from mesa_ray.experiments.published.in_words import CLAIMS, PREDICTIONS_HEADING
from mesa_ray.experiments.published.pair_rules import rules_in_words
from mesa_ray.interpret.pair import USUAL_MIN_GAP, Direction
from mesa_ray.pipeline.experiment import OnShadowField, PairExperiment, PairSize, Work
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.pipeline.pairs import Pairs, PairsSummary
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Section
from mesa_ray.stats.agreement import MIN_CORRELATION, MIN_OVERLAP
from mesa_ray.stats.costs import Costs
from mesa_ray.store.outputs import Contents, rows_with
from mesa_ray.worlds.seeds import RANKING_SEEDS

_HOW_TO_READ = (
    "Attribution estimates every neuron's ablation cost from one backward pass. A ranking is established if that "
    f"agrees with exact ablation (a correlation of {MIN_CORRELATION} or more in the median episode, and top sets that "
    f"overlap by {MIN_OVERLAP} or more), and if two halves of the episodes give top sets that overlap by "
    f"{STABLE_OVERLAP} or more."
)


def _subspaces(is_main: bool) -> list[str]:
    return [NO_PATCH, WHOLE_BASIS, *PC_SUBSPACES] if is_main else [NO_PATCH, WHOLE_BASIS]


def _is_wanted(pairs: Pairs) -> bool:
    return bool(pairs.testing_episodes) and (pairs.is_headline or pairs.pair_set.controls == "all")


def _min_gap(pairs: Pairs) -> float:
    """Among so many episodes, some with hardly a gap would decide every mean."""
    return pairs.pair_set.min_gap or USUAL_MIN_GAP


def _agreement(rankings: pd.DataFrame) -> str:
    good = rankings.agrees_with_exact.sum()
    episodes = text.counted(rankings.exact_episodes.iloc[0], "episode")
    return (
        f"Checked on {episodes}, attribution agrees with exact ablation for {good} of {len(rankings)} rankings "
        f"(median correlation {text.number(rankings.exact_correlation.median(), 3)}). Of those, "
        f"{rankings.established.sum()} also repeat on two halves of the episodes, and so count as established."
    )


def _stability(rankings: pd.DataFrame) -> str:
    main = rows_with(rankings, pair=Role.MAIN)
    overlap = main.split_half.mean()
    least = least_stable_mean(main)
    limit = ""
    if not least >= STABLE_OVERLAP:
        limit = f". That is the limit of episodes, and some patches' are still at {text.number(least)} on average"
    return (
        f"On {main.episodes.iloc[0]:,} fresh episodes, of which {main.n.iloc[0]:,} have a gap, two halves give the "
        f"main pair top sets that overlap by {text.number(overlap)} on average{limit}."
    )


def _tally(verdicts: pd.DataFrame) -> str:
    judged = verdicts[verdicts.finding != ""]
    sentences = []
    for is_established, opening in ((True, "Established"), (False, "Not established")):
        if names := [
            f"{row.id} is {row.verdict}" for row in rows_with(judged, established=is_established).itertuples()
        ]:
            sentences.append(f"{opening}: {', '.join(names)}.")
    return " ".join(sentences)


def _named_neurons(confirmed: pd.DataFrame) -> str:
    if confirmed.empty:
        return ""
    holding = confirmed[confirmed.confirmed]
    sentences = [
        f"Exact ablation on {confirmed.n.iloc[0]} test episodes confirms {len(holding)} of the {len(confirmed)} "
        "neurons that attribution ranks highest under the K = 5 patch."
    ]
    for direction, rows in holding.groupby("direction", sort=False):
        names = (f"neuron {row.neuron_idx} ({text.number(row.exact_cost, 3)})" for row in rows.itertuples())
        sentences.append(f"For the patch to {aim(str(direction))}, with their exact costs: {text.listed(names)}.")
    return " ".join(sentences)


def _printed_verdicts(findings: Findings) -> text.Markdown:
    rules = rules_in_words(PairsSummary.of(findings).width)
    rows = [
        {
            "id": row.id,
            "prediction": CLAIMS[row.id],
            "confirmed if": in_words(rules[row.id].confirmed_if),
            "as pre-registered": row.preregistered,
            "on fresh episodes": f"{row.verdict}: {row.finding}" if row.finding else row.verdict,
            "in excess of no patch": row.excess_verdict if row.finding else text.MISSING,
            "noise confirms it": text.percent(row.null_rate),
            "both halves give it": text.percent(row.halves_agree),
            "established": "yes" if row.established else f"no: {row.doubts}" if row.doubts else text.MISSING,
        }
        for row in findings.table(FRESH_VERDICTS).itertuples()
    ]
    return text.table(rows)


def _printed_rankings(rankings: pd.DataFrame) -> text.Markdown:
    rows = [
        {
            "pair": pair_name(row.pair),
            "patch": patch_name(row.subspace),
            "aim": aim(row.direction),
            "episodes with a gap": row.n,
            "split halves": text.number(row.split_half),
            "overlap with no patch": text.number(row.overlap_no_patch),
            "correlation with exact": text.number(row.exact_correlation, 3),
            "overlap with exact": text.number(row.exact_overlap),
            "established": "yes" if row.established else "no",
        }
        for row in rankings.itertuples()
    ]
    return text.table(rows)


class Attribution(OnShadowField, PairExperiment):
    name = "attribution"
    activity = "Attributing"
    outputs = (FRESH_VERDICTS, FRESH_RANKINGS, FRESH_COSTS, FRESH_OVERLAPS, CONFIRMED)

    def _episode_jobs(
        self, pairs: Pairs, role: Role, seeds: list[int], min_gap: float, earlier: Job | None = None
    ) -> list[Job]:
        subspaces = _subspaces(role == Role.MAIN)
        blocks = [seeds[start : start + EPISODES_PER_JOB] for start in range(0, len(seeds), EPISODES_PER_JOB)]
        return [
            self.job(
                attribute_episodes, pairs.sources[role], direction, block, pairs.basis, subspaces, min_gap, earlier
            )
            for block in blocks
            for direction in Direction
        ]

    def _fresh_jobs(self, pairs: Pairs, role: Role) -> list[Job]:
        """Every round's. Those of a round do nothing if the rounds before it were enough."""
        testing = set(pairs.testing_episodes)
        seeds = [seed for seed in RANKING_SEEDS if seed not in testing]
        jobs: list[Job] = []
        done = 0
        for size in round_sizes(len(testing)):
            stability = self.job(measure_stability, list(jobs)) if jobs else None
            jobs += self._episode_jobs(pairs, role, seeds[done:size], _min_gap(pairs), stability)
            done = size
        return jobs

    def _checking_jobs(self, pairs: Pairs, role: Role) -> list[Job]:
        return self._episode_jobs(pairs, role, pairs.chosen_episodes, min_gap=0)

    def _exact_jobs(self, pairs: Pairs) -> dict[AblationKey, list[AblationJob]]:
        """The published protocol has these too, so a study runs them once."""
        return {
            AblationKey(role, Role.MAIN, name): ablation_jobs(
                pair, subspace_of(pairs.basis, name), pairs.chosen_episodes
            )
            for role, pair in pairs.sources.items()
            for name in _subspaces(role == Role.MAIN)
        }

    def _confirming_job(self, pairs: Pairs) -> Job:
        fresh = self._fresh_jobs(pairs, Role.MAIN)
        return self.job(confirm_top_neurons, pairs.main, pairs.basis, fresh, pairs.testing_episodes, _min_gap(pairs))

    def jobs(self, subject: Pairs) -> list[Job]:
        if not _is_wanted(subject):
            return []
        jobs: list[Job] = []
        for role in subject.sources:
            jobs += self._fresh_jobs(subject, role) + self._checking_jobs(subject, role)
        for exact in self._exact_jobs(subject).values():
            jobs += exact
        return [*jobs, self._confirming_job(subject)]

    def forecast(self, size: PairSize) -> Work:
        if size.is_replicate and size.controls != "all":
            return Work()
        rankings = len(Direction) * len(_subspaces(size.is_main))
        runs_for_a_gradient = 3
        return Work(episodes=runs_for_a_gradient * rankings * round_sizes(size.fresh_episodes)[0])

    def tables(self, subject: Pairs) -> Contents:
        if not _is_wanted(subject):
            return {}
        exact = {key: Costs.of(read_ablation(subject.results, jobs)) for key, jobs in self._exact_jobs(subject).items()}
        checked = keyed_costs({role: subject.read(self._checking_jobs(subject, role)) for role in subject.sources})
        episodes = {role: subject.read(self._fresh_jobs(subject, role)) for role in subject.sources}
        attributions = Attributions(episodes, exact, checked)
        if attributions.costs.keys() != exact.keys():  # None of some pair's fresh episodes has a gap.
            return {}
        return {
            FRESH_VERDICTS: attributions.verdicts().reindex(columns=FRESH_VERDICTS.columns),
            FRESH_RANKINGS: attributions.rankings,
            FRESH_COSTS: attributions.neurons(),
            FRESH_OVERLAPS: attributions.pc_overlaps,
            CONFIRMED: subject.read([self._confirming_job(subject)]),
        }

    def sections(self, findings: Findings) -> list[Section]:
        rankings = findings.table(FRESH_RANKINGS)
        answer = f"In {main_pair_name(findings)}: {_tally(findings.table(FRESH_VERDICTS))}"
        details = [
            f"{_stability(rankings)} {_agreement(rankings)}",
            _printed_verdicts(findings),
            _named_neurons(findings.table(CONFIRMED)),
            text.joined(_HOW_TO_READ, " Each ranking's checks are in ", text.link(FRESH_RANKINGS), "."),
            _printed_rankings(rankings),
        ]
        return [
            Section("Do the published predictions hold on many episodes?", answer, details, within=PREDICTIONS_HEADING)
        ]

    def summary(self, findings: Findings) -> list[str]:
        if not findings.has(FRESH_VERDICTS):
            return []
        rankings = findings.table(FRESH_RANKINGS)
        whose = ", on the bundled policies" if PairsSummary.of(findings).is_bundled else ""
        tally = _tally(findings.table(FRESH_VERDICTS))
        or_more = " or more" if rankings.episodes.nunique() > 1 else ""
        line = (
            f"Phase 6 with {rankings.episodes.min():,} fresh episodes{or_more}{whose}. {tally} {_agreement(rankings)}"
        )
        return [line]
