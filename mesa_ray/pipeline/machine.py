"""What the work runs on."""

import socket
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version

import torch

import mesa_ray
from mesa_ray.errors import UserError, first_line
from mesa_ray.output import say


@dataclass(frozen=True)
class Gpu:
    host: str
    name: str = ""
    free_bytes: int = 0
    problem: str | None = None  # why it cannot be used
    is_there: bool = True

    def require(self) -> None:
        if self.problem:
            raise UserError(f"--device is cuda, but on {self.host} {self.problem}; allowed there: cpu, auto")

    @property
    def fallback_notice(self) -> str:
        return f"Running on CPUs, because on {self.host} {self.problem}."


@cache
def probe_gpu() -> Gpu:
    """Runs a real kernel: with an old driver, torch still counts a card that it cannot use."""
    host = socket.gethostname()
    with warnings.catch_warnings(action="ignore"):  # They repeat the error.
        if not torch.cuda.device_count():
            return Gpu(host, problem="torch sees no CUDA GPU", is_there=False)
        try:
            ones = torch.ones(8, 8, dtype=torch.float32, device="cuda")
            (ones @ ones).tanh().sum().item()
            return Gpu(host, torch.cuda.get_device_name(), torch.cuda.mem_get_info()[0])
        except Exception as error:  # The driver, the runtime and a build without CUDA each raise their own kind.
            return Gpu(host, problem=f"the GPU cannot run torch's kernels ({first_line(error)})")


def resolve_device(wanted: str) -> str:
    """`auto`, `cpu` or `cuda`, as this machine can serve it."""
    if wanted == "cuda":
        probe_gpu().require()
    if wanted != "auto":
        return wanted
    if probe_gpu().problem and probe_gpu().is_there:
        say(probe_gpu().fallback_notice)
    return "cpu" if probe_gpu().problem else "cuda"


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
