"""Training one stack into the results folder, with checkpoints on the way."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from mesa_ray.errors import UserError
from mesa_ray.evaluation.scores import slate_scores
from mesa_ray.pipeline.gpu_check import ready_for_training
from mesa_ray.pipeline.machine import device_name, versions
from mesa_ray.pipeline.policies import PolicyRecord, stored_policy
from mesa_ray.pipeline.publishing import description
from mesa_ray.pipeline.runs import Run, finished
from mesa_ray.pipeline.shorter_runs import shorter_checkpoints
from mesa_ray.pipeline.stack import Progress, Stack
from mesa_ray.pipeline.timeline import Timeline, curve_updates, evenly_spaced
from mesa_ray.pipeline.trained_stack import MADE_MEANWHILE, TrainedStack
from mesa_ray.policy.files import CHECKPOINT_SUFFIXES
from mesa_ray.policy.snapshots import actor_arrays
from mesa_ray.policy.torch_files import checkpoint_bytes, parse_checkpoint
from mesa_ray.store.formats import Json
from mesa_ray.store.results import FORMAT_VERSION, Results
from mesa_ray.training.checkpoints import export_checkpoint, import_checkpoint
from mesa_ray.training.learners import Learners
from mesa_ray.training.ppo import Trainer

CHECKPOINT_SHARE = 1 / 30  # the most of a stack's time that its checkpoints may take
PROGRESS_SECONDS = 2.0


def checkpoint_interval(least_seconds: float, saving_seconds: float) -> float:
    """A GPU's stack can take seconds to save, and then saves less often. 0 asks for every chance, whatever it costs."""
    return max(least_seconds, saving_seconds / CHECKPOINT_SHARE) if least_seconds else 0


