"""Writing one trained policy into the results folder: its files and its record."""

from dataclasses import dataclass, replace

from mesa_ray.pipeline.policies import PolicyRecord, stored_policy
from mesa_ray.pipeline.policy_files import actor_file
from mesa_ray.pipeline.runs import Run
from mesa_ray.pipeline.timeline import Curve
from mesa_ray.policy.files import checkpoint_policy
from mesa_ray.policy.snapshots import Snapshots, snapshots_bytes
from mesa_ray.policy.torch_files import checkpoint_bytes
from mesa_ray.store.formats import Json, plain
from mesa_ray.store.results import FORMAT_VERSION, Results
from mesa_ray.training.variants import family
from mesa_ray.worlds.known import world_entry


@dataclass(frozen=True)
class Trained:
    """What a run came to."""

    run: Run
    record: PolicyRecord  # as planned, and how it was trained
    checkpoint: Json

    @property
    def weights(self) -> str:
        return checkpoint_policy(self.checkpoint, self.run.checkpoint_file, self.run.worlds).digest()

    def publish(self, results: Results, curve: Curve, snapshots: Snapshots) -> None:
        run = self.run
        files = {
            run.checkpoint_file: checkpoint_bytes(self.checkpoint),
            run.policy_file: actor_file(self.checkpoint, run.recipe, run.checkpoint_file, run.worlds),
        }
        if snapshots:
            files[run.snapshot_file] = snapshots_bytes(snapshots, run.scoring_world)
        weights = self.weights
        policy = replace(
            self.record,
            checkpoint_file=run.checkpoint_file,
            has_continuation=True,
            snapshot_file=run.snapshot_file if snapshots else None,
            snapshot_updates=sorted(snapshots),
            weights_sha256=weights,
            history=plain(curve),
            first_sha256=_other_first_weights(results, run, weights),
            source_sha256=_source_weights(results, run),
        )
        results.publish(run.key, run.inputs, files, policy.to_json())

    def publish_failure(self, results: Results, failure: str) -> None:
        results.publish(self.run.key, self.run.inputs, {}, replace(self.record, failure=failure).to_json())

    def restore_checkpoint(self, results: Results, earlier: PolicyRecord) -> None:
        """Of a finished policy that was trained again for a later stage. The policy itself is never replaced."""
        record = results.record(self.run.key)
        if record and self.weights == earlier.weights_sha256 and results.is_vacant(self.run.checkpoint_file):
            results.restore(record, self.run.checkpoint_file, checkpoint_bytes(self.checkpoint))


def _other_first_weights(results: Results, run: Run, weights: str) -> str | None:
    """What tells a later stage that went on from these weights from one that went on from a deleted policy's."""
    before = stored_policy(results, run.slug)
    first = before.first_sha256 or before.weights_sha256 if before else None
    return first if first and first != weights else None


def _source_weights(results: Results, run: Run) -> str | None:
    if not run.source or not run.cell_name:
        return None
    source = stored_policy(results, run.source.slug)
    return source.weights_sha256 if source else None


def description(run: Run) -> Json:
    """What a checkpoint says of its run."""
    settings = run.settings
    training = {"env_steps": settings.updates * settings.samples, "load_checkpoint": run.source and run.source.slug}
    return {
        "format_version": FORMAT_VERSION,
        "family": family(run.objective),
        "variant": run.variant,
        "tier": settings.tier,
        "seed": run.seed,
        "run_label": run.run_label,
        "algorithm": "ppo",
        "world": world_entry(run.scoring_world),
        "training": settings.flat() | training,
        "reward": {
            "lambda": run.objective.mix,
            "signature_shape": run.objective.shape.name,
            "clean": run.objective.clean,
            **run.objective.own_parts,
            **run.scoring_world.scoring_parameters,
        },
    }
