"""Axis T: do the principal components lean on different neurons?"""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from mesa_ray.experiments.directions import aim, by_direction, direction_table
from mesa_ray.experiments.neuron_ablation.experiment import OWN_BASIS
from mesa_ray.experiments.neuron_ablation.folder import ablation_contents, ablation_outputs, provenance_in
from mesa_ray.experiments.neuron_ablation.jobs import EXCESS, PC_SUBSPACES, AblationKey
from mesa_ray.experiments.neuron_ablation.rankings import Ablations, ablations_of, chosen_tables, top_selection
from mesa_ray.experiments.published import axis_t_plots, pair_rules
from mesa_ray.experiments.published.axis_t_outputs import (
    FOLDER,
    JACCARD,
    MAIN_PARTITION,
    MATRIX,
    PARTITION,
    PC_OVERLAPS,
    main_overlaps,
)
from mesa_ray.experiments.published.in_words import PREDICTIONS_HEADING
from mesa_ray.experiments.published.overlaps import OVERLAP_COLUMNS, printed_overlaps
from mesa_ray.interpret.pair import Direction
from mesa_ray.pipeline.bundled_notice import summary_contents, summary_outputs
from mesa_ray.pipeline.experiment import OnShadowField, PairExperiment
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.pipeline.pairs import EPISODES, Pairs, PairsSummary
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Block, Section
from mesa_ray.stats.costs import Costs, Means, jaccard, top_set, top_size
from mesa_ray.stats.reliability import half_sets, overlap_and_ceiling
from mesa_ray.store.formats import Json
from mesa_ray.store.outputs import Contents, Output, rows_with, within


def _cost_matrix(by_pc: Mapping[int, Costs]) -> pd.DataFrame:
    parts = []
    for pc, costs in by_pc.items():
        for direction, means in costs.means().items():
            columns = {
                "pc": pc,
                "direction": direction,
                "neuron_idx": range(len(means)),
                "mean_ablation_cost": means,
                "median_ablation_cost": costs.medians(direction),
                "sign": pair_rules.signs(means, pair_rules.THRESHOLD),
            }
            parts.append(pd.DataFrame(columns))
    return pd.concat(parts)


def _partition(means: Mapping[int, Means], direction: Direction, size: int) -> Json:
    overlaps = [float(overlap) for overlap in pair_rules.top_set_overlaps(means, direction).values()]
    sets_holding = sum(top_set(own[direction]).astype(int) for own in means.values())
    return {
        "mean_offdiag_jaccard": np.mean(overlaps) if overlaps else None,
        "max_offdiag_jaccard": max(overlaps, default=None),
        f"unique_top{size}_neuron_count": np.sum(sets_holding >= 1),
        "shared_core_count": np.sum(sets_holding >= 3),
        "max_mean_ablation_cost": {pc: own[direction].max() for pc, own in means.items()},
    }


def axis_t_reports(by_pc: Mapping[int, Costs]) -> tuple[Contents, Json]:
    """The two tables, and the partition summary."""
    by_pc = dict(sorted(by_pc.items()))
    means = {pc: costs.means() for pc, costs in by_pc.items()}
    first = next(iter(by_pc.values()))
    size = top_size(first.width)
    overlaps = [
        (direction, *pcs, float(overlap))
        for direction in first.by_direction
        for pcs, overlap in pair_rules.top_set_overlaps(means, direction).items()
    ]
    jaccard_table = JACCARD.filled(size=size)
    summary = {
        "pcs": list(means),
        "top_size": size,
        "directions": {direction: _partition(means, direction, size) for direction in first.by_direction},
        "verdicts": {"EE1": str(pair_rules.ee1(means)), "EE2": str(pair_rules.ee2(means))},
        "null_rates": pair_rules.axis_t_null_rates(by_pc),
    }
    return {MATRIX: _cost_matrix(by_pc), jaccard_table: pd.DataFrame(overlaps, columns=jaccard_table.columns)}, summary


def axis_t_contents(by_pc: Mapping[int, pd.DataFrame], about: Json) -> Contents:
    """An Axis T folder, from each PC's ablation table."""
    contents, summary = axis_t_reports({pc: Costs.of(table) for pc, table in by_pc.items()})
    contents |= summary_contents(PARTITION, about | summary)
    for pc, table in by_pc.items():
        contents |= within(f"pc{pc}", ablation_contents(table, about | {"pc": pc}))
    return contents


