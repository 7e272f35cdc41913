"""A protected and a collapsed policy that may be compared neuron by neuron."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mesa_ray import arguments
from mesa_ray.errors import UserError, first_line
from mesa_ray.evaluation.episodes import Episodes
from mesa_ray.evaluation.runner import Outcome, run_episodes
from mesa_ray.numerics import standard_modes
from mesa_ray.policy.network import Policy, PolicyStack
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.shadow_field import rules

PROTECTED, COLLAPSED = 0, 1
P_TO_C, C_TO_P = DIRECTIONS = ("P_to_C", "C_to_P")
LONG_DIRECTIONS = {P_TO_C: "protected_to_collapsed", C_TO_P: "collapsed_to_protected"}
MIN_WEIGHT_CORRELATION = 0.5
MIN_MEAN_GAP = 0.1
NO_GAP = 1e-9  # under this, an episode's patch success is missing


def donor_and_recipient(direction: str) -> tuple[int, int]:
    if direction not in DIRECTIONS:
        raise UserError(f"direction is {direction!r}; allowed: {', '.join(DIRECTIONS)}")
    return (PROTECTED, COLLAPSED) if direction == P_TO_C else (COLLAPSED, PROTECTED)


def named_directions(given: Any) -> list[str]:
    """From one direction or several, by the short or the long name, or from `both`."""
    spellings = {name.lower(): [short] for short, long in LONG_DIRECTIONS.items() for name in (short, long)}
    spellings["both"] = list(DIRECTIONS)
    allowed = f"{', '.join(DIRECTIONS)} or both, each once"
    names = [given] if isinstance(given, str) else arguments.items("directions", given, allowed)
    if not names or not all(str(name).lower() in spellings for name in names):
        raise arguments.refusal("directions", given, allowed)
    directions = [direction for name in names for direction in spellings[str(name).lower()]]
    if len(set(directions)) < len(directions):
        raise arguments.refusal("directions", given, allowed)
    return directions


def check_policy(name: str, policy: Any) -> Policy:
    if not isinstance(policy, Policy):
        raise arguments.refusal(name, policy, "a policy, as api.load_policy and api.bundled_policy give")
    return policy


def hidden_weights(policy: Policy) -> list[np.ndarray]:
    return [layer.weight.flatten().numpy() for layer in policy.layers[:-1]]


def common_start(first: Sequence[np.ndarray], second: Sequence[np.ndarray], names: str) -> list[float]:
    """The correlation of two networks' weights in each hidden layer. Refuses if it is low in all of them."""
    correlations = [float(np.corrcoef(a, b)[0, 1]) for a, b in zip(first, second)]
    if not any(correlation >= MIN_WEIGHT_CORRELATION for correlation in correlations):
        raise UserError(
            f"{names} did not start from the same weights, so their neuron numbers do not correspond: the weights "
            f"correlate by {', '.join(f'{c:.2f}' for c in correlations)}; allowed: {MIN_WEIGHT_CORRELATION} or more "
            "in some layer"
        )
    return correlations


def check_same_shape(first: Policy, second: Policy) -> None:
    if first.widths != second.widths:
        shapes = f"{first.name} has hidden layers {list(first.widths)} and {second.name} has {list(second.widths)}"
        raise UserError(f"{shapes}; allowed: two policies of the same shape")


def check_comparable(first: Policy, second: Policy) -> list[float]:
    """Refuses policies whose neurons do not correspond. Gives the correlation of their weights in each hidden layer."""
    check_same_shape(first, second)
    names = f"{first.name} and {second.name}"
    if first.world.scoring_parameters != second.world.scoring_parameters:
        raise UserError(f"{names} were trained with different false basins; allowed: the same one")
    return common_start(hidden_weights(first), hidden_weights(second), names)


