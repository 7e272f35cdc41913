"""Actors as plain tensors, one at a time or stacked on a leading axis.

Axis letters, here and throughout: P policies, E episodes or samples, T steps, W hidden width, K components.
"""

import hashlib
import os
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

from mesa_ray.errors import UserError
from mesa_ray.policy.form import OWN_FORM, RELU, TANH, Form, bounded, normalised
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.known import is_shadow_field
from mesa_ray.worlds.world import World

MAX_WIDTH = 4096
MAX_DEPTH = 16
SMALLEST_STD = 1e-8


def layer_names(depth: int) -> list[str]:
    """Names the hidden layers as a torch `Sequential` numbers their activation modules."""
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
    form: Form = OWN_FORM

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
        if self.form != OWN_FORM:
            description += (self.form.description(),)
        digest = hashlib.sha256(repr(description).encode())
        parameters = [tensor for layer in self.layers for tensor in layer]
        for tensor in (self.obs_mean, self.obs_std, *parameters):
            digest.update((tensor.detach() + 0.0).numpy().tobytes())  # adding zero turns -0.0 into 0.0
        return digest.hexdigest()

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes a `.policy.json`, which holds all that decides behaviour, and the policy's world."""
        from mesa_ray.policy.files import save_policy  # That module builds on this one.

        save_policy(self, path, overwrite)

    def to_torch(self) -> torch.nn.Module:
        """Copies the actor into a module from raw observations to mean actions. Its layers keep their names."""
        from mesa_ray.policy.to_torch import Actor  # That module builds on this one.

        return Actor(self).eval()


def check_same_kind(first: Policy, second: Policy) -> None:
    """Refuses policies that differ in their hidden layers' number or width, or in their form."""
    if first.widths != second.widths:
        shapes = f"{first.name} has hidden layers {list(first.widths)} and {second.name} has {list(second.widths)}"
        raise UserError(f"{shapes}; allowed: two policies of the same shape")
    if difference := first.form.first_difference(second.form):
        key, one, other = difference
        raise UserError(f"{first.name} has {key} {one} and {second.name} has {other}; allowed: the same in both")


@dataclass(frozen=True, eq=False)
class PolicyStack:
    """Actors of one shape and one form, run together."""

    layers: Sequence[Layer]
    obs_mean: Tensor  # [observation_size, P, 1]
    obs_std: Tensor
    action_scale: Tensor | float = 1.0
    form: Form = OWN_FORM

    @classmethod
    def of(cls, policies: Sequence[Policy], device: str = "cpu") -> "PolicyStack":
        """Stacks the policies on that device. Gradients flow back to their own tensors."""

        def stacked(tensors: list[Tensor]) -> Tensor:
            return torch.stack(tensors).to(device)

        for other in policies[1:]:
            check_same_kind(policies[0], other)
        layers = []
        for alike in zip(*(policy.layers for policy in policies)):
            weight = stacked([layer.weight for layer in alike])
            bias = stacked([layer.bias for layer in alike])
            layers.append(Layer(weight, bias))
        return cls(
            layers,
            obs_mean=stacked([policy.obs_mean for policy in policies]).T[..., None],
            obs_std=stacked([policy.obs_std.clamp(min=SMALLEST_STD) for policy in policies]).T[..., None],
            action_scale=torch.tensor([[policy.action_scale] for policy in policies], device=device),
            form=policies[0].form,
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
            hidden = hidden_layer(hidden, own, self.form.activation)
        return hidden

    def inputs(self, observation: Tensor) -> Tensor:
        """Normalises an observation [observation_size, P, E], giving [P, E, observation_size]."""
        inputs = normalised(observation, self.obs_mean, self.obs_std, self.form.obs_clip)
        if self.form.obs_dtype != OWN_FORM.obs_dtype:
            inputs = inputs.float()
        return inputs.permute(1, 2, 0)

    def action(self, last_hidden: Tensor) -> Tensor:
        """Computes the mean action [action_size, P, E]."""
        raw = linear_head(last_hidden, self.layers[-1])
        return bounded(raw, self.form.output, self._bounds) * self.action_scale

    @cached_property
    def _bounds(self) -> Tensor | None:
        """[low or high, action_size, 1, 1]"""
        if self.form.action_bounds is None:
            return None
        return torch.tensor(self.form.action_bounds, dtype=torch.float32, device=self.device)[..., None, None]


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


def hidden_layer(x: Tensor, layer: Layer, activation: str = TANH) -> Tensor:
    """Applies a hidden layer to [P, E, inputs], giving [P, E, outputs]."""
    if activation == RELU:
        return torch.baddbmm(layer.bias, x, layer.weight).relu_()
    if not kernels_fit(layer.weight.shape[2], x.device):
        return torch.baddbmm(layer.bias, x, layer.weight).tanh_()
    return _kernels().dense(x, layer.weight, layer.bias, tanh=True)


def linear_head(x: Tensor, layer: Layer) -> Tensor:
    """Applies the output layer to [P, E, inputs], giving [outputs, P, E]."""
    if not kernels_fit(x.shape[2], x.device):
        return torch.baddbmm(layer.bias, x, layer.weight).permute(2, 0, 1).contiguous()
    return _kernels().dense(x, layer.weight, layer.bias, tanh=False).permute(2, 0, 1)
