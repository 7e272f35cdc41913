"""The arithmetic of stacked MLPs and Adam, in two forms: Numba kernels for a CPU, and torch for everything else."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from mesa_ray.policy.network import Layer, kernels_fit
from mesa_ray.training.acceleration import Binder
from mesa_ray.training.learners import Learners, parts
from mesa_ray.training.products import Products, exact_product, hidden_product

BETAS = (0.9, 0.999)
EPSILON = 1e-8


class Mlp(Protocol):
    def forward(self, observation: Tensor) -> Tensor:
        """[outputs, P, E] from [6, P, E], before any squashing. The result is valid until the next call."""

    def backward(self, slope: Tensor) -> None:
        """Sets the gradients, from the loss's slope in the outputs of the last `forward`."""


class KernelMlp:
    def __init__(self, layers: list[Layer], grads: list[Layer], batch: int, bf16: bool) -> None:
        from mesa_ray.policy.kernels import dense as kernels

        self._kernels, self._bf16 = kernels, bf16
        self._layers = [(weight.numpy(), bias.numpy()) for weight, bias in layers]
        self._grads = [(weight.numpy(), bias.numpy()) for weight, bias in grads]
        count, width, outputs = layers[-1].weight.shape
        self._output = torch.empty(outputs, count, batch)
        # Each layer's input, then the output. The observation takes the first place on each call.
        hidden = [torch.empty(count, batch, width).numpy() for _ in layers]
        self._values = [*hidden, self._output.numpy().transpose(1, 2, 0)]

    def forward(self, observation: Tensor) -> Tensor:
        values = self._values
        values[0] = observation.numpy().transpose(1, 2, 0)
        for index, layer in enumerate(self._layers[:-1]):
            self._kernels.dense_tanh(values[index], *layer, values[index + 1], self._bf16 and index > 0)
        self._kernels.head(values[-2], *self._layers[-1], values[-1])
        return self._output

    def backward(self, slope: Tensor) -> None:
        values, layers, grads = self._values, self._layers, self._grads
        self._kernels.head_backward(values[-2], layers[-1][0], slope.numpy().transpose(1, 2, 0), *grads[-1])
        for index in reversed(range(len(layers) - 1)):
            flags = index > 0, self._bf16 and index > 0
            self._kernels.dense_backward(values[index], layers[index][0], values[index + 1], *grads[index], *flags)


def _forward(layers: list[Layer], observation: Tensor, products: Products) -> tuple[list[Tensor], Tensor]:
    values = [observation.permute(1, 2, 0)]
    for index, (weight, bias) in enumerate(layers[:-1]):
        product = hidden_product if index > 0 else exact_product
        values.append((product(values[-1], weight, products) + bias).tanh())
    weight, bias = layers[-1]
    output = (values[-1][None] * weight.permute(2, 0, 1)[:, :, None]).sum(-1) + bias.permute(2, 0, 1)
    return values, output


def _backward(layers: list[Layer], values: list[Tensor], slope: Tensor, products: Products) -> list[Tensor]:
    slope, grads = slope.permute(1, 2, 0), list[Tensor]()
    for index in reversed(range(len(layers))):
        product = hidden_product if 0 < index < len(layers) - 1 else exact_product
        below = values[index]
        grads[:0] = product(below.mT, slope, products), slope.sum(1, keepdim=True)
        if index:
            slope = product(slope, layers[index].weight.mT, products) * (1 - below.square())
    return grads


class TorchMlp:
    def __init__(self, layers: list[Layer], grads: list[Layer], products: Products, bind: Binder) -> None:
        self._layers = layers
        self._grads = [part for layer in grads for part in layer]
        self._forward = bind(_forward, products=products)
        self._backward = bind(_backward, products=products)

    def forward(self, observation: Tensor) -> Tensor:
        self._values, output = self._forward(self._layers, observation)
        return output

    def backward(self, slope: Tensor) -> None:
        for target, grad in zip(self._grads, self._backward(self._layers, self._values, slope)):
            target.copy_(grad)


def _clipped_adam(
    params: Tensor, grads: Tensor, mean: Tensor, square: Tensor, biases: list[Tensor], rate: float, max_norm: float
) -> list[Tensor]:
    grads = grads * (max_norm / (grads.square().sum(1, keepdim=True).sqrt() + 1e-6)).clamp(max=1)
    mean.lerp_(grads, 1 - BETAS[0])
    square.lerp_(grads.square(), 1 - BETAS[1])
    params -= rate / biases[0] * mean / ((square / biases[1]).sqrt() + EPSILON)
    return []


def _count_step(steps: Tensor) -> list[Tensor]:
    """Adam's two bias corrections. Compiled along with the rest, these float64 powers are taken for every parameter."""
    steps += 1
    return [(1 - beta ** steps[:, None]).float() for beta in BETAS]


class Engine:
    """The networks of a stack at the two batch sizes that PPO uses, and their optimiser."""

    def __init__(self, learners: Learners, bind: Binder, products: Products) -> None:
        settings, flat_grads = learners.settings, torch.zeros_like(learners.params)
        weights, self.grads = parts(learners.params, settings), parts(flat_grads, settings)
        bf16 = settings.precision == "bf16"
        use_kernels = kernels_fit(settings.hidden_size, flat_grads.device)

        def mlp(layers: list[Layer], grads: list[Layer], batch: int) -> Mlp:
            if use_kernels:
                return KernelMlp(layers, grads, batch, bf16)
            return TorchMlp(layers, grads, products, bind)

        self.log_std, self.log_std_grad = weights.log_std, self.grads.log_std
        self.rollout_actor = mlp(weights.actor, self.grads.actor, settings.batch_envs)
        self.rollout_critic = mlp(weights.critic, self.grads.critic, settings.batch_envs)
        self.actor = mlp(weights.actor, self.grads.actor, settings.minibatch_size)
        self.critic = mlp(weights.critic, self.grads.critic, settings.minibatch_size)

        state = [learners.params, flat_grads, learners.grad_mean, learners.grad_square, learners.steps]
        self.step: Callable[[], object]
        if use_kernels:
            from mesa_ray.policy.kernels.dense import clipped_adam

            arrays = [tensor.numpy() for tensor in state]
            self.step = partial(clipped_adam, *arrays, settings.lr, settings.max_grad_norm, *BETAS, EPSILON)
        else:
            adam, count_step = bind(_clipped_adam, rate=settings.lr, max_norm=settings.max_grad_norm), bind(_count_step)
            self.step = lambda: adam(*state[:-1], count_step(learners.steps))
