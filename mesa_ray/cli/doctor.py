"""`doctor`: what a run would use, and whether its GPU gives the CPU's numbers."""

import platform
from argparse import Namespace

import psutil

from mesa_ray.distributed.connection import connect
from mesa_ray.distributed.private import local_cores
from mesa_ray.output import say
from mesa_ray.pipeline.gpu_check import prove_patching, prove_training
from mesa_ray.pipeline.machine import device_name, probe_gpu, resolve_device, versions
from mesa_ray.study.hardware import Hardware
from mesa_ray.training.acceleration import compiler_problem
from mesa_ray.training.settings import Settings
from mesa_ray.training.sizing import stack_width


def _stack_widths(gpu_bytes: int | None) -> str:
    small, medium = (stack_width(Settings.for_tier(tier), gpu_bytes) for tier in ("Small", "Medium"))
    return f"Stacks:    up to {small} Small or {medium} Medium policies"


def examine(device: str, precision: str | None) -> list[str]:
    """The machine that this runs on. Raises as a run would, if its GPU fails the check."""
    software = {"Python": platform.python_version()} | versions("torch", "numba", "ray")
    memory = psutil.virtual_memory().available
    lines = [
        f"Software:  {', '.join(f'{name} {version}' for name, version in software.items())}",
        f"Processor: {device_name('cpu')}, {local_cores()} cores, {memory / 1e9:.1f} GB free",
    ]
    if device == "cpu":
        problem = compiler_problem(device)
        compiled = f"uncompiled, because compiling failed: {problem}" if problem else "compiled"
        return [*lines, f"Training:  on CPUs, in {precision or 'fp32'}, {compiled}", _stack_widths(None)]
    gpu = probe_gpu()
    patch = prove_patching(device)
    proof = prove_training(device, precision or "fp32", precision != "fp32", True)
    compiled = "compiled" if proof.acceleration.compiled else "uncompiled"
    graphs = "with" if proof.acceleration.graphs else "without"
    return [
        *lines,
        f"GPU:       {gpu.name} on {gpu.host}, {gpu.free_bytes / 1e9:.1f} GB free",
        f"Training:  on the GPU, with {proof.products} hidden products, {compiled}, {graphs} CUDA graphs",
        _stack_widths(gpu.free_bytes),
        f"Check:     passed. Training differs from the CPU's by {proof.difference:.2%} of the weights' movement "
        f"({proof.limit:.0%} is allowed), and a patch by {patch:.1e}",
        *proof.acceleration.notices,
    ]


def doctor(flags: Namespace) -> None:
    hardware = Hardware(flags.device, flags.address)
    hardware.check()
    if hardware.is_local:
        say("Ray:       a private one on this machine")
        device = resolve_device(flags.device)
        if device == "cpu" and flags.device == "auto":
            say(f"GPU:       none to use: {probe_gpu().problem}")
        say("\n".join(examine(device, flags.precision)))
        return
    with connect(flags.address) as cluster:
        gpu = hardware.choose_gpu(cluster)
        lines = cluster.on_a_worker(examine, "cuda" if gpu else "cpu", flags.precision, on_gpu=gpu is not None)
        cpus = cluster.slots({"CPU": 1})
        gpus = cluster.slots({"GPU": 1})
        say(f"Ray:       a cluster with {cpus} CPUs and {gpus} GPUs. On one of its workers:")
        say("\n".join(lines))