class StackTraining:
    """Call `advance` until it says done. It picks up from the stack's checkpoint, or else from shorter runs.

    With `hands_over` it leaves the publishing to `publish_handed_over`.
    """

    def __init__(self, results: Results, stack: Stack, device: str = "cpu", hands_over: bool = False) -> None:
        self._hands_over = hands_over
        self._handed_over: TrainedStack | None = None  # by an earlier run
        self._results = results
        self._stack = stack
        self._device = device
        self._settings = stack.runs[0].settings
        self._failures: dict[int, str] = {}
        acceleration = ready_for_training(device, self._settings.precision, stack.tf32, stack.compiled)
        objectives = [run.objective for run in stack.runs]
        seeds = [run.seed for run in stack.runs]
        shorter = shorter_checkpoints(results, stack)
        start = self._learners_of(shorter) if shorter else self._start()
        self._trainer = Trainer(self._settings, objectives, seeds, start, device, acceleration, stack.tf32)
        self._trainer.go_on_from([checkpoint["continuation"] for checkpoint in shorter])
        self._continued_from = list(stack.shorter) if shorter else []
        self._timeline = Timeline()
        self._products = [str(self._trainer.products)]  # each kind that has had a part in these weights
        self._curve_updates = set(curve_updates(self._settings.updates, stack.snapshots))
        self._snapshot_updates = set(evenly_spaced(self._settings.updates, stack.snapshots))
        with suppress(UserError):  # If it is cut off, training from the start ends on the same weights.
            if saved := stack.read_checkpoint(results):
                self._resume(saved)
        self._next_checkpoint = time.monotonic() + stack.checkpoint_seconds

    @property
    def updates_done(self) -> int:
        return self._trainer.updates_done

    def _resume(self, saved: Json) -> None:
        self._handed_over = TrainedStack.from_checkpoint(self._stack, saved)
        if self._handed_over:
            return
        self._trainer.restore(saved["trainer"])
        self._timeline = Timeline.from_checkpoint(saved)
        self._continued_from = saved.get("continued_from", [])
        self._products = list(dict.fromkeys([*saved.get("products", []), *self._products]))

    def _learners_of(self, checkpoints: Sequence[Json]) -> Learners:
        learners = Learners.zeros(self._settings, len(checkpoints))
        for index, (checkpoint, slug) in enumerate(zip(checkpoints, self._stack.shorter)):
            import_checkpoint(checkpoint, learners, index, reset_optimizer=False, source=slug)
        return learners

    def _start(self) -> Learners | None:
        if not self._stack.runs[0].source:
            return None
        learners = Learners.zeros(self._settings, len(self._stack.runs))
        for index, run in enumerate(self._stack.runs):
            assert run.source
            earlier = stored_policy(self._results, run.source.slug)
            if earlier and earlier.failure and not self._results.exists(run.source.file):
                self._failures[index] = f"its earlier stage failed ({run.source.slug})"
                continue
            shown = self._results.shown(run.source.file)
            if self._results.is_vacant(run.source.file):
                if finished(self._results, run, MADE_MEANWHILE):  # It only keeps its place in a stack taken up again.
                    continue
                raise UserError(
                    f"{shown}: is gone, and training it again gave other weights than its .policy.json has, as on "
                    "other hardware; put it back, or delete that file too to have both made anew"
                )
            checkpoint = parse_checkpoint(self._results.read(run.source.file), shown)
            import_checkpoint(checkpoint, learners, index, run.reset_optimizer, shown)
        return learners

    def advance(self) -> Progress:
        """Trains up to the next point of the learning curve, or for a few seconds."""
        trainer = self._trainer
        total = self._settings.updates
        if self._handed_over:
            if not self._hands_over:
                self._handed_over.publish(self._results)
            return Progress(total, done=True)
        began = time.monotonic()
        while True:
            trainer.update()
            done = trainer.updates_done == total
            on_curve = trainer.updates_done in self._curve_updates
            if on_curve or time.monotonic() - began > PROGRESS_SECONDS:
                break
        progress = Progress(trainer.updates_done, done, notices=list(trainer.acceleration.notices))
        trainer.acceleration.notices.clear()
        if on_curve:
            metrics = slate_scores(trainer.learners.actors(), self._stack.runs[0].scoring_world) | trainer.diagnostics()
            progress.metrics = {name: values.tolist() for name, values in metrics.items()}
            self._timeline.points.append({"update": trainer.updates_done, "metrics": progress.metrics})
        if trainer.updates_done in self._snapshot_updates:
            self._timeline.snapshots[trainer.updates_done] = actor_arrays(trainer.learners.actors())
        if done and self._hands_over:
            self._trained().hand_over(self._results)
        elif done:
            self._trained().publish(self._results)
        elif time.monotonic() >= self._next_checkpoint:
            self._save()
        return progress

    def _save(self) -> None:
        began = time.monotonic()
        saved = {
            "format_version": FORMAT_VERSION,
            "trainer": self._trainer.snapshot(),
            **self._timeline.to_checkpoint(),
            "continued_from": self._continued_from,
            "products": self._products,
        }
        self._results.write(self._stack.checkpoint_file, checkpoint_bytes(saved))
        ended = time.monotonic()
        self._next_checkpoint = ended + checkpoint_interval(self._stack.checkpoint_seconds, ended - began)

    def _trained(self) -> TrainedStack:
        learners = self._trainer.learners.on_cpu()
        checkpoints = []
        failures = []
        for index, (run, is_finite) in enumerate(zip(self._stack.runs, learners.finite())):
            checkpoint = export_checkpoint(learners, index) | description(run)
            checkpoint["continuation"] = self._trainer.continuation(index)
            checkpoints.append(checkpoint)
            diverged = None if is_finite else "training diverged: its weights are not finite"
            failures.append(self._failures.get(index, diverged))
        records = [self._trained_here(index) for index in range(len(checkpoints))]
        return TrainedStack(self._stack, checkpoints, records, failures, self._timeline)

    def _trained_here(self, index: int) -> PolicyRecord:
        return replace(
            self._stack.runs[index].planned_policy(),
            device=device_name(self._device),
            precision=self._settings.precision,
            products=", then ".join(self._products),
            compiled=self._trainer.acceleration.compiled,
            stack_width=len(self._stack.runs),
            versions=self._versions,
            continued_from=self._continued_from[index] if self._continued_from else None,
        )

    @cached_property
    def _versions(self) -> dict[str, str]:
        return versions("torch", "numba")


def check_source(data: bytes, path: str, run: Run) -> None:
    """Refuses a checkpoint that this run could not go on from."""
    if not path.lower().endswith(CHECKPOINT_SUFFIXES):
        raise UserError(f"{path}: --load-checkpoint needs the critic and Adam's state; allowed: a .pt file")
    import_checkpoint(parse_checkpoint(data, path), Learners.zeros(run.settings, 1), 0, run.reset_optimizer, path)
