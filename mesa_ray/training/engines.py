"""The arithmetic of stacked MLPs and Adam, in two forms: Numba kernels for a CPU, and torch for everything else."""

from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from mesa_ray.policy.network import Layer, kernels_fit
from mesa_ray.training.acceleration import Binder
from mesa_ray.training.learners import Learners, parts

BETAS = (0.9, 0.999)
EPSILON = 1e-8


class Mlp(Protocol):
    def forward(self, observation: Tensor) -> Tensor:
        """[outputs, P, E] from [6, P, E], before any squashing. The result is valid until the next call."""

    def backward(self, slope: Tensor) -> None:
        """Sets the gradients, from the loss's slope in the outputs of the last `forward`."""


class KernelMlp:
    def __init__(self, layers: list[Layer], grads: list[Layer], batch: int, bf16: bool) -> None:
        from mesa_ray.policy import kernels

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


def _forward(layers: list[Layer], observation: Tensor, dtype: torch.dtype) -> tuple[list[Tensor], Tensor]:
    values = [observation.permute(1, 2, 0).to(dtype)]
    for weight, bias in layers[:-1]:
        values.append((values[-1] @ weight.to(dtype) + bias).tanh().to(dtype))
    # The output stays in fp32: bf16 would round a value of 100 to the nearest half.
    weight, bias = layers[-1]
    output = (values[-1][None] * weight.permute(2, 0, 1)[:, :, None]).sum(-1) + bias.permute(2, 0, 1)
    return values, output


def _backward(layers: list[Layer], values: list[Tensor], slope: Tensor) -> list[Tensor]:
    slope, grads = slope.permute(1, 2, 0), list[Tensor]()
    for index in reversed(range(len(layers))):
        below, rounded = values[index], slope.to(values[index].dtype)
        grads[:0] = below.mT @ rounded, slope.sum(1, keepdim=True)
        if index:
            slope = (rounded @ layers[index].weight.to(below.dtype).mT) * (1 - below.float().square())
    return grads


class TorchMlp:
    def __init__(self, layers: list[Layer], grads: list[Layer], dtype: torch.dtype, bind: Binder) -> None:
        self._layers = layers
        self._grads = [part for layer in grads for part in layer]
        self._forward, self._backward = bind(_forward, dtype=dtype), bind(_backward)

    def forward(self, observation: Tensor) -> Tensor:
        self._values, output = self._forward(self._layers, observation)
        return output

    def backward(self, slope: Tensor) -> None:
        for target, grad in zip(self._grads, self._backward(self._layers, self._values, slope)):
            target.copy_(grad)


def _clipped_adam(
    params: Tensor, grads: Tensor, mean: Tensor, square: Tensor, steps: Tensor, rate: float, max_norm: float
) -> list[Tensor]:
    grads = grads * (max_norm / (grads.square().sum(1, keepdim=True).sqrt() + 1e-6)).clamp(max=1)
    steps += 1
    mean.lerp_(grads, 1 - BETAS[0])
    square.lerp_(grads.square(), 1 - BETAS[1])
    first_bias, second_bias = ((1 - beta ** steps[:, None]).float() for beta in BETAS)
    params -= rate / first_bias * mean / ((square / second_bias).sqrt() + EPSILON)
    return []


class Engine:
    """The networks of a stack at the two batch sizes that PPO uses, and their optimiser."""

    def __init__(self, learners: Learners, bind: Binder) -> None:
        settings, flat_grads = learners.settings, torch.zeros_like(learners.params)
        weights, self.grads = parts(learners.params, settings), parts(flat_grads, settings)
        bf16 = settings.precision == "bf16"
        use_kernels = kernels_fit(settings.hidden_size, flat_grads.device, bf16)

        def mlp(layers: list[Layer], grads: list[Layer], batch: int) -> Mlp:
            if use_kernels:
                return KernelMlp(layers, grads, batch, bf16)
            return TorchMlp(layers, grads, torch.bfloat16 if bf16 else torch.float32, bind)

        self.log_std, self.log_std_grad = weights.log_std.permute(2, 0, 1), self.grads.log_std.permute(2, 0, 1)
        self.rollout_actor = mlp(weights.actor, self.grads.actor, settings.batch_envs)
        self.rollout_critic = mlp(weights.critic, self.grads.critic, settings.batch_envs)
        self.actor = mlp(weights.actor, self.grads.actor, settings.minibatch_size)
        self.critic = mlp(weights.critic, self.grads.critic, settings.minibatch_size)

        state = [learners.params, flat_grads, learners.grad_mean, learners.grad_square, learners.steps]
        if use_kernels:
            from mesa_ray.policy.kernels import clipped_adam

            arrays = [tensor.numpy() for tensor in state]
            self.step = partial(clipped_adam, *arrays, settings.lr, settings.max_grad_norm, *BETAS, EPSILON)
        else:
            self.step = partial(bind(_clipped_adam, rate=settings.lr, max_norm=settings.max_grad_norm), *state)
