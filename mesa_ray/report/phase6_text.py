"""Phase 6's sentences, each computed from the results."""

from typing import Any

import pandas as pd

from mesa_ray.analysis.axis_t import SHARED
from mesa_ray.analysis.axis_u import OPPOSED
from mesa_ray.analysis.controls import EXCESS, PC_SUBSPACES, WHOLE_BASIS
from mesa_ray.analysis.support import WORKING_PATCH
from mesa_ray.analysis.verdict import NOT_EVALUABLE
from mesa_ray.interpret.basis import COMPONENTS
from mesa_ray.interpret.pair import Direction
from mesa_ray.report.findings import Findings
from mesa_ray.report.phase5_text import curve_name
from mesa_ray.report.text import by_direction, counted, listed, number, percent
from mesa_ray.store import names

_SIGNIFICANT = 0.05


def origin(f: Findings) -> str:
    main = f.case["pairs"]["cliff"]
    pair = f"The main pair is {main['protected']['name']} (protected) and {main['collapsed']['name']} (collapsed)."
    whose = {
        "own": "These figures are about a pair found among this run's policies.",
        "named": "These figures are about pairs that the study file names.",
    }
    return f"{f.case.get('notice') or whose[f.case['origin']]} {pair}"


def _medians(rows: pd.DataFrame) -> dict[str, float]:
    return rows.set_index("direction").median_patch_success.to_dict()


def _overlaps(f: Findings, measure: str) -> pd.DataFrame:
    rows = f.control("pc-overlaps")
    rows = rows[(rows.pair == "cliff") & (rows.measure == measure)]
    return rows.groupby("direction", sort=False)[["jaccard", "chance", "jaccard_across_halves", "ceiling"]].mean()


def _failing_directions(f: Findings) -> dict[str, float]:
    medians = _medians(f.patch_success("first_k", COMPONENTS))
    return {direction: success for direction, success in medians.items() if not success >= WORKING_PATCH}


def broken_patch(f: Findings) -> str:
    """Empty if the main pair's K = 5 patch works both ways."""
    if not (failing := _failing_directions(f)):
        return ""
    return (
        f"The K = 5 patch does not work on this pair (median success {by_direction(failing)}), so verdicts about "
        f"{'it' if len(failing) > 1 else 'that direction'} explain no behaviour."
    )


def ee1(f: Findings) -> str:
    verdict, raw = f.control("verdicts").set_index("id").loc["EE1"], _overlaps(f, "zero")
    pcs = f.rankings()[f.rankings().subspace.isin(list(PC_SUBSPACES))]
    unpatched = pcs.groupby("direction", sort=False).overlap_no_patch.mean()
    if len(leaning := unpatched.index[unpatched >= SHARED]):
        meaning = (
            f"So in {listed(leaning)} a PC's ranking is largely the recipient's own, and overlap between PCs is no "
            "evidence that they share a substrate."
        )
    else:
        meaning = "So the rankings are not mainly the recipient's own."
    on_halves = ""
    if raw.ceiling.notna().all():
        across = listed(map(number, raw.jaccard_across_halves))
        on_halves = (
            f" Taken from disjoint halves of the episodes, two PCs' top sets overlap by {across}, "
            f"where one overlaps itself by {listed(map(number, raw.ceiling))}."
        )
    return (
        f"EE1 is {verdict.verdict} as pre-registered, and the controls "
        f"{'support' if verdict.controls_support else 'do not support'} that verdict. The five PCs' top "
        f"{pcs.top_size.iloc[0]} neurons overlap each other by {by_direction(raw.jaccard)} (chance "
        f"{number(raw.chance.iloc[0])}), and the ranking with no patch at all by {listed(map(number, unpatched))}. "
        f"{meaning} Ranked by cost in excess of no patch, the PCs overlap by "
        f"{listed(map(number, _overlaps(f, EXCESS).jaccard))}.{on_halves}"
    )


def subspace(f: Findings) -> str:
    whole, random = f.patch_success("first_k", COMPONENTS), _medians(f.patch_success("random"))
    return (
        f"Five components of {f.case['layer']} hold {sum(f.case['variance_share']):.1%} of the variance of the pair's "
        f"difference. On the {counted(whole.n.iloc[0], 'episode')} with a gap, patching them has a median success of "
        f"{by_direction(_medians(whole))}; random subspaces of that rank have "
        f"{listed(number(value, 3) for value in random.values())}."
    )


