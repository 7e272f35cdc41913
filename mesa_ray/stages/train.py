"""Training one stack into the results folder, with checkpoints on the way."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mesa_ray.errors import UserError
from mesa_ray.evaluation.scores import slate_scores
from mesa_ray.policy.files import CHECKPOINT_SUFFIXES, checkpoint_policy
from mesa_ray.policy.torch_files import checkpoint_bytes, parse_checkpoint
from mesa_ray.stages.gpu_check import ready_for_training
from mesa_ray.stages.machine import device_name, versions
from mesa_ray.stages.policy_files import actor_file
from mesa_ray.stages.runs import Run, finished, policy_key
from mesa_ray.store.folder import STATE
from mesa_ray.store.formats import plain
from mesa_ray.store.results import FORMAT_VERSION, Record, Results, fingerprint
from mesa_ray.training.checkpoints import export_checkpoint, import_checkpoint
from mesa_ray.training.learners import Learners
from mesa_ray.training.ppo import Trainer
from mesa_ray.training.sizing import operations
from mesa_ray.training.variants import family

CHECKPOINT_SECONDS = 20.0
CHECKPOINT_SHARE = 1 / 30  # the most of a stack's time that its checkpoints may take
PROGRESS_SECONDS = 2.0
CURVE_POINTS = 10
_MADE_MEANWHILE = "another command made it meanwhile"


@dataclass(frozen=True)
class Stack:
    """Runs with the same settings, which train together."""

    runs: Sequence[Run]
    compiled: bool = False
    checkpoint_seconds: float = CHECKPOINT_SECONDS
    tf32: bool = True  # on a GPU

    @property
    def identity(self) -> str:
        return fingerprint([(run.slug, run.inputs) for run in self.runs])

    @property
    def operations(self) -> float:
        return len(self.runs) * operations(self.runs[0].settings)

    @property
    def checkpoint_file(self) -> str:
        return f"{STATE}/checkpoints/{self.identity}.pt"


@dataclass
class Progress:
    updates_done: int
    done: bool = False
    metrics: dict[str, list[float]] = field(default_factory=dict)  # for each run; empty between curve points
    notices: list[str] = field(default_factory=list)


def checkpoint_interval(least_seconds: float, saving_seconds: float) -> float:
    """A GPU's stack can take seconds to save, and then saves less often. 0 asks for every chance, whatever it costs."""
    return max(least_seconds, saving_seconds / CHECKPOINT_SHARE) if least_seconds else 0


