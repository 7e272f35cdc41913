"""A GPU proves itself before its first real work: a short training and a short patch must equal the CPU's."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch

from mesa_ray.errors import UserError, first_line
from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.edits import NO_NEURON
from mesa_ray.interpret.pair import Direction, Pair
from mesa_ray.interpret.patch import run_patched
from mesa_ray.numerics import standard_modes
from mesa_ray.policy.bundled import PAIRS, bundled_policy
from mesa_ray.training.acceleration import Acceleration
from mesa_ray.training.objectives import Objective
from mesa_ray.training.ppo import Trainer
from mesa_ray.training.products import Products
from mesa_ray.training.settings import Settings

# The first warms up and the second is recorded. Only a third shows that the graph reads what it wrote.
_UPDATES = 3
_SIZES = {"batch_envs": 16, "rollout_length": 32, "minibatch_size": 128, "epochs": 2}
# Of the weights' movement. tests/training/test_gpu_check.py holds rounding well under these, and faults above them.
_EXACT_LIMIT = 0.01
_ROUNDED_LIMIT = 0.08
_PATCH_LIMIT = 2e-3  # in patch success, as the golden tables allow


@dataclass(frozen=True)
class TrainingProof:
    difference: float
    limit: float
    products: Products
    acceleration: Acceleration  # what worked


def _refusal(device: str, finding: str) -> UserError:
    return UserError(f"--device {device}: {finding}, so it is not used; allowed: --device cpu. See `mesa-ray doctor`")


def _learned(trainer: Trainer) -> list[torch.Tensor]:
    """[P, values] each: the weights, and the observation statistics, which show where the episodes went."""
    statistics = trainer.learners.statistics
    tensors = [trainer.learners.params, statistics.mean[..., 0].T, statistics.variance[..., 0].T, statistics.samples]
    return [tensor.to("cpu", copy=True) for tensor in tensors]


def _movement(trainer: Trainer) -> list[torch.Tensor]:
    start = _learned(trainer)
    for _ in range(_UPDATES):
        trainer.update()
    return [end - before for before, end in zip(start, _learned(trainer))]


def _trainer(precision: str, device: str, acceleration: Acceleration, tf32: bool) -> Trainer:
    settings = Settings.for_tier("Medium", precision=precision, **_SIZES)
    objectives = [Objective(0.5), Objective(1.0)]
    return Trainer(settings, objectives, [0, 1], device=device, acceleration=acceleration, tf32=tf32)


@cache
def _reference_movement(precision: str) -> list[torch.Tensor]:
    return _movement(_trainer(precision, "cpu", Acceleration(), tf32=False))


@cache
@standard_modes()
def prove_training(device: str, precision: str, tf32: bool, compiled: bool) -> TrainingProof:
    acceleration = Acceleration(compiled)
    try:
        trainer = _trainer(precision, device, acceleration, tf32)
        found = _movement(trainer)
    except Exception as error:  # Triton's errors are of its own kinds.
        if not acceleration.compiled:
            raise _refusal(device, f"a short training fails there ({first_line(error)})") from None
        # Compiled code can also fail only on real data.
        proof = prove_training(device, precision, tf32, compiled=False)
        notices = [f"Training runs uncompiled, and so slower, because compiled code failed: {first_line(error)}"]
        return replace(proof, acceleration=replace(proof.acceleration, notices=notices + proof.acceleration.notices))
    expected = _reference_movement(precision)
    differences = [(ours - theirs).norm(dim=1) / theirs.norm(dim=1) for ours, theirs in zip(found, expected)]
    difference = torch.cat(differences).max().item()
    limit = _EXACT_LIMIT if trainer.products == Products.FP32 else _ROUNDED_LIMIT
    if not difference <= limit:
        raise _refusal(
            device, f"a short training differs from the CPU's by {difference:.1%}, and {limit:.0%} is allowed"
        )
    return TrainingProof(difference, limit, trainer.products, acceleration)


@cache
@standard_modes()
def prove_patching(device: str) -> float:
    """Gives the difference from the CPU that nine episodes in ten stay under. A few may end a step apart."""
    policies = [bundled_policy(name) for name in PAIRS["cliff"]]
    on_cpu = Pair(*policies)
    work = Direction.P_TO_C, on_cpu.episodes(4), [Basis.of(on_cpu)], np.arange(NO_NEURON, 15)[:, None]
    try:
        found = run_patched(Pair(*policies, device=device), *work).success
    except RuntimeError as error:
        raise _refusal(device, f"a short patch fails there ({first_line(error)})") from None
    difference = float(np.quantile(abs(found - run_patched(on_cpu, *work).success), 0.9))
    if not difference <= _PATCH_LIMIT:
        raise _refusal(
            device, f"a short patch differs from the CPU's by {difference:.2g}, and {_PATCH_LIMIT} is allowed"
        )
    return difference


def ready_for_patching(device: str) -> str:
    """The device, once it may be trusted."""
    if device != "cpu":
        prove_patching(device)
    return device


def ready_for_training(device: str, precision: str, tf32: bool, compiled: bool) -> Acceleration:
    """What a trainer should use there, with a notice for each part that does not work."""
    if ready_for_patching(device) == "cpu":
        return Acceleration(compiled)
    worked = prove_training(device, precision, tf32, compiled).acceleration
    return replace(worked, notices=list(worked.notices))