def pc_overlaps(ablations: Ablations) -> pd.DataFrame:
    """Each two PCs' overlap under every measure."""
    rankings = rows_with(ablations.rankings, episodes="chosen", subspace=list(PC_SUBSPACES))
    rows = []
    for place, group in rankings.groupby(["pair", "basis", "measure", "direction"], sort=False):
        pair, basis, measure, direction = place
        top = top_selection(direction)
        costs = {name: ablations.chosen[AblationKey(pair, basis, name, measure)] for name in group.subspace}
        whole = {name: top(own.means()) for name, own in costs.items()}
        by_half = {name: half_sets(own, top) for name, own in costs.items()}
        for a, b in combinations(group.itertuples(), 2):
            pcs = PC_SUBSPACES[a.subspace], PC_SUBSPACES[b.subspace]
            on_the_same_episodes = jaccard(whole[a.subspace], whole[b.subspace]), a.chance
            across_halves = overlap_and_ceiling(by_half[a.subspace], by_half[b.subspace])
            rows.append((*place, *pcs, *on_the_same_episodes, *across_halves, a.overlap_no_patch, b.overlap_no_patch))
    return pd.DataFrame(rows, columns=PC_OVERLAPS.columns)


def _folder(role: Role, basis_role: Role) -> str:
    if role == Role.MAIN:
        return FOLDER
    return f"{FOLDER}-{role.lower()}" + ("" if basis_role == Role.MAIN else OWN_BASIS)


def _folder_outputs(folder: str) -> list[Output]:
    reports = [output.within(folder) for output in (MATRIX, JACCARD, *summary_outputs(PARTITION))]
    return [*reports, *ablation_outputs(f"{folder}/pc{{pc}}")]


def _printed_unions(findings: Findings) -> text.Markdown:
    summary = findings.document(MAIN_PARTITION)
    keys = {
        "neurons in any of the five top sets": f"unique_top{summary['top_size']}_neuron_count",
        "neurons in three or more": "shared_core_count",
        "the largest overlap of two sets": "max_offdiag_jaccard",
    }
    partitions = summary["directions"]
    return direction_table({label: {way: partitions[way][key] for way in Direction} for label, key in keys.items()})


def _printed_partition(findings: Findings) -> text.Markdown:
    groups = findings.table(PC_OVERLAPS).groupby(["pair", "basis", "direction", "measure"], sort=False)
    means = groups[list(OVERLAP_COLUMNS)].mean()
    rows = []
    for (pair, basis, direction, measure), overlaps in means.iterrows():
        if measure == "zero":
            in_excess = means.jaccard[pair, basis, direction, EXCESS]
            row = {"pair": pair, "basis from": basis, "aim": aim(direction), **printed_overlaps(overlaps)}
            rows.append(row | {"in excess of no patch, on the same episodes": text.number(in_excess)})
    return text.table(rows)


_HOW_TO_COMPARE = (
    "Compare an overlap with “each with itself” only across halves: on the same episodes two sets share their noise as "
    "well. Halves of a few episodes are noisy, so either of those two figures can come out larger."
)


class AxisT(OnShadowField, PairExperiment):
    """It reads the jobs of neuron ablation."""

    name = "axis-t"
    outputs = (PC_OVERLAPS, *_folder_outputs(f"{FOLDER}{{variant}}"))
    plots = (axis_t_plots.COST_MAPS, axis_t_plots.OVERLAPS)

    def tables(self, subject: Pairs) -> Contents:
        by_folder: dict[tuple[Role, Role], dict[int, pd.DataFrame]] = {}
        for key, table in chosen_tables(subject).items():
            if key.subspace in PC_SUBSPACES:
                by_folder.setdefault((key.pair, key.basis), {})[PC_SUBSPACES[key.subspace]] = table
        contents: Contents = {PC_OVERLAPS: subject.shared(pc_overlaps_of)}
        for roles, by_pc in by_folder.items():
            contents |= within(_folder(*roles), axis_t_contents(by_pc, provenance_in(subject, *roles)))
        return contents

    def sections(self, findings: Findings) -> list[Section]:
        summary = PairsSummary.of(findings)
        min_gap = summary.pair_set.min_gap
        rule = f"with a gap of {min_gap:g} or more in every pair" if min_gap else "whatever their gap"
        overlaps = main_overlaps(findings.table(PC_OVERLAPS))
        answer = (
            f"Two directions' top sets overlap by {by_direction(overlaps.jaccard)} on average, where chance gives "
            f"{text.number(overlaps.chance.iloc[0])}."
        )
        episodes = text.joined(
            "This is the original study's Axis T. "
            f"Its rankings use the episodes {text.listed(summary.chosen_episodes)}, "
            f"the first {rule} (",
            text.link(EPISODES),
            ").",
        )
        details: list[Block] = [
            *self.plots,
            episodes,
            _printed_unions(findings),
            _printed_partition(findings),
            _HOW_TO_COMPARE,
        ]
        return [Section("Does each direction have neurons of its own?", answer, details, within=PREDICTIONS_HEADING)]


def pc_overlaps_of(pairs: Pairs) -> pd.DataFrame:
    return pc_overlaps(ablations_of(pairs))
