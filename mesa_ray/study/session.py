"""A held results folder, and a Ray that starts only when some work needs it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import torch

from mesa_ray.distributed.connection import check_address, connect, stays_on_this_machine, under_job
from mesa_ray.errors import UserError
from mesa_ray.output import say
from mesa_ray.stages.batteries import Shard, ablation_jobs
from mesa_ray.stages.machine import Gpu, probe_every_gpu
from mesa_ray.stages.shards import missing_shards
from mesa_ray.stages.workbench import Job
from mesa_ray.store.inputs import user_path
from mesa_ray.store.lock import exclusive
from mesa_ray.store.results import Results
from mesa_ray.study.terminal import progress

if TYPE_CHECKING:
    from mesa_ray.distributed.actors import ActorPool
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


def open_results(out: str | os.PathLike[str]) -> Results:
    if not os.fspath(out).strip():
        raise UserError("--out is empty; allowed: a folder or a URI")
    if under_job() and "://" not in str(out) and not user_path(out).is_absolute():
        raise UserError(
            f"--out {out} is relative, and a Ray job's working folder is deleted when it ends; "
            "allowed: an absolute path that every node shares, or a URI such as s3://bucket/folder"
        )
    return Results(out)


class Session:
    def __init__(self, results: Results, token: str, hardware: Hardware, cleanup: ExitStack) -> None:
        self.results, self.token, self.hardware, self._cleanup = results, token, hardware, cleanup
        self.wants_dashboard = False
        self.first_demand = (1, 1)  # the CPUs, or the GPUs, to ask for if the cluster has no nodes yet
        self._pool: ActorPool | None = None

    @cached_property
    def cluster(self) -> "Cluster":
        hardware = self.hardware
        connection = connect(hardware.address, hardware.cpus, self.wants_dashboard, hardware.local_gpus)
        cluster = self._cleanup.enter_context(connection)
        self._cleanup.callback(self.release_actors)
        return cluster

    @cached_property
    def gpu(self) -> Gpu | None:
        return self.hardware.choose_gpu(self.cluster, *self.first_demand)

    def run_jobs(self, title: str, jobs: Sequence[Job], may_use_gpu: bool = False) -> None:
        if not jobs:
            return
        cluster, on_gpu = self.cluster, may_use_gpu and self.gpu is not None
        from mesa_ray.distributed.actors import ActorPool

        if self._pool is None or self._pool.on_gpu != on_gpu:
            self.release_actors()
            self._pool = ActorPool(cluster, self.results, self.token, "cuda" if on_gpu else "cpu", on_gpu)
        with progress(title, len(jobs)) as advance:
            self._pool.run(jobs, lambda: advance(1))

    def run_batteries(self, shards: Sequence[Shard]) -> None:
        by_file = {shard.file: shard for shard in shards}
        absent = missing_shards(self.results, by_file)
        if missing := [shard for name, shard in by_file.items() if name in absent]:
            self.run_jobs("Ablating", ablation_jobs(missing, self.gpu is not None), may_use_gpu=True)

    def stop_ray(self) -> None:
        self._cleanup.close()

    def release_actors(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None


@contextmanager
def session(results: Results, hardware: Hardware) -> Iterator[Session]:
    with exclusive(results) as token, ExitStack() as cleanup:
        yield Session(results, token, hardware, cleanup)
