"""Work for the cores that training leaves idle: evaluating what is trained, and the pairs that a study brings.

It only runs ahead. The later stages look for what is missing as if it had not run.
"""

from collections.abc import Sequence

from mesa_ray.errors import UserError
from mesa_ray.pipeline.evaluation import evaluation_jobs
from mesa_ray.pipeline.experiment import Experiment
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.pair_sets import PairSet
from mesa_ray.pipeline.pairs import MeasurementJob, Pairs
from mesa_ray.pipeline.policies import stored_policy
from mesa_ray.pipeline.stack import Stack
from mesa_ray.study.session import RaySession
from mesa_ray.study.tasks import experiment_tasks, missing_tasks


class Meanwhile:
    def __init__(
        self, session: RaySession, evaluates: bool, pair_set: PairSet | None, experiments: Sequence[Experiment]
    ) -> None:
        self._session = session
        self._evaluates = evaluates
        self._experiments = experiments
        self._pair_set = pair_set  # until its measuring begins
        self._unevaluated: list[Stack] = []
        self._has_failed = False

    def on_published(self, stack: Stack) -> None:
        if self._evaluates:
            self._unevaluated.append(stack)

    def use(self, spare_cores: int) -> None:
        """Call it often. It does not wait."""
        has_work = self._evaluates or self._pair_set or self._session.has_actors
        if self._has_failed or not has_work:
            return
        try:
            self._advance(spare_cores)
        except UserError:  # Training goes on, and the stage that owns this job meets the fault again.
            self._has_failed = True
            self._session.release_actors()

    def end(self) -> None:
        """Waits for the jobs that have begun. The actors stay, for the next stage."""
        if not self._session.has_actors:
            return
        pool = self._session.pool(on_gpu=False)
        pool.queue.drop_untaken()
        try:
            pool.finish()
        except UserError:
            self._session.release_actors()

    def _advance(self, spare_cores: int) -> None:
        pool = self._session.pool(on_gpu=False)
        if spare_cores > len(pool.queue.ready):
            pool.queue.add(self._more_jobs())
        for job in pool.use_spare_cores(spare_cores):
            if isinstance(job, MeasurementJob):
                results = self._session.results
                tasks = experiment_tasks(self._experiments, [Pairs(results, job.pair_set)])
                pool.queue.add([task.job for task in missing_tasks(results, tasks)])

    def _more_jobs(self) -> Sequence[Job]:
        if self._unevaluated:
            results = self._session.results
            slugs = [run.slug for run in self._unevaluated.pop(0).runs]
            policies = results.each(lambda slug: stored_policy(results, slug), slugs)
            return evaluation_jobs([policy for policy in policies if policy and not policy.failure])
        if self._pair_set:
            job = MeasurementJob(self._pair_set)
            self._pair_set = None
            return [job]
        return []
