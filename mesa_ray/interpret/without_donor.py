"""Edits of one policy that need no second one: scrubbing, knock-outs and steering. They run on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import torch
from torch import Tensor

from mesa_ray.errors import UserError
from mesa_ray.evaluation.edits import Steer, Step
from mesa_ray.evaluation.runner import OBSERVATION, Episodes, run_episodes
from mesa_ray.interpret.circuits import one_at_a_time, tamed
from mesa_ray.interpret.edits import Blend, Scale, Source
from mesa_ray.interpret.playing import Ends, blocks, differentiable_variants, gradient_blocks, play_variants
from mesa_ray.policy.network import Policy, PolicyStack
from mesa_ray.training.engines import BETAS, EPSILON
from mesa_ray.worlds.gradients import is_differentiable
from mesa_ray.worlds.optional import offered
from mesa_ray.worlds.seeds import next_seed
from mesa_ray.worlds.world import State, World, map_state

STEERING_STEPS = 30
STEERING_EPISODES = 64
_STEERING_RATE = 0.03
_LARGEST_GRADIENT = 1.0
_RECORDED_AT_ONCE = 64


class Removal(StrEnum):
    """What a neuron gets in place of its own activation."""

    SCRUB = "scrub"  # the one that it would have here, if the goal were another episode's
    ZERO = "zero"
    MEAN = "mean"


@dataclass(frozen=True, eq=False)
class _UnderAnotherGoal:
    """A source of activations. The policy must be playing alone."""

    stack: PolicyStack
    world: World
    layer: int
    others: State  # for each seed, the start of the episode whose goal it borrows
    seed_count: int

    def __call__(self, step: Step) -> Tensor:
        others = map_state(lambda tensor: tensor[..., None, step.episodes % self.seed_count], self.others)
        moved = offered(self.world, "with_goal_of")(step.state, others)
        return self.stack.activations(self.world.observe(moved), self.layer)[0]


@dataclass(frozen=True, eq=False)
class _Constant:
    activations: Tensor  # [W]

    def __call__(self, step: Step) -> Tensor:
        return self.activations


@torch.no_grad()
def mean_activations(policy: Policy, layer: int, seeds: Sequence[int], player: Policy) -> Tensor:
    """[W]: of the policy, shown every observation that the player meets in those episodes."""
    stack = PolicyStack.of([policy])
    total = torch.zeros(policy.widths[layer], dtype=torch.float64)
    steps = 0
    for block in blocks(len(seeds), _RECORDED_AT_ONCE):
        episodes = Episodes.of_seeds(player.world, seeds[block])
        outcome = run_episodes(PolicyStack.of([player]), episodes, record=[OBSERVATION])
        observations = outcome.traces[OBSERVATION][outcome.played]
        total += stack.activations(observations.T[:, None], layer)[0].sum(0, dtype=torch.float64)
        steps += len(observations)
    return (total / steps).float()


def mean_difference(protected: Policy, collapsed: Policy, layer: int, seeds: Sequence[int]) -> np.ndarray:
    """[W]: protected minus collapsed, on what the collapsed policy sees. It is the constant nearest a live patch."""
    wanted, present = (mean_activations(policy, layer, seeds, player=collapsed) for policy in (protected, collapsed))
    return (wanted - present).numpy()


def remove_sets(
    policy: Policy,
    layer: int,
    removal: Removal,
    masks: Sequence[np.ndarray],
    seeds: Sequence[int],
    mean_over: Sequence[int] = (),
) -> Ends:
    """Plays the policy without each set, giving [set, episode]. A mask is [neuron], or [episode, neuron]."""
    stack = PolicyStack.of([policy])
    width = policy.widths[layer]
    source: Source
    if removal == Removal.SCRUB:
        others = policy.world.reset([next_seed(seed) for seed in seeds])
        source = _UnderAnotherGoal(stack, policy.world, layer, others, len(seeds))
    else:
        fill = mean_activations(policy, layer, mean_over, policy) if removal == Removal.MEAN else torch.zeros(width)
        source = _Constant(fill)
    by_episode = np.concatenate([np.broadcast_to(mask, (len(seeds), width)) for mask in masks])
    edit = Blend(policy.layer_names[layer], source, torch.from_numpy(by_episode))
    return play_variants(stack, policy.world, seeds, len(masks), [edit])


def _exact_scores(policy: Policy, layer: int, seeds: Sequence[int]) -> np.ndarray:
    def pref(masks: Sequence[np.ndarray]) -> np.ndarray:
        return remove_sets(policy, layer, Removal.ZERO, masks, seeds).pref

    return -one_at_a_time(pref, policy.widths[layer]).mean(0)


def basin_scores(policy: Policy, seeds: Sequence[int]) -> list[np.ndarray]:
    """For each layer, [W]: by how much zeroing each neuron is expected to lower the policy's pref."""
    if not is_differentiable(policy.world):
        return [_exact_scores(policy, layer, seeds) for layer in range(len(policy.widths))]
    stack = PolicyStack.of([policy])
    parts = []
    for block in gradient_blocks(stack, policy.world, len(seeds), 1, 2 * sum(policy.widths)):
        masks = [torch.ones(len(seeds[block]), width, requires_grad=True) for width in policy.widths]
        edits = [Scale(name, mask) for name, mask in zip(policy.layer_names, masks)]
        with differentiable_variants(stack, policy.world, seeds[block], 1, edits) as outcome:
            parts.append(torch.autograd.grad(outcome.preference.sum(), masks))
    return [tamed(torch.cat(gradients).numpy()).mean(0) for gradients in zip(*parts)]


def fit_steering(policy: Policy, layer: int, seeds: Sequence[int]) -> np.ndarray:
    """[W]: the constant vector that raises the mean terminal alignment, by Adam through the world."""
    from mesa_ray.policy.kernels.dense import clipped_adam  # torch's own Adam would import the compiler

    if not is_differentiable(policy.world):
        raise UserError(f"the world {policy.world.name} is not differentiable, which fitting a steering vector needs")
    stack = PolicyStack.of([policy])
    vector, mean, square = np.zeros((3, 1, policy.widths[layer]), np.float32)
    steps_done = np.zeros(1)
    for _ in range(STEERING_STEPS):
        leaf = torch.tensor(vector[0], requires_grad=True)
        edit = Steer(leaf, policy.layer_names[layer])
        gradient = np.zeros_like(vector)
        for block in gradient_blocks(stack, policy.world, len(seeds), 1, 0):
            with differentiable_variants(stack, policy.world, seeds[block], 1, [edit]) as outcome:
                gradient -= torch.autograd.grad(outcome.alignment.sum() / len(seeds), leaf)[0].numpy()
        if np.isfinite(gradient).all():
            clipped_adam(vector, gradient, mean, square, steps_done, _STEERING_RATE, _LARGEST_GRADIENT, *BETAS, EPSILON)
    return vector[0]
