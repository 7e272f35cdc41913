"""Actors as plain tensors, one at a time or stacked on a leading axis.

Axis letters, here and throughout: P policies, E episodes or samples, T steps, W hidden width, K components.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mesa_ray.errors import UserError
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.world import World

MAX_WIDTH = 4096
MAX_DEPTH = 16


def layer_names(depth: int) -> list[str]:
    return [f"net.{2 * index + 1}" for index in range(depth)]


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
        """Which hidden layer a name such as `net.7` means; with no name, the last."""
        if name is None:
            return len(self.widths) - 1
        if name not in self.layer_names:
            raise UserError(f"layer: {self.name} has no {name!r}; allowed: {', '.join(self.layer_names)}")
        return self.layer_names.index(name)

    def digest(self) -> str:
        """A hash of all that decides behaviour, whichever file format it came from."""
        description = (self.widths, self.action_scale, *self.world.scoring_parameters.values())
        digest = hashlib.sha256(repr(description).encode())
        for tensor in (self.obs_mean, self.obs_std, *(part for layer in self.layers for part in layer)):
            digest.update((tensor + 0.0).numpy().tobytes())  # adding zero turns -0.0 into 0.0
        return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class PolicyStack:
    """Actors of one shape, run together."""

    layers: Sequence[Layer]
    obs_mean: Tensor  # [6, P, 1]
    obs_std: Tensor
    action_scale: Tensor | float = 1.0

    @classmethod
    def of(cls, policies: Sequence[Policy], device: str = "cpu") -> "PolicyStack":
        def stacked(tensors: Sequence[Tensor]) -> Tensor:
            return torch.stack(list(tensors)).to(device)

        return cls(
            [Layer(*map(stacked, zip(*layers))) for layers in zip(*(policy.layers for policy in policies))],
            stacked([policy.obs_mean for policy in policies]).T[..., None],
            stacked([policy.obs_std.clamp(min=1e-8) for policy in policies]).T[..., None],
            torch.tensor([[policy.action_scale] for policy in policies], device=device),
        )

    def inputs(self, observation: Tensor) -> Tensor:
        """[P, E, 6] from [6, P, E]"""
        return ((observation - self.obs_mean) / self.obs_std).permute(1, 2, 0)

    def action(self, last_hidden: Tensor) -> Tensor:
        """The mean action [2, P, E]"""
        return linear_head(last_hidden, self.layers[-1]).tanh() * self.action_scale


def kernels_fit(width: int, device: torch.device) -> bool:
    if device.type != "cpu":
        return False
    from mesa_ray.policy.kernels import simd

    return width % simd.LANES == 0


def hidden_layer(x: Tensor, layer: Layer) -> Tensor:
    """[P, E, outputs] from [P, E, inputs]"""
    if not kernels_fit(layer.weight.shape[2], x.device):
        return torch.baddbmm(layer.bias, x, layer.weight).tanh_()
    from mesa_ray.policy.kernels import dense as kernels

    out = x.new_empty(*x.shape[:2], layer.weight.shape[2])
    kernels.dense_tanh(x.numpy(), layer.weight.numpy(), layer.bias.numpy(), out.numpy(), False)
    return out


def linear_head(x: Tensor, layer: Layer) -> Tensor:
    """[outputs, P, E] from [P, E, inputs]"""
    if not kernels_fit(x.shape[2], x.device):
        return torch.baddbmm(layer.bias, x, layer.weight).permute(2, 0, 1).contiguous()
    from mesa_ray.policy.kernels import dense as kernels

    out = x.new_empty(layer.weight.shape[2], *x.shape[:2])
    kernels.head(x.contiguous().numpy(), layer.weight.numpy(), layer.bias.numpy(), out.numpy().transpose(1, 2, 0))
    return out
