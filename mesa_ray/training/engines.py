"""What runs a stack's networks and Adam: Numba kernels where they fit, and torch everywhere else.

An engine takes any loss of the networks' outputs. Nothing here knows PPO.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from mesa_ray.policy.network import Layer, kernels_fit
from mesa_ray.training.acceleration import Acceleration
from mesa_ray.training.autodiff import grad
from mesa_ray.training.learners import Learners, Parts, parts
from mesa_ray.training.nests import flatten
from mesa_ray.training.products import Products, first_layer_product, head_product, hidden_layer_product
from mesa_ray.training.rollout import Samples

BETAS = (0.9, 0.999)
EPSILON = 1e-8

# (samples, the actor's output, the value, log_std) -> the loss of each policy. Compiled code is cached under it, so it
# should be a frozen value.
Loss = Callable[[Samples, Tensor, Tensor, Tensor], Tensor]


class Engine(Protocol):
    log_std: Tensor  # [actions, P, 1]
    grads: Parts

    def actor(self, observation: Tensor) -> Tensor:
        """The actor's output [actions, P, E], before any squashing. It is valid until the actor next runs."""

    def critic(self, observation: Tensor) -> Tensor:
        """The value [1, P, E]. It is valid until the critic next runs."""

    def backward(self, samples: Samples) -> None:
        """Sets `grads` to the gradient of the loss on these samples."""

    def step(self) -> None:
        """Clips each policy's gradient, and takes one step of Adam."""


def make_engine(learners: Learners, loss: Loss, acceleration: Acceleration, products: Products) -> Engine:
    if kernels_fit(learners.settings.hidden_size, learners.params.device):
        return KernelEngine(learners, loss, acceleration)
    return TorchEngine(learners, loss, acceleration, products)


class KernelEngine:
    """Autograd takes the loss's gradient as far as the networks' outputs, and the kernels take it from there."""

    def __init__(self, learners: Learners, loss: Loss, acceleration: Acceleration) -> None:
        from mesa_ray.policy.kernels.dense import clipped_adam  # Importing it loads Numba and the kernels.
        from mesa_ray.policy.kernels.mlp import KernelMlp

        settings = learners.settings
        flat_grads = torch.zeros_like(learners.params)
        weights = parts(learners.params, settings)
        self.log_std = weights.log_std
        self.grads = parts(flat_grads, settings)

        bf16 = settings.precision == "bf16"
        self._actor = KernelMlp(weights.actor, self.grads.actor, bf16)
        self._critic = KernelMlp(weights.critic, self.grads.critic, bf16)
        self._output_grads = acceleration.bind_traced(_output_grads, loss=loss)

        tensors = [learners.params, flat_grads, learners.grad_mean, learners.grad_square, learners.steps]
        arrays = [tensor.numpy() for tensor in tensors]
        self._adam = partial(clipped_adam, *arrays, settings.lr, settings.max_grad_norm, *BETAS, EPSILON)

    def actor(self, observation: Tensor) -> Tensor:
        return self._actor(observation)

    def critic(self, observation: Tensor) -> Tensor:
        return self._critic(observation)

    def backward(self, samples: Samples) -> None:
        actor_output = self._actor(samples.observation)
        value = self._critic(samples.observation)
        actor_grad, value_grad, log_std_grad = self._output_grads(samples, actor_output, value, self.log_std)
        self._critic.backward(value_grad)
        self._actor.backward(actor_grad)
        self.grads.log_std.copy_(log_std_grad)

    def step(self) -> None:
        self._adam()


def _output_grads(samples: Samples, actor_output: Tensor, value: Tensor, log_std: Tensor, loss: Loss) -> Any:
    return grad(partial(loss, samples), actor_output, value, log_std)


