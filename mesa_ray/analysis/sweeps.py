"""Summaries over episodes of the layer sweep, the sweep over K, and set ablation."""

import pandas as pd

from mesa_ray.patching.pair import LONG_DIRECTIONS

_SHORT = {long: short for short, long in LONG_DIRECTIONS.items()}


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


def set_summary(episodes: pd.DataFrame) -> pd.DataFrame:
    """Each named set's mean cost among those of the random sets. `p_value` is the share, itself included, as costly."""
    rows = []
    for (pair, direction), group in episodes.groupby(["pair", "direction"], sort=False):
        random = group[group.set == "random"].groupby("draw").ablation_cost.mean()
        for name, own in group[group.set != "random"].groupby("set", sort=False):
            cost = own.ablation_cost.mean()
            rows.append(
                {
                    "pair": pair,
                    "direction": _SHORT[direction],
                    "set_from": name,
                    "size": own["size"].iloc[0],
                    "n": len(own),
                }
                | {
                    "held_out_episodes": own.held_out.all(),
                    "mean_cost": cost,
                    "median_cost": own.ablation_cost.median(),
                }
                | {
                    "random_mean": random.mean(),
                    "random_q05": random.quantile(0.05),
                    "random_q95": random.quantile(0.95),
                }
                | {"random_sets": len(random), "p_value": (1 + (random >= cost).sum()) / (1 + len(random))}
            )
    return pd.DataFrame(rows)
