"""A pool of actors that each keep their loaded pairs between jobs. A job whose actor dies goes to another."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any

import ray

from mesa_ray.distributed.resources import Cluster, worker_request
from mesa_ray.errors import UserError
from mesa_ray.numerics import standard_modes
from mesa_ray.pipeline.gpu_check import ready_for_patching
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.machine import resolve_device
from mesa_ray.pipeline.plugin_faults import plugin_faults_explained
from mesa_ray.pipeline.worker import Worker
from mesa_ray.store.lock import check_shared
from mesa_ray.store.results import Results

GPU_SHARE = 0.25  # Launching small kernels leaves a GPU mostly idle, so several actors share one.
MAX_ACTORS = 128
MAX_ATTEMPTS = 5
JOBS_WORTH_A_NEW_WORKER = 4


@ray.remote
class PairActor:
    def prepare(self, results: Results, token: str, device: str) -> None:
        check_shared(results, token)
        self._worker = Worker(results, ready_for_patching(resolve_device(device)))

    def run(self, job: Job) -> None:
        with standard_modes(), plugin_faults_explained():
            job.run(self._worker)


class ActorPool:
    """Close it before a Ray Data job, which would wait forever for the CPUs that the actors hold."""

    def __init__(self, cluster: Cluster, results: Results, token: str, on_gpu: bool) -> None:
        self.on_gpu = on_gpu
        self._cluster = cluster
        self._request = worker_request(GPU_SHARE if on_gpu else 0)
        self._arguments = results, token, "cuda" if on_gpu else "cpu"
        self._idle: list[Any] = []
        self._busy: dict[ray.ObjectRef, tuple[Any, int | None]] = {}  # the job's number, or None while it starts

    def run(self, jobs: Sequence[Job], on_done: Callable[[], None] = lambda: None) -> None:
        waiting = deque(range(len(jobs)))
        left = len(jobs)
        deaths = Counter[int | None]()
        while left:
            self._cluster.check(self._request)
            self._start_actors(left)
            # An actor gets work only once it is up, so one that cannot be placed yet holds nothing back.
            while waiting and self._idle:
                actor = self._idle.pop()
                next_job = waiting.popleft()
                call = actor.run.options(name=jobs[next_job].name).remote(jobs[next_job])
                self._busy[call] = actor, next_job
            for reply in ray.wait(list(self._busy), timeout=1)[0]:
                actor, number = self._busy.pop(reply)
                if self._survived(reply):
                    self._idle.append(actor)
                    if number is not None:
                        left -= 1
                        on_done()
                    continue
                ray.kill(actor)
                deaths[number] += 1
                if deaths[number] >= (MAX_ACTORS if number is None else MAX_ATTEMPTS):
                    raise UserError("workers keep dying, perhaps for lack of memory; try fewer with --cpus")
                if number is not None:
                    waiting.appendleft(number)
        if self._cluster.can_grow:
            self._withdraw_demand()

    def _start_actors(self, jobs_left: int) -> None:
        """Those that cannot be placed are also the demand that an autoscaler acts on."""
        demand = -(-jobs_left // JOBS_WORTH_A_NEW_WORKER) if self._cluster.can_grow else 1
        wanted = min(max(self._cluster.slots(self._request), demand), jobs_left, MAX_ACTORS)
        for _ in range(wanted - len(self._idle) - len(self._busy)):
            actor = PairActor.options(num_cpus=1, num_gpus=self._request.get("GPU", 0)).remote()  # type: ignore[attr-defined]
            self._busy[actor.prepare.remote(*self._arguments)] = actor, None

    def _withdraw_demand(self) -> None:
        for actor, _ in self._busy.values():
            ray.kill(actor)
        self._busy = {}

    @staticmethod
    def _survived(reply: ray.ObjectRef) -> bool:
        try:
            ray.get(reply)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, UserError):
                raise error.cause from None
            raise
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError):
            return False
        return True

    def close(self) -> None:
        for actor in (*self._idle, *(actor for actor, _ in self._busy.values())):
            ray.kill(actor)
        self._idle = []
        self._busy = {}
