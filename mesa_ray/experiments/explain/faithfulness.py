"""Which neurons carry the collapse, and how many does it take?"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from mesa_ray.experiments.cell_display import curve_name
from mesa_ray.experiments.explain.curve import (
    ALL_LAYERS,
    CURVE,
    HANDFUL,
    RANDOM,
    RANDOM_SETS,
    RANKED,
    TOP,
    rank_neurons,
    scopes,
    size_for_half,
    trace_curve,
)
from mesa_ray.experiments.explain.plain import where_in_one_pair, where_in_own_pairs
from mesa_ray.experiments.explain.shared import (
    CLOSED_COLUMNS,
    HALF,
    NO_CLEAR_GAP,
    SCORE_NAMES,
    both_closed,
    by_curve,
    closed_cells,
    closed_text,
    first_curve,
    main_pair_name,
    over_replicates,
    spread,
    stacked,
)
from mesa_ray.pipeline.experiment import PairExperiment, PairSize, Work
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.pairs import Pairs, PairsSummary
from mesa_ray.report import text
from mesa_ray.report.drawing import BLUE, GREEN, GREY, MAX_PANELS, legend_below, panels
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Answer, Block, Plot, Section
from mesa_ray.store.names import EXPLAINED, REPLICATION
from mesa_ray.store.outputs import Contents, Table, rows_with

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BEATS_RANDOM = 1 / (1 + RANDOM_SETS)  # the p-value of a set that does better than every random one

HALF_GAP = Table(
    f"{EXPLAINED}/half-gap",
    (
        *("layer", "neurons", "neurons_for_half", *CLOSED_COLUMNS, "p_value", "beats_random", "is_best"),
        *("whole_closes", "split_half", "handful", "handful_closes"),
    ),
    row="layer, or all together",
)
OWN_CURVES = over_replicates(CURVE)
OWN_HALF_GAPS = over_replicates(HALF_GAP)
POOLED = Table(
    f"{REPLICATION}/half-gap-summary",
    """condition tier layer neurons n_pairs reach_half beat_random are_best least_for_half median_for_half
    most_for_half""",
    row="condition, tier and layer, or all together",
)


def _neuron_names(ranked: pd.DataFrame, count: int) -> str:
    top = ranked[ranked["rank"] <= count].sort_values(["neuron_layer", "neuron_idx"])
    return " ".join(f"{row.neuron_layer}[{row.neuron_idx}]" for row in top.itertuples())


def _best(half_gaps: pd.DataFrame) -> pd.Index:
    """The row that answers the question, if any reaches half.

    A handful comes first, then a set that beats random ones, a single layer, fewer neurons and an earlier layer.
    """
    reaching = half_gaps.dropna(subset="neurons_for_half")
    keys = {
        "is_spread": reaching.handful == "",
        "is_like_random": ~reaching.beats_random,
        "is_all": reaching.layer == ALL_LAYERS,
        "size": reaching.neurons_for_half,
    }
    return pd.DataFrame(keys).sort_values(list(keys), kind="stable").index[:1]


def half_gap(curves: pd.DataFrame, ranked: pd.DataFrame) -> pd.DataFrame:
    """The rows of HALF_GAP. Neurons are named only if they are few, and do better than every random set."""
    rows = []
    for scope, curve in curves.groupby("layer", sort=False):
        top = rows_with(curve, set=TOP)
        own = rows_with(ranked, layer=scope)
        row = {"layer": scope, "neurons": len(own), "beats_random": False, "handful": ""}
        row |= {"whole_closes": both_closed(top).iloc[-1], "split_half": own.split_half.iloc[0]}
        if size := size_for_half(curve):
            row |= {"neurons_for_half": size, **rows_with(top, k=size).iloc[0][list(CLOSED_COLUMNS)]}
            tested = top[top.p_value.notna()]
            row["p_value"] = tested.p_value.item()
            row["beats_random"] = tested.p_value.item() <= _BEATS_RANDOM
            if row["beats_random"] and tested.k.item() <= HANDFUL:
                row["handful"] = _neuron_names(own, tested.k.item())
                row["handful_closes"] = both_closed(tested).item()
        rows.append(row)
    table = pd.DataFrame(rows).reindex(columns=HALF_GAP.columns)
    table["is_best"] = table.index.isin(_best(table))
    return table.astype({"neurons_for_half": "Int64"})


def pooled_summary(own_half_gaps: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (condition, tier, layer), pairs in own_half_gaps.groupby(["condition", "tier", "layer"], sort=False):
        needed = pairs.neurons_for_half.astype(float)
        row = {
            "condition": condition,
            "tier": tier,
            "layer": layer,
            "neurons": pairs.neurons.iloc[0],
            "n_pairs": pairs.whole_closes.count(),
            "reach_half": needed.count(),
            "beat_random": pairs.beats_random.sum(),
            "are_best": pairs.is_best.sum(),
        }
        rows.append(
            row | dict(zip(["least_for_half", "median_for_half", "most_for_half"], needed.quantile([0, 0.5, 1])))
        )
    return pd.DataFrame(rows)


def _place(layer: str) -> str:
    return "all layers together" if layer == ALL_LAYERS else f"layer {layer}"


def headline(half_gaps: pd.DataFrame) -> str:
    """Of one pair. It is empty where the pair has no clear gap."""
    if half_gaps.whole_closes.isna().all():
        return ""
    if not half_gaps.is_best.any():
        return "No set of neurons closes half of both gaps, not even a whole layer."
    best = half_gaps[half_gaps.is_best].iloc[0]
    if best.handful:
        names = text.listed(best.handful.split())
        closed = text.number(best.handful_closes)
        return f"A handful of neurons carries it: patching only {names} closes {closed} of both gaps."
    needed = f"closing half of both gaps takes {best.neurons_for_half} of the {best.neurons} in {_place(best.layer)}"
    if not best.beats_random:
        return f"No particular neurons were found: {needed}, and some random sets of that size do as well."
    together = rows_with(half_gaps[~half_gaps.is_best], layer=ALL_LAYERS).dropna(subset="neurons_for_half")
    for row in together.itertuples():
        needed += f", or {row.neurons_for_half} of the {row.neurons} in all layers"
    return f"The collapse is spread out, and no handful of neurons was found to carry it: {needed}."


def pooled_headline(own_half_gaps: pd.DataFrame) -> str:
    """Of the pairs of one condition and tier."""
    pairs = own_half_gaps.name[own_half_gaps.whole_closes.notna()].nunique()
    best = own_half_gaps[own_half_gaps.is_best]
    if best.empty:
        return "No set of neurons closes half of both gaps in any of them." if pairs else ""
    layers = (
        f"of the {rows.neurons.iloc[0]} in {_place(str(layer))} for {text.counted(len(rows), 'pair')}"
        for layer, rows in best.groupby("layer", sort=False)
    )
    handfuls = (best.handful != "").sum()
    opening = f"A handful of neurons carries it in {handfuls} of {pairs}."
    if not handfuls:
        opening = "No handful of neurons was found to carry it in any of them."
    return (
        f"{opening} The number of neurons that closes half of both gaps is {spread(best.neurons_for_half, 0)}, "
        f"{text.listed(layers)}; they beat every random set in {best.beats_random.sum()} of {len(best)}."
    )


def _frame(panel: Axes, layer: str) -> None:
    for level in (0, HALF, 1):
        panel.axhline(level, color=GREY, lw=0.6, ls=":")
    panel.set_xscale("log", base=2)
    panel.xaxis.set_major_formatter("{x:g}")
    panel.set(title=_place(layer), xlabel="neurons patched")


def draw(findings: Findings) -> Figure:
    curves = list(findings.table(CURVE).groupby("layer", sort=False))[-MAX_PANELS:]
    figure, axes = panels(len(curves), 2.5, columns=3, sharey=True)
    for panel, (layer, curve) in zip(axes, curves):
        top = rows_with(curve, set=TOP)
        random = rows_with(curve, set=RANDOM)
        for (name, score), colour in zip(SCORE_NAMES.items(), (BLUE, GREEN)):
            panel.plot(top.k, top[name], color=colour, label=f"{score}: top neurons")
            panel.fill_between(top.k, top[f"{name}_ci_low"], top[f"{name}_ci_high"], color=colour, alpha=0.15, lw=0)
            panel.plot(random.k, random[name], color=colour, ls="--", lw=1, label=f"{score}: random ones")
        _frame(panel, str(layer))
    for panel in axes[::3]:
        panel.set_ylabel("share of the gap closed")
    legend_below(figure, axes, columns=4)
    return figure


def draw_own(findings: Findings) -> Figure:
    condition, tier, rows = next(by_curve(findings.table(OWN_CURVES)))
    curves = list(rows.groupby("layer", sort=False))[-MAX_PANELS:]
    figure, axes = panels(len(curves), 2.7, columns=3, sharey=True)
    styles = {TOP: (BLUE, "-", "top neurons"), RANDOM: (GREY, "--", "random ones")}
    for panel, (layer, own) in zip(axes, curves):
        for (_, kind), line in own.groupby(["name", "set"]):
            colour, dashes, label = styles[kind]
            label = f"{label}, a {curve_name(tier, condition)} pair"
            panel.plot(line.k, both_closed(line), color=colour, ls=dashes, lw=0.8, alpha=0.7, label=label)
        _frame(panel, str(layer))
    for panel in axes[::3]:
        panel.set_ylabel("share of both gaps closed")
    legend_below(figure, axes, columns=2)
    return figure


PLOT = Plot(
    name="faithfulness",
    title="How many neurons a rescue takes",
    caption="The collapsed policy is given the protected one's values, live, in its top neurons or in as many random "
    "ones. A curve that rises early means that few neurons carry the collapse. Bands are 95% intervals.",
    table=CURVE,
    draw=draw,
    words="net.1, gaps, patch",
)
OWN_PLOT = Plot(
    name="faithfulness-own-pairs",
    title="How many neurons a rescue takes, in this run's own pairs",
    caption="A line for each pair. The collapsed policy is given the protected one's values in its most important "
    "neurons, or in as many random ones. A line that rose early would mean that few neurons carry the collapse.",
    table=OWN_CURVES,
    draw=draw_own,
    words="net.1, gaps, patch",
)


def _printed_row(row: text.Row) -> text.Row:
    reaches = pd.notna(row["neurons_for_half"])
    return {
        "layer": row["layer"],
        "neurons for half": f"{row['neurons_for_half']} of {row['neurons']}" if reaches else "not reached",
        **closed_cells(row),
        "p against random sets": text.number(row["p_value"], 3),
        "all of them close": text.number(row["whole_closes"]),
        "two halves' top sets overlap": text.number(row["split_half"]),
    }


def _printed_pooled_row(row: text.Row) -> text.Row:
    least, median, most = (f"{row[f'{which}_for_half']:g}" for which in ("least", "median", "most"))
    return {
        "tier": curve_name(row["tier"], row["condition"]),
        "layer": row["layer"],
        "pairs that reach half": f"{row['reach_half']} of {row['n_pairs']}",
        "neurons for half": f"{median} ({least} to {most}) of {row['neurons']}" if row["reach_half"] else text.MISSING,
        "beat every random set": row["beat_random"],
        "pairs for which it is the best layer": row["are_best"],
    }


def _answer(half_gaps: pd.DataFrame) -> str:
    answer = headline(half_gaps) or NO_CLEAR_GAP
    for best in half_gaps[half_gaps.is_best].to_dict("records"):
        top = f"the top {best['neurons_for_half']} of {_place(best['layer'])}"
        answer += f" Patched exactly, on episodes that did not rank them, {top} close {closed_text(best)}."
    return answer


class Faithfulness(PairExperiment):
    name = "faithfulness"
    activity = "Explaining"
    outputs = (CURVE, RANKED, HALF_GAP)
    pooled_outputs = (OWN_CURVES, OWN_HALF_GAPS, POOLED)
    plots = (PLOT, OWN_PLOT)

    def ranking_job(self, pairs: Pairs, scope: str) -> Job:
        return self.job(rank_neurons, pairs.main, scope, pairs.choosing_episodes)

    def jobs(self, subject: Pairs) -> list[Job]:
        if not subject.testing_episodes:
            return []
        rankings = [self.ranking_job(subject, scope) for scope in scopes(subject.layer_names)]
        return [self.job(trace_curve, subject.main, ranked, subject.testing_episodes) for ranked in rankings]

    def forecast(self, size: PairSize) -> Work:
        runs_of_a_layer = 100  # The donor's and the backward passes count too.
        return Work(episodes=size.explained_episodes * (len(size.widths) + 1) * runs_of_a_layer)

    def tables(self, subject: Pairs) -> Contents:
        if not subject.testing_episodes:
            return {}
        jobs = self.jobs(subject)
        curves = subject.read(jobs)
        ranked = pd.concat(subject.read(job.needs).sort_values("rank") for job in jobs)
        return {CURVE: curves, RANKED: ranked, HALF_GAP: half_gap(curves, ranked)}

    def pooled_tables(self, replicates: Sequence[Findings]) -> Contents:
        half_gaps = stacked(replicates, HALF_GAP)
        return {OWN_CURVES: stacked(replicates, CURVE), OWN_HALF_GAPS: half_gaps, POOLED: pooled_summary(half_gaps)}

    def has_results(self, findings: Findings) -> bool:
        return findings.has(CURVE) or findings.has(OWN_CURVES)

    def sections(self, findings: Findings) -> list[Section]:
        details: list[Block] = []
        if findings.has(POOLED):
            pooled = text.table(list(map(_printed_pooled_row, findings.table(POOLED).to_dict("records"))))
            details += [OWN_PLOT, pooled_headline(first_curve(findings.table(OWN_HALF_GAPS))), pooled]
        if findings.has(CURVE):
            half_gaps = findings.table(HALF_GAP)
            details.append(f"In {main_pair_name(findings)}: {_answer(half_gaps)}")
            if half_gaps.whole_closes.notna().any():
                details += [PLOT, text.table([_printed_row(row) for row in half_gaps.to_dict("records")])]
        answer = "".join(answer.text for answer in self.answers(findings))
        return [Section("Which neurons carry it?", answer, details)]

    def answers(self, findings: Findings) -> list[Answer]:
        if findings.has(OWN_HALF_GAPS) and (own := where_in_own_pairs(first_curve(findings.table(OWN_HALF_GAPS)))):
            return [own]
        if not findings.has(HALF_GAP):
            return []
        episodes = findings.table(CURVE).n.iloc[0]
        return [where_in_one_pair(findings.table(HALF_GAP), episodes, PairsSummary.of(findings).is_bundled)]
