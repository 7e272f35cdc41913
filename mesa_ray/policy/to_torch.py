"""A policy as an ordinary torch module, for tools that hook or trace one."""

import torch
from torch import Tensor, nn

from mesa_ray.policy.form import RELU, bounded, normalised
from mesa_ray.policy.network import SMALLEST_STD, Layer, Policy


class Actor(nn.Module):
    """From raw observations [..., observation_size] to mean actions [..., action_size]."""

    obs_mean: Tensor
    obs_std: Tensor
    action_bounds: Tensor | None

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        form = policy.form
        self.obs_clip = form.obs_clip
        self.output_kind = form.output  # nnsight gives every module an `output` of its own
        self.action_scale = policy.action_scale
        bounds = None if form.action_bounds is None else policy.layers[-1].bias.new_tensor(form.action_bounds)
        self.register_buffer("action_bounds", bounds)
        self.register_buffer("obs_mean", policy.obs_mean.detach().clone())
        self.register_buffer("obs_std", policy.obs_std.detach().clamp(min=SMALLEST_STD))
        self.net = nn.Sequential()
        for layer in policy.layers[:-1]:
            self.net.append(_linear(layer))
            self.net.append(nn.ReLU() if form.activation == RELU else nn.Tanh())
        self.net.append(_linear(policy.layers[-1]))

    def forward(self, observation: Tensor) -> Tensor:
        inputs = normalised(observation, self.obs_mean, self.obs_std, self.obs_clip)
        raw = self.net(inputs.to(self.net.get_parameter("0.weight").dtype))
        return bounded(raw, self.output_kind, self.action_bounds) * self.action_scale


def _linear(layer: Layer) -> nn.Linear:
    inputs, outputs = layer.weight.shape
    linear = nn.Linear(inputs, outputs, device="meta")  # so that it draws nothing from the user's random state
    linear.weight = nn.Parameter(layer.weight.detach().T.clone(memory_format=torch.contiguous_format))
    linear.bias = nn.Parameter(layer.bias.detach()[0].clone())
    return linear
