"""A live Stable-Baselines3 model as a policy. That package is never imported here."""

from typing import Any

import gymnasium
import numpy as np
from torch import nn

from mesa_ray import arguments
from mesa_ray.errors import UserError
from mesa_ray.policy.form import CLIP, TANH
from mesa_ray.policy.from_torch import policy_from_torch
from mesa_ray.policy.network import Policy
from mesa_ray.policy.sb3_rules import check_bounds, check_extractor, check_policy_class, check_space
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.world import World

# The most telling name comes first.
_CHANGING_WRAPPERS = (gymnasium.wrappers.NormalizeObservation, gymnasium.ObservationWrapper, gymnasium.ActionWrapper)


def policy_from_sb3(
    model: Any, normaliser: Any = None, *, world: World | str = DEFAULT_WORLD, name: str = "policy"
) -> Policy:
    """Copies the actor of a PPO or A2C model, as `model.predict(observation, deterministic=True)` runs it.

    `normaliser` is the `VecNormalize` that it was trained under; by default, the one that the model has.
    """
    if not hasattr(model, "policy") or not hasattr(model, "get_vec_normalize_env"):
        raise arguments.refusal("model", model, "a Stable-Baselines3 model, such as PPO(...) or PPO.load(...)")
    actor = model.policy
    check_policy_class(_class_name(actor), name)
    check_space("observation_space", _class_name(actor.observation_space), actor.observation_space.shape, name)
    check_space("action_space", _class_name(actor.action_space), actor.action_space.shape, name)
    check_bounds(actor.action_space.low, actor.action_space.high, name)
    check_extractor(_class_name(actor.pi_features_extractor), name)
    _check_wrappers(model.get_env(), name)
    return policy_from_torch(
        nn.Sequential(actor.mlp_extractor.policy_net, actor.action_net),
        output=TANH if actor.squash_output else CLIP,
        action_bounds=(actor.action_space.low, actor.action_space.high),
        world=world,
        name=name,
        **_statistics(model, normaliser, name),
    )


def _class_name(value: Any) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}"


def _check_wrappers(env: Any, source: str) -> None:
    if env is None or getattr(env.unwrapped, "closed", False):  # The processes of a closed one cannot answer.
        return
    for wrapper in _CHANGING_WRAPPERS:
        if any(env.env_is_wrapped(wrapper)):
            raise UserError(
                f"{source}: its env is inside a Gymnasium {wrapper.__name__}, which the policy would be judged "
                "without; allowed: VecNormalize, or api.policy_from_torch with the wrapper's statistics or bounds"
            )


def _statistics(model: Any, normaliser: Any, source: str) -> dict[str, Any]:
    """As `policy_from_torch` takes them."""
    # Only training under a VecNormalize sets this, and it outlasts saving and loading.
    was_normalised = model._last_original_obs is not None
    was_trained = model.num_timesteps > 0
    if normaliser is None:
        normaliser = model.get_vec_normalize_env()
    if normaliser is None:
        if was_normalised:
            raise UserError(
                f"{source}: was trained under VecNormalize, and has lost its statistics; allowed: that VecNormalize "
                "as the normaliser, such as VecNormalize.load(path, env) gives"
            )
        return {}
    if not _class_name(normaliser).endswith("vec_normalize.VecNormalize"):
        raise UserError(f"normaliser is a {type(normaliser).__name__}; allowed: Stable-Baselines3's own VecNormalize")
    if not normaliser.norm_obs:
        return {}
    if was_trained and not was_normalised:
        raise UserError(f"{source}: was trained without VecNormalize; allowed: no normaliser")
    if was_trained and normaliser.obs_rms.count < 1:
        raise UserError(
            f"{source}: its VecNormalize is new, and has seen no observation; allowed: the one that it was trained "
            "under, such as VecNormalize.load(path, env) gives"
        )
    return {
        "obs_mean": normaliser.obs_rms.mean,
        "obs_std": np.sqrt(normaliser.obs_rms.var + normaliser.epsilon),
        "obs_clip": normaliser.clip_obs,
    }
