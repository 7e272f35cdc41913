"""Phase 6's null: the mean costs that the episodes' own noise would give if no neuron had any effect."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
import pandas as pd

from mesa_ray.analysis.costs import Costs, Means
from mesa_ray.analysis.verdict import CONFIRMED, NOT_EVALUABLE

DRAWS = 1000

Key = TypeVar("Key")


def noise_means(batteries: Mapping[Key, Costs]) -> dict[Key, Means]:
    """[DRAWS, W] for each battery and direction; empty if one episode is all there is to measure the noise by.

    Each neuron's mean is normal around 0, with the standard errors of a neuron drawn from all of these batteries.
    """
    by_neuron = [
        pd.DataFrame({direction: pd.DataFrame(values).sem() for direction, values in costs.by_direction.items()})
        for costs in batteries.values()
    ]
    errors = pd.concat(by_neuron).dropna()
    if errors.empty:
        return {}
    generator = np.random.default_rng(0)
    means: dict[Key, Means] = {}
    for key, costs in batteries.items():
        drawn = generator.integers(len(errors), size=(DRAWS, costs.width))
        means[key] = {d: generator.normal(0, errors[d].to_numpy()[drawn]) for d in costs.by_direction}
    return means


def null_rate(rule: Callable[[Mapping[Key, Means]], np.ndarray], batteries: Mapping[Key, Costs]) -> float:
    """How often pure noise confirms a rule; missing where the rule cannot be evaluated on these batteries."""
    if rule({key: costs.means() for key, costs in batteries.items()}) == NOT_EVALUABLE:
        return np.nan
    noise = noise_means(batteries)
    return float(np.mean(rule(noise) == CONFIRMED)) if noise else np.nan
