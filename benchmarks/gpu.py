"""Checks every GPU path against the CPU, and times it. It needs no Ray, and ends within 8 minutes.

python benchmarks/gpu.py                  on the first card
python benchmarks/gpu.py --device cpu     the same steps at a tiny size, to try the script itself

Each step runs in a process of its own, so that one that fails or hangs costs no other. The exit status is 1 unless all
pass. Compiled code is cached, so running it again gets further if a cold start ran out of time.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1]))  # The package need not be installed.
from gpu_pairs import COMPARISONS
from product import axis_t, seconds

from mesa_ray.evaluation.scores import slate_scores
from mesa_ray.numerics import standard_modes
from mesa_ray.pipeline.gpu_check import prove_patching, prove_training
from mesa_ray.pipeline.machine import probe_gpu
from mesa_ray.policy.torch_files import checkpoint_bytes
from mesa_ray.training.acceleration import Acceleration
from mesa_ray.training.learners import Learners
from mesa_ray.training.loss_terms import custom_loss_term
from mesa_ray.training.objectives import TERMINAL, THRESHOLD, Objective
from mesa_ray.training.ppo import Trainer
from mesa_ray.training.settings import Settings
from mesa_ray.training.sizing import stack_width, training_bytes
from mesa_ray.training.task_rewards import CLEAN, SPARSE
from mesa_ray.worlds.beacon.world import Beacon
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.shadow_field.world import ShadowField

BUDGET_SECONDS = 460
ARITHMETIC = {"tf32": ("fp32", True), "fp32": ("fp32", False), "bf16": ("bf16", False)}
TINY = {"batch_envs": 8, "rollout_length": 32, "minibatch_size": 128}


def require(holds: bool, fault: str) -> None:
    if not holds:
        raise SystemExit(fault)


def check_patch(device: str) -> str:
    return f"differs from the CPU by {prove_patching(device):.1e}"


def check_pairs(device: str) -> str:
    lines = []
    all_agree = True
    for name, comparison in COMPARISONS.items():
        difference = comparison.difference(device)
        lines.append(f"\n  {name} differs from the CPU by {difference:.1e}; allowed {comparison.limit:.0e}")
        all_agree &= difference <= comparison.limit
    require(all_agree, "".join(lines))
    return "".join(lines)


def check_training(device: str, arithmetic: str, compiled: bool = True) -> str:
    proof = prove_training(device, *ARITHMETIC[arithmetic], compiled and device != "cpu")
    require(not proof.acceleration.notices, " ".join(proof.acceleration.notices))
    return f"{proof.products} products differ from the CPU by {proof.difference:.3%}; allowed {proof.limit:.0%}"


def difference_from_cpu(on_card: Trainer, on_cpu: Trainer, first_weights: torch.Tensor) -> float:
    """As a share of the weights' movement. It must be under 1%, with no fall back."""
    require(not on_card.acceleration.notices, " ".join(on_card.acceleration.notices))
    movement = on_cpu.learners.params - first_weights
    difference = ((on_card.learners.params.cpu() - on_cpu.learners.params).norm() / movement.norm()).item()
    require(difference < 0.01, f"it differs from the CPU by {difference:.1%}")
    return difference


def check_regimes(device: str) -> str:
    """Every regime at once, against the CPU; and training on in another trainer, against an unbroken run."""
    regimes = {"basin_redraw": "episode", "lambda_start": 0.0, "lambda_ramp": 4, "weight_decay": 0.1}
    settings = Settings.for_tier("Small", batch_envs=8, rollout_length=64, minibatch_size=128, **regimes)
    term = custom_loss_term("small", lambda batch: batch.action.square().mean((0, 2)))
    objectives = [Objective(1.0, loss_term=term), Objective(0.9, task=SPARSE, loss_term=term)]

    def new_trainer(device: str, start: Learners | None = None) -> Trainer:
        return Trainer(settings, objectives, [0, 1], start, device, Acceleration(compiled=device != "cpu"))

    on_cpu = new_trainer("cpu")
    unbroken = new_trainer(device)
    first_weights = on_cpu.learners.params.clone()
    seconds(unbroken.update, 3)
    continued = new_trainer(device, unbroken.learners)
    continued.go_on_from([unbroken.continuation(index) for index in range(len(objectives))])
    for trainer, updates in ((on_cpu, 6), (unbroken, 3), (continued, 3)):
        seconds(trainer.update, updates)
        require(not trainer.acceleration.notices, " ".join(trainer.acceleration.notices))
    require(torch.equal(unbroken.learners.params, continued.learners.params), "training on differs")
    difference = difference_from_cpu(unbroken, on_cpu, first_weights)
    return f"they differ from the CPU by {difference:.3%}, and training on has the same bytes"


