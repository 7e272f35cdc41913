"""Neuron ablation as an experiment: its jobs, each pair's K = 5 folder, and how reliable the rankings are."""

from collections.abc import Sequence

from mesa_ray.experiments.directions import aim, direction_table
from mesa_ray.experiments.neuron_ablation.folder import ablation_contents, ablation_outputs, provenance_in
from mesa_ray.experiments.neuron_ablation.jobs import EXCESS, NO_PATCH, WHOLE_BASIS, jobs_by_ablation, planned_ablations
from mesa_ray.experiments.neuron_ablation.rankings import (
    EXCESS_COSTS,
    RANKINGS,
    ablations_of,
    chosen_tables,
    main_rankings,
)
from mesa_ray.experiments.published.in_words import PREDICTIONS_HEADING
from mesa_ray.interpret.basis import COMPONENTS
from mesa_ray.interpret.pair import Direction
from mesa_ray.pipeline.bundled_notice import summary_contents, summary_opening, summary_outputs
from mesa_ray.pipeline.experiment import OnShadowField, PairExperiment, PairSize, Work
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.pair_sets import HELD_OUT, Role
from mesa_ray.pipeline.pairs import Pairs
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Block, Section
from mesa_ray.store.outputs import Contents, Document, Output, rows_with, within

FOLDERS = {Role.MAIN: "phase6-v3-3-ablation/full", Role.J1: "phase6-v3-5/axis-n-j1", Role.J2: "phase6-v3-5/axis-n-j2"}
OWN_BASIS = "-own-basis"  # ends the name of a folder whose pair is not patched in the main pair's basis
BASES = "phase6-v3-1-validation/pca-basis"
_BASES_SUMMARY = Document(f"{BASES}/summary")


def reliability(findings: Findings) -> list[Block]:
    """The first is a sentence."""
    chosen = rows_with(main_rankings(findings), subspace=WHOLE_BASIS).set_index("direction")
    more = rows_with(main_rankings(findings, episodes="all"), subspace=WHOLE_BASIS).set_index("direction")
    if chosen.n.iloc[0] == 1:
        return ["The rankings rest on one episode, so nothing tells how far other episodes would agree with them."]
    answer = (
        f"Two halves of the {chosen.n.iloc[0]} chosen episodes give top sets that overlap by at most "
        f"{text.number(chosen.split_half.max())}, where 1 would be the same neurons."
    )
    rows = {
        "overlap of two halves of the chosen episodes": chosen.split_half,
        "the heaviest episode's share of all cost": chosen.largest_episode_share.map(text.percent),
    }
    if len(more) and more.n.iloc[0] > 1:
        rows |= {
            f"overlap with the top set from all {more.n.iloc[0]} episodes": more.overlap_chosen_episodes,
            "overlap of two halves of all of those, on average": more.split_half,
            "… in nine splits of ten": more.split_half_q05.map(text.number)
            + " to "
            + more.split_half_q95.map(text.number),
            "… taking the episodes alternately": more.split_half_alternate,
        }
    return [answer, "For the top set of the K = 5 patch:", direction_table(rows)]


def _printed_rankings(findings: Findings) -> text.Markdown:
    titles = {"mean": "mean ablation", "resample": "resample ablation", EXCESS: "excess ranking"}
    by_measure = {measure: main_rankings(findings, measure) for measure in titles}
    patch_names = {NO_PATCH: "none", WHOLE_BASIS: "K = 5"}
    rows = []
    for row in main_rankings(findings).sort_values("direction", ascending=False, kind="stable").itertuples():
        printed = {
            "aim": aim(row.direction),
            "patch": patch_names.get(row.subspace, row.subspace.upper()),
            "top cost": text.number(row.max_mean_cost, 3),
            "no patch": text.number(row.overlap_no_patch),
            "chance": text.number(row.chance),
            "split halves": text.number(row.split_half),
            "bootstrap": text.number(row.bootstrap),
        }
        for measure, others in by_measure.items():
            if len(others):
                twin = rows_with(others, subspace=row.subspace, direction=row.direction)
                printed[titles[measure]] = text.number(twin.overlap_zero.iloc[0]) if len(twin) else text.MISSING
        rows.append(printed)
    return text.table(rows)


class NeuronAblation(OnShadowField, PairExperiment):
    name = "neuron-ablation"
    activity = "Ablating"
    outputs = (
        RANKINGS,
        EXCESS_COSTS,
        Output(f"{BASES}/{{pair}}-pca-net{{details}}.npz"),
        *summary_outputs(_BASES_SUMMARY),
        *(output for folder in FOLDERS.values() for output in ablation_outputs(folder)),
        *(output for role in HELD_OUT for output in ablation_outputs(FOLDERS[role] + OWN_BASIS)),
    )

    def jobs(self, subject: Pairs) -> Sequence[Job]:
        return [job for jobs in jobs_by_ablation(subject).values() for job in jobs]

    def forecast(self, size: PairSize) -> Work:
        planned = planned_ablations(Role.MAIN if size.is_main else Role.J1, size.controls)
        everywhere = max(size.episodes_with_gap, size.episodes)
        episodes = sum(everywhere if runs_everywhere else size.episodes for runs_everywhere in planned.values())
        rows = len(Direction) * size.widths[size.layer] * episodes
        return Work(episodes=rows, rows=rows)

    def tables(self, subject: Pairs) -> Contents:
        ablations = ablations_of(subject)
        contents: Contents = {RANKINGS: ablations.rankings, EXCESS_COSTS: ablations.excess_costs()}
        contents |= summary_contents(_BASES_SUMMARY, summary_opening(subject.main.is_bundled))
        for key, table in chosen_tables(subject).items():
            if key.subspace == WHOLE_BASIS:
                basis = subject.widest_bases[key.basis].at_most(COMPONENTS)
                contents[Output(f"{BASES}/{basis.file_name(key.basis)}")] = basis.to_bytes()
                folder = FOLDERS[key.pair] + ("" if key.basis == Role.MAIN else OWN_BASIS)
                contents |= within(folder, ablation_contents(table, provenance_in(subject, key.pair, key.basis)))
        return contents

    def sections(self, findings: Findings) -> list[Section]:
        answer, *details = reliability(findings)
        how_to_read = text.joined(
            "Below, each of the main pair's top sets has its overlap with the set that each control gives. Only “split "
            "halves” compares different episodes (",
            text.link(RANKINGS),
            ").",
        )
        details += [how_to_read, _printed_rankings(findings)]
        return [
            Section("Would other episodes pick the same neurons?", str(answer), details, within=PREDICTIONS_HEADING)
        ]
