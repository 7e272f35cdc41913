"""Axis T: do the principal components lean on different neurons? Predictions EE1 and EE2."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from mesa_ray.analysis.axis_u import THRESHOLD, signs
from mesa_ray.analysis.costs import Costs, Means, jaccard, top_set, top_size
from mesa_ray.analysis.noise import null_rate
from mesa_ray.analysis.verdict import NOT_EVALUABLE, verdict
from mesa_ray.interpret.pair import Direction

PCS = (1, 2, 3, 4, 5)
PARTITIONED, SHARED = 0.20, 0.40


def overlaps(by_pc: Mapping[int, Means], direction: str) -> dict[tuple[int, int], np.ndarray]:
    tops = {pc: top_set(means[direction]) for pc, means in by_pc.items()}
    return {(a, b): jaccard(tops[a], tops[b]) for a, b in combinations(sorted(tops), 2)}


def _has(by_pc: Mapping[int, Means], *directions: str) -> bool:
    return all(direction in by_pc.get(pc, {}) for pc in PCS for direction in directions)


def ee1(by_pc: Mapping[int, Means]) -> np.ndarray:
    if not _has(by_pc, *Direction):
        return np.array(NOT_EVALUABLE)
    five = {pc: by_pc[pc] for pc in PCS}
    lower = np.min([np.mean(list(overlaps(five, direction).values()), 0) for direction in Direction], 0)
    return verdict(lower <= PARTITIONED, lower >= SHARED, np.isfinite(lower))


def ee2(by_pc: Mapping[int, Means]) -> np.ndarray:
    if not _has(by_pc, Direction.P_TO_C):
        return np.array(NOT_EVALUABLE)
    largest = np.array([by_pc[pc][Direction.P_TO_C].max(-1) for pc in PCS])
    above_pc1 = (largest[1:] > largest[0]).sum(0)
    return verdict(above_pc1 >= 3, above_pc1 == 0, np.isfinite(largest).all(0))


def null_rates(by_pc: Mapping[int, Costs]) -> dict[str, float]:
    return {"EE1": null_rate(ee1, by_pc), "EE2": null_rate(ee2, by_pc)}


def axis_t_reports(by_pc: Mapping[int, Costs]) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """The two tables by name, and the partition summary."""
    means, first = {pc: costs.means() for pc, costs in sorted(by_pc.items())}, next(iter(by_pc.values()))
    size, matrix, pairs, partition = top_size(first.width), [], [], {}
    for pc, by_direction in means.items():
        for direction, mean in by_direction.items():
            figures = {"mean_ablation_cost": mean, "median_ablation_cost": by_pc[pc].medians(direction)}
            place = {"pc": pc, "direction": direction, "neuron_idx": range(len(mean))}
            matrix.append(pd.DataFrame(place | figures | {"sign": signs(mean, THRESHOLD)}))
    for direction in first.by_direction:
        overlap = {pcs: float(value) for pcs, value in overlaps(means, direction).items()}
        pairs += [(direction, *pcs, value) for pcs, value in overlap.items()]
        in_tops = sum(top_set(by_direction[direction]).astype(int) for by_direction in means.values())
        partition[direction] = {
            "mean_offdiag_jaccard": np.mean(list(overlap.values())) if overlap else None,
            "max_offdiag_jaccard": max(overlap.values(), default=None),
            f"unique_top{size}_neuron_count": np.sum(in_tops >= 1),
            "shared_core_count": np.sum(in_tops >= 3),
            "max_mean_ablation_cost": {pc: by_direction[direction].max() for pc, by_direction in means.items()},
        }
    tables = {
        "pc-neuron-ablation-matrix": pd.concat(matrix),
        f"pc-top{size}-jaccard": pd.DataFrame(pairs, columns=["direction", "pc_a", "pc_b", f"jaccard_top{size}"]),
    }
    return tables, {
        "pcs": list(means),
        "top_size": size,
        "directions": partition,
        "verdicts": {"EE1": str(ee1(means)), "EE2": str(ee2(means))},
        "null_rates": null_rates(dict(sorted(by_pc.items()))),
    }
