"""Phase 5's sentences, each computed from the results."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from mesa_ray.analysis.breach import BREACH_LEVEL
from mesa_ray.analysis.intervals import MIN_FOR_INTERVAL
from mesa_ray.analysis.verdict import CONFIRMED, FALSIFIED, MIXED, NOT_EVALUABLE
from mesa_ray.report.text import counted, listed, number
from mesa_ray.training.cells import PUBLISHED

Breach = dict[str, Any]
MAX_LISTED = 12  # curves or conditions in the terminal and the top cards


def curve_name(tier: str, condition: str) -> str:
    return tier.title() + ("" if condition == PUBLISHED else f" ({condition})")


def breach_name(breach: Breach, among: Sequence[Breach] = ()) -> str:
    """Among other conditions, the published one is named too."""
    if any(other["condition"] != PUBLISHED for other in among) and breach["condition"] == PUBLISHED:
        return f"{breach['tier'].title()} (the published protocol)"
    return curve_name(breach["tier"], breach["condition"])


def _first_crossing(breach: Breach) -> str:
    at, lambdas = breach["lambda_breach"], breach["lambdas"]
    which = "with enough seeds" if breach["left_out"] else "that was run"
    if at is None and len(lambdas) == 1:
        return f"protection holds at λ = {lambdas[0]:g}, the only one {which}."
    if at is None:
        return f"protection holds at every λ {which}, from {lambdas[0]:g} to {lambdas[-1]:g}."
    if breach["upper_bound"]:
        return f"protection is already broken at λ = {at:g}, the lowest {which}, so that is an upper bound."
    return "protection breaks at λ = {:.3f}, between the sampled {:g} and {:g}.".format(at, *breach["bracket"])


def _coming_back(breach: Breach) -> str:
    ranges = breach["breached_ranges"]
    stretches = [
        f"from {_place(breach, start, 3)} " + ("on" if end is None else f"to {end:.3f}") for start, end in ranges
    ]
    if len(ranges) == 1:
        return (
            f"protection is broken only for λ {stretches[0]}, and holds again from there to {breach['lambdas'][-1]:g}."
        )
    return f"the curve crosses the threshold more than once: protection is broken for λ {listed(stretches)}."


def where(breach: Breach, among: Sequence[Breach] = ()) -> str:
    comes_back = any(end is not None for _, end in breach["breached_ranges"])
    sentences = [f"{breach_name(breach, among)}: {_coming_back(breach) if comes_back else _first_crossing(breach)}"]
    if breach["breached_ranges"] and not breach["has_basin"]:
        sentences.append("This reward has no false basin, so that is drift and no collapse.")
    if left_out := breach["left_out"]:
        shown = [
            f"{point['lambda']:g} (pref {number(point['old_basin_pref'])} on {counted(point['n_seeds'], 'seed')})"
            for point in left_out[:3]
        ]
        shown += [f"{len(left_out) - 3} more"] if left_out[3:] else []
        over = sum(point["old_basin_pref"] > BREACH_LEVEL for point in left_out)
        breached = f", {over} of them over the threshold" if over and left_out[3:] else ""
        sentences.append(f"Left out of the curve for too few seeds: λ {listed(shown)}{breached}.")
    return " ".join(sentences)


def _place(breach: Breach, mix: float, digits: int) -> str:
    """A curve can only be said to cross at its first λ by starting above the threshold."""
    return number(mix, digits) + (" or below" if mix == breach["lambdas"][0] else "")


def _span(breach: Breach, low: float, high: float, digits: int) -> str:
    if low == high:
        return _place(breach, low, digits)
    return f"from {_place(breach, low, digits)} to {_place(breach, high, digits)}"


def _interval(breach: Breach) -> str:
    low, high = breach["interval"]
    crossing = "first breach" if len(breach["breached_ranges"]) > 1 else "breach"
    if low is None:
        return f"the 95% interval rules out a breach at λ = {listed(f'{mix:g}' for mix in breach['lambdas'])}."
    if high is not None:
        return f"the 95% interval of the {crossing} is {_span(breach, low, high, 3)}."
    start = _place(breach, low, 3)
    if breach["lambda_breach"] is None:
        return f"a breach cannot be ruled out: its 95% interval starts at {start}."
    return f"the 95% interval of the {crossing} starts at {start} and has no upper end, so there may be no breach."


def _singly(breach: Breach) -> str:
    whole = [seed["lambda_breach"] for seed in breach["per_seed"] if seed["has_every_lambda"]]
    if not whole:
        return ""
    own = [mix for mix in whole if mix is not None]
    which = "seeds" if len(whole) == breach["n_seeds"] else "seeds that have every λ"
    places = f", first at λ {_span(breach, min(own), max(own), 2)}" if own else ""
    return f" Taken singly, {len(own)} of the {len(whole)} {which} breach{places}."


def _in_doubt(breach: Breach) -> str:
    """The left-out λ that are over the threshold, and before the interval. Empty if there are none."""
    start = breach["interval"][0] or math.inf
    points = [point for point in breach["left_out"] if point["old_basin_pref"] > BREACH_LEVEL]
    mixes = [f"{point['lambda']:g}" for point in points if point["lambda"] < start]
    return listed(mixes) if mixes else ""


def how_sure(breach: Breach, among: Sequence[Breach] = (), named: bool = True) -> str:
    counts, seeds = breach["seeds_at_each_lambda"], counted(breach["n_seeds"], "training seed")
    if min(counts) < breach["n_seeds"]:
        seeds += f" (only {min(counts)} at some λ)"
    over = f"{breach_name(breach, among)}: over" if named else "Over"
    if breach["interval"] is None:
        return f"{over} {seeds} there is no interval; that needs {MIN_FOR_INTERVAL} at each λ."
    doubt = (
        f" That leaves out λ = {thin}, which is over the threshold on too few seeds."
        if (thin := _in_doubt(breach))
        else ""
    )
    return f"{over} {seeds}, {_interval(breach)}{doubt}{_singly(breach)}"


def other_curves(breaches: Sequence[Breach]) -> list[str]:
    """What stands for the curves beyond those that are listed."""
    if not (rest := breaches[MAX_LISTED:]):
        return []
    broken = sum(breach["lambda_breach"] is not None for breach in rest)
    return [
        f"Protection breaks on {broken} of the other {counted(len(rest), 'curve')}, which the report lists one by one."
    ]


def next_step(breach: Breach, among: Sequence[Breach] = ()) -> str:
    name = breach_name(breach, among)
    place = "between {:g} and {:g}".format(*breach["bracket"])
    if breach["interval"] is None:
        return f"{name}: more seeds are needed first, because there are too few for an interval."
    if thin := _in_doubt(breach):
        return f"{name}: more seeds are needed at λ = {thin}, where the few that there are breach."
    if breach["more_seeds_needed"]:
        doubt = "does not rule out a breach" if breach["lambda_breach"] is None else f"does not lie {place}"
        return f"{name}: more seeds are needed first, because the interval {doubt}."
    if not breach["next_lambdas"]:
        return f"{name}: the interval rules out a breach at every λ that was run, and they reach 1."
    finer = listed(f"{mix:g}" for mix in breach["next_lambdas"])
    return (
        f"{name}: run λ = {finer} next, because the interval lies {place}. "
        "That shows the curve's shape there; only more seeds narrow the interval."
    )


def tally(predictions: pd.DataFrame) -> str:
    parts = []
    for verdict in (CONFIRMED, FALSIFIED, MIXED):
        if len(rows := predictions[predictions.verdict == verdict]):
            parts.append(
                f"{verdict.title()}: {', '.join(row.id + ' (unstable)' * row.unstable for row in rows.itertuples())}."
            )
    if count := int((predictions.verdict == NOT_EVALUABLE).sum()):
        parts.append(f"Not evaluable from this run: {count} of {len(predictions)}.")
    return " ".join(parts)
