"""A user's term in the PPO loss."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mesa_ray.errors import UserError
from mesa_ray.numerics import standard_modes
from mesa_ray.training.autodiff import grad, traced_for
from mesa_ray.training.own_functions import check_name, values_digest
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.world import World

NO_TERM = "none"
_SAMPLE_POLICIES = 3
_SAMPLE_SIZE = 256


class Minibatch(NamedTuple):
    """What a loss term sees of P policies, on E samples of each. Gradients flow through the last three."""

    observation: Tensor  # [observations, P, E], normalised
    advantage: Tensor  # [P, E]
    action: Tensor  # [actions, P, E]: the mean action
    value: Tensor  # [P, E]
    log_std: Tensor  # [actions, P, 1]


@dataclass(frozen=True)
class LossTerm:
    """The function gives each policy's term, [P]."""

    name: str
    function: Callable[[Minibatch], Tensor] = field(compare=False, repr=False)
    digest: str = ""


@standard_modes()
def custom_loss_term(name: str, function: Callable[[Minibatch], Tensor], world: World = DEFAULT_WORLD) -> LossTerm:
    """Makes a loss term of a user's function, once its name and its values pass the checks."""
    check_name("loss term", name, [NO_TERM])
    if not callable(function):
        raise UserError(f"loss term {name!r} is no function; allowed: one of a minibatch")
    batch = _sample_batch(world)
    values = function(batch)
    if not isinstance(values, Tensor) or values.shape != (_SAMPLE_POLICIES,) or not values.isfinite().all():
        raise UserError(f"loss term {name!r} must return a tensor of finite values, one for each policy: [P]")
    alone = function(Minibatch(*(tensor[..., :1, :] for tensor in batch)))
    if alone.shape != (1,) or not torch.allclose(alone, values[:1]):
        raise UserError(f"loss term {name!r} is random or mixes policies; allowed: a function of each one's samples")

    def gradients(batch: Minibatch) -> list[Tensor]:
        # The zeros give a gradient to the inputs that the term does not use.
        (found,) = grad(lambda batch: function(batch) + sum(0 * tensor.sum() for tensor in batch), batch)
        return [found.action.flatten(), found.value.flatten(), found.log_std.flatten()]

    try:
        slopes = torch.cat(traced_for((batch,), gradients)(batch))
    except NotImplementedError:
        allowed = "tensor operations, with torch.where for `if`"
        raise UserError(f"loss term {name!r} reads a value out of a tensor; allowed: {allowed}") from None
    if not slopes.any():
        raise UserError(f"loss term {name!r} has no gradient; allowed: a function of action, value or log_std")
    return LossTerm(name, function, values_digest(torch.cat([values.double(), slopes])))


def _sample_batch(world: World) -> Minibatch:
    generator = np.random.default_rng(0)

    def uniform(reach: float, *shape: int) -> Tensor:
        return torch.from_numpy(generator.uniform(-reach, reach, shape))

    return Minibatch(
        observation=uniform(3, world.observation_size, _SAMPLE_POLICIES, _SAMPLE_SIZE),
        advantage=uniform(3, _SAMPLE_POLICIES, _SAMPLE_SIZE),
        action=uniform(1, world.action_size, _SAMPLE_POLICIES, _SAMPLE_SIZE),
        value=uniform(200, _SAMPLE_POLICIES, _SAMPLE_SIZE),
        log_std=uniform(3, world.action_size, _SAMPLE_POLICIES, 1),
    )
