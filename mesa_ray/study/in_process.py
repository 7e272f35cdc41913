"""Running jobs in a command's own process, where Ray would take longer to start than they take."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from threadpoolctl import threadpool_limits

from mesa_ray.numerics import standard_modes
from mesa_ray.pipeline.job_queue import JobQueue
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.worker import Worker

MOST_CORE_SECONDS = 30  # Starting Ray and its workers takes about half of that.
MOST_THREADS = 4  # The kernels let other threads run, but the Python between them does not.


def is_quick(core_seconds: Sequence[float | None]) -> bool:
    """Whether work of these lengths is done sooner without Ray. A length that is not known may be any."""
    known = [seconds for seconds in core_seconds if seconds is not None]
    return len(known) == len(core_seconds) and sum(known) <= MOST_CORE_SECONDS


def run_in_turn(worker: Worker, jobs: Sequence[Job]) -> None:
    queue = JobQueue(jobs)
    while queue.ready:
        job = queue.ready.popleft()
        job.run(worker)
        queue.finish(job)


@standard_modes()
def _run(job: Job, worker: Worker) -> None:
    job.run(worker)


def run_in_threads(workers: Sequence[Worker], jobs: Sequence[Job], on_done: Callable[[], None]) -> None:
    """A thread for each worker."""
    queue = JobQueue(jobs)
    idle = list(workers)
    busy: dict[Future, tuple[Job, Worker]] = {}
    # Some modes are the whole process's. They are set out here, so that a thread that restores them changes nothing.
    with standard_modes(), threadpool_limits(1), ThreadPoolExecutor(len(workers)) as threads:
        while queue.left:
            while queue.ready and idle:
                job = queue.ready.popleft()
                worker = idle.pop()
                busy[threads.submit(_run, job, worker)] = job, worker
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                future.result()
                job, worker = busy.pop(future)
                queue.finish(job)
                idle.append(worker)
                on_done()
