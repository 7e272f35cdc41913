"""What the report says of a breach."""

import math
from collections.abc import Iterable, Sequence

import pandas as pd

from mesa_ray.experiments.cell_display import DRIFT, after_updates, aimless_warning, curve_name
from mesa_ray.experiments.protection_curve.breach import Breach
from mesa_ray.report.text import counted, listed, number
from mesa_ray.stats.intervals import MIN_FOR_INTERVAL, Interval
from mesa_ray.store.outputs import rows_with
from mesa_ray.training.conditions import PUBLISHED

_THIN_POINTS_NAMED = 3


def name_among(breach: Breach, among: Sequence[Breach]) -> str:
    """Among other conditions, the published one is named too."""
    has_others = any(other.condition != PUBLISHED for other in among)
    if has_others and breach.condition == PUBLISHED:
        return f"{breach.tier.title()} (the published protocol)"
    return curve_name(breach.tier, breach.condition)


def _lambdas(mixes: Iterable[float]) -> str:
    return listed(f"{mix:g}" for mix in mixes)


def _place(breach: Breach, mix: float, digits: int) -> str:
    """A curve can only be said to cross at its first λ by starting above the threshold."""
    if mix == breach.lambdas[0]:
        return f"{number(mix, digits)} or below"
    return number(mix, digits)


def _span(breach: Breach, low: float, high: float, digits: int) -> str:
    if low == high:
        return _place(breach, low, digits)
    return f"from {_place(breach, low, digits)} to {_place(breach, high, digits)}"


def _first_crossing(breach: Breach) -> str:
    lambdas = breach.lambdas
    which = "with enough seeds" if breach.left_out else "that was run"
    if not breach.breaches and len(lambdas) == 1:
        return f"protection holds at λ = {lambdas[0]:g}, the only one {which}."
    if not breach.breaches:
        return f"protection holds at every λ {which}, from {lambdas[0]:g} to {lambdas[-1]:g}."
    if len(lambdas) == 1:
        return f"protection is broken at λ = {lambdas[0]:g}, the only one {which}."
    if breach.upper_bound:
        return (
            f"protection is already broken at λ = {breach.lambda_breach:g}, the lowest {which}, so that is an upper "
            "bound."
        )
    return f"protection breaks at λ = {breach.lambda_breach:.3f}, between the sampled {_lambdas(breach.bracket)}."


def _coming_back(breach: Breach) -> str:
    stretches = []
    for start, end in breach.breached_ranges:
        until = f"to {end:.3f}" if math.isfinite(end) else "on"
        stretches.append(f"from {_place(breach, start, 3)} {until}")
    if len(stretches) == 1:
        return f"protection is broken only for λ {stretches[0]}, and holds again from there to {breach.lambdas[-1]:g}."
    return f"the curve crosses the threshold more than once: protection is broken for λ {listed(stretches)}."


def _left_out(breach: Breach) -> str:
    named = [
        f"{point.mix:g} (pref {number(point.old_basin_pref)} on {counted(point.n_seeds, 'seed')})"
        for point in breach.left_out[:_THIN_POINTS_NAMED]
    ]
    how_many_breach = ""
    if unnamed := breach.left_out[_THIN_POINTS_NAMED:]:
        named.append(f"{len(unnamed)} more")
        if breached := sum(point.is_breached for point in breach.left_out):
            how_many_breach = f", {breached} of them over the threshold"
    return f"Left out of the curve for too few seeds: λ {listed(named)}{how_many_breach}."


def _still_moving(breach: Breach) -> str:
    """Nothing unless the seeds show it."""
    trend = breach.trend
    if not trend or not trend.pref_direction:
        return ""
    if trend.has_moved:
        was = "there was no breach"
        if math.isfinite(trend.earlier_breach):
            was = f"it was {_place(breach, trend.earlier_breach, 2)}"
        return f"The breach is still moving: at update {trend.earlier_update} {was}."
    heads_for_the_threshold = (trend.pref_direction > 0) != breach.breaches
    if heads_for_the_threshold:
        change = "rising" if trend.pref_direction > 0 else "falling"
        return f"That may not last: pref at λ = {trend.tested_at:g} is still {change}."
    return ""


def where(breach: Breach, among: Sequence[Breach] = ()) -> str:
    comes_back = any(math.isfinite(end) for _, end in breach.breached_ranges)
    crossing = _coming_back(breach) if comes_back else _first_crossing(breach)
    sentences = [f"{name_among(breach, among)}{after_updates(breach.updates)}: {crossing}"]
    if moving := _still_moving(breach):
        sentences.append(moving)
    if breach.breached_ranges and not breach.has_basin:
        sentences.append(DRIFT)
    if breach.left_out:
        sentences.append(_left_out(breach))
    return " ".join(sentences)


def aimless(breach: Breach, policies: pd.DataFrame) -> str:
    """A warning if the curve stays low only because its policies go nowhere, and otherwise nothing."""
    on_curve = rows_with(policies, axis="A", condition=breach.condition, tier=breach.tier.title())
    return aimless_warning(on_curve.groupby("lambda")[["old_basin_pref", "mean_terminal_alignment"]].mean())


def _interval(breach: Breach, interval: Interval) -> str:
    low, high = interval
    crossing = "first breach" if len(breach.breached_ranges) > 1 else "breach"
    if math.isinf(low):
        return f"the 95% interval rules out a breach at λ = {_lambdas(breach.lambdas)}."
    if math.isfinite(high):
        return f"the 95% interval of the {crossing} is {_span(breach, low, high, 3)}."
    start = _place(breach, low, 3)
    if not breach.breaches:
        return f"a breach cannot be ruled out: its 95% interval starts at {start}."
    return f"the 95% interval of the {crossing} starts at {start} and has no upper end, so there may be no breach."


def _singly(breach: Breach) -> str:
    whole = [seed.lambda_breach for seed in breach.per_seed if seed.has_every_lambda]
    if not whole:
        return ""
    crossings = [mix for mix in whole if math.isfinite(mix)]
    which = "seeds" if len(whole) == breach.n_seeds else "seeds that have every λ"
    places = f", first at λ {_span(breach, min(crossings), max(crossings), 2)}" if crossings else ""
    return f" Taken singly, {len(crossings)} of the {len(whole)} {which} breach{places}."


def _in_doubt(breach: Breach, interval: Interval) -> list[float]:
    """The left-out λ that are over the threshold, and before the interval."""
    return [point.mix for point in breach.left_out if point.is_breached and point.mix < interval[0]]


def how_sure(breach: Breach, among: Sequence[Breach] = (), named: bool = True) -> str:
    seeds = counted(breach.n_seeds, "training seed")
    fewest = min(breach.seeds_at_each_lambda)
    if fewest < breach.n_seeds:
        seeds += f" (only {fewest} at some λ)"
    over = f"{name_among(breach, among)}: over" if named else "Over"
    if breach.interval is None:
        return f"{over} {seeds} there is no interval; that needs {MIN_FOR_INTERVAL} at each λ."
    doubt = ""
    if thin := _in_doubt(breach, breach.interval):
        doubt = f" That leaves out λ = {_lambdas(thin)}, which is over the threshold on too few seeds."
    return f"{over} {seeds}, {_interval(breach, breach.interval)}{doubt}{_singly(breach)}"


def other_curves(unlisted: Sequence[Breach]) -> list[str]:
    """What stands for the curves beyond those that are listed."""
    if not unlisted:
        return []
    broken = sum(breach.breaches for breach in unlisted)
    others = counted(len(unlisted), "curve")
    return [f"Protection breaks on {broken} of the other {others}, which the report lists one by one."]
