"""A stack whose training has ended, on its way into the results folder."""

from collections.abc import Sequence
from dataclasses import dataclass

from mesa_ray.pipeline.policies import PolicyRecord
from mesa_ray.pipeline.publishing import Trained
from mesa_ray.pipeline.runs import finished
from mesa_ray.pipeline.shorter_runs import inheritance
from mesa_ray.pipeline.stack import Stack
from mesa_ray.pipeline.timeline import Timeline
from mesa_ray.policy.torch_files import checkpoint_bytes
from mesa_ray.store.formats import Json, plain
from mesa_ray.store.results import FORMAT_VERSION, Results

MADE_MEANWHILE = "another command made it meanwhile"
_TRAINED = "trained"  # the key that tells a handed-over stack from one that is still training


@dataclass(frozen=True)
class TrainedStack:
    """Each list has an entry for each run."""

    stack: Stack
    checkpoints: Sequence[Json]
    records: Sequence[PolicyRecord]  # as planned, and how they were trained
    failures: Sequence[str | None]
    timeline: Timeline

    @classmethod
    def from_checkpoint(cls, stack: Stack, saved: Json) -> "TrainedStack | None":
        """None if that checkpoint is from the midst of training."""
        if _TRAINED not in saved:
            return None
        records = [PolicyRecord.from_json(record) for record in saved["records"]]
        return cls(stack, saved[_TRAINED], records, saved["failures"], Timeline.from_checkpoint(saved))

    def hand_over(self, results: Results) -> None:
        """Leaves it as the stack's checkpoint, in one write, for a worker that holds no GPU to publish."""
        saved = {
            "format_version": FORMAT_VERSION,
            _TRAINED: list(self.checkpoints),
            "records": [plain(record.to_json()) for record in self.records],
            "failures": list(self.failures),
            **self.timeline.to_checkpoint(),
        }
        results.write(self.stack.checkpoint_file, checkpoint_bytes(saved))

    def publish(self, results: Results) -> None:
        results.each(lambda index: self._publish_run(results, index), range(len(self.stack.runs)))
        results.remove(self.stack.checkpoint_file)

    def _publish_run(self, results: Results, index: int) -> None:
        run = self.stack.runs[index]
        failure = self.failures[index]
        trained = Trained(run, self.records[index], self.checkpoints[index])
        if earlier := finished(results, run, MADE_MEANWHILE):
            if not failure:
                trained.restore_checkpoint(results, earlier)
            return
        if failure:
            trained.publish_failure(results, failure)
            return
        curve = self.timeline.curve_of(index)
        snapshots = self.timeline.snapshots_of(index)
        if shorter := trained.record.continued_from:
            first_points, first_snapshots = inheritance(results, shorter, run.settings.updates, self.stack.snapshots)
            curve = first_points + curve
            snapshots = first_snapshots | snapshots
        trained.publish(results, curve, snapshots)


def publish_handed_over(results: Results, stack: Stack) -> None:
    if saved := stack.read_checkpoint(results):  # It is gone if an earlier try died at its very end.
        trained = TrainedStack.from_checkpoint(stack, saved)
        assert trained
        trained.publish(results)
