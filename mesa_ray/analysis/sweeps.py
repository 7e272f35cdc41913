"""Summaries over episodes of the layer sweep, the sweep over K, and set ablation."""

import numpy as np
import pandas as pd

from mesa_ray.interpret.pair import Direction

_SHORT = {long: short for short, long in ((d.value, d.long_name) for d in Direction)}


def success_summary(episodes: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    groups = episodes.assign(direction=episodes.direction.map(_SHORT)).groupby([*by, "direction"], sort=False)
    success = groups.patch_success
    figures = {
        "n": groups.seed.nunique(),
        "median_patch_success": success.median(),
        "q25_patch_success": success.quantile(0.25),
        "q75_patch_success": success.quantile(0.75),
        "mean_patch_success": success.mean(),
    }
    return pd.DataFrame(figures).reset_index()


def _p_value(cost: float, random: pd.Series) -> float:
    """The share of the sets, this one included, that cost as much."""
    if np.isnan(cost) or random.isna().any():
        return np.nan
    return (1 + (random >= cost).sum()) / (1 + len(random))


def set_summary(episodes: pd.DataFrame) -> pd.DataFrame:
    """Each named set's cost among the random sets'. A few episodes can carry a mean, so the median is tested too."""
    rows = []
    for (pair, direction), group in episodes.groupby(["pair", "direction"], sort=False):
        random = group[group.set == "random"].groupby("draw").ablation_cost
        for name, own in group[group.set != "random"].groupby("set", sort=False):
            mean, median = own.ablation_cost.mean(), own.ablation_cost.median()
            row = {
                "pair": pair,
                "direction": _SHORT[direction],
                "set_from": name,
                "size": own["size"].iloc[0],
                "n": own.ablation_cost.count(),
                "held_out_episodes": own.held_out.all(),
                "mean_cost": mean,
                "median_cost": median,
                "random_sets": random.ngroups,
                "random_mean": random.mean().mean(),
                "random_q05": random.mean().quantile(0.05),
                "random_q95": random.mean().quantile(0.95),
                "random_median_q05": random.median().quantile(0.05),
                "random_median_q95": random.median().quantile(0.95),
                "p_value": _p_value(mean, random.mean()),
                "p_value_median": _p_value(median, random.median()),
            }
            rows.append(row)
    return pd.DataFrame(rows)
