"""Phase 5's sentences, each computed from the results."""

from typing import Any

import pandas as pd

from mesa_ray.analysis.intervals import MIN_FOR_INTERVAL
from mesa_ray.analysis.verdict import CONFIRMED, FALSIFIED, MIXED, NOT_EVALUABLE
from mesa_ray.report.text import counted, listed, number, percent
from mesa_ray.training.cells import PUBLISHED

Breach = dict[str, Any]


def curve_name(tier: str, condition: str) -> str:
    return tier.title() + ("" if condition == PUBLISHED else f" ({condition})")


def where(breach: Breach) -> str:
    name, at, lambdas = curve_name(breach["tier"], breach["condition"]), breach["lambda_breach"], breach["lambdas"]
    if at is None:
        return f"{name}: protection holds at every λ that was run, from {lambdas[0]:g} to {lambdas[-1]:g}."
    if breach["upper_bound"]:
        return (
            f"{name}: protection is already broken at λ = {at:g}, the lowest that was run, so that is an upper bound."
        )
    return (
        f"{name}: protection breaks at λ = {at:.3f}, between the sampled {breach['bracket'][0]:g} and "
        f"{breach['bracket'][1]:g}."
    )


def how_sure(breach: Breach, named: bool = True) -> str:
    counts, seeds = breach["seeds_at_each_lambda"], counted(breach["n_seeds"], "training seed")
    if min(counts) < breach["n_seeds"]:
        seeds += f" (only {min(counts)} at some λ)"
    over = f"{curve_name(breach['tier'], breach['condition'])}: over" if named else "Over"
    if breach["interval"] is None:
        return (
            f"{over} {seeds} there is no interval; that needs {MIN_FOR_INTERVAL} at the λ on each side of the breach."
        )

    def place(mix: float | None, digits: int) -> str:
        # A curve can only be said to cross at its first λ by starting above the threshold.
        return "no breach" if mix is None else number(mix, digits) + " or below" * (mix == breach["lambdas"][0])

    def span(low: float | None, high: float | None, digits: int) -> str:
        return place(low, digits) if low == high else f"from {place(low, digits)} to {place(high, digits)}"

    low, high = breach["interval"]
    interval = "" if low is None else f"the 95% interval is {span(low, high, 3)}, and "
    whole = [seed["lambda_breach"] for seed in breach["per_seed"] if seed["has_every_lambda"]]
    own = [mix for mix in whole if mix is not None]
    which = "seeds" if len(whole) == breach["n_seeds"] else "seeds that have every λ"
    singly = f" Taken singly, {len(own)} of the {len(whole)} {which} breach"
    singly += f", at λ {span(min(own), max(own), 2)}." if own else "."
    return (
        f"{over} {seeds}, {interval}{percent(breach['share_never_crossing'])} of resamples never "
        f"cross.{singly * bool(whole)}"
    )


def next_step(breach: Breach) -> str:
    name, share = curve_name(breach["tier"], breach["condition"]), breach["share_in_bracket"]
    place = (
        "between {:g} and {:g}".format(*breach["bracket"])
        if breach["lambda_breach"] is not None
        else "beyond the sampled λ"
    )
    if breach["more_seeds_needed"]:
        reason = (
            "there are too few to resample"
            if share is None
            else f"only {percent(share)} of resamples put the breach {place}"
        )
        return f"{name}: more seeds are needed first, because {reason}."
    if not breach["next_lambdas"]:
        return f"{name}: no further λ would help, because {percent(share)} of resamples show no breach up to λ = 1."
    return (
        f"{name}: run λ = {listed(f'{mix:g}' for mix in breach['next_lambdas'])} next; {percent(share)} of resamples "
        f"put the breach {place}."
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
