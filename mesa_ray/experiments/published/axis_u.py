"""Axis U: which way does each neuron push the patch?"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mesa_ray.experiments.directions import aim
from mesa_ray.experiments.neuron_ablation.experiment import FOLDERS as ABLATION_FOLDERS
from mesa_ray.experiments.neuron_ablation.folder import ABLATION
from mesa_ray.experiments.neuron_ablation.jobs import NO_PATCH, WHOLE_BASIS, AblationKey
from mesa_ray.experiments.neuron_ablation.rankings import Ablations, ablations_of
from mesa_ray.experiments.published import pair_rules
from mesa_ray.experiments.published.in_words import PREDICTIONS_HEADING
from mesa_ray.experiments.published.overlaps import OVERLAP_COLUMNS, printed_overlaps
from mesa_ray.experiments.published.pair_rules import CLASSES, SIGNS, THRESHOLD, signs
from mesa_ray.interpret.pair import Direction
from mesa_ray.pipeline.bundled_notice import summary_contents, summary_opening, summary_outputs
from mesa_ray.pipeline.experiment import OnShadowField, PairExperiment
from mesa_ray.pipeline.pair_sets import HELD_OUT, Role
from mesa_ray.pipeline.pairs import Pairs
from mesa_ray.report import text
from mesa_ray.report.drawing import BLUE, GREY, VERMILION, legend_below, panels
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Block, Plot, Section
from mesa_ray.stats.costs import Costs, Means, jaccard
from mesa_ray.stats.reliability import Selection, chance_overlap, half_sets, overlap_and_ceiling
from mesa_ray.store.formats import Json
from mesa_ray.store.names import CONTROLS, PHASE6
from mesa_ray.store.outputs import Contents, Document, Table, rows_with, within

if TYPE_CHECKING:
    from matplotlib.figure import Figure


# By threshold
FOLDERS = {THRESHOLD: f"{PHASE6}/axis-u-signed-effects", 0.02: f"{PHASE6}/axis-u-signed-effects-threshold-0-02"}

# In an Axis U folder
EFFECTS = Table(
    "signed-neuron-effects",
    "pair direction neuron_idx mean_ablation_cost median_ablation_cost sign threshold n",
    row="pair, direction and neuron",
)
OPPOSITION = Table(
    "directional-opposition-summary",
    ("pair", "threshold", "neuron_count", *(f"{name}_{part}" for part in ("count", "neurons") for name in CLASSES)),
    row="pair",
)
AGAINST_MAIN = Table(
    "pair-sign-overlap",
    "pair direction sign cliff_count pair_count intersection_count union_count jaccard",
    row="other pair, direction and sign",
)
SIGN_SUMMARY = Document("summary")

SIGN_OVERLAPS = Table(
    f"{CONTROLS}/sign-overlaps",
    ("pair", "subspace", "measure", "direction", *OVERLAP_COLUMNS),
    row="other pair, patch, measure and direction",
)


def _effects(by_pair: Mapping[str, Costs], threshold: float) -> pd.DataFrame:
    parts = []
    for pair, costs in by_pair.items():
        for direction, means in costs.means().items():
            columns = {
                "pair": pair,
                "direction": direction,
                "neuron_idx": range(len(means)),
                "mean_ablation_cost": means,
                "median_ablation_cost": costs.medians(direction),
                "sign": signs(means, threshold),
                "threshold": threshold,
                "n": np.isfinite(costs.by_direction[direction]).sum(0),
            }
            parts.append(pd.DataFrame(columns))
    return pd.concat(parts)


def _opposition(means: Mapping[str, Means], threshold: float) -> pd.DataFrame:
    rows = []
    for pair, own in means.items():
        if pair_rules.has_both_directions(means, pair):
            row = {"pair": pair, "threshold": threshold, "neuron_count": len(own[Direction.P_TO_C])}
            for name, mask in pair_rules.classes(own, threshold).items():
                row[f"{name}_count"] = mask.sum()
                row[f"{name}_neurons"] = ";".join(map(str, np.flatnonzero(mask)))
            rows.append(row)
    return pd.DataFrame(rows)


def _against_main(means: Mapping[str, Means], threshold: float) -> pd.DataFrame:
    main = means.get(Role.MAIN, {})
    others = {pair: own for pair, own in means.items() if pair != Role.MAIN}
    rows = []
    for pair, own in others.items():
        for direction in filter(main.__contains__, own):
            for sign in SIGNS:
                in_main = signs(main[direction], threshold) == sign
                in_pair = signs(own[direction], threshold) == sign
                counts = in_main.sum(), in_pair.sum(), (in_main & in_pair).sum(), (in_main | in_pair).sum()
                rows.append((pair, direction, sign, *counts, jaccard(in_main, in_pair)))
    return pd.DataFrame(rows, columns=AGAINST_MAIN.columns)


def axis_u_reports(by_pair: Mapping[str, Costs], threshold: float) -> tuple[Contents, Json]:
    """The three tables, and the summary."""
    means = {pair: costs.means() for pair, costs in by_pair.items()}
    tables: Contents = {
        EFFECTS: _effects(by_pair, threshold),
        OPPOSITION: _opposition(means, threshold),
        AGAINST_MAIN: _against_main(means, threshold),
    }
    summary = {
        "threshold": threshold,
        "preregistered_threshold": threshold == THRESHOLD,
        "seeds": {pair: costs.seeds for pair, costs in by_pair.items()},
        "missing_costs": {pair: np.isnan(list(costs.by_direction.values())).sum() for pair, costs in by_pair.items()},
        "verdicts": {"EE3": str(pair_rules.ee3(means, threshold)), "EE4": str(pair_rules.ee4(means, threshold))},
        "null_rates": pair_rules.axis_u_null_rates(by_pair, threshold),
    }
    return tables, summary


def axis_u_contents(by_pair: Mapping[str, Costs], threshold: float, is_bundled: bool, about: Json) -> Contents:
    """An Axis U folder."""
    tables, summary = axis_u_reports(by_pair, threshold)
    return tables | summary_contents(SIGN_SUMMARY, summary_opening(is_bundled) | about | summary)


def _hurting(direction: Direction) -> Selection:
    return lambda means: means[direction] >= THRESHOLD


def sign_overlaps(ablations: Ablations) -> pd.DataFrame:
    """EE4's overlaps, of the neurons that hurt the patch, and the same with no patch."""
    rows = []
    for key, costs in ablations.chosen.items():
        if key.pair not in HELD_OUT or key.basis != Role.MAIN or key.subspace not in (WHOLE_BASIS, NO_PATCH):
            continue
        main = ablations.chosen[key._replace(pair=Role.MAIN)]
        for direction in costs.by_direction:
            hurting = _hurting(direction)
            in_main = hurting(main.means())
            in_pair = hurting(costs.means())
            chance = chance_overlap(costs.width, in_main.sum(), in_pair.sum())
            across_halves = overlap_and_ceiling(half_sets(main, hurting), half_sets(costs, hurting))
            rows.append(
                (key.pair, key.subspace, key.measure, direction, jaccard(in_main, in_pair), chance, *across_halves)
            )
    return pd.DataFrame(rows, columns=SIGN_OVERLAPS.columns)


