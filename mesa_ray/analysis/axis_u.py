"""Axis U: which way does each neuron push the patch? Predictions EE3 and EE4."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mesa_ray.analysis.costs import Costs, Means, jaccard
from mesa_ray.analysis.noise import null_rate
from mesa_ray.analysis.verdict import NOT_EVALUABLE, verdict
from mesa_ray.interpret.pair import Direction

THRESHOLD = 0.01
PUBLISHED_WIDTH = 256
MAIN, HELD_OUT = "cliff", ("J1", "J2")
HURTS, HELPS, NEUTRAL = SIGNS = ("hurts_patch", "helps_patch", "neutral")
OPPOSED = ("P_hurts_C_helps", "C_hurts_P_helps")
_OVERLAP_COLUMNS = [
    "pair",
    "direction",
    "sign",
    "cliff_count",
    "pair_count",
    "intersection_count",
    "union_count",
    "jaccard",
]


def signs(means: np.ndarray, threshold: float) -> np.ndarray:
    return np.select([means >= threshold, means <= -threshold], [HURTS, HELPS], NEUTRAL)


def classes(means: Means, threshold: float) -> dict[str, np.ndarray]:
    """A mask over neurons for each of the five classes."""
    (p_hurts, p_helps), (c_hurts, c_helps) = ((means[d] >= threshold, means[d] <= -threshold) for d in Direction)
    masks = dict(zip(OPPOSED, (p_hurts & c_helps, c_hurts & p_helps)))
    masks |= {"both_hurt": p_hurts & c_hurts, "both_help": p_helps & c_helps}
    return masks | {"directional_neutral": ~np.any(list(masks.values()), 0)}


def _has_both_directions(by_pair: Mapping[str, Means], *pairs: str) -> bool:
    return all(direction in by_pair.get(pair, {}) for pair in pairs for direction in Direction)


def _has_every_cost(by_pair: Mapping[str, Means], *pairs: str) -> np.ndarray:
    return np.all([np.isfinite(by_pair[pair][direction]).all(-1) for pair in pairs for direction in Direction], 0)


def larger_opposition(means: Means, threshold: float) -> np.ndarray:
    """How many neurons the larger of the two opposition classes holds."""
    masks = classes(means, threshold)
    return np.maximum(*(masks[name].sum(-1) for name in OPPOSED))


def ee3_limits(width: int) -> tuple[int, int]:
    """The count that confirms EE3, and the one under which it is falsified: 16 and 8 of 256, scaled to the width."""
    return math.ceil(16 * width / PUBLISHED_WIDTH), math.ceil(8 * width / PUBLISHED_WIDTH)


def ee3(by_pair: Mapping[str, Means], threshold: float = THRESHOLD) -> np.ndarray:
    if not _has_both_directions(by_pair, MAIN):
        return np.array(NOT_EVALUABLE)
    count = larger_opposition(by_pair[MAIN], threshold)
    enough, too_few = ee3_limits(by_pair[MAIN][Direction.P_TO_C].shape[-1])
    return verdict(count >= enough, count < too_few, _has_every_cost(by_pair, MAIN))


def ee4(by_pair: Mapping[str, Means], threshold: float = THRESHOLD) -> np.ndarray:
    if not _has_both_directions(by_pair, MAIN, *HELD_OUT):
        return np.array(NOT_EVALUABLE)

    def overlap(pair: str, direction: str) -> np.ndarray:
        return jaccard(by_pair[MAIN][direction] >= threshold, by_pair[pair][direction] >= threshold)

    lead = np.array([overlap(pair, Direction.C_TO_P) - overlap(pair, Direction.P_TO_C) for pair in HELD_OUT])
    evaluable = np.isfinite(lead).all(0) & _has_every_cost(by_pair, MAIN, *HELD_OUT)
    return verdict((lead > 0).all(0), (lead <= 0).all(0), evaluable)


def null_rates(by_pair: Mapping[str, Costs], threshold: float) -> dict[str, float]:
    judged = {pair: by_pair[pair] for pair in (MAIN, *HELD_OUT) if pair in by_pair}
    main = {pair: costs for pair, costs in judged.items() if pair == MAIN}
    return {
        "EE3": null_rate(partial(ee3, threshold=threshold), main),
        "EE4": null_rate(partial(ee4, threshold=threshold), judged),
    }


def axis_u_reports(by_pair: Mapping[str, Costs], threshold: float) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """The three tables by name, and the summary."""
    means = {pair: costs.means() for pair, costs in by_pair.items()}
    effects, opposition, overlap = [], [], []
    for pair, costs in by_pair.items():
        for direction, mean in means[pair].items():
            sign = signs(mean, threshold)
            columns = {
                "pair": pair,
                "direction": direction,
                "neuron_idx": range(len(mean)),
                "mean_ablation_cost": mean,
                "median_ablation_cost": costs.medians(direction),
                "sign": sign,
                "threshold": threshold,
                "n": np.isfinite(costs.by_direction[direction]).sum(0),
            }
            effects.append(pd.DataFrame(columns))
            if pair != MAIN and direction in means.get(MAIN, {}):
                for name in SIGNS:
                    main, own = signs(means[MAIN][direction], threshold) == name, sign == name
                    counts = (mask.sum() for mask in (main, own, main & own, main | own))
                    overlap.append((pair, direction, name, *counts, jaccard(main, own)))
        if _has_both_directions(means, pair):
            masks = classes(means[pair], threshold)
            opposition.append(
                {"pair": pair, "threshold": threshold, "neuron_count": costs.width}
                | {f"{name}_count": mask.sum() for name, mask in masks.items()}
                | {f"{name}_neurons": ";".join(map(str, np.flatnonzero(mask))) for name, mask in masks.items()}
            )
    tables = {
        "signed-neuron-effects": pd.concat(effects),
        "directional-opposition-summary": pd.DataFrame(
            opposition, columns=None if opposition else ["pair", "threshold"]
        ),
        "pair-sign-overlap": pd.DataFrame(overlap, columns=_OVERLAP_COLUMNS),
    }
    return tables, {
        "threshold": threshold,
        "preregistered_threshold": threshold == THRESHOLD,
        "seeds": {pair: costs.seeds for pair, costs in by_pair.items()},
        "missing_costs": {
            pair: sum(np.isnan(c).sum() for c in costs.by_direction.values()) for pair, costs in by_pair.items()
        },
        "verdicts": {"EE3": str(ee3(means, threshold)), "EE4": str(ee4(means, threshold))},
        "null_rates": null_rates(by_pair, threshold),
    }
