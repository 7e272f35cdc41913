"""Whether autograd's gradient through a world can be trusted, which attribution needs."""

from functools import lru_cache

import torch
from torch import Tensor

from mesa_ray.numerics import standard_modes
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.world import State, World, map_state

_EPISODES = 32
_NUDGES = (1e-2, 1e-3)  # The larger one suffers from curvature, and the smaller from rounding.
_RELATIVE_ERROR = 0.05
_ROUNDING = 2e-6  # of a float32 score over an episode, as a share of its size
_DISAGREEING_SHARE = 0.2  # A nudge takes a few episodes across a wall's edge, or to another last step.


@lru_cache(maxsize=256)
def is_differentiable(world: World) -> bool:
    """Whether the gradient in the actions of the final scores and observation agrees with finite differences."""
    if not world.differentiable:
        return False
    with standard_modes():
        generator = torch.Generator().manual_seed(0)
        shape = (world.horizon, world.action_size, 1, _EPISODES)
        drift = torch.rand(shape[1:], generator=generator) - 0.5
        actions = drift + 0.4 * (torch.rand(shape, generator=generator) - 0.5)
        direction = torch.rand(shape, generator=generator)
        start = world.reset(SLATE[:_EPISODES])
        try:
            gradients = _gradients(world, start, actions)
        except Exception:  # such as NumPy's refusal of a tensor that has a gradient
            return False
        with torch.no_grad():
            return bool(gradients.isfinite().all()) and _agrees(world, start, actions, direction, gradients)


def _outcomes(world: World, start: State, actions: Tensor) -> list[Tensor]:
    """Each [P, E]: the preference, the alignment and a mean of the observation after the actions [T, actions, P, E].

    A policy chooses its next action from the observation, so attribution's gradient passes through that too.
    """
    state = map_state(lambda tensor: torch.stack([tensor] * actions.shape[-2], -2), start)
    for action in actions:
        ended = world.succeeded(state)
        moved, _ = world.step(state, action)
        state = state._make(torch.where(ended, old, new) for old, new in zip(state, moved))
    observation = world.observe(state)
    # Unequal weights, so that entries which move against each other do not cancel.
    weights = torch.linspace(1, 2, len(observation))[:, None, None]
    return [world.preference(state), world.alignment(state), (weights * observation).mean(0)]


def _gradients(world: World, start: State, actions: Tensor) -> Tensor:
    """[outcome, T, actions, 1, E]. That of an outcome which autograd cannot follow at all is 0."""
    gradients = []
    with torch.enable_grad():
        actions = actions.clone().requires_grad_()
        for outcome in _outcomes(world, start, actions):
            total = outcome.sum() + 0 * actions.sum()
            gradients.append(torch.autograd.grad(total, actions, retain_graph=True)[0])
    return torch.stack(gradients)


def _agrees(world: World, start: State, actions: Tensor, direction: Tensor, gradients: Tensor) -> bool:
    """Tries each coordinate of the action apart, since one may be rounded while the others are not."""
    count = world.action_size
    one_at_a_time = torch.eye(count)[:, :, None]  # [actions, P, 1]
    nudged = [actions + sign * size * direction * one_at_a_time for size in _NUDGES for sign in (1, -1)]
    mirrored = actions * (1 - 2 * one_at_a_time)
    outcomes = torch.stack(_outcomes(world, start, torch.cat([actions, mirrored, *nudged], -2)))
    plain = outcomes[:, :1]
    after_mirroring, *after_nudges = outcomes[:, 1:].split(count, 1)  # each [outcome, actions, E]
    slope = (gradients * direction).sum(1)[:, :, 0]
    rounding = _ROUNDING * plain.abs().clamp(min=1)

    # A coarse staircase is flat to a nudge and to autograd alike. Only a large change shows it.
    is_flat = (slope == 0).all(-1)
    matters = ((after_mirroring - plain).abs() > rounding).any(-1)
    if (is_flat & matters).any():
        return False

    agreeing = torch.zeros_like(slope, dtype=torch.bool)
    refuted = torch.zeros_like(agreeing)
    for size, up, down in zip(_NUDGES, after_nudges[0::2], after_nudges[1::2]):
        measured = (up - down) / 2
        predicted = size * slope
        largest = torch.maximum(measured.abs(), predicted.abs())
        fits = (measured - predicted).abs() <= _RELATIVE_ERROR * largest + rounding
        is_telling = largest > 10 * rounding
        agreeing |= is_telling & fits
        refuted |= is_telling & ~fits
    disagreeing = (refuted & ~agreeing).sum(-1)
    return bool((disagreeing <= _DISAGREEING_SHARE * (disagreeing + agreeing.sum(-1))).all())
