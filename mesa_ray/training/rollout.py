"""Collecting experience: the training envs, one step of them, and advantages."""

from typing import NamedTuple

import torch
from torch import Tensor

from mesa_ray.training.learners import Statistics
from mesa_ray.worlds.shadow_field import rules


class Envs(NamedTuple):
    position: Tensor  # [2, P, E]
    goal: Tensor
    streak: Tensor  # [P, E]
    clock: Tensor


class Move(NamedTuple):
    """What one step leaves for the rewards, as it was before any restart."""

    position: Tensor
    action: Tensor
    raw_action: Tensor
    ended: Tensor
    timed_out: Tensor


def step(
    envs: Envs, statistics: Statistics, actor_output: Tensor, noise: Tensor, restart: Tensor, stop_on_success: bool
) -> tuple[Envs, Statistics, Tensor, Move]:
    """Moves every env, restarts those that ended, and gives the next normalised observation."""
    raw = actor_output.tanh() + noise
    position, streak, action = rules.move(envs.position, envs.goal, envs.streak, raw.clamp(-1, 1))
    clock = envs.clock + 1
    ended = timed_out = clock >= rules.HORIZON
    if stop_on_success:
        success = rules.succeeded(streak)
        ended, timed_out = timed_out | success, timed_out & ~success
    envs = Envs(
        torch.where(ended, restart[0], position),
        torch.where(ended, restart[1], envs.goal),
        streak.masked_fill(ended, 0),
        clock.masked_fill(ended, 0),
    )
    observation = rules.observe(envs.position, envs.goal)
    statistics = statistics.including(observation)
    return envs, statistics, statistics.normalise(observation), Move(position, action, raw, ended, timed_out)


def advantages(reward: Tensor, value: Tensor, ended: Tensor, gamma: float, gae_lambda: float) -> Tensor:
    """GAE over [T, ...]. `value` has one more step than the rest. Nothing crosses an episode's end."""
    going_on = ~ended
    advantage = reward + gamma * value[1:] * going_on - value[:-1]
    rows, decay = advantage.unbind(), (gamma * gae_lambda * going_on).unbind()
    for t in reversed(range(len(rows) - 1)):
        rows[t].addcmul_(decay[t], rows[t + 1])
    return advantage
