"""A held results folder, and a Ray that starts only when some work needs it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from mesa_ray.distributed.connection import connect, under_job
from mesa_ray.errors import UserError
from mesa_ray.stages.batteries import Shard, ablation_jobs
from mesa_ray.stages.machine import resolve_device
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
        return (self.address or os.environ.get("RAY_ADDRESS") or "local") == "local"

    def check(self) -> None:
        if self.device not in ("auto", "cpu", "cuda"):
            raise UserError(f"--device is {self.device!r}; allowed: auto, cpu, cuda")
        if self.is_local:
            resolve_device(self.device)
        elif self.cpus:
            raise UserError("--cpus does not apply to a cluster; allowed: on a private local Ray")


def open_results(out: str | os.PathLike[str]) -> Results:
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
        self._pool: ActorPool | None = None

    @cached_property
    def cluster(self) -> "Cluster":
        cluster = self._cleanup.enter_context(connect(self.hardware.address, self.hardware.cpus, self.wants_dashboard))
        self._cleanup.callback(self.release_actors)
        return cluster

    @cached_property
    def on_gpu(self) -> bool:
        return self.cluster.uses_gpu(self.hardware.device)

    def run_jobs(self, title: str, jobs: Sequence[Job], may_use_gpu: bool = False) -> None:
        if not jobs:
            return
        cluster, on_gpu = self.cluster, may_use_gpu and self.on_gpu
        from mesa_ray.distributed.actors import ActorPool

        if self._pool is None or self._pool.on_gpu != on_gpu:
            self.release_actors()
            self._pool = ActorPool(cluster, self.results, self.token, self.hardware.device, on_gpu)
        with progress(title, len(jobs)) as advance:
            self._pool.run(jobs, lambda: advance(1))

    def run_batteries(self, shards: Sequence[Shard]) -> None:
        by_file = {shard.file: shard for shard in shards}
        absent = missing_shards(self.results, by_file)
        if missing := [shard for name, shard in by_file.items() if name in absent]:
            self.run_jobs("Ablating", ablation_jobs(missing, self.on_gpu), may_use_gpu=True)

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
