"""What a run was asked to run on, and the card that it then gets."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import torch

from mesa_ray.distributed.connection import check_address, stays_on_this_machine
from mesa_ray.errors import UserError
from mesa_ray.output import say
from mesa_ray.pipeline.machine import Gpu, probe_every_gpu

if TYPE_CHECKING:
    from mesa_ray.distributed.resources import Cluster


@dataclass(frozen=True)
class Hardware:
    device: str = "auto"
    address: str | None = None
    cpus: int | None = None

    @property
    def is_local(self) -> bool:
        return stays_on_this_machine(self.address)

    @cached_property
    def _local_gpu(self) -> Gpu:
        return probe_every_gpu()

    @property
    def local_gpus(self) -> int:
        """Those that work. Ray would count an Apple GPU too, or one whose driver is too old."""
        if self.device == "cpu" or not self.is_local or self._local_gpu.problem:
            return 0
        return torch.cuda.device_count()

    def check(self) -> None:
        if self.device not in ("auto", "cpu", "cuda"):
            raise UserError(f"--device is {self.device!r}; allowed: auto, cpu, cuda")
        if self.address is not None and not self.address.strip():
            raise UserError("--address is empty; allowed: auto, local, or the head's host:port")
        if not self.is_local:
            check_address(self.address)
        if self.is_local and self.device == "cuda":
            self._local_gpu.require()
        if self.cpus and not self.is_local:
            raise UserError("--cpus does not apply to a cluster; allowed: on a private local Ray")

    def choose_gpu(self, cluster: "Cluster", cpus: int = 1, gpus: int = 1) -> Gpu | None:
        """The kind of card that the work runs on, if any. The work could keep so many CPUs busy, or so many GPUs."""
        if self.device == "cpu":
            return None
        if self.device == "auto" and not cluster.offers_gpus():
            cluster.wait_for({"CPU": 1}, cpus)  # The first nodes to join may have GPUs.
        if self.device == "auto" and not cluster.offers_gpus():
            if not cluster.can_grow and self._local_gpu.problem and self._local_gpu.is_there:
                say(self._local_gpu.fallback_notice)
            return None
        gpu = cluster.probe_gpu(gpus) if cluster.can_grow else self._local_gpu
        if self.device == "cuda":
            gpu.require()
        if gpu.problem:
            say(gpu.fallback_notice)
            return None
        return gpu
