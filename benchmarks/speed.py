"""Times the product beside the JAX peers on the same cores or card, and prints the ratios. Linux only.

python benchmarks/speed.py                    every row that this machine can run
python benchmarks/speed.py small axis-t       some of them
python benchmarks/speed.py --device cuda      the GPU rows, which need no Ray
"""

import argparse
import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import torch
from measure import Command, Measured, chosen_rows, measure, print_table

from mesa_ray.pipeline.machine import probe_gpu
from mesa_ray.policy.bundled import PAIRS, bundled_policy
from mesa_ray.policy.files import policy_json
from mesa_ray.training.products import Products, choose_products
from mesa_ray.training.settings import Settings
from mesa_ray.training.sizing import stack_width

HERE = Path(__file__).parent
COLUMNS = [
    "work",
    "precision",
    "ours (s)",
    "peer (s)",
    "ratio",
    "start-up (s): ours, peer",
    "peak memory (GB): ours, peer",  # the host's
]

Row = list[str]
Timing = tuple[float, float, int]  # steady seconds, start-up seconds, peak bytes


def row(work: str, ours: Timing, peer: Timing | None = None, precision: str = "fp32") -> Row:
    sides = [ours, *([peer] if peer else [])]
    compared = [f"{peer[0]:.3g}", f"{peer[0] / ours[0]:.2f}×"] if peer else ["", ""]
    others = ", ".join(f"{side[1]:.0f}" for side in sides), ", ".join(f"{side[2] / 1e9:.1f}" for side in sides)
    return [work, precision, f"{ours[0]:.3g}", *compared, *others]


class Bench:
    """On a CPU every core runs a copy at once, which is the peer's best arrangement and the way that a study runs."""

    def __init__(self, device: str, peer_python: str, scratch: Path) -> None:
        self.device = device
        self.scratch = scratch
        self._peer_python = peer_python
        self.on_gpu = device == "cuda"
        self.cores = None if self.on_gpu else sorted(os.sched_getaffinity(0))
        self.peer_training = cache(self._peer_training)

    def _timing(self, run: Measured, steady: float, timed_share: float = 1) -> Timing:
        return steady, run.wall - steady * timed_share, run.peak_bytes // len(run.outputs)

    def ours(self, *arguments: object, timed_share: float = 1) -> Timing:
        run = measure([sys.executable, HERE / "product.py", *arguments, "--device", self.device], self.cores)
        return self._timing(run, run.reported("seconds"), timed_share)

    def _peer(self, script: str, *arguments: object) -> Measured:
        command: Command = [
            "env",
            f"JAX_PLATFORMS={self.device}",
            self._peer_python,
            HERE / "peers" / script,
            *arguments,
        ]
        return measure(command, self.cores)

    def peer_axis_t(self) -> Timing:
        files = [self.scratch / f"{name}.policy.json" for name in PAIRS["cliff"]]
        for file, name in zip(files, PAIRS["cliff"]):
            file.write_bytes(policy_json(bundled_policy(name), {}, {}))
        run = self._peer("jax_ablation.py", *files)
        return self._timing(run, run.reported("axis_t_s"))

    def _timed_updates(self, tier: str, policies: int) -> tuple[list[object], float]:
        updates = 10 if self.on_gpu else max((600 if tier == "Small" else 4) // policies, 1)
        flags = ["--tier", tier, "--policies", policies, "--updates", updates]
        return flags, policies * updates / Settings.for_tier(tier).updates

    def _peer_widths(self, settings: Settings) -> list[int]:
        if not self.on_gpu:
            return [1, 2, 4, 8] if settings.tier == "Small" else [1, 2]
        # It gains from width, and its critic holds a whole rollout's activations a few times over.
        activation_bytes = 4 * settings.samples * settings.hidden_size
        widest = 2 ** int(math.log2(probe_gpu().free_bytes / (8 * activation_bytes)))
        return [widest // 4, widest]

    def _peer_training(self, tier: str) -> Timing:
        """At the best of several stack widths."""
        settings = Settings.for_tier(tier)
        timings = []
        for width in self._peer_widths(settings):
            flags, share = self._timed_updates(tier, width)
            run = self._peer("jax_ppo.py", *flags)
            # It rounds its own seconds to thousandths, which leaves a GPU's Small policy two digits.
            steady = settings.updates * settings.samples / run.reported("env_steps_per_s")
            print(f"The peer takes {steady:.3g} s for a {tier} policy in a stack of {width}.", file=sys.stderr)
            timings.append(self._timing(run, steady, share))
        return min(timings)

    def training(self, tier: str, policies: int, *more: object, precision: str = "fp32", note: str = "") -> Row:
        flags, share = self._timed_updates(tier, policies)
        ours = self.ours("train", *flags, *more, "--precision", precision, timed_share=share)
        work = f"{tier} training, a policy in a stack of {policies}{note}"
        products = choose_products(precision, torch.device(self.device), tf32=True)
        return row(work, ours, self.peer_training(tier), "TF32" if products == Products.TF32 else precision)


def _tier(bench: Bench, tier: str) -> Iterator[Row]:
    widest = stack_width(Settings.for_tier(tier), probe_gpu().free_bytes if bench.on_gpu else None)
    if bench.on_gpu:
        for precision in ("fp32", "bf16"):
            yield bench.training(tier, widest, "--seeds", 32, precision=precision, note=" with 32 seeds")
        yield bench.training(tier, widest, note=" with as many seeds")
        return
    if tier == "Small":
        yield bench.training(tier, 10, note=", as in `small`")
    yield bench.training(tier, widest, note=", as in `full`")
    yield bench.training(tier, widest, "--eager", note=", uncompiled")
    yield bench.training(tier, widest, precision="bf16")


def axis_t(bench: Bench) -> Iterator[Row]:
    steady, start_up, memory = bench.peer_axis_t()
    yield row("Axis T", bench.ours("axis-t"), (steady, start_up, memory))
    scaled = (steady * 1024 / 8, start_up, memory)
    yield row("Axis T on 1,024 episodes, by attribution", bench.ours("attribution", "--episodes", 1024), scaled)


def scaling(bench: Bench) -> Iterator[Row]:
    yield row("Axis T on 64 episodes (8× the work)", bench.ours("axis-t", "--episodes", 64))
    yield row("one PC of Axis T at width 1024 (12.8× the work)", bench.ours("axis-t", "--width", 1024, "--pcs", 1))


def evaluation(bench: Bench) -> Iterator[Row]:
    if not bench.on_gpu:  # Evaluation always runs on a CPU.
        yield row("probe slate and battery, a Medium policy", bench.ours("evaluate"))


def env(bench: Bench) -> Iterator[Row]:
    if not bench.on_gpu:
        for name in ("ShadowField-v0", "Beacon-v0", "Pendulum-v1"):
            yield row(f"100,000 steps of one Gymnasium env, {name}", bench.ours("env", "--env", name))


ROWS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "small": lambda bench: _tier(bench, "Small"),
    "medium": lambda bench: _tier(bench, "Medium"),
    "axis-t": axis_t,
    "evaluation": evaluation,
    "scaling": scaling,
    "env": env,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has JAX")
    arguments, names = chosen_rows(parser, list(ROWS))
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.device, arguments.peer_python, Path(scratch))
        print_table(COLUMNS, (cells for name in names for cells in ROWS[name](bench)))


if __name__ == "__main__":
    main()
