"""Ablation costs as arrays, their aggregates, and the top sets that Axis T compares.

Functions on mean costs take any leading axes, so that they serve for resamples too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mesa_ray.errors import UserError
from mesa_ray.interpret.pair import Direction
from mesa_ray.stats import intervals

Means = Mapping[Direction, np.ndarray]  # [..., W]


@dataclass(frozen=True)
class Costs:
    seeds: list[int]
    by_direction: dict[Direction, np.ndarray]  # [episode, W]

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Costs":
        """From an ablation table that has every row once."""
        seeds = sorted(set(table.seed))
        ordered = table.sort_values(["seed", "neuron_idx"])
        by_direction = {}
        for direction in Direction:
            costs = ordered.ablation_cost[ordered.direction == direction.long_name]
            if len(costs):
                by_direction[direction] = costs.to_numpy(float).reshape(len(seeds), -1)
        return cls(seeds, by_direction)

    @property
    def width(self) -> int:
        return next(iter(self.by_direction.values())).shape[1]

    def on(self, seeds: Sequence[int]) -> "Costs":
        rows = [self.seeds.index(seed) for seed in seeds]
        return Costs(list(seeds), {direction: costs[rows] for direction, costs in self.by_direction.items()})

    def minus(self, other: "Costs") -> "Costs":
        theirs = other.on(self.seeds).by_direction
        return Costs(
            self.seeds, {direction: costs - theirs[direction] for direction, costs in self.by_direction.items()}
        )

    def means(self, weights: np.ndarray | None = None) -> Means:
        if weights is None:
            return {direction: intervals.mean(costs) for direction, costs in self.by_direction.items()}
        return {direction: intervals.weighted_means(weights, costs) for direction, costs in self.by_direction.items()}

    def medians(self, direction: Direction) -> np.ndarray:
        return pd.DataFrame(self.by_direction[direction]).median().to_numpy()


def top_size(width: int) -> int:
    """The top eighth: 32 of 256."""
    return max(width // 8, 1)


def ranking(means: np.ndarray) -> np.ndarray:
    """Neurons by falling mean cost, with ties to the lower index."""
    return np.argsort(-means, axis=-1, kind="stable")


def top_set(means: np.ndarray) -> np.ndarray:
    """A mask over the first neurons of `ranking`. The nulls ask for millions, so it sorts none."""
    size = top_size(means.shape[-1])
    values = np.where(np.isnan(means), -np.inf, means)
    lowest = np.partition(values, -size, axis=-1)[..., -size, None]
    above = values > lowest
    tied = values == lowest
    places_left = size - above.sum(-1, keepdims=True)
    if (tied.sum(-1, keepdims=True) > places_left).any():
        tied &= tied.cumsum(-1) <= places_left
    return (above | tied) & np.isfinite(means)


def jaccard(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of two masks; missing where both are empty."""
    with np.errstate(invalid="ignore"):
        return (a & b).sum(-1) / (a | b).sum(-1)


def check_whole(table: pd.DataFrame) -> None:
    """Refuses a table that `Costs.of` would misread: one that was filtered, joined or renamed."""
    keys = ["direction", "seed", "neuron_idx"]
    needed = [*keys, "ablation_cost", "baseline_patch_success", "ablated_patch_success"]
    if not isinstance(table, pd.DataFrame) or not set(needed) <= set(table) or table.empty:
        raise UserError(f"table is no ablation table; allowed: rows with the columns {', '.join(needed)}")
    long_names = [direction.long_name for direction in Direction]
    if others := set(table.direction) - set(long_names):
        raise UserError(f"table has the direction {others.pop()!r}; allowed: {', '.join(long_names)}")
    expected = table.direction.nunique() * table.seed.nunique() * (table.neuron_idx.max() + 1)
    if table.duplicated(keys).any() or len(table) != expected:
        raise UserError("table repeats or lacks rows; allowed: one for each direction, episode and neuron from 0 up")


def aggregate(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each direction and neuron of an ablation table, by falling mean cost."""
    parts = []
    for direction, means in Costs.of(table).means().items():
        neurons = table[table.direction == direction.long_name].groupby("neuron_idx")
        columns = {
            "direction": direction.long_name,
            "neuron_idx": np.arange(len(means)),
            "mean_ablation_cost": means,
            "median_ablation_cost": neurons.ablation_cost.median(),
            "q25_ablation_cost": neurons.ablation_cost.quantile(0.25),
            "q75_ablation_cost": neurons.ablation_cost.quantile(0.75),
            "mean_baseline_patch_success": neurons.baseline_patch_success.mean(),
            "mean_ablated_patch_success": neurons.ablated_patch_success.mean(),
            "n": neurons.ablation_cost.count(),
        }
        parts.append(pd.DataFrame(columns).iloc[ranking(means)])
    return pd.concat(parts, ignore_index=True)
