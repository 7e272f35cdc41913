"""One policy's `.pt` checkpoint, in the original study's layout, to and from a row of a stack."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mesa_ray.errors import UserError
from mesa_ray.policy.fields import field, numbers
from mesa_ray.policy.files import sequential_layers
from mesa_ray.training.engines import BETAS, EPSILON
from mesa_ray.training.learners import Learners, parts
from mesa_ray.training.settings import Settings


def export_checkpoint(learners: Learners, index: int) -> dict[str, Any]:
    """The checkpoint of one row of the learners."""
    settings = learners.settings
    statistics = learners.statistics
    log_std, *weights = _copy_row(learners.params, index, settings)
    keys = [f"net.{2 * layer}.{part}" for layer in range(settings.depth + 1) for part in ("weight", "bias")]
    return {
        "policy_config": {
            "tier": settings.tier,
            "obs_dim": settings.world.observation_size,
            "act_dim": settings.world.action_size,
            "hidden_size": settings.hidden_size,
            "depth": settings.depth,
            "action_scale": 1.0,
            "activation": "tanh",
        },
        "model_state_dict": dict(zip(keys, weights[: len(keys)])),
        "critic_state_dict": dict(zip(keys, weights[len(keys) :])),
        "log_std": log_std.tolist(),
        "optimizer_state_dict": _adam_state_dict(learners, index),
        "obs_mean": statistics.mean[:, index, 0].tolist(),
        "obs_std": statistics.std[:, index, 0].tolist(),
        "obs_rms_count": statistics.samples[index].item(),
    }


def _copy_row(flat: Tensor, index: int, settings: Settings) -> list[Tensor]:
    views = parts(flat, settings).of_policy(index)
    return [view.to("cpu", copy=True, memory_format=torch.contiguous_format) for view in views]


def _adam_state_dict(learners: Learners, index: int) -> dict[str, Any]:
    """The state of one row, as `torch.optim.Adam` saves it."""
    means = _copy_row(learners.grad_mean, index, learners.settings)
    squares = _copy_row(learners.grad_square, index, learners.settings)
    steps = learners.steps[index].item()
    state = {
        number: {"step": torch.tensor(steps), "exp_avg": mean, "exp_avg_sq": square}
        for number, (mean, square) in enumerate(zip(means, squares))
    }
    group = {
        "lr": learners.settings.lr,
        "betas": BETAS,
        "eps": EPSILON,
        "weight_decay": 0,
        "amsgrad": False,
        "maximize": False,
        "params": list(state),
    }
    return {"state": state, "param_groups": [group]}


def import_checkpoint(
    checkpoint: Mapping[str, Any], learners: Learners, index: int, reset_optimizer: bool, source: str
) -> None:
    """Fills one row of fresh learners from a checkpoint. `source` names it in refusals."""
    settings = learners.settings
    actions = settings.world.action_size
    log_std = numbers(checkpoint, "log_std", (actions,), source)
    actor = _read_network(checkpoint, "model_state_dict", actions, settings, source)
    critic = _read_network(checkpoint, "critic_state_dict", 1, settings, source)
    learners.set_weights(index, [log_std, *actor, *critic])

    scale = numbers(checkpoint, "policy_config/action_scale", (), source, default=1.0).item()
    if scale != 1:
        raise UserError(f"{source}: policy_config/action_scale is {scale}; allowed for training: 1.0")

    statistics = learners.statistics
    shape = (settings.world.observation_size,)
    statistics.mean[:, index, 0] = numbers(checkpoint, "obs_mean", shape, source, dtype=torch.float64)
    statistics.variance[:, index, 0] = numbers(checkpoint, "obs_std", shape, source, dtype=torch.float64).square()
    statistics.samples[index] = numbers(checkpoint, "obs_rms_count", (), source, dtype=torch.float64)
    if not reset_optimizer:
        _import_adam(checkpoint, learners, index, source)


def _read_network(
    checkpoint: Mapping[str, Any], key: str, outputs: int, settings: Settings, source: str
) -> list[Tensor]:
    """Each layer's weight and bias, in the shapes of `torch.nn.Linear`."""
    layers = sequential_layers(checkpoint, key, settings.world.observation_size, outputs, source)
    widths = [layer.bias.shape[1] for layer in layers[:-1]]
    if widths != [settings.hidden_size] * settings.depth:
        allowed = f"{settings.depth} × {settings.hidden_size}, as tier {settings.tier} has"
        raise UserError(f"{source}: {key} has hidden layers {widths}; allowed: {allowed}")
    return [part for weight, bias in layers for part in (weight.T, bias[0])]


def _import_adam(checkpoint: Mapping[str, Any], learners: Learners, index: int, source: str) -> None:
    state = "optimizer_state_dict/state"
    if not field(checkpoint, state, source, default={}):
        raise UserError(f"{source}: optimizer_state_dict is missing or empty; allowed with --reset-optimizer")
    learners.steps[index] = numbers(checkpoint, f"{state}/0/step", (), source, dtype=torch.float64)
    for moment, flat in {"exp_avg": learners.grad_mean, "exp_avg_sq": learners.grad_square}.items():
        for number, target in enumerate(parts(flat, learners.settings).of_policy(index)):
            target.copy_(numbers(checkpoint, f"{state}/{number}/{moment}", target.shape, source))
