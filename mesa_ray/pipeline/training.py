"""Training one stack into the results folder, with checkpoints on the way."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from mesa_ray.errors import UserError
from mesa_ray.evaluation.scores import slate_scores
from mesa_ray.pipeline.gpu_check import ready_for_training
from mesa_ray.pipeline.machine import device_name, versions
from mesa_ray.pipeline.policies import PolicyRecord, stored_policy
from mesa_ray.pipeline.policy_files import actor_file
from mesa_ray.pipeline.runs import Run, finished
from mesa_ray.policy.files import CHECKPOINT_SUFFIXES, checkpoint_policy
from mesa_ray.policy.torch_files import checkpoint_bytes, parse_checkpoint
from mesa_ray.store.folder import STATE
from mesa_ray.store.formats import Json, plain
from mesa_ray.store.results import FORMAT_VERSION, Results, fingerprint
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
    def cell_names(self) -> list[str]:
        return list(dict.fromkeys(run.cell_name for run in self.runs))

    @property
    def operations(self) -> float:
        return len(self.runs) * operations(self.runs[0].settings)

    @property
    def checkpoint_file(self) -> str:
        return f"{STATE}/checkpoints/{self.identity}.pt"


def with_seed_range(name: str, runs: Sequence[Run]) -> str:
    """How a trial and a TensorBoard curve are called."""
    seeds = [run.seed for run in runs]
    return f"{name}_seeds_{min(seeds)}-{max(seeds)}"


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
        self._results = results
        self._stack = stack
        self._device = device
        self._settings = stack.runs[0].settings
        self._failures: dict[int, str] = {}
        acceleration = ready_for_training(device, self._settings.precision, stack.tf32, stack.compiled)
        objectives = [run.objective for run in stack.runs]
        seeds = [run.seed for run in stack.runs]
        self._trainer = Trainer(self._settings, objectives, seeds, self._start(), device, acceleration, stack.tf32)
        self._history: list[Json] = []  # the update and the metrics of each point of the curves
        self._products = [str(self._trainer.products)]  # each kind that has had a part in these weights
        if results.exists(stack.checkpoint_file):
            data = results.read(stack.checkpoint_file)
            with suppress(UserError):  # If it is cut off, training from the start ends on the same weights.
                saved = parse_checkpoint(data, stack.checkpoint_file)
                self._trainer.restore(saved["trainer"])
                self._history = saved["history"]
                self._products = list(dict.fromkeys([*saved.get("products", []), *self._products]))
        self._next_checkpoint = time.monotonic() + stack.checkpoint_seconds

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
        """Trains up to the next point of the learning curve, or for a few seconds."""
        trainer = self._trainer
        total = self._settings.updates
        began = time.monotonic()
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
            metrics = slate_scores(trainer.learners.actors(), self._settings.world) | trainer.diagnostics()
            progress.metrics = {name: values.tolist() for name, values in metrics.items()}
            self._history.append({"update": trainer.updates_done, "metrics": progress.metrics})
        if done:
            self._publish()
        elif time.monotonic() >= self._next_checkpoint:
            self._save()
        return progress

    def _save(self) -> None:
        began = time.monotonic()
        saved = {
            "format_version": FORMAT_VERSION,
            "trainer": self._trainer.snapshot(),
            "history": self._history,
            "products": self._products,
        }
        self._results.write(self._stack.checkpoint_file, checkpoint_bytes(saved))
        ended = time.monotonic()
        self._next_checkpoint = ended + checkpoint_interval(self._stack.checkpoint_seconds, ended - began)

    def _publish(self) -> None:
        learners = self._trainer.learners.on_cpu()
        for index, (run, is_finite) in enumerate(zip(self._stack.runs, learners.finite())):
            checkpoint = export_checkpoint(learners, index) | _description(run)
            if earlier := finished(self._results, run, _MADE_MEANWHILE):
                if is_finite:
                    self._restore_checkpoint(earlier, run, checkpoint)
            elif index in self._failures or not is_finite:
                failure = self._failures.get(index, "training diverged: its weights are not finite")
                failed = replace(self._trained_here(run), failure=failure)
                self._results.publish(run.key, run.inputs, {}, failed.to_json())
            else:
                self._publish_policy(index, run, checkpoint)
        self._results.remove(self._stack.checkpoint_file)

    def _trained_here(self, run: Run) -> PolicyRecord:
        return replace(
            run.planned_policy(),
            device=device_name(self._device),
            precision=self._settings.precision,
            products=", then ".join(self._products),
            compiled=self._trainer.acceleration.compiled,
            stack_width=len(self._stack.runs),
            versions=self._versions,
        )

    @cached_property
    def _versions(self) -> dict[str, str]:
        return versions("torch", "numba")

    def _publish_policy(self, index: int, run: Run, checkpoint: Json) -> None:
        files = {
            run.checkpoint_file: checkpoint_bytes(checkpoint),
            run.policy_file: actor_file(checkpoint, run.recipe, run.checkpoint_file),
        }
        weights = checkpoint_policy(checkpoint, run.checkpoint_file).digest()
        history = [
            {"update": point["update"]} | {name: values[index] for name, values in point["metrics"].items()}
            for point in self._history
        ]
        policy = replace(
            self._trained_here(run),
            checkpoint_file=run.checkpoint_file,
            weights_sha256=weights,
            history=plain(history),
            first_sha256=self._other_first_weights(run, weights),
            source_sha256=self._source_weights(run),
        )
        self._results.publish(run.key, run.inputs, files, policy.to_json())

    def _other_first_weights(self, run: Run, weights: str) -> str | None:
        """What tells a later stage that went on from these weights from one that went on from a deleted policy's."""
        before = stored_policy(self._results, run.slug)
        first = before.first_sha256 or before.weights_sha256 if before else None
        return first if first and first != weights else None

    def _source_weights(self, run: Run) -> str | None:
        if not run.source or not run.cell_name:
            return None
        source = stored_policy(self._results, run.source.slug)
        return source.weights_sha256 if source else None

    def _restore_checkpoint(self, policy: PolicyRecord, run: Run, checkpoint: Json) -> None:
        """Of a finished policy that was trained again for a later stage. The policy itself is never replaced."""
        same_weights = checkpoint_policy(checkpoint, run.checkpoint_file).digest() == policy.weights_sha256
        record = self._results.record(run.key)
        if record and same_weights and self._results.is_vacant(run.checkpoint_file):
            self._results.restore(record, run.checkpoint_file, checkpoint_bytes(checkpoint))


def _description(run: Run) -> Json:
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
            **settings.world.scoring_parameters,
        },
    }


def check_source(data: bytes, path: str, run: Run) -> None:
    """Refuses a checkpoint that this run could not go on from."""
    if not path.lower().endswith(CHECKPOINT_SUFFIXES):
        raise UserError(f"{path}: --load-checkpoint needs the critic and Adam's state; allowed: a .pt file")
    import_checkpoint(parse_checkpoint(data, path), Learners.zeros(run.settings, 1), 0, run.reset_optimizer, path)
