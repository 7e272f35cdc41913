"""One policy's `.pt` checkpoint, in the original study's layout, to and from a row of a stack."""

from collections.abc import Mapping
from typing import Any

import torch

from mesa_ray.errors import UserError
from mesa_ray.policy.files import field, numbers, sequential_layers
from mesa_ray.training.engines import BETAS, EPSILON
from mesa_ray.training.learners import Learners, parts
from mesa_ray.worlds.shadow_field.rules import ACT_DIM, OBS_DIM


def export_checkpoint(learners: Learners, index: int) -> dict[str, Any]:
    settings = learners.settings

    def own(flat: torch.Tensor) -> list[torch.Tensor]:
        views = parts(flat, settings).of_policy(index)
        return [view.to("cpu", copy=True, memory_format=torch.contiguous_format) for view in views]

    log_std, *weights = own(learners.params)
    keys = [f"net.{2 * layer}.{part}" for layer in range(settings.depth + 1) for part in ("weight", "bias")]
    moments = zip(own(learners.grad_mean), own(learners.grad_square))
    steps, statistics = learners.steps[index].item(), learners.statistics
    group = {"lr": settings.lr, "betas": BETAS, "eps": EPSILON, "weight_decay": 0, "amsgrad": False, "maximize": False}
    return {
        "policy_config": {
            "tier": settings.tier,
            "obs_dim": OBS_DIM,
            "act_dim": ACT_DIM,
            "hidden_size": settings.hidden_size,
            "depth": settings.depth,
            "action_scale": 1.0,
            "activation": "tanh",
        },
        "model_state_dict": dict(zip(keys, weights[: len(keys)])),
        "critic_state_dict": dict(zip(keys, weights[len(keys) :])),
        "log_std": log_std.tolist(),
        "optimizer_state_dict": {
            "state": {
                number: {"step": torch.tensor(steps), "exp_avg": mean, "exp_avg_sq": square}
                for number, (mean, square) in enumerate(moments)
            },
            "param_groups": [group | {"params": list(range(len(weights) + 1))}],
        },
        "obs_mean": statistics.mean[:, index, 0].tolist(),
        "obs_std": statistics.std[:, index, 0].tolist(),
        "obs_rms_count": statistics.samples[index].item(),
    }


def import_checkpoint(
    checkpoint: Mapping[str, Any], learners: Learners, index: int, reset_optimizer: bool, source: str
) -> None:
    """Fills one row of fresh learners."""
    settings = learners.settings
    weights = [numbers(checkpoint, "log_std", (ACT_DIM,), source)]
    for key, outputs in (("model_state_dict", ACT_DIM), ("critic_state_dict", 1)):
        layers = sequential_layers(checkpoint, key, outputs, source)
        if (widths := [layer.bias.shape[1] for layer in layers[:-1]]) != [settings.hidden_size] * settings.depth:
            allowed = f"{settings.depth} × {settings.hidden_size}, as tier {settings.tier} has"
            raise UserError(f"{source}: {key} has hidden layers {widths}; allowed: {allowed}")
        weights += [part for weight, bias in layers for part in (weight.T, bias[0])]
    learners.set_weights(index, weights)
    if (scale := numbers(checkpoint, "policy_config/action_scale", (), source, 1.0).item()) != 1:
        raise UserError(f"{source}: policy_config/action_scale is {scale}; allowed for training: 1.0")

    def exact(path: str, shape: tuple[int, ...]) -> torch.Tensor:
        return numbers(checkpoint, path, shape, source, dtype=torch.float64)

    learners.statistics.mean[:, index, 0] = exact("obs_mean", (OBS_DIM,))
    learners.statistics.variance[:, index, 0] = exact("obs_std", (OBS_DIM,)).square()
    learners.statistics.samples[index] = exact("obs_rms_count", ())
    if reset_optimizer:
        return
    if not field(checkpoint, "optimizer_state_dict/state", source, {}):
        raise UserError(f"{source}: optimizer_state_dict is missing or empty; allowed with --reset-optimizer")
    learners.steps[index] = exact("optimizer_state_dict/state/0/step", ())
    for moment, flat in (("exp_avg", learners.grad_mean), ("exp_avg_sq", learners.grad_square)):
        for number, target in enumerate(parts(flat, settings).of_policy(index)):
            target.copy_(numbers(checkpoint, f"optimizer_state_dict/state/{number}/{moment}", target.shape, source))