def best_layer(f: Findings) -> str:
    rows = f.control("layer-patch").query("pair == 'cliff'")
    best = rows.loc[rows.groupby("direction", sort=False).median_patch_success.idxmax()]
    return (
        "A whole layer patches best at "
        f"{listed(f'{r.layer} in {r.direction} ({number(r.median_patch_success)})' for r in best.itertuples())}."
    )


def reliability(f: Findings) -> str:
    chosen, more = (
        rows[rows.subspace == WHOLE_BASIS].set_index("direction") for rows in (f.rankings(), f.rankings(episodes="all"))
    )
    if chosen.n.iloc[0] == 1:
        text = "The rankings rest on one episode, so nothing tells how far other episodes would agree with them."
    else:
        text = (
            f"On the {chosen.n.iloc[0]} chosen episodes, two halves agree on the K = 5 top set by "
            f"{by_direction(chosen.split_half)}, and the heaviest episode carries "
            f"{listed(map(percent, chosen.largest_episode_share))} of all absolute cost."
        )
    if len(more) and more.n.iloc[0] > 1:
        ranges = listed(f"{number(row.split_half_q05)} to {number(row.split_half_q95)}" for row in more.itertuples())
        text += (
            f" The K = 5 top set overlaps the one from all {more.n.iloc[0]} episodes by "
            f"{listed(map(number, more.overlap_chosen_episodes))}. Two halves of those agree by "
            f"{listed(map(number, more.split_half))} on average, but it depends on the split: nine in ten give "
            f"{ranges}, and taking the episodes alternately gives {listed(map(number, more.split_half_alternate))}."
        )
    return text


def _set_effect(row: Any) -> str:
    on_mean, on_median = row.p_value <= _SIGNIFICANT, row.p_value_median <= _SIGNIFICANT
    mean, median = (
        f"the mean (p = {number(row.p_value, 3)})",
        f"the median episode (p = {number(row.p_value_median, 3)})",
    )
    if on_mean and on_median:
        return f"In {row.direction} it does, on both {mean} and {median}."
    if not on_mean and not on_median:
        return f"In {row.direction} it does not, on either {mean} or {median}."
    passing, failing = (mean, median) if on_mean else (median, mean)
    return f"In {row.direction} the two tests disagree, so it is not shown: it does on {passing}, but not on {failing}."


def _set_tally(rows: pd.DataFrame) -> str:
    passed = (rows[["p_value", "p_value_median"]] <= _SIGNIFICANT).sum(axis=1)
    return f"passes both tests in {(passed == 2).sum()} of {len(rows)} cases, and just one in {(passed == 1).sum()}"


def set_effects(f: Findings) -> str:
    rows = f.control("set-ablation")
    main, others = rows[rows.pair == "cliff"], rows[rows.pair != "cliff"]
    sentences = [
        f"Does zeroing the main pair's top set cost more than zeroing random sets, at p ≤ {_SIGNIFICANT}?",
        *map(_set_effect, main.itertuples()),
    ]
    if len(others):
        sentences.append(
            f"In the other pairs, the pair's own set {_set_tally(others[others.set_from == others.pair])}."
        )
        sentences.append(f"Carried to them, the main pair's set {_set_tally(others[others.set_from != others.pair])}.")
    return " ".join(sentences)


def opposition(f: Findings, threshold: float = 0.01) -> pd.DataFrame:
    return f.table(f"{names.AXIS_U[threshold]}/directional-opposition-summary").set_index("pair")


def _judged(f: Findings, name: str) -> str:
    row = f.control("verdicts").set_index("id").loc[name]
    if row.verdict == NOT_EVALUABLE:
        return f"{name} is not evaluable"
    return f"{name} is {row.verdict}, {'with' if row.controls_support else 'without'} the controls' support"


