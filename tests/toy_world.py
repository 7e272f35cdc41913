"""A world that shares no size with ShadowField: steer a point to the origin of a space of any dimension."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch

from mesa_ray.worlds.limits import POSITIVE
from mesa_ray.worlds.seeds import uniforms
from mesa_ray.worlds.world import World


class Point(NamedTuple):
    position: torch.Tensor
    moves: torch.Tensor


@dataclass(frozen=True)
class Homing(World):
    action_size: int = 3
    stride: float = 0.2

    name: ClassVar = "homing"
    horizon: ClassVar = 12
    shortest_episode: ClassVar = 2
    limits: ClassVar = {"stride": POSITIVE}
    scoring_parameters: ClassVar = {}

    @property
    def observation_size(self):
        return self.action_size + 1

    def reset(self, seeds):
        position = torch.from_numpy(2 * uniforms(seeds, "start", self.action_size) - 1).float()
        return Point(position, torch.zeros(len(seeds), dtype=torch.int64))

    def observe(self, state):
        return torch.cat([state.position, state.moves[None] / self.horizon])

    def step(self, state, action):
        return Point(state.position + self.stride * action, state.moves + 1), action

    def distance(self, state):
        return sum(state.position.square()).sqrt()

    def succeeded(self, state):
        return (self.distance(state) < 0.1) & (state.moves >= self.shortest_episode)

    def alignment(self, state):
        return (-self.distance(state)).exp()

    def preference(self, state):
        return state.position[0]

    def task_reward(self, state, action):
        return -self.distance(state)

    clean_reward = task_reward