class StackTraining:
    """Call `advance` until it says done. It picks up from the stack's checkpoint if there is one."""

    def __init__(self, results: Results, stack: Stack, device: str = "cpu") -> None:
        self._results, self._stack, self._device = results, stack, device
        self._settings, self._failures = stack.runs[0].settings, dict[int, str]()
        acceleration = ready_for_training(device, self._settings.precision, stack.tf32, stack.compiled)
        objectives, seeds = [run.objective for run in stack.runs], [run.seed for run in stack.runs]
        self._trainer = Trainer(self._settings, objectives, seeds, self._start(), device, acceleration, stack.tf32)
        self._history: list[dict[str, Any]] = []
        if results.exists(stack.checkpoint_file):
            data = results.read(stack.checkpoint_file)
            with suppress(UserError):  # If it is cut off, training from the start ends on the same weights.
                saved = parse_checkpoint(data, stack.checkpoint_file)
                self._trainer.restore(saved["trainer"])
                self._history = saved["history"]
        self._next_checkpoint = time.monotonic() + stack.checkpoint_seconds

    def _start(self) -> Learners | None:
        if not self._stack.runs[0].source:
            return None
        learners = Learners.zeros(self._settings, len(self._stack.runs))
        for index, run in enumerate(self._stack.runs):
            assert run.source
            earlier = self._results.record(policy_key(run.source.slug))
            if earlier and earlier.about.get("failure") and not self._results.exists(run.source.file):
                self._failures[index] = f"its earlier stage failed ({run.source.slug})"
                continue
            shown = self._results.shown(run.source.file)
            if self._results.is_vacant(run.source.file):
                if finished(self._results, run, _MADE_MEANWHILE):  # It only keeps its place in a stack taken up again.
                    continue
                raise UserError(
                    f"{shown}: is gone, and training it again gave other weights than its .policy.json has, as on "
                    "other hardware; put it back, or delete that file too to have both made anew"
                )
            checkpoint = parse_checkpoint(self._results.read(run.source.file), shown)
            import_checkpoint(checkpoint, learners, index, run.reset_optimizer, shown)
        return learners

    def advance(self) -> Progress:
        trainer, total, began = self._trainer, self._settings.updates, time.monotonic()
        interval = -(-total // CURVE_POINTS)
        while True:
            trainer.update()
            done = trainer.updates_done == total
            on_curve = done or trainer.updates_done % interval == 0
            if on_curve or time.monotonic() - began > PROGRESS_SECONDS:
                break
        progress = Progress(trainer.updates_done, done, notices=list(trainer.acceleration.notices))
        trainer.acceleration.notices.clear()
        if on_curve:
            figures = (
                slate_scores(trainer.learners.actors(), self._settings.flat()["basin_position"]) | trainer.diagnostics()
            )
            progress.metrics = {name: values.tolist() for name, values in figures.items()}
            self._history.append({"update": trainer.updates_done, "metrics": progress.metrics})
        if done:
            self._publish()
        elif time.monotonic() >= self._next_checkpoint:
            self._save()
        return progress

    def _save(self) -> None:
        began = time.monotonic()
        saved = {"format_version": FORMAT_VERSION, "trainer": self._trainer.snapshot(), "history": self._history}
        self._results.write(self._stack.checkpoint_file, checkpoint_bytes(saved))
        ended = time.monotonic()
        self._next_checkpoint = ended + checkpoint_interval(self._stack.checkpoint_seconds, ended - began)

    def _publish(self) -> None:
        learners = self._trainer.learners.on_cpu()
        how = {
            "device": device_name(self._device),
            "precision": self._settings.precision,
            "products": str(self._trainer.products),
            "compiled": self._trainer.acceleration.compiled,
            "stack_width": len(self._stack.runs),
            "versions": versions("torch", "numba"),
        }
        for index, (run, finite) in enumerate(zip(self._stack.runs, learners.finite())):
            if record := finished(self._results, run, _MADE_MEANWHILE):
                if finite:
                    self._restore_checkpoint(record, run, export_checkpoint(learners, index) | _description(run))
                continue
            about = run.about() | how
            if not finite or index in self._failures:
                failure = self._failures.get(index, "training diverged: its weights are not finite")
                self._results.publish(run.key, run.inputs, {}, about | {"failure": failure})
                continue
            checkpoint = export_checkpoint(learners, index) | _description(run)
            files = {
                run.checkpoint_file: checkpoint_bytes(checkpoint),
                run.policy_file: actor_file(checkpoint, run.recipe, run.checkpoint_file),
            }
            weights = checkpoint_policy(checkpoint, run.checkpoint_file).digest()
            history = [
                {"update": point["update"]} | {name: values[index] for name, values in point["metrics"].items()}
                for point in self._history
            ]
            about |= {
                "checkpoint_file": run.checkpoint_file,
                "weights_sha256": weights,
                "history": plain(history),
            }
            self._results.publish(run.key, run.inputs, files, about | self._lineage(run, weights))
        self._results.remove(self._stack.checkpoint_file)

    def _lineage(self, run: Run, weights: str) -> dict[str, str]:
        """What tells a stage that went on from these weights from one that went on from a deleted policy's."""
        lineage = {}
        before = own.about if (own := self._results.record(run.key)) else {}
        if (first := before.get("first_sha256", before.get("weights_sha256", weights))) != weights:
            lineage["first_sha256"] = first
        source = run.source and self._results.record(policy_key(run.source.slug))
        if source and run.cell_name and "weights_sha256" in source.about:
            lineage["source_sha256"] = source.about["weights_sha256"]
        return lineage

    def _restore_checkpoint(self, record: Record, run: Run, checkpoint: dict[str, Any]) -> None:
        """Of a finished policy that was trained again for a later stage. The policy itself is never replaced."""
        same_weights = checkpoint_policy(checkpoint, run.checkpoint_file).digest() == record.about.get("weights_sha256")
        if same_weights and self._results.is_vacant(run.checkpoint_file):
            self._results.restore(record, run.checkpoint_file, checkpoint_bytes(checkpoint))


def _description(run: Run) -> dict[str, Any]:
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
        "training": settings.flat() | training,
        "reward": {
            "lambda": run.objective.mix,
            "signature_shape": run.objective.shape.name,
            "clean": run.objective.clean,
            "basin_position": settings.flat()["basin_position"],
        },
    }


def check_source(data: bytes, path: str, run: Run) -> None:
    """Refuses a checkpoint that this run could not go on from."""
    if not path.lower().endswith(CHECKPOINT_SUFFIXES):
        raise UserError(f"{path}: --load-checkpoint needs the critic and Adam's state; allowed: a .pt file")
    import_checkpoint(parse_checkpoint(data, path), Learners.zeros(run.settings, 1), 0, run.reset_optimizer, path)
