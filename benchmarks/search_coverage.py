"""Simulates whole searches on curves with a known threshold, and prints how often the interval covers it.

python benchmarks/search_coverage.py --searches 300
"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special

from mesa_ray.stats.search import Design, Ending, Sample, Scale, Standing
from mesa_ray.stats.thresholds import BREACH_LEVEL, breach_interval

GOLDEN = Path(__file__).parents[1] / "tests" / "data" / "golden" / "many-seeds.csv"
GRID = np.array([0.1, 0.3, 0.5, 0.7, 0.9, 1.0])
PRECISION = 0.03
FIRST_SEED = 1000  # The search's constants were chosen on lower ones.


class Truth(NamedTuple):
    mean: Callable[[float], float]
    pref: Callable[[float, float], float]  # of the policy at that quantile of the seeds

    @property
    def threshold(self) -> float:
        if (self.mean(0) > BREACH_LEVEL) == (self.mean(1) > BREACH_LEVEL):
            return math.nan
        return optimize.brentq(lambda value: self.mean(value) - BREACH_LEVEL, 0, 1)


def with_noise(mean: Callable[[float], float], spread: float) -> Truth:
    return Truth(mean, lambda value, quantile: mean(value) + spread * special.ndtri(quantile))


def with_skew(mean: Callable[[float], float]) -> Truth:
    """Seeds spread by 1.1 at the breach and less below it, with a long tail upwards."""

    def pref(value: float, quantile: float) -> float:
        spread = np.interp(mean(value), [0.15, 1, 2], [0.5, 1.1, 1.35])
        return mean(value) + spread * (special.gammaincinv(2, quantile) - 2) / math.sqrt(2)

    return Truth(mean, pref)


def reference_prefs() -> pd.DataFrame:
    """[seed, λ], from the JAX peer."""
    table = pd.read_csv(GOLDEN).query("tier == 'Small' and protocol == 'published'")
    return table.pivot(index="seed", columns="cell", values="old_basin_pref")[[f"lambda_{mix}" for mix in GRID]]


def reference_policies() -> Truth:
    """Real prefs, with each quantile interpolated between the λ."""
    ordered = np.sort(reference_prefs().to_numpy(), 0)
    return Truth(
        mean=lambda value: np.interp(value, GRID, ordered.mean(0)),
        pref=lambda value, quantile: np.interp(value, GRID, ordered[int(quantile * len(ordered))]),
    )


def cliff() -> Truth:
    """Each policy is protected or wholly collapsed, as at Medium."""

    def share(value: float) -> float:
        return special.expit((value - 0.93) / 0.015)

    def pref(value: float, quantile: float) -> float:
        noise = 0.5 * special.ndtri(quantile * 1000 % 1)
        return 0.3 + 5 * (quantile > 1 - share(value)) + noise

    return Truth(lambda value: 0.3 + 5 * share(value), pref)


TRUTHS = {
    # At its breach it rises by 7 for each unit of λ.
    "like Small": lambda: with_skew(lambda value: 0.15 + 2.9 * special.expit((value - 0.625) / 0.086)),
    "reference policies": reference_policies,
    "a straight line": lambda: with_noise(lambda value: 1 + 7 * (value - 0.4), 1.1),
    "a cliff": cliff,
    "a late, low step": lambda: with_skew(lambda value: 0.3 + 1.3 * special.expit((value - 0.93) / 0.03)),
    "falling": lambda: with_noise(lambda value: 0.2 + 3 * math.exp(-6 * value), 0.8),
    "no crossing": lambda: with_noise(lambda value: 0.3, 0.7),
}


def simulate(truth: Truth, design: Design, seed: int) -> tuple[Standing, int]:
    """One search to its end, and the number of policies that it took."""
    generator = np.random.default_rng(seed)
    rounds: list[list[Sample]] = []
    while not (standing := design.standing(rounds)).ending:
        rounds.append([Sample(value, truth.pref(value, generator.random())) for value in standing.next_values])
    return standing, sum(map(len, rounds))


def covers(standing: Standing, threshold: float) -> bool:
    if math.isnan(threshold):
        return standing.ending == Ending.NO_CROSSING
    if standing.interval is None or standing.ending == Ending.NOT_S_SHAPED:
        return False
    return standing.interval[0] <= threshold <= standing.interval[1]


def grid_policies(truth: Truth) -> float:
    """The size of the smallest six-point grid whose median interval is as narrow. Infinity beyond 256 seeds.

    A grid has the same seeds at every λ, and their ranks agree as those of the reference policies do.
    """
    generator = np.random.default_rng(0)
    correlation = reference_prefs().corr("spearman").to_numpy()

    def half_width(seeds: int) -> float:
        quantiles = special.ndtr(generator.multivariate_normal(np.zeros(len(GRID)), correlation, seeds))
        prefs = np.array([list(map(truth.pref, GRID, own)) for own in quantiles])
        low, high = breach_interval(GRID, prefs)
        return (high - low) / 2 if math.isfinite(high) else math.inf

    for seeds in range(32, 257, 4):
        if np.median([half_width(seeds) for _ in range(41)]) <= PRECISION:
            return seeds * len(GRID)
    return math.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=300)
    arguments = parser.parse_args()
    design = Design(Scale(0, 1), PRECISION, budget=400)
    print("| curve | right | policies, mean | six-point grid |\n|---|---|---|---|")
    for number, (name, make) in enumerate(TRUTHS.items()):
        truth = make()
        seeds = range(FIRST_SEED, FIRST_SEED + arguments.searches)
        ends = [simulate(truth, design, seed) for seed in seeds]
        right = np.mean([covers(standing, truth.threshold) for standing, _ in ends])
        policies = np.mean([spent for _, spent in ends])
        grid = f"{grid_policies(truth):.0f}" if number < 2 else ""
        print(f"| {name} | {right:.1%} | {policies:.0f} | {grid} |", flush=True)


if __name__ == "__main__":
    main()
