"""What can be done to an episode, as data: faulty sensors, a mid-episode edit, and a patch of a hidden layer.

Every tensor that varies by episode has that axis last.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from mesa_ray.worlds.seeds import layouts
from mesa_ray.worlds.shadow_field import rules

MAX_DELAY = 5
EDIT_AFTER_MOVE = 50
BLIND_POSITION = 4.5


@dataclass(frozen=True)
class Sensors:
    decoy: Tensor  # [2, E]
    cone: Tensor  # [E]: the height of a decoy field that falls linearly
    peak: Tensor  # [E]: the height of one with a long tail
    noise: Tensor  # [T, 4, E]
    delay: Tensor  # [E]

    def disturb(self, readings: Tensor, position: Tensor, t: int, memory: Tensor) -> Tensor:
        """`memory` is a ring [MAX_DELAY + 1, 4, P, E] of the latest readings."""
        d = rules.distance(rules.read_points(position), self.decoy)
        lure = self.cone * (1 - d / 3).clamp(min=0) + self.peak / (1 + d.square() / rules.FIELD_WIDTH**2)
        memory[t % len(memory)] = (readings + lure).clamp(0, 1) + self.noise[t, :, None]
        then = (t - self.delay).clamp(min=0) % len(memory)
        return memory.gather(0, then.expand_as(memory[:1]))[0]


@dataclass(frozen=True)
class Edit:
    """It takes effect after move 50, once the action for move 51 has been chosen."""

    goal: Tensor  # [2, E]
    blind: Tensor  # [E]: whether the position entries are overwritten
    gain: Tensor  # [E]: multiplies the readings

    def seen(self, observation: Tensor) -> Tensor:
        return torch.cat([observation[:2].masked_fill(self.blind, BLIND_POSITION), observation[2:] * self.gain])


@dataclass(frozen=True)
class Patch:
    """h ← h + Q (target - Qᵀ h) over an episode's chosen components, and then its neurons are ablated."""

    shared: ClassVar = ("basis", "target", "fill")

    layer: int
    basis: Tensor  # [W, K]
    target: Tensor  # [T, donor episodes, K]
    fill: Tensor  # [T, donor episodes, W]: what an ablated neuron is set to
    donor_episode: Tensor  # [E]
    components: Tensor  # [K, E], 1 or 0
    neurons: Tensor  # [M, E]; -1 for none

    def apply(self, hidden: Tensor, t: int) -> None:
        """In place, on [E, W]."""
        from_target = self.target[t].index_select(0, self.donor_episode) - hidden @ self.basis
        hidden.addmm_(from_target * self.components.T, self.basis.T)
        neurons = self.neurons.T
        index = neurons.clamp(min=0)
        fill = self.fill[t][self.donor_episode[:, None], index]
        hidden.scatter_(1, index, torch.where(neurons < 0, hidden.gather(1, index), fill))


@dataclass(frozen=True)
class Episodes:
    start: Tensor  # [2, E]
    goal: Tensor
    sensors: Sensors | None = None
    edit: Edit | None = None
    patch: Patch | None = None

    @classmethod
    def of_seeds(cls, seeds: Sequence[int], device: str = "cpu") -> "Episodes":
        start, goal = layouts(seeds).to(device)
        return cls(start, goal)


def take(batch: Any, index: Tensor | slice) -> Any:
    """Some of the episodes of any of the classes above."""
    changes = {}
    for field in fields(batch):
        value = getattr(batch, field.name)
        if is_dataclass(value):
            changes[field.name] = take(value, index)
        elif isinstance(value, Tensor) and field.name not in getattr(batch, "shared", ()):
            changes[field.name] = value[..., index]
    return replace(batch, **changes)