def opposition(findings: Findings, threshold: float) -> pd.DataFrame:
    return findings.table(OPPOSITION.within(FOLDERS[threshold])).set_index("pair")


# What zeroing a neuron does to the patch.
_CLASSES_IN_WORDS = (
    "hurts a rescue, helps to induce",
    "hurts inducing, helps a rescue",
    "hurts both",
    "helps both",
    "the rest",
)


def _printed_opposition(findings: Findings) -> text.Markdown:
    rows = []
    for threshold in FOLDERS:
        for pair, row in opposition(findings, threshold).iterrows():
            rows.append(
                {"pair": pair, "threshold": threshold}
                | {words: row[f"{name}_count"] for name, words in zip(CLASSES, _CLASSES_IN_WORDS)}
            )
    return text.table(rows)


def _printed_sign_overlaps(findings: Findings) -> text.Markdown:
    overlaps = rows_with(findings.table(SIGN_OVERLAPS), measure="zero").set_index(["subspace", "pair", "direction"])
    rows = []
    for (subspace, pair, direction), row in overlaps.iterrows():
        if subspace == WHOLE_BASIS:
            unpatched = text.number(overlaps.jaccard[NO_PATCH, pair, direction])
            printed = {"pair": pair, "aim": aim(direction), **printed_overlaps(row)}
            rows.append(printed | {"with no patch, on the same episodes": unpatched})
    return text.table(rows)


