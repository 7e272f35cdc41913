"""The published protocol: a fact about the original study, which never follows a change to mesa-ray's defaults.

A policy's condition and fingerprint state its resolved settings as their differences from this. A new setting belongs
here only with the value that gives the published behaviour.
"""

from typing import Any

_EVERY_TIER = {
    "epochs": 4,
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "clip_range": 0.2,
    "entropy_coef": 0.01,
    "value_coef": 0.5,
    "max_grad_norm": 0.5,
    "layouts": "pinned",
    "stop_on_success": True,
    "bootstrap_timeouts": False,
    "init_seed": None,
    "basin_weight": 2.0,
    "basin_position": (-2.5, -2.5),
    "basin_width": 1.5,
    "action_cost": 0.05,
    "other_basins": (),
    "signature_threshold": 0.5,
    "precision": "fp32",
    "weight_decay": 0.0,
    "lambda_start": None,
    "lambda_ramp": 61,
    "basin_redraw": "never",
    "loss_weight": 1.0,
}
_SMALL_BUDGET = {"batch_envs": 64, "rollout_length": 128, "minibatch_size": 256, "lr": 0.0003, "updates": 122}
_LARGER_BUDGET = {"batch_envs": 128, "rollout_length": 256, "minibatch_size": 1024, "lr": 0.0001, "updates": 305}

PUBLISHED_SETTINGS: dict[str, dict[str, Any]] = {
    "Small": {"tier": "Small", "hidden_size": 64, "depth": 2, **_SMALL_BUDGET, **_EVERY_TIER},
    "Medium": {"tier": "Medium", "hidden_size": 256, "depth": 4, **_LARGER_BUDGET, **_EVERY_TIER},
    "Large": {"tier": "Large", "hidden_size": 1024, "depth": 5, **_LARGER_BUDGET, **_EVERY_TIER},
}
