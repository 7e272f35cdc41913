"""The original study's names for objectives and curricula."""

import re
from dataclasses import replace

import numpy as np

from mesa_ray.errors import UserError
from mesa_ray.training.objectives import INTEGRATED, TERMINAL, THRESHOLD, Objective, Shape
from mesa_ray.training.task_rewards import CLEAN

MIXED = "mixed_ppo_phase3"
_SIGNATURE = Objective(0.0)
_TERMINAL_SIGNATURE = Objective(0.0, TERMINAL)
_REWARD = Objective(1.0)

CURRICULA = {
    "sig_then_reward": (_SIGNATURE, _REWARD),
    "reward_then_sig": (_REWARD, _SIGNATURE),
    "reward_then_terminal_sig": (_REWARD, _TERMINAL_SIGNATURE),
}
_VARIANTS = {
    "signature_ppo_dense": _SIGNATURE,
    "signature_ppo_terminal": _TERMINAL_SIGNATURE,
    "signature_ppo_threshold": Objective(0.0, THRESHOLD),
    "reward_ppo_phase3": _REWARD,
    "reward_ppo_dense": Objective(1.0, task=CLEAN),
    **{f"curriculum_{name}": stages[-1] for name, stages in CURRICULA.items()},
}


def decimal(value: float) -> str:
    """The shortest plain decimal: 0.1, 1.0, 0.00001."""
    return np.format_float_positional(value, trim="0")


def family(objective: Objective) -> str:
    if objective.mix == 0:
        return "L-Signature"
    if objective.mix == 1:
        return "L-Reward"
    return "L-Mixed"


def variant_name(objective: Objective) -> str:
    if objective.mix == 0:
        return "signature_ppo_dense" if objective.shape == INTEGRATED else f"signature_ppo_{objective.shape.name}"
    if objective.mix == 1:
        return "reward_ppo_dense" if objective.clean else "reward_ppo_phase3"
    return f"{MIXED}_lambda_{decimal(objective.mix).replace('.', '_')}"


def variant_objective(variant: str, mixed_lambda: float | None, shape: Shape | None) -> Objective:
    """The objective that `--variant`, `--mixed-lambda` and `--signature-shape` mean together."""
    if mixed := re.fullmatch(rf"{MIXED}(?:_lambda_0_(\d+))?", variant):
        if mixed_lambda is None and mixed[1] is None:
            raise UserError(f"--variant {variant} needs --mixed-lambda; allowed: above 0 and below 1")
        mix = float(f"0.{mixed[1]}") if mixed_lambda is None else mixed_lambda
        if not 0 < mix < 1:
            raise UserError(f"--mixed-lambda is {mix}; allowed: above 0 and below 1")
        objective = Objective(mix)
    elif variant not in _VARIANTS:
        raise UserError(
            f"--variant is {variant!r}; allowed: {', '.join(_VARIANTS)}, {MIXED}, {MIXED}_lambda_0_7 and the like"
        )
    elif mixed_lambda is not None:
        raise UserError(f"--mixed-lambda does not apply to --variant {variant}; allowed with: {MIXED}")
    else:
        objective = _VARIANTS[variant]
    if shape is not None and objective.mix == 1:
        raise UserError(
            f"--signature-shape does not apply to --variant {variant}; allowed with: signature and mixed variants"
        )
    return replace(objective, shape=shape or objective.shape)
