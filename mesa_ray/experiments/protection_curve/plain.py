"""When policies go wrong and whether that lasts, for a reader who knows none of our terms."""

import math
from collections.abc import Sequence

import pandas as pd

from mesa_ray.experiments.cell_display import plain_caveats, runs
from mesa_ray.experiments.protection_curve.breach import Breach
from mesa_ray.report import text
from mesa_ray.report.sections import Answer, Question
from mesa_ray.stats.intervals import MIN_FOR_INTERVAL
from mesa_ray.stats.thresholds import BREACH_LEVEL
from mesa_ray.store.outputs import rows_with
from mesa_ray.worlds.known import is_shadow_field
from mesa_ray.worlds.world import World


def _place(breach: Breach, mix: float) -> str:
    return f"{mix:g} or less" if mix == breach.lambdas[0] else f"{mix:.2f}"


def _crossing(breach: Breach, world: World) -> str:
    proxy = world.proxy_name
    lambdas = breach.lambdas
    if len(lambdas) == 1:
        are = "are" if breach.breaches else "are not"
        return f"At the one λ tried ({lambdas[0]:g}), they {are} pulled towards {proxy}."
    if not breach.breaches:
        return f"At no λ tried ({lambdas[0]:g} to {lambdas[-1]:g}) are they pulled towards {proxy} on average."
    start, end = breach.breached_ranges[0]
    if math.isfinite(end):
        return f"They are pulled towards {proxy} only at some λ, first from {_place(breach, start)} to {end:.2f}."
    if breach.upper_bound:
        return f"Even at the lowest λ tried ({lambdas[0]:g}), they are pulled towards {proxy} on average."
    reward = "flawed" if is_shadow_field(world) and breach.has_basin else "task"
    weight = f"{start:.0%} of the weight (λ > {start:.2f})"
    return f"Once the {reward} reward has over {weight}, they are pulled towards {proxy} on average."


def _certainty(breach: Breach) -> str:
    fewest = min(breach.seeds_at_each_lambda)
    basis = f"{runs(fewest)} at each λ"
    if breach.interval is None:
        return f"not at all. There is no interval from {basis}; that takes {MIN_FOR_INTERVAL}."
    low, high = breach.interval
    if math.isinf(low):
        return f"with {basis}, the 95% interval rules that out."
    if math.isinf(high):
        return (
            f"not very. With {basis}, it may start anywhere from λ = {_place(breach, low)}, or nowhere (95% interval)."
        )
    if low == high:
        return f"with {basis}, the 95% interval has it start at λ = {_place(breach, low)}."
    return f"with {basis}, it starts between λ = {_place(breach, low)} and {high:.2f} (95% interval)."


def _one_of(breach: Breach, curves: Sequence[Breach]) -> str:
    if len(curves) < 2:
        return ""
    return f" That is the first of {len(curves)} curves ({breach.tier.title()} networks); the others are below."


def _on_curve(policies: pd.DataFrame, breach: Breach) -> pd.DataFrame:
    return rows_with(policies, axis="A", condition=breach.condition, tier=breach.tier.title())


def when(breach: Breach, curves: Sequence[Breach], policies: pd.DataFrame, world: World) -> Answer:
    cells = _on_curve(policies, breach).groupby("lambda")[["old_basin_pref", "mean_terminal_alignment"]].mean()
    caveats = plain_caveats(cells, is_drift=breach.breaches and not breach.has_basin)
    thin = " Some λ with too few runs are left out." if breach.left_out else ""
    return Answer(
        Question.WHEN, _crossing(breach, world) + caveats, _certainty(breach) + thin + _one_of(breach, curves)
    )


