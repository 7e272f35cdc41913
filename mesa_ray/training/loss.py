"""The PPO loss, in the form that the update uses: its slopes. The tests hold them to autograd."""

import math

import torch
from torch import Tensor

from mesa_ray.training.rollout import Samples


def log_density(z: Tensor, log_std: Tensor) -> Tensor:
    """Of actions [actions, ...] that lie z standard deviations from the mean, less a constant that cancels in ratios."""
    each = -0.5 * z.square() - log_std
    return each.sum(0)


def _ratio(batch: Samples, mean: Tensor, log_std: Tensor) -> tuple[Tensor, Tensor]:
    z = (batch.raw_action - mean) * (-log_std).exp()
    return (log_density(z, log_std) - batch.log_density).exp(), z


def loss_slopes(
    batch: Samples, actor_output: Tensor, value: Tensor, log_std: Tensor, clip: float, value_coef: float, entropy: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The slopes, in the actor's output, the value and `log_std`, of each policy's

    mean(-min(A r, A clip(r))) + value_coef · ½ mean((value - target)²) - entropy · Σ log_std
    """
    samples, mean, advantage = batch.target.shape[-1], actor_output.tanh(), batch.advantage
    ratio, z = _ratio(batch, mean, log_std)
    surrogate = advantage * ratio
    in_log_density = torch.where(surrogate > advantage * ratio.clamp(1 - clip, 1 + clip), 0, surrogate / -samples)
    return (
        in_log_density * z * (-log_std).exp() * (1 - mean.square()),
        (value - batch.target) * (value_coef / samples),
        (in_log_density * (z.square() - 1)).sum(-1, keepdim=True) - entropy,
    )


def diagnostics(batch: Samples, actor_output: Tensor, value: Tensor, log_std: Tensor, clip: float) -> dict[str, Tensor]:
    """[P] each, under the names that CleanRL uses."""
    ratio, _ = _ratio(batch, actor_output.tanh(), log_std)
    error = batch.target - value[0]
    return {
        "value_loss": 0.5 * error.square().mean(-1),
        "entropy": (log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(0)[:, 0],
        "approx_kl": (ratio - 1 - ratio.log()).mean(-1),
        "clipfrac": ((ratio - 1).abs() > clip).float().mean(-1),
        "explained_variance": 1 - error.var(-1, correction=0) / batch.target.var(-1, correction=0),
    }
