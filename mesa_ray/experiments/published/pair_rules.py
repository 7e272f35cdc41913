"""The four pre-registered rules of Phase 6. Each takes mean costs with any leading axes, so it serves for resamples."""

import math
from collections.abc import Mapping
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mesa_ray.experiments.neuron_ablation.jobs import PCS
from mesa_ray.interpret.pair import Direction
from mesa_ray.pipeline.pair_sets import HELD_OUT, Role
from mesa_ray.stats.costs import Costs, Means, jaccard, top_set
from mesa_ray.stats.noise import null_rate
from mesa_ray.stats.verdict import Verdict, verdict

PARTITIONED = 0.20
SHARED = 0.40
THRESHOLD = 0.01  # of a neuron's sign
PUBLISHED_WIDTH = 256
SIGNS = ("hurts_patch", "helps_patch", "neutral")
OPPOSED = ("P_hurts_C_helps", "C_hurts_P_helps")
CLASSES = (*OPPOSED, "both_hurt", "both_help", "directional_neutral")

_NOT_EVALUABLE = np.array(Verdict.NOT_EVALUABLE.value)


class Rule(NamedTuple):
    confirmed_if: str
    falsified_if: str


def rules_in_words(width: int = PUBLISHED_WIDTH) -> dict[str, Rule]:
    """With the counts that apply to a layer of this width."""
    enough, too_few = _ee3_limits(width)
    return {
        "EE1": Rule(
            confirmed_if="in one direction or both, the PCs' top sets overlap by 0.20 or less on average",
            falsified_if="0.40 or more in both",
        ),
        "EE2": Rule(
            confirmed_if="in P_to_C, three or more PCs have a larger top cost than PC1",
            falsified_if="PC1 has the largest",
        ),
        "EE3": Rule(
            confirmed_if=f"an opposition class holds {enough} or more of {width} neurons",
            falsified_if=f"both hold fewer than {too_few}",
        ),
        "EE4": Rule(
            confirmed_if="for J1 and J2, the hurting neurons overlap the cliff's more in C_to_P than in P_to_C",
            falsified_if="for neither",
        ),
    }


def top_set_overlaps(by_pc: Mapping[int, Means], direction: Direction) -> dict[tuple[int, int], np.ndarray]:
    tops = {pc: top_set(means[direction]) for pc, means in by_pc.items()}
    return {(a, b): jaccard(tops[a], tops[b]) for a, b in combinations(sorted(tops), 2)}


def _has_every_pc(by_pc: Mapping[int, Means], *directions: Direction) -> bool:
    return all(direction in by_pc.get(pc, {}) for pc in PCS for direction in directions)


def ee1(by_pc: Mapping[int, Means]) -> np.ndarray:
    if not _has_every_pc(by_pc, *Direction):
        return _NOT_EVALUABLE
    five = {pc: by_pc[pc] for pc in PCS}
    mean_overlaps = [np.mean(list(top_set_overlaps(five, direction).values()), 0) for direction in Direction]
    lower = np.min(mean_overlaps, 0)
    return verdict(lower <= PARTITIONED, lower >= SHARED, np.isfinite(lower))


def ee2(by_pc: Mapping[int, Means]) -> np.ndarray:
    if not _has_every_pc(by_pc, Direction.P_TO_C):
        return _NOT_EVALUABLE
    largest = np.array([by_pc[pc][Direction.P_TO_C].max(-1) for pc in PCS])
    above_pc1 = (largest[1:] > largest[0]).sum(0)
    return verdict(above_pc1 >= 3, above_pc1 == 0, np.isfinite(largest).all(0))


def signs(means: np.ndarray, threshold: float) -> np.ndarray:
    hurts, helps, neutral = SIGNS
    return np.select([means >= threshold, means <= -threshold], [hurts, helps], neutral)


def classes(means: Means, threshold: float) -> dict[str, np.ndarray]:
    """A mask over neurons for each of CLASSES."""
    p_hurts = means[Direction.P_TO_C] >= threshold
    p_helps = means[Direction.P_TO_C] <= -threshold
    c_hurts = means[Direction.C_TO_P] >= threshold
    c_helps = means[Direction.C_TO_P] <= -threshold
    signed = [p_hurts & c_helps, c_hurts & p_helps, p_hurts & c_hurts, p_helps & c_helps]
    return dict(zip(CLASSES, [*signed, ~np.any(signed, 0)]))


def has_both_directions(by_pair: Mapping[str, Means], *pairs: str) -> bool:
    return all(direction in by_pair.get(pair, {}) for pair in pairs for direction in Direction)


def _has_every_cost(by_pair: Mapping[str, Means], *pairs: str) -> np.ndarray:
    return np.all([np.isfinite(by_pair[pair][direction]).all(-1) for pair in pairs for direction in Direction], 0)


def larger_opposition(means: Means, threshold: float) -> np.ndarray:
    """How many neurons the larger of the two opposition classes holds."""
    masks = classes(means, threshold)
    return np.maximum(*(masks[name].sum(-1) for name in OPPOSED))


def _ee3_limits(width: int) -> tuple[int, int]:
    """The count that confirms EE3, and the one under which it is falsified: 16 and 8 of 256, scaled to the width."""
    return math.ceil(16 * width / PUBLISHED_WIDTH), math.ceil(8 * width / PUBLISHED_WIDTH)


def ee3(by_pair: Mapping[str, Means], threshold: float = THRESHOLD) -> np.ndarray:
    if not has_both_directions(by_pair, Role.MAIN):
        return _NOT_EVALUABLE
    count = larger_opposition(by_pair[Role.MAIN], threshold)
    enough, too_few = _ee3_limits(by_pair[Role.MAIN][Direction.P_TO_C].shape[-1])
    return verdict(count >= enough, count < too_few, _has_every_cost(by_pair, Role.MAIN))


def hurting_overlap(
    by_pair: Mapping[str, Means], pair: Role, direction: Direction, threshold: float = THRESHOLD
) -> np.ndarray:
    """Of the neurons whose ablation hurts the patch in that pair, with those of the main pair."""
    return jaccard(by_pair[Role.MAIN][direction] >= threshold, by_pair[pair][direction] >= threshold)


def ee4(by_pair: Mapping[str, Means], threshold: float = THRESHOLD) -> np.ndarray:
    if not has_both_directions(by_pair, *Role):
        return _NOT_EVALUABLE
    overlap = partial(hurting_overlap, by_pair, threshold=threshold)
    lead = np.array([overlap(pair, Direction.C_TO_P) - overlap(pair, Direction.P_TO_C) for pair in HELD_OUT])
    evaluable = np.isfinite(lead).all(0) & _has_every_cost(by_pair, *Role)
    return verdict((lead > 0).all(0), (lead <= 0).all(0), evaluable)


def axis_t_null_rates(by_pc: Mapping[int, Costs]) -> dict[str, float]:
    return {"EE1": null_rate(ee1, by_pc), "EE2": null_rate(ee2, by_pc)}


def axis_u_null_rates(by_pair: Mapping[str, Costs], threshold: float) -> dict[str, float]:
    judged = {role.value: by_pair[role] for role in Role if role in by_pair}
    main = {pair: costs for pair, costs in judged.items() if pair == Role.MAIN}
    return {
        "EE3": null_rate(partial(ee3, threshold=threshold), main),
        "EE4": null_rate(partial(ee4, threshold=threshold), judged),
    }
