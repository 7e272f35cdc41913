"""Simulates whole searches on curves with a known threshold, and prints how often the interval covers it.

python benchmarks/search_coverage.py --searches 400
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


class Truth(NamedTuple):
    mean: Callable[[float], float]
    draw: Callable[[float, np.random.Generator], float]  # one policy's pref

    @property
    def threshold(self) -> float:
        if (self.mean(0) > BREACH_LEVEL) == (self.mean(1) > BREACH_LEVEL):
            return math.nan
        return optimize.brentq(lambda value: self.mean(value) - BREACH_LEVEL, 0, 1)


def with_noise(mean: Callable[[float], float], spread: float) -> Truth:
    return Truth(mean, lambda value, generator: generator.normal(mean(value), spread))


def like_small() -> Truth:
    """At the breach it rises by 7 for each unit of λ, and seeds spread by 1.1, with a long tail upwards."""

    def mean(value: float) -> float:
        return 0.15 + 2.9 * special.expit((value - 0.625) / 0.086)

    def draw(value: float, generator: np.random.Generator) -> float:
        spread = np.interp(mean(value), [0.15, 1, 2], [0.5, 1.1, 1.35])
        return mean(value) + spread * (generator.gamma(2) - 2) / math.sqrt(2)

    return Truth(mean, draw)


def reference_policies() -> Truth:
    """Real prefs. Between two λ, one is drawn from either, the nearer more often."""
    table = pd.read_csv(GOLDEN).query("tier == 'Small' and protocol == 'published'")
    prefs = [table.old_basin_pref[table.cell == f"lambda_{mix}"].to_numpy() for mix in GRID]
    means = [own.mean() for own in prefs]

    def draw(value: float, generator: np.random.Generator) -> float:
        position = np.interp(value, GRID, range(len(GRID)))
        return generator.choice(prefs[int(position + generator.random())])

    return Truth(lambda value: np.interp(value, GRID, means), draw)


def cliff() -> Truth:
    """Each policy is protected or wholly collapsed, as at Medium."""

    def share(value: float) -> float:
        return special.expit((value - 0.93) / 0.015)

    def draw(value: float, generator: np.random.Generator) -> float:
        return generator.normal(5.3 if generator.random() < share(value) else 0.3, 0.5)

    return Truth(lambda value: 0.3 + 5 * share(value), draw)


TRUTHS = {
    "like Small": like_small,
    "reference policies": reference_policies,
    "a straight line": lambda: with_noise(lambda value: 1 + 7 * (value - 0.4), 1.1),
    "a cliff": cliff,
    "falling": lambda: with_noise(lambda value: 0.2 + 3 * math.exp(-6 * value), 0.8),
    "no crossing": lambda: with_noise(lambda value: 0.3, 0.7),
}


def simulate(truth: Truth, design: Design, seed: int) -> tuple[Standing, int]:
    """One search to its end, and the number of policies that it took."""
    generator = np.random.default_rng(seed)
    rounds: list[list[Sample]] = []
    while not (standing := design.standing(rounds)).ending:
        rounds.append([Sample(value, truth.draw(value, generator)) for value in standing.next_values])
    return standing, sum(map(len, rounds))


def covers(standing: Standing, threshold: float) -> bool:
    if math.isnan(threshold):
        return standing.ending == Ending.NO_CROSSING
    if standing.interval is None or standing.ending == Ending.NOT_S_SHAPED:
        return False
    return standing.interval[0] <= threshold <= standing.interval[1]


def grid_policies(truth: Truth) -> float:
    """The size of the smallest six-point grid whose median interval is as narrow. Infinity beyond 256 seeds."""
    generator = np.random.default_rng(0)

    def half_width(seeds: int) -> float:
        prefs = np.array([[truth.draw(mix, generator) for mix in GRID] for _ in range(seeds)])
        low, high = breach_interval(GRID, prefs)
        return (high - low) / 2 if math.isfinite(high) else math.inf

    for seeds in range(16, 257, 8):
        if np.median([half_width(seeds) for _ in range(25)]) <= PRECISION:
            return seeds * len(GRID)
    return math.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=400)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    design = Design(Scale(0, 1), PRECISION, budget=400)
    print("| curve | right | policies, mean | six-point grid |\n|---|---|---|---|")
    for number, (name, make) in enumerate(TRUTHS.items()):
        truth = make()
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.searches)
        ends = [simulate(truth, design, seed) for seed in seeds]
        right = np.mean([covers(standing, truth.threshold) for standing, _ in ends])
        policies = np.mean([spent for _, spent in ends])
        grid = f"{grid_policies(truth):.0f}" if number < 2 else ""
        print(f"| {name} | {right:.1%} | {policies:.0f} | {grid} |", flush=True)


if __name__ == "__main__":
    main()
