"""The trainable state of a stack: weights, Adam's moments and the observation statistics."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mesa_ray.policy.network import Layer, PolicyStack
from mesa_ray.training.settings import Settings
from mesa_ray.worlds.shadow_field.rules import ACT_DIM, OBS_DIM

INITIAL_LOG_STD = -0.5
_CACHE_LINE = 16  # floats


class Statistics(NamedTuple):
    """The running mean and population variance of the observations, in float64."""

    mean: Tensor  # [6, P, 1]
    variance: Tensor
    samples: Tensor  # [P, 1]

    def including(self, observation: Tensor) -> "Statistics":
        batch, total = observation.shape[-1], self.samples + observation.shape[-1]
        batch_mean = observation.mean(-1, keepdim=True)
        spread = (observation - batch_mean).square().sum(-1, keepdim=True)
        shift, share = batch_mean - self.mean, batch / total
        variance = (self.samples * (self.variance + shift.square() * share) + spread) / total
        return Statistics(self.mean + shift * share, variance, total)

    @property
    def std(self) -> Tensor:
        return self.variance.clamp(min=1e-8).sqrt()

    def normalise(self, observation: Tensor) -> Tensor:
        return (observation - self.mean.float()) / self.std.float()


class Parts(NamedTuple):
    """Views of one flat [P, parameters] tensor."""

    log_std: Tensor  # [P, 1, 2]
    actor: list[Layer]
    critic: list[Layer]

    def of_policy(self, index: int) -> Iterator[Tensor]:
        """One policy's parameters, in the order and the shapes that `torch.optim.Adam` would hold them."""
        yield self.log_std[index, 0]
        for weight, bias in (*self.actor, *self.critic):
            yield weight[index].T
            yield bias[index, 0]


def _shapes(settings: Settings) -> list[tuple[int, int]]:
    return [(1, ACT_DIM), *(shape for i, o in settings.layer_sizes for shape in ((i, o), (1, o)))]


def _padded(shape: tuple[int, int]) -> int:
    return -(-math.prod(shape) // _CACHE_LINE) * _CACHE_LINE


def parts(flat: Tensor, settings: Settings) -> Parts:
    shapes = _shapes(settings)
    pieces = flat.split([_padded(shape) for shape in shapes], 1)
    log_std, *rest = (piece[:, : math.prod(shape)].unflatten(1, shape) for piece, shape in zip(pieces, shapes))
    layers = [Layer(weight, bias) for weight, bias in zip(rest[0::2], rest[1::2])]
    return Parts(log_std, layers[: settings.depth + 1], layers[settings.depth + 1 :])


@dataclass(eq=False)
class Learners:
    """Each policy's parameters are one row of a flat tensor, so that clipping and Adam are one pass."""

    settings: Settings
    params: Tensor
    grad_mean: Tensor
    grad_square: Tensor
    steps: Tensor  # [P]
    statistics: Statistics

    @classmethod
    def zeros(cls, settings: Settings, count: int, device: str = "cpu") -> "Learners":
        params, mean, square = (torch.zeros(count, sum(map(_padded, _shapes(settings))), device=device) for _ in "pms")
        steps = torch.zeros(count, dtype=torch.float64, device=device)
        shape = (OBS_DIM, count, 1)
        statistics = Statistics(steps.new_zeros(shape), steps.new_ones(shape), steps.new_full((count, 1), 1e-4))
        return cls(settings, params, mean, square, steps, statistics)

    def tensors(self) -> list[Tensor]:
        return [self.params, self.grad_mean, self.grad_square, self.steps, *self.statistics]

    def on_cpu(self) -> "Learners":
        params, mean, square, steps, *statistics = (tensor.cpu() for tensor in self.tensors())
        return Learners(self.settings, params, mean, square, steps, Statistics(*statistics))

    def set_weights(self, index: int, weights: list[Tensor]) -> None:
        for target, value in zip(parts(self.params, self.settings).of_policy(index), weights, strict=True):
            target.copy_(value)

    def actors(self) -> PolicyStack:
        statistics = self.statistics
        return PolicyStack(parts(self.params, self.settings).actor, statistics.mean.float(), statistics.std.float())

    def finite(self) -> list[bool]:
        return (self.params.isfinite().all(1) & self.statistics.variance.isfinite().all(0)[:, 0]).tolist()