def check_other_worlds(device: str) -> str:
    """The beacon world, and ShadowField with several basins, against the CPU."""
    differences = []
    for world in (Beacon(0.5), ShadowField(other_basins=((2.0, 2.0),))):
        settings = Settings.for_tier("Small", **TINY, world=world)
        on_cpu = Trainer(settings, [Objective(1.0)] * 2, [0, 1])
        on_card = Trainer(settings, [Objective(1.0)] * 2, [0, 1], None, device, Acceleration(compiled=device != "cpu"))
        first_weights = on_cpu.learners.params.clone()
        for trainer in (on_cpu, on_card):
            seconds(trainer.update, 4)
            slate_scores(trainer.learners.actors(), world)
        differences.append(difference_from_cpu(on_card, on_cpu, first_weights))
    return f"they differ from the CPU by {max(differences):.3%}"


def check_resume(device: str) -> str:
    """Compares a resumed run with an unbroken one, with the switches that no other step takes."""
    settings = Settings.for_tier("Small", **TINY, layouts="fresh", bootstrap_timeouts=True)
    objectives = [Objective(0.0, TERMINAL), Objective(0.0, THRESHOLD), Objective(1.0, task=CLEAN)]

    def new_trainer() -> Trainer:
        acceleration = Acceleration(compiled=device != "cpu")
        return Trainer(settings, objectives, [0, 1, 2], device=device, acceleration=acceleration, tf32=True)

    unbroken = new_trainer()
    resumed = new_trainer()
    seconds(unbroken.update, 3)
    resumed.restore(unbroken.snapshot())
    for trainer in (unbroken, resumed):
        seconds(trainer.update, 3)
        slate_scores(trainer.learners.actors(), DEFAULT_WORLD)
        trainer.diagnostics()
        require(not trainer.acceleration.notices, " ".join(trainer.acceleration.notices))
    require(all(map(torch.equal, unbroken.learners.tensors(), resumed.learners.tensors())), "a resumed run differs")
    return "a resumed run has the same bytes"


def time_training(device: str, tier: str, arithmetic: str) -> str:
    on_gpu = device != "cpu"
    precision, tf32 = ARITHMETIC[arithmetic]
    settings = Settings.for_tier(tier, precision=precision, **({} if on_gpu else TINY))
    count = stack_width(settings, probe_gpu().free_bytes) if on_gpu else 2
    seeds = [index % 32 for index in range(count)]
    acceleration = Acceleration(compiled=on_gpu)
    trainer = Trainer(settings, [Objective(0.5)] * count, seeds, device=device, acceleration=acceleration, tf32=tf32)
    start_up = 2 * seconds(trainer.update, 2)
    each = seconds(trainer.update, 3) * settings.updates / count
    saving = seconds(lambda: checkpoint_bytes(trainer.snapshot()))
    require(not trainer.acceleration.notices, " ".join(trainer.acceleration.notices))
    require(all(trainer.learners.finite()), "training diverged")
    peak = torch.cuda.max_memory_reserved() if on_gpu else 0
    return (
        f"{each:.3g} s a policy in a stack of {count}; start-up {start_up:.0f} s; a checkpoint {saving:.1f} s; "
        f"{peak / 1e9:.1f} GB, where {count * training_bytes(settings) / 1e9:.1f} GB were planned"
    )


def time_axis_t(device: str) -> str:
    episodes, pcs = (8, 5) if device != "cpu" else (1, 1)
    return f"{axis_t(argparse.Namespace(device=device, width=256, episodes=episodes, pcs=pcs)):.3g} s"


Step = Callable[[str], str]
CHECKS: dict[str, Step] = {
    "patch": check_patch,
    "pairs": check_pairs,
    "uncompiled": partial(check_training, arithmetic="tf32", compiled=False),
    **{name: partial(check_training, arithmetic=name) for name in ARITHMETIC},
    "resume": check_resume,
    "regimes": check_regimes,
    "worlds": check_other_worlds,
}
TIMINGS: dict[str, Step] = {
    "time-axis-t": time_axis_t,
    **{
        f"time-{tier.lower()}-{name}": partial(time_training, tier=tier, arithmetic=name)
        for name in ARITHMETIC
        for tier in ("Small", "Medium")
    },
}


def run_apart(name: str, device: str, deadline: float) -> bool:
    command = [sys.executable, __file__, "--device", device, "--step", name]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        print(f"{name}: OUT OF TIME", flush=True)
        return False
    print(f"{name}: FAILED\n{done.stderr[-3000:]}" if done.returncode else done.stdout.strip(), flush=True)
    return not done.returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--step", nargs="+", choices=[*CHECKS, *TIMINGS], help="only these, in this process")
    arguments = parser.parse_args()
    if arguments.device == "cuda":
        require(not probe_gpu().problem, f"no GPU to check: {probe_gpu().problem}")
    if arguments.step:
        with standard_modes():
            for name in arguments.step:
                print(f"{name}: {(CHECKS | TIMINGS)[name](arguments.device)}", flush=True)
        return
    print(f"torch {torch.__version__} on {probe_gpu().name or 'a CPU'}", flush=True)
    run = partial(run_apart, device=arguments.device, deadline=time.monotonic() + BUDGET_SECONDS)
    with ThreadPoolExecutor(len(CHECKS)) as pool:  # They mostly compile. A timing needs the card to itself.
        passed = list(pool.map(run, CHECKS))
    passed += [run(name) for name in TIMINGS]
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