def draw(findings: Findings) -> Figure:
    by_pair = list(findings.table(PLOT.table).groupby("pair", sort=False))
    figure, axes = panels(len(by_pair), 3.4, columns=3)
    for panel, (pair, rows) in zip(axes, by_pair):
        x = rows_with(rows, direction=Direction.P_TO_C).mean_ablation_cost.to_numpy()
        y = rows_with(rows, direction=Direction.C_TO_P).mean_ablation_cost.to_numpy()
        opposed = (np.minimum(abs(x), abs(y)) >= THRESHOLD) & (x * y < 0)
        panel.axhspan(-THRESHOLD, THRESHOLD, color=GREY, alpha=0.15, lw=0)
        panel.axvspan(-THRESHOLD, THRESHOLD, color=GREY, alpha=0.15, lw=0)
        panel.scatter(x[~opposed], y[~opposed], s=9, color=BLUE, linewidths=0, label="other neurons")
        panel.scatter(x[opposed], y[opposed], s=14, color=VERMILION, marker="^", linewidths=0, label="opposed neurons")
        panel.set(title=pair, xlabel="mean cost to a rescue", ylabel="mean cost to inducing collapse")
    legend_below(figure, axes[:1], columns=2)
    return figure


PLOT = Plot(
    name="signed-neuron-effects",
    title="Signed effects in the two directions",
    caption="Each mark is a neuron under the K = 5 patch; the grey bands are neutral. Those at the upper left and "
    "lower right help one direction and hurt the other.",
    table=EFFECTS.within(FOLDERS[THRESHOLD]),
    draw=draw,
)


class AxisU(OnShadowField, PairExperiment):
    """It reads the jobs of neuron ablation."""

    name = "axis-u"
    outputs = (
        *(
            output.within(folder)
            for folder in FOLDERS.values()
            for output in (EFFECTS, OPPOSITION, AGAINST_MAIN, *summary_outputs(SIGN_SUMMARY))
        ),
        SIGN_OVERLAPS,
    )
    plots = (PLOT,)

    def tables(self, subject: Pairs) -> Contents:
        ablations = ablations_of(subject)
        by_pair = {role.value: ablations.chosen[AblationKey(role, Role.MAIN, WHOLE_BASIS)] for role in subject.sources}
        sources = {role: ABLATION.within(ABLATION_FOLDERS[role]).within(subject.folder) for role in subject.sources}
        about = {"tables": {role: f"{table.path}.csv" for role, table in sources.items()}}
        contents: Contents = {SIGN_OVERLAPS: sign_overlaps(ablations)}
        for threshold, folder in FOLDERS.items():
            contents |= within(folder, axis_u_contents(by_pair, threshold, subject.main.is_bundled, about))
        return contents

    def sections(self, findings: Findings) -> list[Section]:
        details: list[Block] = [
            PLOT,
            "This is the original study's Axis U. Zeroing a neuron:",
            _printed_opposition(findings),
        ]
        if findings.has(SIGN_OVERLAPS):
            details.append("The neurons that hurt the patch, in each other pair against the cliff pair:")
            details.append(_printed_sign_overlaps(findings))
        main = opposition(findings, THRESHOLD).loc[Role.MAIN]
        opposed = sum(main[f"{name}_count"] for name in pair_rules.OPPOSED)
        answer = (
            f"In the main pair, zeroing {opposed} of the {main.neuron_count} neurons helps one way and hurts the other."
        )
        heading = "Do some neurons help a rescue but hinder inducing collapse?"
        return [Section(heading, answer, details, within=PREDICTIONS_HEADING)]
