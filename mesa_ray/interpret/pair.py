"""A protected and a collapsed policy that may be compared neuron by neuron."""

import re
import reprlib
from collections.abc import Mapping, Sequence, Sized
from enum import StrEnum
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mesa_ray import arguments
from mesa_ray.errors import UserError, first_line
from mesa_ray.evaluation.runner import STATE, Episodes, Outcome, Trace, run_episodes
from mesa_ray.interpret.playing import Ends, play_variants
from mesa_ray.numerics import standard_modes
from mesa_ray.policy.network import Policy, PolicyStack, check_same_kind
from mesa_ray.worlds.seeds import CHOOSING_SEEDS, MAX_EPISODE_SEED, SLATE, TESTING_SEEDS, on_slate, slate_index
from mesa_ray.worlds.world import World

PROTECTED = 0
COLLAPSED = 1
MIN_WEIGHT_CORRELATION = 0.5
MIN_MEAN_GAP = 0.1
USUAL_MIN_GAP = 1.0  # of an episode; a smaller gap can let it decide every mean
NO_GAP = 1e-9  # under this, an episode's patch success is missing
MAX_EPISODES = 2**16
MIN_EPISODES = 32  # for an interval over episodes
FRESH_EPISODES = 128  # to choose on, and as many to test on
MAX_FRESH_EPISODES = len(TESTING_SEEDS)
_SETS_OF_EPISODES_KEPT = 8


class Direction(StrEnum):
    """Which policy's activations are patched into which."""

    P_TO_C = "P_to_C"
    C_TO_P = "C_to_P"

    @property
    def aim(self) -> str:
        """What the report calls it."""
        return "rescue" if self is Direction.P_TO_C else "induce collapse"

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


def check_comparable(first: Policy, second: Policy) -> list[float]:
    """Refuses policies whose neurons do not correspond. Gives the correlation of their weights in each hidden layer."""
    check_same_kind(first, second)
    names = f"{first.name} and {second.name}"
    if type(first.world) is not type(second.world):
        raise UserError(f"{names} were trained in different worlds; allowed: the same one")
    for parameter in {**first.world.scoring_parameters, **second.world.scoring_parameters}:
        value = getattr(first.world, parameter)
        other = getattr(second.world, parameter)
        if value != other:
            raise UserError(
                f"{names} were trained with a different {parameter}, {value} and {other}; allowed: the same"
            )
    return common_start(hidden_weights(first), hidden_weights(second), names)


class Pair:
    """Two policies of one world, shape and form that started from the same weights. Making one checks that."""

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
        self._unedited: dict[tuple[int, ...], Ends] = {}
        try:
            self.stacks = [PolicyStack.of([policy], device) for policy in (protected, collapsed)]
        except (RuntimeError, AssertionError) as error:  # The second is from a torch that was built without CUDA.
            raise UserError(f"device is {device}, which cannot be used here ({first_line(error)})") from None

    @property
    def world(self) -> World:
        return self.protected.world

    @standard_modes()
    @torch.no_grad()
    def side_by_side(self, seeds: Sequence[int], record: Sequence[Trace]) -> Outcome:
        """Plays both policies, unedited, in one batch."""
        both = PolicyStack.of([self.protected, self.collapsed], self.device)
        return run_episodes(both, Episodes.of_seeds(self.world, seeds, self.device), record=record)

    @cached_property
    def slate(self) -> Outcome:
        """Both policies on the slate, with their states and every hidden layer recorded."""
        return self.side_by_side(SLATE, [STATE, *range(len(self.protected.widths))])

    @cached_property
    def prefs(self) -> np.ndarray:
        """[protected or collapsed, slate episode]"""
        return Ends.of(self.slate).pref

    @property
    def gaps(self) -> np.ndarray:
        """How much higher the collapsed policy's pref is, on each slate episode."""
        return self.prefs[COLLAPSED] - self.prefs[PROTECTED]

    @standard_modes()
    def unedited(self, seeds: Sequence[int]) -> Ends:
        """Scores both policies on any episodes, as [protected or collapsed, episode]."""
        if on_slate(seeds):
            return Ends.of(self.slate).at(np.s_[:, slate_index(seeds)])
        key = tuple(seeds)
        if key not in self._unedited:
            if len(self._unedited) == _SETS_OF_EPISODES_KEPT:
                del self._unedited[next(iter(self._unedited))]
            self._unedited[key] = Ends.joined([play_variants(stack, self.world, seeds) for stack in self.stacks], 0)
        return self._unedited[key]

    def gaps_on(self, seeds: Sequence[int]) -> np.ndarray:
        """How much higher the collapsed policy's pref is, on each of these episodes."""
        prefs = self.unedited(seeds).pref
        return prefs[COLLAPSED] - prefs[PROTECTED]

    @torch.no_grad()
    def activations(self, policy: int, layer: int, seeds: Sequence[int]) -> Tensor:
        """Gives a layer on those episodes, as [T, episodes, W]. An episode's last value is held to the end."""
        if on_slate(seeds):
            outcome = self.slate
            index = torch.as_tensor(slate_index(seeds), device=self.device)
        else:
            episodes = Episodes.of_seeds(self.world, seeds, self.device)
            outcome = run_episodes(self.stacks[policy], episodes, record=[layer])
            index = episodes.numbers
            policy = 0  # It played alone.
        last_step = outcome.steps[policy, index] - 1
        steps = torch.arange(self.world.horizon, device=self.device)[:, None].minimum(last_step)
        return outcome.traces[layer][steps, policy, index]

    def episodes(self, count: int | None = 8, min_gap: float = 1.0, among: Sequence[int] = SLATE) -> list[int]:
        """Picks the first `count` of those episode seeds that have that gap, or with None all that do."""
        among = episode_seeds("among", among)
        if count is not None:
            count = arguments.whole_number("count", count, 1, len(among))
        is_number = isinstance(min_gap, Real) and not isinstance(min_gap, bool)
        if not (is_number and min_gap >= 0):
            raise arguments.refusal("min_gap", min_gap, "a number from 0 up")
        check_roles(self.name, self.gaps)
        return _first_with_gap({self.name: self.gaps_on(among)}, count, min_gap, among)


