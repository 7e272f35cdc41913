"""The PPO loss (Schulman et al. 2017, equation 9), and the metrics that show its health.

A policy is a Gaussian around the tanh of the actor's output. Every result has one entry for each policy.
"""

import math
from dataclasses import dataclass
from functools import reduce
from operator import add

from torch import Tensor
from torch.nn.functional import mse_loss

from mesa_ray.training.autodiff import clip, minimum
from mesa_ray.training.loss_terms import LossTerm, Minibatch
from mesa_ray.training.rollout import Samples


@dataclass(frozen=True)
class PpoLoss:
    clip_range: float
    value_coef: float
    entropy_coef: float
    term: LossTerm | None = None  # a user's
    term_weight: float = 1.0

    def __call__(self, samples: Samples, actor_output: Tensor, value: Tensor, log_std: Tensor) -> Tensor:
        """The loss of each policy, from its actor's output [actions, P, E], value [1, P, E] and `log_std`."""
        ratio = probability_ratio(samples, actor_output, log_std)
        clipped_ratio = clip(ratio, 1 - self.clip_range, 1 + self.clip_range)
        surrogate = minimum(ratio * samples.advantage, clipped_ratio * samples.advantage).mean(-1)
        loss = -surrogate + self.value_coef * value_loss(samples, value) - self.entropy_coef * entropy(log_std)
        if self.term is None:
            return loss
        batch = Minibatch(samples.observation, samples.advantage, actor_output.tanh(), value.squeeze(0), log_std)
        return loss + self.term_weight * self.term.function(batch)


def log_density(z: Tensor, log_std: Tensor) -> Tensor:
    """The log density of actions that lie z standard deviations from the mean, less a constant that ratios cancel."""
    each_action = -0.5 * (z * z) - log_std
    return reduce(add, each_action.unbind())  # `sum(0)` would add in an order that depends on the stack's width.


def probability_ratio(samples: Samples, actor_output: Tensor, log_std: Tensor) -> Tensor:
    """How much likelier each sampled action is now than when it was sampled, [P, E]."""
    z = (samples.raw_action - actor_output.tanh()) * (-log_std).exp()
    return (log_density(z, log_std) - samples.log_density).exp()


def value_loss(samples: Samples, value: Tensor) -> Tensor:
    return 0.5 * mse_loss(value.squeeze(0), samples.target, reduction="none").mean(-1)


def entropy(log_std: Tensor) -> Tensor:
    return (log_std + 0.5 * math.log(2 * math.pi * math.e)).sum((0, -1))


def diagnostics(
    samples: Samples, actor_output: Tensor, value: Tensor, log_std: Tensor, clip_range: float
) -> dict[str, Tensor]:
    """PPO's usual metrics, under the names that CleanRL gives them."""
    ratio = probability_ratio(samples, actor_output, log_std)
    error = samples.target - value[0]
    return {
        "value_loss": value_loss(samples, value),
        "entropy": entropy(log_std),
        "approx_kl": (ratio - 1 - ratio.log()).mean(-1),
        "clipfrac": ((ratio - 1).abs() > clip_range).float().mean(-1),
        "explained_variance": 1 - error.var(-1, correction=0) / samples.target.var(-1, correction=0),
    }
