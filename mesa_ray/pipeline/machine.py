"""What the work runs on."""

import json
import socket
import subprocess
import sys
import warnings
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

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


def _no_gpu() -> Gpu:
    return Gpu(socket.gethostname(), problem="torch sees no CUDA GPU", is_there=False)


def _probe(device: str) -> Gpu:
    """Runs a real kernel: with an old driver, torch still counts a card that it cannot use."""
    host = socket.gethostname()
    try:
        ones = torch.ones(8, 8, dtype=torch.float32, device=device)
        (ones @ ones).tanh().sum().item()
        return Gpu(host, torch.cuda.get_device_name(device), torch.cuda.mem_get_info(device)[0])
    except Exception as error:  # The driver, the runtime and a build without CUDA each raise their own kind.
        return Gpu(host, problem=f"the GPU cannot run torch's kernels ({device}: {first_line(error)})")


@cache
def probe_gpu() -> Gpu:
    """The card that this process would compute on."""
    with warnings.catch_warnings(action="ignore"):  # They repeat the error.
        return _probe("cuda") if torch.cuda.device_count() else _no_gpu()


def print_weakest_gpu(count: int) -> None:
    cards = [_probe(f"cuda:{index}") for index in range(count)]
    print(json.dumps(asdict(min(cards, key=lambda card: card.free_bytes))))


def probe_every_gpu() -> Gpu:
    """The weakest of this machine's cards, any of which Ray may give to a worker.

    Another process tries them, because one that has used a card holds it, on shared systems often to itself.
    """
    with warnings.catch_warnings(action="ignore"):
        count = torch.cuda.device_count()
    if not count:
        return _no_gpu()
    code = f"from {__name__} import print_weakest_gpu; print_weakest_gpu({count})"
    package_parent = Path(mesa_ray.__file__).parents[1]
    probe = subprocess.run([sys.executable, "-c", code], cwd=package_parent, capture_output=True, text=True)
    if probe.returncode:
        return Gpu(socket.gethostname(), problem=f"trying the GPU ended a process with status {probe.returncode}")
    return Gpu(**json.loads(probe.stdout.splitlines()[-1]))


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
