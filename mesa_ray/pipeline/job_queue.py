"""The order of jobs: each is offered as soon as the jobs that it needs are done."""

from collections import deque
from collections.abc import Sequence

from mesa_ray.pipeline.jobs import Job


def _needed_shards(job: Job) -> set[str]:
    return {shard for need in job.needs for shard in need.shards}


class JobQueue:
    """Take a job from the left of `ready`, and `finish` it or put it back. A need that was not added counts as done."""

    def __init__(self, jobs: Sequence[Job] = ()) -> None:
        self.ready: deque[Job] = deque()
        self.left = 0  # with those that were taken, and are not finished
        self._blocked: list[tuple[Job, set[str]]] = []
        self._unwritten: set[str] = set()
        self.add(jobs)

    def add(self, jobs: Sequence[Job]) -> None:
        self.left += len(jobs)
        self._unwritten.update(shard for job in jobs for shard in job.shards)
        needs = [(job, _needed_shards(job)) for job in jobs]
        awaited = {shard for _, needed in needs for shard in needed}
        # What others wait for goes first, so that no chain of jobs is left to one core at the end.
        self._blocked += sorted(needs, key=lambda entry: awaited.isdisjoint(entry[0].shards))
        self.ready.extend(self._unblocked())

    def finish(self, job: Job) -> None:
        self.left -= 1
        self._unwritten.difference_update(job.shards)
        self.ready.extendleft(reversed(self._unblocked()))

    def drop_untaken(self) -> None:
        self.left -= len(self.ready) + len(self._blocked)
        for job in (*self.ready, *(job for job, _ in self._blocked)):
            self._unwritten.difference_update(job.shards)
        self.ready.clear()
        self._blocked = []

    def _unblocked(self) -> list[Job]:
        free = [job for job, needed in self._blocked if needed.isdisjoint(self._unwritten)]
        self._blocked = [(job, needed) for job, needed in self._blocked if not needed.isdisjoint(self._unwritten)]
        return free
