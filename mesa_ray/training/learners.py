"""The trainable state of a stack: weights, Adam's moments and the observation statistics."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mesa_ray.policy.network import Layer, PolicyStack
from mesa_ray.training.settings import Settings

INITIAL_LOG_STD = -0.5
_CACHE_LINE = 16  # floats


class Statistics(NamedTuple):
    """The running mean and population variance of the observations, in float64."""

    mean: Tensor  # [observations, P, 1]
    variance: Tensor
    samples: Tensor  # [P, 1]

    def including(self, observation: Tensor) -> "Statistics":
        """The statistics once these observations, [observations, P, E], are counted too."""
        added = observation.shape[-1]
        total = self.samples + added
        added_mean = observation.mean(-1, keepdim=True)
        added_squares = (observation - added_mean).square().sum(-1, keepdim=True)
        shift = added_mean - self.mean
        share = added / total
        variance = (self.samples * (self.variance + shift.square() * share) + added_squares) / total
        return Statistics(self.mean + shift * share, variance, total)

    @property
    def std(self) -> Tensor:
        return self.variance.clamp(min=1e-8).sqrt()

    def normalise(self, observation: Tensor) -> Tensor:
        return (observation - self.mean.float()) / self.std.float()


class Parts(NamedTuple):
    """The parameters of a stack by name, or their gradients or moments."""

    log_std: Tensor  # [actions, P, 1]
    actor: list[Layer]
    critic: list[Layer]

    def of_policy(self, index: int) -> Iterator[Tensor]:
        """One policy's parameters, in the order and the shapes that `torch.optim.Adam` would hold them."""
        yield self.log_std[:, index, 0]
        for weight, bias in (*self.actor, *self.critic):
            yield weight[index].T
            yield bias[index, 0]


def _shapes(settings: Settings) -> list[tuple[int, int]]:
    """The shapes in one policy's row: `log_std`, then each layer's weight and bias."""
    shapes = [(1, settings.world.action_size)]
    for inputs, outputs in settings.layer_sizes:
        shapes += [(inputs, outputs), (1, outputs)]
    return shapes


def _padded_size(shape: tuple[int, int]) -> int:
    return math.ceil(math.prod(shape) / _CACHE_LINE) * _CACHE_LINE


def parts(flat: Tensor, settings: Settings) -> Parts:
    """Names the pieces of a flat [P, parameters] tensor. They are views of it."""
    shapes = _shapes(settings)
    pieces = flat.split([_padded_size(shape) for shape in shapes], 1)
    views = [piece[:, : math.prod(shape)].unflatten(1, shape) for piece, shape in zip(pieces, shapes)]
    layers = [Layer(weight, bias) for weight, bias in zip(views[1::2], views[2::2])]
    return Parts(
        log_std=views[0].permute(2, 0, 1),
        actor=layers[: settings.depth + 1],
        critic=layers[settings.depth + 1 :],
    )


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
        """Learners for `count` policies, with every weight zero and nothing seen yet."""
        row_size = sum(_padded_size(shape) for shape in _shapes(settings))
        observations = (settings.world.observation_size, count, 1)
        return cls(
            settings,
            params=torch.zeros(count, row_size, device=device),
            grad_mean=torch.zeros(count, row_size, device=device),
            grad_square=torch.zeros(count, row_size, device=device),
            steps=torch.zeros(count, dtype=torch.float64, device=device),
            statistics=Statistics(
                mean=torch.zeros(observations, dtype=torch.float64, device=device),
                variance=torch.ones(observations, dtype=torch.float64, device=device),
                samples=torch.full((count, 1), 1e-4, dtype=torch.float64, device=device),
            ),
        )

    def tensors(self) -> list[Tensor]:
        return [self.params, self.grad_mean, self.grad_square, self.steps, *self.statistics]

    def on_cpu(self) -> "Learners":
        return Learners(
            self.settings,
            params=self.params.cpu(),
            grad_mean=self.grad_mean.cpu(),
            grad_square=self.grad_square.cpu(),
            steps=self.steps.cpu(),
            statistics=Statistics(*(tensor.cpu() for tensor in self.statistics)),
        )

    def set_weights(self, index: int, weights: list[Tensor]) -> None:
        for target, value in zip(parts(self.params, self.settings).of_policy(index), weights, strict=True):
            target.copy_(value)

    def decay_factors(self) -> Tensor:
        """What weight decay leaves of each parameter in one step, as in AdamW. It spares the biases and `log_std`."""
        factors = torch.ones_like(self.params[:1])
        named = parts(factors, self.settings)
        for layer in (*named.actor, *named.critic):
            layer.weight.fill_(1 - self.settings.lr * self.settings.weight_decay)
        return factors

    def actors(self) -> PolicyStack:
        layers = parts(self.params, self.settings).actor
        return PolicyStack(layers, self.statistics.mean.float(), self.statistics.std.float())

    def finite(self) -> list[bool]:
        """Whether each policy is still free of NaN and infinity."""
        weights_finite = self.params.isfinite().all(1)
        statistics_finite = self.statistics.variance.isfinite().all(0)[:, 0]
        return (weights_finite & statistics_finite).tolist()
