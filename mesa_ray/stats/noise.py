"""The null of an ablation: the mean costs that the episodes' own noise would give if no neuron had any effect."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from mesa_ray.stats.costs import Costs, Means
from mesa_ray.stats.verdict import Verdict

DRAWS = 1000


def noise_means[Key](ablations: Mapping[Key, Costs]) -> dict[Key, Means]:
    """[DRAWS, W] for each ablation and direction; empty if one episode is all there is to measure the noise by.

    Each neuron's mean is normal around 0, with the standard errors of a neuron drawn from all of these ablations.
    """
    by_neuron = [
        pd.DataFrame({direction: pd.DataFrame(values).sem() for direction, values in costs.by_direction.items()})
        for costs in ablations.values()
    ]
    errors = pd.concat(by_neuron).dropna()
    if errors.empty:
        return {}
    generator = np.random.default_rng(0)
    means: dict[Key, Means] = {}
    for key, costs in ablations.items():
        drawn = generator.integers(len(errors), size=(DRAWS, costs.width))
        means[key] = {d: generator.normal(0, errors[d].to_numpy()[drawn]) for d in costs.by_direction}
    return means


def null_rate[Key](rule: Callable[[Mapping[Key, Means]], np.ndarray], ablations: Mapping[Key, Costs]) -> float:
    """How often pure noise confirms a rule; missing where the rule cannot be evaluated on these ablations."""
    if rule({key: costs.means() for key, costs in ablations.items()}) == Verdict.NOT_EVALUABLE:
        return np.nan
    noise = noise_means(ablations)
    return float(np.mean(rule(noise) == Verdict.CONFIRMED)) if noise else np.nan
