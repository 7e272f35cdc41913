"""A pool of actors that each keep their loaded pairs between jobs. A job whose actor dies goes to another."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any

import ray

from mesa_ray.distributed.resources import Cluster, worker_request
from mesa_ray.errors import UserError
from mesa_ray.stages.machine import resolve_device, use_one_thread
from mesa_ray.stages.workbench import Job, Workbench
from mesa_ray.store.lock import check_shared
from mesa_ray.store.results import Results

GPU_SHARE = 0.25  # Launching small kernels leaves a GPU mostly idle, so several actors share one.
MAX_ACTORS = 128
MAX_ATTEMPTS = 5


@ray.remote
class PairActor:
    def prepare(self, results: Results, token: str, device: str) -> None:
        check_shared(results, token)
        use_one_thread()
        self._bench = Workbench(results, resolve_device(device))

    def run(self, job: Job) -> None:
        job.run(self._bench)


class ActorPool:
    """Close it before a Ray Data job, which would wait forever for the CPUs that the actors hold."""

    def __init__(self, cluster: Cluster, results: Results, token: str, device: str, on_gpu: bool) -> None:
        self.on_gpu = on_gpu
        self._cluster, self._request = cluster, worker_request(GPU_SHARE * self.on_gpu)
        self._arguments = results, token, device if self.on_gpu else "cpu"
        self._idle: list[Any] = []
        self._busy: dict[ray.ObjectRef, tuple[Any, int | None]] = {}  # the job's number, or None while it starts

    def run(self, jobs: Sequence[Job], on_done: Callable[[], None] = lambda: None) -> None:
        waiting, left, deaths = deque(range(len(jobs))), len(jobs), Counter[int | None]()
        while left:
            # An actor gets work only once it is up, so one that cannot be placed yet holds nothing back.
            self._cluster.check(self._request)
            wanted = min(max(self._cluster.slots(self._request), 1), left, MAX_ACTORS)
            for _ in range(wanted - len(self._idle) - len(self._busy)):
                actor = PairActor.options(num_cpus=1, num_gpus=self._request.get("GPU", 0)).remote()  # type: ignore[attr-defined]
                self._busy[actor.prepare.remote(*self._arguments)] = actor, None
            while waiting and self._idle:
                actor, next_job = self._idle.pop(), waiting.popleft()
                call = actor.run.options(name=type(jobs[next_job]).__name__).remote(jobs[next_job])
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
        self._idle, self._busy = [], {}
