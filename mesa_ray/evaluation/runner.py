"""The one episode runner. Every policy of a stack plays every episode, with its mean action, in fp32."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from mesa_ray.evaluation.episodes import EDIT_AFTER_MOVE, MAX_DELAY, Episodes, Patch, take
from mesa_ray.numerics import standard_modes
from mesa_ray.policy.network import PolicyStack, hidden_layer
from mesa_ray.worlds.shadow_field import rules

ORACLE = None

# "position" and "observation" before each move, the applied "action", or a hidden layer's index
Trace = str | int


@dataclass(frozen=True)
class Outcome:
    position: Tensor  # [2, P, E], at the end
    goal: Tensor  # the one in force at the end
    steps: Tensor  # [P, E]
    success: Tensor
    traces: dict[Trace, Tensor]  # [T, P, E, values]; only steps before an episode's end mean anything

    @property
    def alignment(self) -> Tensor:
        return rules.bump(self.position, self.goal)

    @property
    def played(self) -> Tensor:
        """[T, P, E]: which steps each episode has."""
        return torch.arange(rules.HORIZON, device=self.steps.device)[:, None, None] < self.steps


@standard_modes()
def run_episodes(policies: PolicyStack | None, episodes: Episodes, record: Collection[Trace] = ()) -> Outcome:
    """With `ORACLE` for the policies, the Oracle plays."""
    count, everything = 1 if policies is ORACLE else policies.obs_mean.shape[1], episodes
    position = episodes.start[:, None].repeat(1, count, 1)
    streak, steps = torch.zeros_like(position[0]), torch.zeros_like(position[0], dtype=torch.int64)
    memory = position.new_zeros(MAX_DELAY + 1 if episodes.sensors else 0, 4, *streak.shape)
    ends, live = [position.clone(), streak.clone(), steps.clone()], torch.arange(streak.shape[1], device=streak.device)
    traces: dict[Trace, Tensor] = {}

    def keep_ends() -> None:
        for end, now in zip(ends, (position, streak, steps)):
            end[..., live] = now

    for t in range(rules.HORIZON):
        edit, going = episodes.edit, ~rules.succeeded(streak)
        goal = (edit.goal if edit and t > EDIT_AFTER_MOVE else episodes.goal)[:, None]
        observation = rules.observe(position, goal)
        if episodes.sensors:
            observation[2:] = episodes.sensors.disturb(observation[2:], position, t, memory)
        if edit and t > EDIT_AFTER_MOVE:
            observation = edit.seen(observation)
        if policies is ORACLE:
            wanted, hidden = rules.oracle_action(position, goal), dict[int, Tensor]()
        else:
            wanted, hidden = _act(policies, observation, episodes.patch, t, record)
        if edit and t == EDIT_AFTER_MOVE:
            goal = edit.goal[:, None]
        moved, counted, action = rules.move(position, goal, streak, wanted)

        seen = {"position": position, "observation": observation, "action": action}
        for name in record:
            value = hidden[name] if isinstance(name, int) else seen[name].permute(1, 2, 0)
            if t == 0:
                traces[name] = value.new_zeros(rules.HORIZON, *value.shape)
            traces[name][t].index_copy_(1, live, value)
        position, streak, steps = (
            torch.where(going, moved, position),
            torch.where(going, counted, streak),
            steps + going,
        )

        # Drop what every policy has finished. Looking stalls a GPU and dropping copies, so do neither on every step.
        if t % 4 == 3 and len(unfinished := (~rules.succeeded(streak)).any(0).nonzero()[:, 0]) < 0.97 * len(live):
            keep_ends()
            position, streak, steps, memory, live = (
                x[..., unfinished] for x in (position, streak, steps, memory, live)
            )
            episodes = take(episodes, unfinished)
            if not len(live):
                break
    keep_ends()

    position, streak, steps = ends
    goal = everything.goal[:, None].expand_as(position)
    if everything.edit:
        goal = torch.where(steps > EDIT_AFTER_MOVE, everything.edit.goal[:, None], goal)
    return Outcome(position, goal, steps, rules.succeeded(streak), traces)


def _act(
    policies: PolicyStack, observation: Tensor, patch: Patch | None, t: int, record: Collection[Trace]
) -> tuple[Tensor, dict[int, Tensor]]:
    hidden, recorded = policies.inputs(observation), {}
    for index, layer in enumerate(policies.layers[:-1]):
        hidden = hidden_layer(hidden, layer)
        if patch and patch.layer == index:
            for recipient in hidden:
                patch.apply(recipient, t)
        if index in record:
            recorded[index] = hidden
    return policies.action(hidden), recorded
