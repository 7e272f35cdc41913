"""A held results folder, and workers for its missing jobs. Studies and single commands both work through this."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from mesa_ray.distributed.connection import connect, under_job
from mesa_ray.errors import UserError
from mesa_ray.pipeline.experiment import Experiment, PairExperiment
from mesa_ray.pipeline.jobs import Job, batched
from mesa_ray.pipeline.machine import Gpu
from mesa_ray.pipeline.shards import missing_shards
from mesa_ray.pipeline.subject import Subject
from mesa_ray.pipeline.worker import Worker
from mesa_ray.store.inputs import user_path
from mesa_ray.store.lock import exclusive
from mesa_ray.store.results import Results
from mesa_ray.study.activity import Activity, announced
from mesa_ray.study.hardware import Hardware
from mesa_ray.study.terminal import progress
from mesa_ray.training.objectives import Ingredients
from mesa_ray.worlds.known import BUILT_IN, Worlds

if TYPE_CHECKING:
    from mesa_ray.distributed.actors import ActorPool
    from mesa_ray.distributed.resources import Cluster


def open_results(out: str | os.PathLike[str], worlds: Worlds = BUILT_IN) -> Results:
    if not os.fspath(out).strip():
        raise UserError("--out is empty; allowed: a folder or a URI")
    if under_job() and "://" not in str(out) and not user_path(out).is_absolute():
        raise UserError(
            f"--out {out} is relative, and a Ray job's working folder is deleted when it ends; "
            "allowed: an absolute path that every node shares, or a URI such as s3://bucket/folder"
        )
    return Results(out, worlds.own)


class Task(NamedTuple):
    job: Job
    activity: str  # what the terminal says


class Session:
    results: Results

    def run_jobs(self, activity: str, jobs: Sequence[Job], may_use_gpu: bool = False) -> None:
        raise NotImplementedError

    def complete(self, tasks: Iterable[Task], may_use_gpu: bool = False) -> None:
        """Runs those of the jobs whose shards are missing, each after the jobs that it needs."""
        waiting = self._missing(tasks)
        while waiting:
            unwritten = {shard for task in waiting for shard in task.job.shards}
            ready: list[Task] = []
            later: list[Task] = []
            for task in waiting:
                needed = {shard for need in task.job.needs for shard in need.shards}
                if needed & unwritten:
                    later.append(task)
                else:
                    ready.append(task)
            activity, _ = Counter(task.activity for task in ready).most_common(1)[0]
            self.run_jobs(activity, [task.job for task in ready], may_use_gpu)
            waiting = later

    def complete_experiments(self, experiments: Sequence[Experiment], subjects: Iterable[Subject]) -> None:
        """One subject's jobs stand together, so that a worker can keep its pair loaded."""
        tasks = [
            Task(job, experiment.activity)
            for subject in subjects
            if subject.is_usable
            for experiment in experiments
            for job in experiment.jobs(subject)
        ]
        self.complete(tasks, may_use_gpu=any(isinstance(experiment, PairExperiment) for experiment in experiments))

    def _missing(self, tasks: Iterable[Task]) -> list[Task]:
        """Each once, and with the missing jobs that they need."""
        missing: dict[tuple[str, ...], Task] = {}
        unchecked = list(tasks)
        while unchecked:
            absent = missing_shards(self.results, (shard for task in unchecked for shard in task.job.shards))
            found = [task for task in unchecked if absent.intersection(task.job.shards)]
            for task in found:
                missing.setdefault(tuple(task.job.shards), task)
            unchecked = [Task(need, task.activity) for task in found for need in task.job.needs]
        return list(missing.values())


class InProcessSession(Session):
    """For work that takes less time than Ray takes to start."""

    def __init__(self, results: Results, device: str) -> None:
        self.results = results
        self.worker = Worker(results, device)

    def run_jobs(self, activity: str, jobs: Sequence[Job], may_use_gpu: bool = False) -> None:
        for job in batched(jobs, on_gpu=self.worker.device != "cpu"):
            job.run(self.worker)


class RaySession(Session):
    """Its Ray starts only when some work needs it."""

    def __init__(
        self, results: Results, token: str, hardware: Hardware, cleanup: ExitStack, activity: Activity, own: Ingredients
    ) -> None:
        self.activity = activity
        self._own = own
        self.results = results
        self.token = token
        self.wants_dashboard = False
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
        return cluster

    @cached_property
    def gpu(self) -> Gpu | None:
        return self._hardware.choose_gpu(self.cluster, *self.first_demand)

    def run_jobs(self, activity: str, jobs: Sequence[Job], may_use_gpu: bool = False) -> None:
        cluster = self.cluster
        from mesa_ray.distributed.actors import ActorPool

        on_gpu = may_use_gpu and self.gpu is not None
        if self._pool is None or self._pool.on_gpu != on_gpu:
            self.release_actors()
            self._pool = ActorPool(cluster, self.results, self.token, on_gpu)
        jobs = batched(jobs, on_gpu)
        with self.progress(activity, len(jobs)) as advance:
            self._pool.run(jobs, lambda: advance(1))

    @contextmanager
    def progress(self, doing: str, total: float) -> Iterator[Callable[[float], None]]:
        """In the terminal, and for `mesa-ray status`. Gives a function that takes how much more is done."""
        self.activity.begin(doing)
        with progress(doing, total) as advance_bar:

            def advance(amount: float) -> None:
                advance_bar(amount)
                self.activity.share_done = min((self.activity.share_done or 0) + amount / total, 1)

            yield advance

    def stop_ray(self) -> None:
        self._cleanup.close()

    def release_actors(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None


@contextmanager
def ray_session(results: Results, hardware: Hardware, own: Ingredients | None = None) -> Iterator[RaySession]:
    """Holds the whole folder. `own` has the user's functions that its workers need."""
    with exclusive(results) as token, announced(results) as activity, ExitStack() as cleanup:
        yield RaySession(results, token, hardware, cleanup, activity, own or Ingredients())


@contextmanager
def in_process_session(results: Results, key: str, device: str = "cpu") -> Iterator[InProcessSession]:
    """Holds only the work of that record's key, so that other commands can use the folder meanwhile."""
    with exclusive(results, key):
        yield InProcessSession(results, device)
