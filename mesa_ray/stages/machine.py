"""What the work runs on."""

import socket
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import torch

import mesa_ray
from mesa_ray.errors import UserError


def resolve_device(wanted: str) -> str:
    """`auto`, `cpu` or `cuda`, as this machine can serve it."""
    if wanted == "cpu":
        return wanted
    if wanted == "cuda" and not torch.cuda.is_available():
        raise UserError(
            f"--device is cuda, but torch sees no CUDA GPU on {socket.gethostname()}; allowed there: cpu, auto"
        )
    return "cuda" if torch.cuda.is_available() else "cpu"


def device_name(device: str) -> str:
    if device == "cuda":
        return f"cuda ({torch.cuda.get_device_name()})"
    return f"cpu ({torch.backends.cpu.get_cpu_capability()})"


def versions(*packages: str) -> dict[str, str]:
    found = {"mesa-ray": mesa_ray.__version__}
    for package in packages:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def use_one_thread() -> None:
    """Results must not depend on the number of cores, and these tensors are too small to gain from more."""
    torch.set_num_threads(1)
