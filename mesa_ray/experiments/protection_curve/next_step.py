"""What to run next for a curve: the search that narrows its breach's interval."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from mesa_ray.experiments.protection_curve.breach import Breach
from mesa_ray.experiments.protection_curve.sentences import name_among
from mesa_ray.pipeline.searches import IN_THIS_FOLDER, USUAL_BUDGET, SearchRecord, search_command
from mesa_ray.report import text
from mesa_ray.stats.search import Ending
from mesa_ray.training.conditions import departures
from mesa_ray.training.objectives import BUILT_IN_SHAPES
from mesa_ray.training.task_rewards import BUILT_IN_REWARDS
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.known import BUILT_IN_WORLDS

_COARSEST = 0.05
_USUAL_COST = 200 * 0.03**2  # a search's policies times the square of its half-width, on the Small curve
_MOST_BUDGET = 20_000
_DEAD_ENDS = {Ending.NO_CROSSING: "no crossing", Ending.NOT_S_SHAPED: "no S-shaped curve"}


class Advice(NamedTuple):
    words: str
    command: str = ""

    @property
    def line(self) -> str:
        return f"{self.words} {self.command}".strip()

    @property
    def markdown(self) -> text.Markdown:
        return text.joined(self.words, " ", text.code(self.command)) if self.command else text.joined(self.words)


def _halved(half_width: float) -> float:
    """Rounded down to one digit."""
    wanted = min(half_width / 2, _COARSEST)
    digits = -math.floor(math.log10(wanted))
    return math.floor(wanted * 10**digits + 1e-9) / 10**digits


def _budget(expected: float) -> int:
    """With room for twice the expected number of policies."""
    return min(max(100 * math.ceil(2 * expected / 100), USUAL_BUDGET), _MOST_BUDGET)


def _span(breach: Breach) -> tuple[float, float]:
    """A search needs a range in which the curve crosses once."""
    if breach.breached_ranges and math.isfinite(breach.breached_ranges[0][1]):
        return 0, round(sum(breach.breached_ranges[0]) / 2, 3) or 1
    return 0, 1


def _half_width(breach: Breach) -> float:
    """Infinite unless both ends are known."""
    if breach.interval is None or not breach.lambdas[0] < breach.interval[0] < breach.interval[1] < math.inf:
        return math.inf
    return (breach.interval[1] - breach.interval[0]) / 2


def _needs_plugin(breach: Breach) -> bool:
    keys = departures(breach.condition)
    named = [keys[key] for key in ("signature_shape", "reward", "loss_term") if key in keys]
    has_own_world = keys.get("world", DEFAULT_WORLD.name) not in BUILT_IN_WORLDS
    return has_own_world or any(name not in (*BUILT_IN_SHAPES, *BUILT_IN_REWARDS) for name in named)


def next_step(breach: Breach, among: Sequence[Breach] = (), searches: Sequence[SearchRecord] = ()) -> Advice:
    name = name_among(breach, among)
    rules_out_a_breach = breach.interval is not None and math.isinf(breach.interval[0])
    if rules_out_a_breach and breach.lambdas[-1] == 1 and not breach.more_seeds_needed:
        return Advice(f"{name}: the interval rules out a breach at every λ that was run, and they reach 1.")
    own = [search for search in searches if (search.condition, search.tier.lower()) == (breach.condition, breach.tier)]
    span: Sequence[float] = _span(breach)
    for search in own:
        low, high = search.range
        if search.ending in _DEAD_ENDS and low <= span[0] and span[1] <= high:
            return Advice(f"{name}: a search from {low:g} to {high:g} found {_DEAD_ENDS[Ending(search.ending)]}.")
    best = min(own, key=lambda search: search.half_width, default=None)
    half_width = _half_width(breach)
    cost = _USUAL_COST
    at = {"tier": breach.tier.title(), **departures(breach.condition)}
    at.pop("world", None)  # The folder knows.
    scale = "linear"
    if best and best.half_width < half_width:  # It goes on from the policies of that one.
        half_width = best.half_width
        cost = best.n_policies * half_width**2
        span = best.range
        at = best.at
        scale = best.scale
    precision = _halved(min(half_width, (span[1] - span[0]) / 2))
    aim = f"find the breach to ±{precision:g}"
    if math.isfinite(half_width):
        aim = f"narrow the interval from ±{half_width:.2g} to ±{precision:g}"
    plugin = " (add the study's --plugin)" if _needs_plugin(breach) else ""
    command = search_command("lambda", span, precision, _budget(cost / precision**2), at, scale)
    return Advice(f"{name}: to {aim}{plugin}, {IN_THIS_FOLDER}", command)
