"""Actors as plain tensors, one at a time or stacked on a leading axis.

Axis letters, here and throughout: P policies, E episodes or samples, T steps, W hidden width, K components.
"""

import hashlib
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

from mesa_ray.errors import UserError
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.known import is_shadow_field
from mesa_ray.worlds.world import World

MAX_WIDTH = 4096
MAX_DEPTH = 16


def layer_names(depth: int) -> list[str]:
    """Names the hidden layers as a torch `Sequential` numbers their tanh modules."""
    return [f"net.{2 * index + 1}" for index in range(depth)]


def layer_index(name: str | None, depth: int, owner: str = "the policy") -> int:
    """Finds the hidden layer that a name such as `net.7` means; with no name, the last."""
    if name is None:
        return depth - 1
    names = layer_names(depth)
    if not isinstance(name, str) or name not in names:
        raise UserError(f"layer: {owner} has no {reprlib.repr(name)}; allowed: {', '.join(names)}")
    return names.index(name)


class Layer(NamedTuple):
    weight: Tensor  # [..., inputs, outputs]
    bias: Tensor  # [..., 1, outputs]


@dataclass(frozen=True, eq=False)
class Policy:
    """A trained actor, with the observation statistics that it was trained with and the world that it is judged in."""

    layers: tuple[Layer, ...]
    obs_mean: Tensor
    obs_std: Tensor
    action_scale: float = 1.0
    world: World = DEFAULT_WORLD
    name: str = "policy"

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(layer.weight.shape[1] for layer in self.layers[:-1])

    @property
    def layer_names(self) -> list[str]:
        return layer_names(len(self.widths))

    def layer_index(self, name: str | None) -> int:
        """Finds the hidden layer that a name such as `net.7` means; with no name, the last."""
        return layer_index(name, len(self.widths), self.name)

    def digest(self) -> str:
        """Hashes all that decides behaviour, whichever file format it came from."""
        description = (self.widths, self.action_scale, *self.world.scoring_parameters.values())
        if not is_shadow_field(self.world):
            description += (self.world.name,)
        digest = hashlib.sha256(repr(description).encode())
        parameters = [tensor for layer in self.layers for tensor in layer]
        for tensor in (self.obs_mean, self.obs_std, *parameters):
            digest.update((tensor.detach() + 0.0).numpy().tobytes())  # adding zero turns -0.0 into 0.0
        return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class PolicyStack:
    """Actors of one shape, run together."""

    layers: Sequence[Layer]
    obs_mean: Tensor  # [observation_size, P, 1]
    obs_std: Tensor
    action_scale: Tensor | float = 1.0

    @classmethod
    def of(cls, policies: Sequence[Policy], device: str = "cpu") -> "PolicyStack":
        """Stacks the policies on that device. Gradients flow back to their own tensors."""

        def stacked(tensors: list[Tensor]) -> Tensor:
            return torch.stack(tensors).to(device)

        layers = []
        for alike in zip(*(policy.layers for policy in policies)):
            weight = stacked([layer.weight for layer in alike])
            bias = stacked([layer.bias for layer in alike])
            layers.append(Layer(weight, bias))
        return cls(
            layers,
            obs_mean=stacked([policy.obs_mean for policy in policies]).T[..., None],
            obs_std=stacked([policy.obs_std.clamp(min=1e-8) for policy in policies]).T[..., None],
            action_scale=torch.tensor([[policy.action_scale] for policy in policies], device=device),
        )

    @property
    def count(self) -> int:
        return self.obs_mean.shape[1]

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(layer.weight.shape[2] for layer in self.layers[:-1])

    @property
    def device(self) -> torch.device:
        return self.obs_mean.device

    def activations(self, observation: Tensor, layer: int) -> Tensor:
        """Computes one hidden layer [P, E, W], with no edits."""
        hidden = self.inputs(observation)
        for own in self.layers[: layer + 1]:
            hidden = hidden_layer(hidden, own)
        return hidden

    def inputs(self, observation: Tensor) -> Tensor:
        """Normalises an observation [observation_size, P, E], giving [P, E, observation_size]."""
        return ((observation - self.obs_mean) / self.obs_std).permute(1, 2, 0)

    def action(self, last_hidden: Tensor) -> Tensor:
        """Computes the mean action [action_size, P, E]."""
        return linear_head(last_hidden, self.layers[-1]).tanh() * self.action_scale


@cache
def kernels_fit(width: int, device: torch.device) -> bool:
    """Says whether the CPU kernels can serve a layer of that width."""
    if device.type != "cpu":
        return False
    from mesa_ray.policy.kernels import simd

    return width % simd.LANES == 0


@cache
def _kernels() -> ModuleType:
    """Imports the kernels on first use: Numba is slow to load, and a GPU never needs it."""
    from mesa_ray.policy.kernels import autograd

    return autograd


def hidden_layer(x: Tensor, layer: Layer) -> Tensor:
    """Applies a tanh layer to [P, E, inputs], giving [P, E, outputs]."""
    if not kernels_fit(layer.weight.shape[2], x.device):
        return torch.baddbmm(layer.bias, x, layer.weight).tanh_()
    return _kernels().dense(x, layer.weight, layer.bias, tanh=True)


def linear_head(x: Tensor, layer: Layer) -> Tensor:
    """Applies the output layer to [P, E, inputs], giving [outputs, P, E]."""
    if not kernels_fit(x.shape[2], x.device):
        return torch.baddbmm(layer.bias, x, layer.weight).permute(2, 0, 1).contiguous()
    return _kernels().dense(x, layer.weight, layer.bias, tanh=False).permute(2, 0, 1)
