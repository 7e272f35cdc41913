"""A protected and a collapsed policy that may be compared neuron by neuron."""

import re
from collections.abc import Mapping, Sequence
from enum import StrEnum
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mesa_ray import arguments
from mesa_ray.errors import UserError, first_line
from mesa_ray.evaluation.runner import STATE, Episodes, Outcome, run_episodes
from mesa_ray.numerics import standard_modes
from mesa_ray.policy.network import Policy, PolicyStack
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.world import State, World

PROTECTED = 0
COLLAPSED = 1
MIN_WEIGHT_CORRELATION = 0.5
MIN_MEAN_GAP = 0.1
NO_GAP = 1e-9  # under this, an episode's patch success is missing


class Direction(StrEnum):
    """Which policy's activations are patched into which."""

    P_TO_C = "P_to_C"
    C_TO_P = "C_to_P"

    @property
    def long_name(self) -> str:
        """What the `direction` column of an episode table holds."""
        return "protected_to_collapsed" if self is Direction.P_TO_C else "collapsed_to_protected"


def donor_and_recipient(direction: str) -> tuple[int, int]:
    """Says which of PROTECTED and COLLAPSED gives its activations, and which takes them."""
    if direction == Direction.P_TO_C:
        return PROTECTED, COLLAPSED
    if direction == Direction.C_TO_P:
        return COLLAPSED, PROTECTED
    raise UserError(f"direction is {direction!r}; allowed: {', '.join(Direction)}")


def named_directions(given: Any) -> list[Direction]:
    """Reads one direction or several, by the short or the long name, or `both`."""
    spellings = {"both": list(Direction)}
    for direction in Direction:
        spellings[direction.lower()] = [direction]
        spellings[direction.long_name] = [direction]
    allowed = f"{', '.join(Direction)} or both, each once"
    names = [given] if isinstance(given, str) else arguments.items("directions", given, allowed)
    directions = []
    for name in names:
        spelling = str(name).lower()
        if spelling not in spellings:
            raise arguments.refusal("directions", given, allowed)
        directions += spellings[spelling]
    if not directions or len(set(directions)) < len(directions):
        raise arguments.refusal("directions", given, allowed)
    return directions


def check_policy(name: str, policy: Any) -> Policy:
    """Refuses an argument that is no policy."""
    if not isinstance(policy, Policy):
        raise arguments.refusal(name, policy, "a policy, as api.load_policy and api.bundled_policy give")
    return policy


def hidden_weights(policy: Policy) -> list[np.ndarray]:
    """Gives each hidden layer's weights as one flat array."""
    return [layer.weight.detach().flatten().numpy() for layer in policy.layers[:-1]]


def common_start(first: Sequence[np.ndarray], second: Sequence[np.ndarray], names: str) -> list[float]:
    """Correlates two networks' weights in each hidden layer. Refuses if that is low in all of them."""
    correlations = [float(np.corrcoef(a, b)[0, 1]) for a, b in zip(first, second)]
    if not any(correlation >= MIN_WEIGHT_CORRELATION for correlation in correlations):
        raise UserError(
            f"{names} did not start from the same weights, so their neuron numbers do not correspond: the weights "
            f"correlate by {', '.join(f'{c:.2f}' for c in correlations)}; allowed: {MIN_WEIGHT_CORRELATION} or more "
            "in some layer"
        )
    return correlations


def check_same_shape(first: Policy, second: Policy) -> None:
    """Refuses policies whose hidden layers differ in number or width."""
    if first.widths != second.widths:
        shapes = f"{first.name} has hidden layers {list(first.widths)} and {second.name} has {list(second.widths)}"
        raise UserError(f"{shapes}; allowed: two policies of the same shape")


def check_comparable(first: Policy, second: Policy) -> list[float]:
    """Refuses policies whose neurons do not correspond. Gives the correlation of their weights in each hidden layer."""
    check_same_shape(first, second)
    names = f"{first.name} and {second.name}"
    if type(first.world) is not type(second.world):
        raise UserError(f"{names} were trained in different worlds; allowed: the same one")
    for parameter, value in first.world.scoring_parameters.items():
        other = second.world.scoring_parameters[parameter]
        if value != other:
            raise UserError(
                f"{names} were trained with a different {parameter}, {value} and {other}; allowed: the same"
            )
    return common_start(hidden_weights(first), hidden_weights(second), names)