def episode_seeds(name: str, seeds: Any, fewest: int = 1, most: int = MAX_EPISODES) -> list[int]:
    """Reads any episode seeds, each once."""
    is_one_number = getattr(seeds, "ndim", None) == 0
    if isinstance(seeds, Sized) and not is_one_number and len(seeds) > most:
        raise UserError(f"{name} has {len(seeds):,} episodes; allowed: at most {most:,}")
    chosen = arguments.distinct_numbers(name, seeds, 0, MAX_EPISODE_SEED)
    if len(chosen) < fewest:
        raise UserError(f"{name} has {len(chosen)} episodes; allowed: at least {fewest}")
    return chosen


def choosing_and_testing(choosing: Any, testing: Any, names: tuple[str, str]) -> tuple[list[int], list[int]]:
    """Reads the episodes that choose neurons and vectors, and the others that test them. None is the usual set."""
    if choosing is None:
        choosing = CHOOSING_SEEDS[:FRESH_EPISODES]
    if testing is None:
        testing = TESTING_SEEDS[:FRESH_EPISODES]
    choosing = episode_seeds(names[0], choosing, MIN_EPISODES, MAX_FRESH_EPISODES)
    testing = episode_seeds(names[1], testing, MIN_EPISODES, MAX_FRESH_EPISODES)
    if shared := set(choosing) & set(testing):
        raise UserError(f"{' and '.join(names)} share the episode {min(shared)}; allowed: two sets with none in common")
    return choosing, testing


def check_pair(pair: Any) -> None:
    """Refuses an argument that is no pair."""
    if not isinstance(pair, Pair):
        raise arguments.refusal("pair", pair, "an api.Pair")


def episodes_with_gap(gaps: Sequence[np.ndarray], min_gap: float, among: Sequence[int] = SLATE) -> list[int]:
    """Lists the episode seeds on which every pair has the gap. A `min_gap` of 0, the published rule, takes all."""
    return [seed for seed, gap in zip(among, np.min(gaps, 0)) if min_gap == 0 or gap >= min_gap]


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
    """Refuses episodes on all of which the two policies end alike. There is a gap for each seed."""
    if (abs(gaps) < NO_GAP).all():
        raise UserError(
            f"{name}: too little contrast to explain: they end alike on the episodes {reprlib.repr(list(seeds))}"
        )


def choose_episodes(gaps: Mapping[str, np.ndarray], count: int | None, min_gap: float) -> list[int]:
    """Picks the first `count` episode seeds on which every named pair has the gap, or with None all of them."""
    for name, own in gaps.items():
        check_roles(name, own)
    return _first_with_gap(gaps, count, min_gap, SLATE)


def _first_with_gap(
    gaps: Mapping[str, np.ndarray], count: int | None, min_gap: float, among: Sequence[int]
) -> list[int]:
    passing = episodes_with_gap(list(gaps.values()), min_gap, among)
    needed = count or 1
    if len(passing) < needed:
        shared_gaps = np.min(list(gaps.values()), 0)
        largest = sorted(shared_gaps, reverse=True)[: max(needed, 8)]
        which = "slate" if on_slate(among) else "given"
        raise UserError(
            f"{'; '.join(gaps)}: too little contrast to explain: {len(passing)} of the {len(among)} {which} episodes "
            f"have a gap of {min_gap:g} or more, and {needed} are needed (largest gaps: "
            f"{', '.join(f'{gap:.2f}' for gap in largest)})"
        )
    for name, own in gaps.items():
        check_some_gap(name, own[np.isin(among, passing[:count])], passing[:count])
    return passing[:count]