class TorchEngine:
    """Autograd takes the loss's gradient all the way to the weights."""

    def __init__(self, learners: Learners, loss: Loss, acceleration: Acceleration, products: Products) -> None:
        settings = learners.settings
        self._learners = learners
        self._flat_grads = torch.zeros_like(learners.params)
        self._weights = parts(learners.params, settings)
        self.log_std = self._weights.log_std
        self.grads = parts(self._flat_grads, settings)

        self._acceleration = acceleration
        self._products = products
        self._mlps: dict[tuple[str, int], Callable[..., Any]] = {}
        self._weight_grads = acceleration.bind_traced(_weight_grads, loss=loss, products=products)
        self._begin_step = acceleration.bind(_begin_step, max_norm=settings.max_grad_norm)
        self._adam = acceleration.bind(_adam, rate=settings.lr)

    def actor(self, observation: Tensor) -> Tensor:
        return self._run("actor", self._weights.actor, observation)

    def critic(self, observation: Tensor) -> Tensor:
        return self._run("critic", self._weights.critic, observation)

    def _run(self, name: str, layers: list[Layer], observation: Tensor) -> Tensor:
        key = (name, observation.shape[-1])  # A bound function serves one set of shapes.
        if key not in self._mlps:
            self._mlps[key] = self._acceleration.bind_traced(_mlp_outputs, products=self._products)
        (output,) = self._mlps[key](layers, observation)
        return output

    def backward(self, samples: Samples) -> None:
        for target, value in zip(flatten(self.grads), flatten(self._weight_grads(samples, self._weights))):
            target.copy_(value)

    def step(self) -> None:
        learners = self._learners
        factors = self._begin_step(self._flat_grads, learners.steps)
        self._adam(learners.params, self._flat_grads, learners.grad_mean, learners.grad_square, factors)


def mlp(layers: list[Layer], observation: Tensor, products: Products) -> Tensor:
    """A stack of tanh networks in torch: the outputs [outputs, P, E] for the observations [observations, P, E]."""
    first, *hidden, head = layers
    x = (first_layer_product(observation.permute(1, 2, 0), first.weight, products) + first.bias).tanh()
    for layer in hidden:
        x = (hidden_layer_product(x, layer.weight, products) + layer.bias).tanh()
    return head_product(x, head.weight, products).permute(2, 0, 1) + head.bias.permute(2, 0, 1)


def _mlp_outputs(layers: list[Layer], observation: Tensor, products: Products) -> list[Tensor]:
    return [mlp(layers, observation, products)]


def _weight_grads(samples: Samples, weights: Parts, loss: Loss, products: Products) -> Any:
    def loss_at(weights: Parts) -> Tensor:
        actor_output = mlp(weights.actor, samples.observation, products)
        value = mlp(weights.critic, samples.observation, products)
        return loss(samples, actor_output, value, weights.log_std)

    return grad(loss_at, weights)


class _StepFactors(NamedTuple):
    """What one step of Adam needs for each policy, [P, 1]."""

    clip_scale: Tensor
    mean_correction: Tensor
    square_correction: Tensor


def _begin_step(grads: Tensor, steps: Tensor, max_norm: float) -> _StepFactors:
    """Counts the step, and works out its factors.

    Compiled along with `_adam`, the float64 powers are taken for every parameter, and at some sizes the norm makes
    TorchInductor fail on a CPU.
    """
    steps += 1
    norm = grads.square().sum(1, keepdim=True).sqrt()
    return _StepFactors(
        clip_scale=(max_norm / (norm + 1e-6)).clamp(max=1),
        mean_correction=(1 - BETAS[0] ** steps[:, None]).float(),
        square_correction=(1 - BETAS[1] ** steps[:, None]).float(),
    )


def _adam(params: Tensor, grads: Tensor, mean: Tensor, square: Tensor, factors: _StepFactors, rate: float) -> list:
    """Updates the parameters and both moments in place."""
    clipped = grads * factors.clip_scale
    mean.lerp_(clipped, 1 - BETAS[0])
    square.lerp_(clipped.square(), 1 - BETAS[1])
    params -= rate / factors.mean_correction * mean / ((square / factors.square_correction).sqrt() + EPSILON)
    return []