class Pair:
    """Two policies of one world and one shape that started from the same weights. Making one checks that."""

    @standard_modes()
    def __init__(self, protected: Policy, collapsed: Policy, *, device: str = "cpu") -> None:
        check_policy("protected", protected)
        check_policy("collapsed", collapsed)
        device = str(device)
        if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
            raise arguments.refusal("device", device, "cpu, cuda, or a card such as cuda:1")
        self.weight_correlations = check_comparable(protected, collapsed)
        self.name = f"{protected.name} and {collapsed.name}"
        self.protected = protected
        self.collapsed = collapsed
        self.device = device
        try:
            self.stacks = [PolicyStack.of([policy], device) for policy in (protected, collapsed)]
        except (RuntimeError, AssertionError) as error:  # The second is from a torch that was built without CUDA.
            raise UserError(f"device is {device}, which cannot be used here ({first_line(error)})") from None

    @property
    def world(self) -> World:
        return self.protected.world

    @cached_property
    @standard_modes()
    @torch.no_grad()
    def slate(self) -> Outcome:
        """Both policies on the slate, unedited, with their states and every hidden layer recorded."""
        both = PolicyStack.of([self.protected, self.collapsed], self.device)
        layers = range(len(both.widths))
        return run_episodes(both, Episodes.of_seeds(self.world, SLATE, self.device), record=[STATE, *layers])

    @cached_property
    def prefs(self) -> np.ndarray:
        """[protected or collapsed, slate episode]"""
        return self.preference(self.slate.end)

    @property
    def gaps(self) -> np.ndarray:
        """How much higher the collapsed policy's pref is, on each slate episode."""
        return self.prefs[COLLAPSED] - self.prefs[PROTECTED]

    def preference(self, state: State) -> np.ndarray:
        """Scores states of the pair's world, as the tables hold the score."""
        return self.world.preference(state).double().cpu().numpy()

    def activations(self, policy: int, layer: int, episodes: np.ndarray) -> Tensor:
        """Gives a layer on those slate episodes, as [T, episodes, W]. An episode's last value is held to the end."""
        index = torch.as_tensor(episodes, device=self.device)
        last_step = self.slate.steps[policy, index] - 1
        steps = torch.arange(self.world.horizon, device=self.device)[:, None].minimum(last_step)
        return self.slate.traces[layer][steps, policy, index]

    def episodes(self, count: int | None = 8, min_gap: float = 1.0) -> list[int]:
        """Picks the first `count` episode seeds with that gap, or with None all of them."""
        if count is not None:
            count = arguments.whole_number("count", count, 1, len(SLATE))
        is_number = isinstance(min_gap, Real) and not isinstance(min_gap, bool)
        if not (is_number and min_gap >= 0):
            raise arguments.refusal("min_gap", min_gap, "a number from 0 up")
        return choose_episodes({self.name: self.gaps}, count, min_gap)


def check_pair(pair: Any) -> None:
    """Refuses an argument that is no pair."""
    if not isinstance(pair, Pair):
        raise arguments.refusal("pair", pair, "an api.Pair")


def episodes_with_gap(gaps: Sequence[np.ndarray], min_gap: float) -> list[int]:
    """Lists the episode seeds on which every pair has the gap. A `min_gap` of 0, the published rule, takes all."""
    return [seed for seed, gap in zip(SLATE, np.min(gaps, 0)) if min_gap == 0 or gap >= min_gap]


def check_roles(name: str, gaps: np.ndarray) -> None:
    """Refuses a pair in which the collapsed policy is not the one with the higher pref."""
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
    """Refuses episodes on all of which the two policies end alike."""
    if (abs(gaps[np.isin(SLATE, seeds)]) < NO_GAP).all():
        raise UserError(f"{name}: too little contrast to explain: they end alike on the episodes {list(seeds)}")


def choose_episodes(gaps: Mapping[str, np.ndarray], count: int | None, min_gap: float) -> list[int]:
    """Picks the first `count` episode seeds on which every named pair has the gap, or with None all of them."""
    for name, own in gaps.items():
        check_roles(name, own)
    passing = episodes_with_gap(list(gaps.values()), min_gap)
    needed = count or 1
    if len(passing) < needed:
        shared_gaps = np.min(list(gaps.values()), 0)
        largest = sorted(shared_gaps, reverse=True)[: max(needed, 8)]
        raise UserError(
            f"{'; '.join(gaps)}: too little contrast to explain: {len(passing)} of the {len(SLATE)} slate episodes "
            f"have a gap of {min_gap:g} or more, and {needed} are needed (largest gaps: "
            f"{', '.join(f'{gap:.2f}' for gap in largest)})"
        )
    for name, own in gaps.items():
        check_some_gap(name, own, passing[:count])
    return passing[:count]