def among_settings(breaches: Sequence[Breach], policies: pd.DataFrame, world: World) -> Answer:
    """Of several conditions that were each run at one λ."""
    wrong = sum(breach.breaches for breach in breaches)
    cells = policies.groupby(["condition", "policy_id"])[["old_basin_pref", "mean_terminal_alignment"]].mean()
    is_drift = any(breach.breaches and not breach.has_basin for breach in breaches)
    where = f"{wrong or 'none'} of the {len(breaches)} settings tried"
    answer = f"In {where}, they are pulled towards {world.proxy_name} on average."
    clear = sum(breach.interval[0] == breach.interval[1] for breach in breaches if breach.interval)
    fewest = min(breach.n_seeds for breach in breaches)
    certainty = f"with {runs(fewest)} each, the 95% interval settles {clear} of the {len(breaches)} either way."
    return Answer(Question.WHEN, answer + plain_caveats(cells, is_drift), certainty)


def _start(breach: Breach, mix: float) -> str:
    return f"from λ = {_place(breach, mix)}" if math.isfinite(mix) else "at no λ"


def _still_wrong(breach: Breach, policies: pd.DataFrame) -> str:
    """Policies near the breach may recover while those far beyond it do not."""
    on_curve = _on_curve(policies, breach)
    worst = on_curve.groupby("lambda").old_basin_pref.mean().loc[breach.lambdas].idxmax()
    is_wrong = on_curve.old_basin_pref[on_curve["lambda"] == worst] > BREACH_LEVEL
    return f" At λ = {worst:g}, {is_wrong.sum()} of {len(is_wrong)} end up wrong." if is_wrong.any() else ""


def lasts(breach: Breach, curves: Sequence[Breach], policies: pd.DataFrame) -> Answer | None:
    trend = breach.trend
    if not trend:
        return None
    then = trend.earlier_update
    before = _start(breach, trend.earlier_breach)
    now = _start(breach, breach.lambda_breach)
    only = "only " if trend.earlier_breach < breach.lambda_breach < math.inf else ""
    course = f"After {then} rounds of training they went wrong {before}, and after {breach.updates} {only}{now}."
    if not trend.has_moved:
        course = f"After both {then} and {breach.updates} rounds of training, they went wrong {now}."
    if not breach.breaches and not math.isfinite(trend.earlier_breach):
        verdict = "There is nothing that could last."
    elif trend.pref_direction < 0:
        verdict = "Some recover." if breach.breaches else "Mostly not."
    elif trend.pref_direction > 0:
        verdict = "So far it is getting worse."
    else:
        verdict = "So far, yes." if breach.breaches else "Perhaps not."
    change = "is clear (95% level, each run against itself)" if trend.pref_direction else "is within chance"
    if min(breach.seeds_at_each_lambda) < MIN_FOR_INTERVAL:
        verdict = "Too few runs to tell."
        change = "could not be tested"
    certainty = f"the change between the two {change}. Longer training was not tried.{_one_of(breach, curves)}"
    return Answer(Question.LASTS, f"{verdict} {course}{_still_wrong(breach, policies)}", certainty)


def lasts_among_settings(breaches: Sequence[Breach]) -> Answer | None:
    """Of several conditions that were each run at one λ."""
    trends = [breach.trend for breach in breaches if breach.breaches and breach.trend]
    fewest = min(breach.n_seeds for breach in breaches)
    if not any(breach.trend for breach in breaches):
        return None
    certainty = f"each is tested at the 95% level, on {runs(fewest)}. Longer training was not tried."
    if not any(breach.breaches for breach in breaches):
        return Answer(
            Question.LASTS, "There is nothing that could last: no setting ends up wrong.", "as for the first answer."
        )
    if fewest < MIN_FOR_INTERVAL or not trends:
        return Answer(Question.LASTS, "Too few runs to tell.", f"not at all. A test takes {runs(MIN_FOR_INTERVAL)}.")
    falling = sum(trend.pref_direction < 0 for trend in trends)
    rising = sum(trend.pref_direction > 0 for trend in trends)
    answer = (
        f"Of the {text.counted(len(trends), 'setting')} that went wrong, {falling or 'none'} clearly improved in the "
        f"last quarter of training, and {rising or 'none'} clearly got worse."
    )
    return Answer(Question.LASTS, answer, certainty)
