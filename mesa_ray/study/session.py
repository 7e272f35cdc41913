"""A held results folder, and workers for its missing jobs. Studies and single commands both work through this."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from mesa_ray.distributed.connection import connect, under_job
from mesa_ray.distributed.private import local_cores
from mesa_ray.errors import UserError
from mesa_ray.pipeline.experiment import Experiment, PairExperiment
from mesa_ray.pipeline.gpu_check import ready_for_patching
from mesa_ray.pipeline.jobs import Job, batched
from mesa_ray.pipeline.machine import Gpu, resolve_device
from mesa_ray.pipeline.subject import Subject
from mesa_ray.pipeline.worker import Worker
from mesa_ray.store.inputs import user_path
from mesa_ray.store.lock import TOKEN, exclusive
from mesa_ray.store.results import Results
from mesa_ray.study.activity import Activity, announced
from mesa_ray.study.hardware import Hardware
from mesa_ray.study.in_process import MOST_THREADS, is_quick, run_in_threads, run_in_turn
from mesa_ray.study.tasks import Task, experiment_tasks, missing_tasks
from mesa_ray.study.terminal import progress
from mesa_ray.training.objectives import Ingredients
from mesa_ray.worlds.known import BUILT_IN, Worlds

if TYPE_CHECKING:
    from mesa_ray.distributed.actors import ActorPool
    from mesa_ray.distributed.resources import Cluster

_ITEMS_WORTH_WORKERS = 10


def open_results(out: str | os.PathLike[str], worlds: Worlds = BUILT_IN) -> Results:
    if not os.fspath(out).strip():
        raise UserError("--out is empty; allowed: a folder or a URI")
    if under_job() and "://" not in str(out) and not user_path(out).is_absolute():
        raise UserError(
            f"--out {out} is relative, and a Ray job's working folder is deleted when it ends; "
            "allowed: an absolute path that every node shares, or a URI such as s3://bucket/folder"
        )
    return Results(out, worlds.own)


class Session:
    results: Results

    def run_jobs(self, activity: str, jobs: Sequence[Job], may_use_gpu: bool = False) -> None:
        raise NotImplementedError

    def complete(self, tasks: Iterable[Task], may_use_gpu: bool = False) -> None:
        """Runs those of the jobs whose shards are missing, each after the jobs that it needs."""
        if missing := missing_tasks(self.results, tasks):
            activity, _ = Counter(task.activity for task in missing).most_common(1)[0]
            self.run_jobs(activity, [task.job for task in missing], may_use_gpu)

    def complete_experiments(self, experiments: Sequence[Experiment], subjects: Iterable[Subject]) -> None:
        may_use_gpu = any(isinstance(experiment, PairExperiment) for experiment in experiments)
        self.complete(experiment_tasks(experiments, subjects), may_use_gpu)


class InProcessSession(Session):
    """For work that takes less time than Ray takes to start."""

    def __init__(self, results: Results, device: str) -> None:
        self.results = results
        self.worker = Worker(results, device)

    def run_jobs(self, activity: str, jobs: Sequence[Job], may_use_gpu: bool = False) -> None:
        run_in_turn(self.worker, batched(jobs, on_gpu=self.worker.device != "cpu"))


class RaySession(Session):
    """Its Ray starts only when some work needs it. A study's jobs always do; a command's quick ones do not."""

    def __init__(
        self, results: Results, token: str, hardware: Hardware, cleanup: ExitStack, activity: Activity, own: Ingredients
    ) -> None:
        self.activity = activity
        self._own = own
        self.results = results
        self.token = token
        self.wants_dashboard = False
        self.is_command = False
        self.has_ray = False
        self.first_demand = (1, 1)  # the CPUs, or the GPUs, to ask for if the cluster has no nodes yet
        self._hardware = hardware
        self._cleanup = cleanup
        self._pool: ActorPool | None = None

    @cached_property
    def cluster(self) -> "Cluster":
        hardware = self._hardware
        connection = connect(hardware.address, hardware.cpus, self.wants_dashboard, hardware.local_gpus)
        cluster = self._cleanup.enter_context(connection)
        from mesa_ray.distributed.pickling import by_value

        self._cleanup.enter_context(by_value(self._own.functions))
        self._cleanup.callback(self.release_actors)
        self.has_ray = True
        return cluster

    @cached_property
    def gpu(self) -> Gpu | None:
        return self._hardware.choose_gpu(self.cluster, *self.first_demand)

    def run_jobs(self, activity: str, jobs: Sequence[Job], may_use_gpu: bool = False) -> None:
        if self.does_itself([job.core_seconds for job in jobs]):
            self._run_in_process(activity, jobs, may_use_gpu)
            return
        on_gpu = may_use_gpu and self.gpu is not None
        pool = self.pool(on_gpu)
        jobs = batched(jobs, on_gpu)
        with self.progress(activity, pool.queue.left + len(jobs)) as advance:
            pool.queue.add(jobs)
            pool.finish(lambda: advance(1))

    def does_itself(self, core_seconds: Sequence[float | None]) -> bool:
        """Whether work of these lengths stays in this process."""
        return self.is_command and not self.has_ray and self._hardware.is_local and is_quick(core_seconds)

    def _run_in_process(self, activity: str, jobs: Sequence[Job], may_use_gpu: bool) -> None:
        device = ready_for_patching(resolve_device(self._hardware.device)) if may_use_gpu else "cpu"
        threads = min(self._hardware.cpus or local_cores(), MOST_THREADS) if device == "cpu" else 1
        jobs = batched(jobs, on_gpu=device != "cpu")
        with self.progress(activity, len(jobs)) as advance:
            run_in_threads([Worker(self.results, device) for _ in range(threads)], jobs, lambda: advance(1))

    def map[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """On Ray's workers, if it is running anyway and there is enough to make up for their imports."""
        if not self.has_ray or len(items) < _ITEMS_WORTH_WORKERS:
            return [function(item) for item in items]
        self.release_actors()
        return self.cluster.map(function, items)

    def pool(self, on_gpu: bool) -> "ActorPool":
        cluster = self.cluster
        from mesa_ray.distributed.actors import ActorPool

        if self._pool is None or self._pool.on_gpu != on_gpu:
            self.release_actors()
            self._pool = ActorPool(cluster, self.results, self.token, on_gpu)
        return self._pool

    @contextmanager
    def progress(self, doing: str, total: float) -> Iterator[Callable[[float], None]]:
        """While workers work. Gives a function that takes how much more is done, for the terminal and `status`."""
        self.activity.begin(doing)
        with self.results.unlisted(), progress(doing, total) as advance_bar:

            def advance(amount: float) -> None:
                advance_bar(amount)
                self.activity.share_done = min((self.activity.share_done or 0) + amount / total, 1)

            yield advance

    @property
    def has_actors(self) -> bool:
        return self._pool is not None

    def stop_ray(self) -> None:
        self._cleanup.close()
        self.has_ray = False

    def release_actors(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None


@contextmanager
def ray_session(
    results: Results, hardware: Hardware, own: Ingredients | None = None, is_command: bool = False
) -> Iterator[RaySession]:
    """Holds the whole folder. `own` has the user's functions that its workers need."""
    with exclusive(results) as token, announced(results) as activity, results.listed(), ExitStack() as cleanup:
        session = RaySession(results, token, hardware, cleanup, activity, own or Ingredients())
        session.is_command = is_command
        results.copies.note_time(*results.stat([TOKEN]))  # It was just written, so all before it can be copied.
        yield session
        results.copies.save()


@contextmanager
def in_process_session(results: Results, key: str, device: str = "cpu") -> Iterator[InProcessSession]:
    """Holds only the work of that record's key, so that other commands can use the folder meanwhile."""
    with exclusive(results, key):
        yield InProcessSession(results, device)