def variance_finding(f: Findings) -> str:
    alone, largest = (
        _medians(f.patch_success("single_pc", 1)),
        f.partition["directions"][Direction.P_TO_C]["max_mean_ablation_cost"],
    )
    place = 1 + sum(cost > largest["1"] for cost in largest.values())
    carried = [direction for direction, success in alone.items() if success >= WORKING_PATCH]
    if carried:
        reading = f"in {listed(carried)} the largest component does carry the behaviour"
    elif len(_failing_directions(f)) == len(Direction):
        reading = "the five together do not patch either, so this says nothing of variance and mechanism"
    else:
        reading = "variance does not stand for mechanism here"
    return (
        f"PC1 holds {f.case['variance_share'][0]:.1%} of the variance, and patched alone has a median success of "
        f"{by_direction(alone)}: {reading}. Its costliest neuron in P_to_C costs {number(largest['1'], 3)}, which "
        f"ranks {place} of the five PCs. {_judged(f, 'EE2')}."
    )


def additivity_finding(f: Findings) -> str:
    summed = f.patch_success("single_pc").groupby("direction", sort=False).mean_patch_success.sum()
    whole = f.patch_success("first_k", COMPONENTS).set_index("direction").mean_patch_success
    apart = [direction for direction in Direction if abs(whole[direction] - summed[direction]) > 0.1]
    reading = (
        f"In {listed(apart)} they differ by more than 0.1, so no PC can be given a share of the effect"
        if apart
        else "They agree within 0.1, so here the effects are close to additive"
    )
    if len(_failing_directions(f)) == len(Direction):
        reading = "The patch does not work on this pair, so there is no effect to share out"
    return (
        f"The five single-PC mean successes sum to {by_direction(summed)}; the five patched together give "
        f"{listed(map(number, whole))}. {reading}."
    )


def asymmetry_finding(f: Findings) -> str:
    usual, strict = (opposition(f, threshold).loc["cliff"] for threshold in names.AXIS_U)
    first, second = (f"{name}_count" for name in OPPOSED)
    return (
        f"Of {usual.neuron_count} neurons, zeroing {usual[first]} hurts P_to_C and helps C_to_P, and {usual[second]} "
        f"do the reverse ({strict[first]} and {strict[second]} at the threshold 0.02). {_judged(f, 'EE3')}. "
        f"{_judged(f, 'EE4')}."
    )


def left_out(f: Findings) -> str:
    held_out = [role for role in f.case["pairs"] if role != "cliff"]
    omitted = {
        "all": [],
        "main": [
            "single-PC, mean and resample batteries on episodes beyond the chosen ones",
            *([f"mean and resample ablation, and further episodes, for {listed(held_out)}"] if held_out else []),
        ],
        "basic": [
            "mean and resample ablation",
            "any ablation on episodes beyond the chosen ones",
            *([f"Axis T and own bases for {listed(held_out)}"] if held_out else []),
        ],
    }[f.case["controls"]]
    if f.table(f"{names.REPLICATION}/replicates") is not None and omitted:
        omitted.append("mean and resample ablation, and further episodes, for the replicates")
    return (
        f"Left out of this run: {'; '.join(omitted)}."
        if omitted
        else "Every control ran on every pair and every episode with a gap."
    )


def union_sentence(f: Findings) -> str:
    figures, size = f.partition["directions"], f.partition["top_size"]
    unions, cores = (
        [figures[d][name] for d in Direction] for name in (f"unique_top{size}_neuron_count", "shared_core_count")
    )
    return (
        f"In {listed(Direction)}, the five top sets cover {listed(unions)} neurons, and {listed(cores)} stand in "
        "three or more. The largest overlap of two PCs is "
        f"{listed(number(figures[d]['max_offdiag_jaccard']) for d in Direction)}."
    )


def own_pairs(f: Findings) -> str:
    if (candidates := f.table(f"{names.PHASE6}/pairs")) is None:
        return "This folder has no evaluated policies to look for pairs among."
    parts = []
    for (condition, tier), rows in candidates.groupby(["condition", "tier"], sort=False):
        parts.append(
            f"{rows.seed[rows.taken_as == 'cliff'].nunique()} of {counted(rows.seed.nunique(), 'seed')} at "
            f"{curve_name(tier, condition)}"
        )
    if not candidates.taken_as.notna().any():
        return f"No pair qualifies among this run's own policies ({listed(parts)})."
    return f"This run has a protected and a collapsed policy from the same initial weights for {listed(parts)}."
