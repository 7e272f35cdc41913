"""Collecting experience: the training envs, one step of them, advantages, and the samples that PPO learns from."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mesa_ray.training.learners import Statistics
from mesa_ray.worlds.world import State, World, map_state


class Envs(NamedTuple):
    state: State  # [..., P, E]
    clock: Tensor  # [P, E]: the steps that each episode has taken


class Move(NamedTuple):
    """What one step leaves for the rewards, as it was before any restart."""

    state: State
    action: Tensor  # as the world applied it
    raw_action: Tensor  # as the policy sampled it
    ended: Tensor
    timed_out: Tensor


class Samples(NamedTuple):
    """What PPO learns from: a whole rollout, or one minibatch of it."""

    observation: Tensor  # [observations, P, E], normalised
    raw_action: Tensor  # [actions, P, E]
    log_density: Tensor  # [P, E]: of that action, under the policy that sampled it
    advantage: Tensor  # [P, E]
    target: Tensor  # [P, E]: the return that the critic should have predicted


def step(
    envs: Envs,
    statistics: Statistics,
    actor_output: Tensor,
    noise: Tensor,
    restart: State,
    world: World,
    stop_on_success: bool,
) -> tuple[Envs, Statistics, Tensor, Move]:
    """Moves every env, restarts those that ended, and gives the next normalised observation."""
    raw_action = actor_output.tanh() + noise
    state, action = world.step(envs.state, raw_action.clamp(-1, 1))
    clock = envs.clock + 1
    timed_out = clock >= world.horizon
    ended = timed_out
    if stop_on_success:
        succeeded = world.succeeded(state)
        ended = timed_out | succeeded
        timed_out = timed_out & ~succeeded
    move = Move(state, action, raw_action, ended, timed_out)

    # Compiled code takes this state back as its next input, and allows one memory layout.
    state = map_state(lambda new, old: torch.where(ended, new, old).contiguous(), restart, state)
    envs = Envs(state, clock.masked_fill(ended, 0))
    observation = world.observe(state)
    statistics = statistics.including(observation)
    return envs, statistics, statistics.normalise(observation), move


def join_steps(*steps: Tensor) -> Tensor:
    """Joins one tensor [..., P, E] for each step into [..., P, T·E]. A sample's number is step · envs + env."""
    return torch.cat(steps, -1)


def split_steps(joined: Tensor, envs: int) -> tuple[Tensor, ...]:
    """The inverse of `join_steps`, as views."""
    return joined.unflatten(-1, (-1, envs)).unbind(-2)


def join_moves(moves: Sequence[Move]) -> Move:
    return Move(
        state=map_state(join_steps, *(move.state for move in moves)),
        action=join_steps(*(move.action for move in moves)),
        raw_action=join_steps(*(move.raw_action for move in moves)),
        ended=join_steps(*(move.ended for move in moves)),
        timed_out=join_steps(*(move.timed_out for move in moves)),
    )


def advantages(reward: Tensor, value: Tensor, ended: Tensor, envs: int, gamma: float, gae_lambda: float) -> Tensor:
    """GAE over joined steps, [..., T·E]. `value` has one more step than the rest. Nothing crosses an episode's end."""
    going_on = ~ended
    advantage = reward + gamma * value[..., envs:] * going_on - value[..., :-envs]
    at_step = split_steps(advantage, envs)
    decay = split_steps(gamma * gae_lambda * going_on, envs)
    for t in reversed(range(len(at_step) - 1)):
        at_step[t].addcmul_(decay[t], at_step[t + 1])
    return advantage


def standardised(advantage: Tensor) -> Tensor:
    """Gives each policy's advantages a mean of 0 and a standard deviation of 1."""
    return (advantage - advantage.mean(-1, keepdim=True)) / (advantage.std(-1, keepdim=True) + 1e-8)


def minibatches(samples: Samples, shuffle: Tensor, size: int) -> list[Samples]:
    """Puts each policy's samples in the order of its row of `shuffle`, and cuts them into minibatches."""

    def cut(tensor: Tensor) -> tuple[Tensor, ...]:
        shuffled = tensor.gather(-1, shuffle.expand_as(tensor))
        return shuffled.unflatten(-1, (-1, size)).movedim(-2, 0).contiguous().unbind()

    return [Samples(*tensors) for tensors in zip(*map(cut, samples))]
