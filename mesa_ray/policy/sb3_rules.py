"""Which Stable-Baselines3 models we can represent, whether live or saved. Classes are given by their full names."""

from typing import Any

import numpy as np

from mesa_ray.errors import UserError

MLP_POLICY = "stable_baselines3.common.policies.ActorCriticPolicy"
FLATTEN_EXTRACTOR = "stable_baselines3.common.torch_layers.FlattenExtractor"
_BOXES = ("gymnasium.spaces.box.Box", "gym.spaces.box.Box")


def check_policy_class(name: str, source: str) -> None:
    if name != MLP_POLICY:
        raise UserError(f"{source}: its policy is {name}; allowed: the MlpPolicy of PPO or A2C")


def check_extractor(name: str, source: str) -> None:
    if name != FLATTEN_EXTRACTOR:
        raise UserError(f"{source}: its features extractor is {name}; allowed: the default, FlattenExtractor")


def check_space(key: str, name: str, shape: Any, source: str) -> None:
    if name not in _BOXES:
        raise UserError(f"{source}: {key} is a {name.rpartition('.')[2]}; allowed: a Box")
    if len(shape) != 1:
        raise UserError(f"{source}: {key} has shape {list(shape)}; allowed: one axis")


def check_bounds(low: np.ndarray, high: np.ndarray, source: str) -> None:
    """A wrapper that clips the action itself leaves an action space with no real bounds."""
    if not (abs(np.array([low, high], float)) < np.finfo(np.float32).max).all():
        raise UserError(f"{source}: action_space is unbounded, as under ClipAction; allowed: finite bounds")
