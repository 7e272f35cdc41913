"""Which jobs are still to be done."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mesa_ray.pipeline.experiment import Experiment
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.shards import missing_shards
from mesa_ray.pipeline.subject import Subject
from mesa_ray.store.results import Results


class Task(NamedTuple):
    job: Job
    activity: str  # what the terminal says


def experiment_tasks(experiments: Sequence[Experiment], subjects: Iterable[Subject]) -> list[Task]:
    """One subject's jobs stand together, so that a worker can keep its pair loaded."""
    return [
        Task(job, experiment.activity)
        for subject in subjects
        if subject.is_usable
        for experiment in experiments
        for job in experiment.jobs(subject)
    ]


def missing_tasks(results: Results, tasks: Iterable[Task]) -> list[Task]:
    """Those that lack a shard: each once, and with the missing jobs that they need."""
    missing: dict[tuple[str, ...], Task] = {}
    unchecked = list(tasks)
    while unchecked:
        absent = missing_shards(results, (shard for task in unchecked for shard in task.job.shards))
        found = [task for task in unchecked if absent.intersection(task.job.shards)]
        for task in found:
            missing.setdefault(tuple(task.job.shards), task)
        unchecked = [Task(need, task.activity) for task in found for need in task.job.needs]
    return list(missing.values())
