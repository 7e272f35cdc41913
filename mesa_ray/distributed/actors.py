"""A pool of actors that each keep their loaded pairs between jobs. A job whose actor dies goes to another."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import ray

from mesa_ray.distributed.resources import Cluster, worker_request
from mesa_ray.errors import UserError
from mesa_ray.numerics import standard_modes
from mesa_ray.pipeline.gpu_check import ready_for_patching
from mesa_ray.pipeline.job_queue import JobQueue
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
        self.queue = JobQueue()
        self._cluster = cluster
        self._request = worker_request(GPU_SHARE if on_gpu else 0)
        self._arguments = results, token, "cuda" if on_gpu else "cpu"
        self._idle: list[Any] = []
        self._busy: dict[ray.ObjectRef, tuple[Any, Job | None]] = {}  # None while the actor starts
        self._deaths = Counter[int]()  # by the `id` of the job

    def finish(self, on_done: Callable[[], None] = lambda: None) -> None:
        """Runs every job of the queue."""
        while self.queue.left:
            self._cluster.check(self._request)
            # Actors that cannot be placed are also the demand that an autoscaler acts on.
            at_once = len(self.queue.ready) + sum(job is not None for _, job in self._busy.values())
            demand = -(-at_once // JOBS_WORTH_A_NEW_WORKER) if self._cluster.can_grow else 1
            self._start_actors(min(max(self._cluster.slots(self._request), demand), self.queue.left))
            for _ in self._advance(timeout=1):
                on_done()
        if self._cluster.can_grow:
            self._withdraw_demand()

    def use_spare_cores(self, count: int) -> list[Job]:
        """Moves the queue on with up to so many actors, and does not wait. Gives the jobs that have ended."""
        # On a cluster, an actor without a job could keep a node from a trial, or from being stopped.
        wanted = min(count, self.queue.left if self._cluster.can_grow else max(self.queue.left, 1))
        while self._idle and len(self._idle) + len(self._busy) > wanted:
            ray.kill(self._idle.pop())
        self._start_actors(wanted)
        return self._advance(timeout=0)

    def _start_actors(self, wanted: int) -> None:
        for _ in range(min(wanted, MAX_ACTORS) - len(self._idle) - len(self._busy)):
            actor = PairActor.options(num_cpus=1, num_gpus=self._request.get("GPU", 0)).remote()  # type: ignore[attr-defined]
            self._busy[actor.prepare.remote(*self._arguments)] = actor, None

    def _advance(self, timeout: float) -> list[Job]:
        # An actor gets work only once it is up, so one that cannot be placed yet holds nothing back.
        while self.queue.ready and self._idle:
            actor = self._idle.pop()
            next_job = self.queue.ready.popleft()
            self._busy[actor.run.options(name=next_job.name).remote(next_job)] = actor, next_job
        ended = []
        for reply in ray.wait(list(self._busy), timeout=timeout)[0]:
            survived = self._survived(reply)
            actor, job = self._busy.pop(reply)
            if not survived:
                self._replace(actor, job)
                continue
            self._idle.append(actor)
            if job:
                self._deaths.pop(id(job), None)
                self.queue.finish(job)
                ended.append(job)
        return ended

    def _replace(self, actor: Any, job: Job | None) -> None:
        ray.kill(actor)
        self._deaths[id(job)] += 1
        if self._deaths[id(job)] >= (MAX_ATTEMPTS if job else MAX_ACTORS):
            raise UserError("workers keep dying, perhaps for lack of memory; try fewer with --cpus")
        if job:
            self.queue.ready.appendleft(job)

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