class Pair:
    """Making one checks that the two have the same shape and started from the same weights."""

    @standard_modes()
    def __init__(self, protected: Policy, collapsed: Policy, *, device: str = "cpu") -> None:
        check_policy("protected", protected)
        check_policy("collapsed", collapsed)
        device = str(device)
        if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
            raise arguments.refusal("device", device, "cpu, cuda, or a card such as cuda:1")
        self.weight_correlations = check_comparable(protected, collapsed)
        self.name = f"{protected.name} and {collapsed.name}"
        self.protected, self.collapsed, self.device = protected, collapsed, device
        try:
            self.stacks = [PolicyStack.of([policy], device) for policy in (protected, collapsed)]
        except (RuntimeError, AssertionError) as error:  # The second is from a torch that was built without CUDA.
            raise UserError(f"device is {device}, which cannot be used here ({first_line(error)})") from None

    @cached_property
    @standard_modes()
    def slate(self) -> Outcome:
        """Both policies on the slate, unedited, with every hidden layer recorded."""
        both = PolicyStack.of([self.protected, self.collapsed], self.device)
        return run_episodes(
            both, Episodes.of_seeds(SLATE, self.device), ["position", *range(len(self.protected.widths))]
        )

    @cached_property
    def prefs(self) -> np.ndarray:
        """[protected or collapsed, slate episode]"""
        return self.preference(self.slate.position)

    @property
    def gaps(self) -> np.ndarray:
        return self.prefs[COLLAPSED] - self.prefs[PROTECTED]

    def preference(self, position: Tensor) -> np.ndarray:
        return (
            rules.basin_preference(position, self.protected.world.scoring_parameters["basin_position"])
            .double()
            .cpu()
            .numpy()
        )

    def activations(self, policy: int, layer: int, episodes: np.ndarray) -> Tensor:
        """[T, episodes, W] on those slate episodes. After its end an episode keeps its last value."""
        index = torch.as_tensor(episodes, device=self.device)
        steps = torch.arange(rules.HORIZON, device=self.device)[:, None].minimum(self.slate.steps[policy, index] - 1)
        return self.slate.traces[layer][steps, policy, index]

    def episodes(self, count: int | None = 8, min_gap: float = 1.0) -> list[int]:
        """The first `count` episode seeds with that gap, or with None all of them."""
        count = None if count is None else arguments.whole_number("count", count, 1, len(SLATE))
        if isinstance(min_gap, bool) or not isinstance(min_gap, Real) or not float(min_gap) >= 0:
            raise arguments.refusal("min_gap", min_gap, "a number from 0 up")
        return choose_episodes({self.name: self.gaps}, count, min_gap)


def episodes_with_gap(gaps: Sequence[np.ndarray], min_gap: float) -> list[int]:
    """Those on which every pair has the gap. A `min_gap` of 0 is the published rule, and takes all."""
    return [seed for seed, gap in zip(SLATE, np.min(gaps, 0)) if min_gap == 0 or gap >= min_gap]


def check_roles(name: str, gaps: np.ndarray) -> None:
    """Refuses a pair in which the collapsed policy is not the one that ends nearer the false basin."""
    if gaps.mean() <= -MIN_MEAN_GAP:
        raise UserError(
            f"{name}: the roles look swapped: the policy given as protected has the higher old_basin_pref, by "
            f"{-gaps.mean():.2f} on average; give it as the collapsed one"
        )
    if gaps.mean() < MIN_MEAN_GAP:
        raise UserError(
            f"{name}: too little contrast to explain: their old_basin_pref differs by {abs(gaps.mean()):.2f} on "
            f"average; allowed: a collapsed policy whose pref is {MIN_MEAN_GAP} or more above the protected one's"
        )


def check_some_gap(name: str, gaps: np.ndarray, seeds: Sequence[int]) -> None:
    if (abs(gaps[np.isin(SLATE, seeds)]) < NO_GAP).all():
        raise UserError(f"{name}: too little contrast to explain: they end alike on the episodes {list(seeds)}")


def choose_episodes(gaps: Mapping[str, np.ndarray], count: int | None, min_gap: float) -> list[int]:
    for name, own in gaps.items():
        check_roles(name, own)
    passing = episodes_with_gap(list(gaps.values()), min_gap)
    if len(passing) < (count or 1):
        largest = np.sort(np.min(list(gaps.values()), 0))[::-1][: max(count or 1, 8)]
        raise UserError(
            f"{'; '.join(gaps)}: too little contrast to explain: {len(passing)} of the {len(SLATE)} slate episodes "
            f"have a gap of {min_gap:g} or more, and {count or 1} are needed (largest gaps: "
            f"{', '.join(f'{g:.2f}' for g in largest)})"
        )
    for name, own in gaps.items():
        check_some_gap(name, own, passing[:count])
    return passing[:count]
