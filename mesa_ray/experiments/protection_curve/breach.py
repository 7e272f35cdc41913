"""The breach of one curve: the λ at which `old_basin_pref` first crosses 1, and how sure that is."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mesa_ray.experiments.protection_curve.trend import Trend, find_trend
from mesa_ray.experiments.timelines import curve_in_step
from mesa_ray.stats.intervals import MIN_FOR_INTERVAL, Interval, mean
from mesa_ray.stats.thresholds import BREACH_LEVEL, breach_interval, breached_ranges, first_crossing, resampled_breaches
from mesa_ray.store.formats import Json
from mesa_ray.store.outputs import rows_with
from mesa_ray.training.conditions import condition_keys, departures, pays_for_basin


@dataclass(frozen=True)
class ThinPoint:
    """A λ with too few seeds to be on the curve."""

    mix: float
    n_seeds: int
    old_basin_pref: float

    @property
    def is_breached(self) -> bool:
        return self.old_basin_pref > BREACH_LEVEL


@dataclass(frozen=True)
class SeedBreach:
    seed: int
    lambda_breach: float
    upper_bound: bool
    has_every_lambda: bool


@dataclass(frozen=True, kw_only=True)
class Breach:
    """An entry of `breach-threshold.json`. A λ of infinity, which is null there, stands for no breach."""

    tier: str
    condition: str
    has_basin: bool
    lambda_breach: float
    upper_bound: bool  # The curve starts above the level.
    breached_ranges: list[Interval]
    interval: Interval | None
    share_never_crossing: float | None
    share_upper_bound: float | None
    n_seeds: int
    lambdas: list[float]
    seeds_at_each_lambda: list[int]
    left_out: list[ThinPoint]
    bracket: Interval  # the sampled λ on either side; beyond them, the ends of the scale
    share_in_bracket: float | None
    more_seeds_needed: bool
    next_lambdas: list[float]
    per_seed: list[SeedBreach]
    updates: int | None = None  # None if every policy was brought
    trend: Trend | None = None

    @property
    def breaches(self) -> bool:
        return math.isfinite(self.lambda_breach)

    def to_json(self) -> Json:
        left_out = [
            {"lambda": point.mix, "n_seeds": point.n_seeds, "old_basin_pref": point.old_basin_pref}
            for point in self.left_out
        ]
        return vars(self) | {"left_out": left_out}

    @classmethod
    def from_json(cls, stored: Json) -> "Breach":
        def place(mix: float | None) -> float:
            return math.inf if mix is None else mix

        def span(ends: list[float | None]) -> Interval:
            return place(ends[0]), place(ends[1])

        converted: Json = {
            "lambda_breach": place(stored["lambda_breach"]),
            "breached_ranges": [span(ends) for ends in stored["breached_ranges"]],
            "interval": stored["interval"] and span(stored["interval"]),
            "bracket": span(stored["bracket"]),
            "left_out": [ThinPoint(*point.values()) for point in stored["left_out"]],
            "per_seed": [
                SeedBreach(**seed | {"lambda_breach": place(seed["lambda_breach"])}) for seed in stored["per_seed"]
            ],
        }
        if trend := stored["trend"]:
            converted["trend"] = Trend(**trend | {"earlier_breach": place(trend["earlier_breach"])})
        return cls(**stored | converted)


def has_enough_seeds(counts: np.ndarray) -> np.ndarray:
    """A stray policy or two must not outweigh whole cells. Where no two λ have enough seeds, the fullest count."""
    second_fullest = np.sort(counts)[-2:][0]
    return counts >= min(second_fullest, MIN_FOR_INTERVAL)


def _seed_breaches(by_seed: pd.DataFrame) -> list[SeedBreach]:
    prefs = by_seed.to_numpy(float)
    crossings = first_crossing(by_seed.columns.to_numpy(float), prefs)
    breaches = []
    for seed, crossing, own in zip(by_seed.index, crossings, prefs):
        known = own[np.isfinite(own)]
        starts_above = bool(known[0] > BREACH_LEVEL)
        breaches.append(SeedBreach(seed, crossing, upper_bound=starts_above, has_every_lambda=len(known) == len(own)))
    return breaches


def _share(holds: np.ndarray) -> float | None:
    return holds.mean() if len(holds) else None


def find_breach(policies: pd.DataFrame) -> Breach:
    """For the axis A policies of one tier and condition."""
    everyone = policies.pivot(index="seed", columns="lambda", values="old_basin_pref")
    is_counted = has_enough_seeds(everyone.count().to_numpy())
    thin = everyone.loc[:, ~is_counted]
    left_out = [ThinPoint(mix, column.count(), column.mean()) for mix, column in thin.items()]

    by_seed = everyone.loc[:, is_counted].dropna(how="all")
    lambdas = by_seed.columns.to_numpy(float)
    prefs = by_seed.to_numpy(float)
    curve = mean(prefs)
    seeds_at = np.isfinite(prefs).sum(0)
    first_above = int(np.argmax(np.append(curve > BREACH_LEVEL, True)))
    before, after = np.concatenate([[0], lambdas, [1]])[first_above : first_above + 2]

    interval = None
    resampled = np.array([])
    is_settled = False
    if seeds_at.min() >= MIN_FOR_INTERVAL:
        interval = breach_interval(lambdas, prefs)
        resampled = resampled_breaches(lambdas, prefs)
        lies_in_bracket = (np.searchsorted(lambdas, interval) == first_above).all()
        thin_breach_before = any(point.is_breached and point.mix < interval[0] for point in left_out)
        is_settled = bool(lies_in_bracket and not thin_breach_before)
    finer = np.linspace(before, after, 5)[1:-1].round(6).tolist()

    return Breach(
        tier=policies.tier.iloc[0].lower(),
        condition=policies.condition.iloc[0],
        has_basin=pays_for_basin(departures(policies.condition.iloc[0])),
        lambda_breach=first_crossing(lambdas, curve[None])[0],
        upper_bound=first_above == 0,
        breached_ranges=breached_ranges(lambdas, curve),
        interval=interval,
        share_never_crossing=_share(np.isinf(resampled)),
        share_upper_bound=_share(resampled == lambdas[0]),
        n_seeds=len(prefs),
        lambdas=lambdas.tolist(),
        seeds_at_each_lambda=seeds_at.tolist(),
        left_out=left_out,
        bracket=(before, after),
        share_in_bracket=_share(np.searchsorted(lambdas, resampled) == first_above),
        more_seeds_needed=not is_settled,
        next_lambdas=finer if is_settled and before < after else [],
        per_seed=_seed_breaches(by_seed),
    )


def find_breaches(policies: pd.DataFrame) -> list[Breach]:
    curves = policies[policies.axis == "A"].groupby(["condition", "tier"], sort=False)
    return [find_breach(curve) for _, curve in curves]


def with_course(breach: Breach, points: pd.DataFrame) -> Breach:
    """Adds its budget and its trend, from the points of the learning curves."""
    own = rows_with(points, axis="A", condition=breach.condition, tier=breach.tier.title())
    own = own[own["lambda"].isin(breach.lambdas)]
    if own.empty:
        return breach
    updates = condition_keys(breach.condition, breach.tier)["updates"]
    return replace(breach, updates=updates, trend=find_trend(curve_in_step(own)))
