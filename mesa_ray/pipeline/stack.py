"""A stack: the policies that one trial trains together."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mesa_ray.pipeline.runs import Run
from mesa_ray.pipeline.timeline import SNAPSHOTS
from mesa_ray.policy.torch_files import parse_checkpoint
from mesa_ray.store.folder import STATE
from mesa_ray.store.formats import Json
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.training.sizing import operations

CHECKPOINT_SECONDS = 20.0


@dataclass(frozen=True)
class Stack:
    """Runs with the same settings, which train together."""

    runs: Sequence[Run] = field(repr=False)
    compiled: bool = False
    checkpoint_seconds: float = CHECKPOINT_SECONDS
    tf32: bool = True  # on a GPU
    snapshots: int = SNAPSHOTS
    shorter: Sequence[str] = ()  # for each run, the slug of the policy that it can be trained on from
    first_update: int = 0  # where those ended

    @property
    def identity(self) -> str:
        return fingerprint([(run.slug, run.inputs) for run in self.runs])

    @property
    def cell_names(self) -> list[str]:
        return list(dict.fromkeys(run.cell_name for run in self.runs))

    @property
    def awaited(self) -> set[str]:
        """The slugs of the policies that it starts from."""
        return {*self.shorter, *(run.source.slug for run in self.runs if run.source)}

    @property
    def operations(self) -> float:
        return self.operations_at(self.runs[0].settings.updates)

    def operations_at(self, update: int) -> float:
        """Those that it has done by then."""
        settings = self.runs[0].settings
        return len(self.runs) * operations(settings) * max(update - self.first_update, 0) / settings.updates

    @property
    def checkpoint_file(self) -> str:
        return f"{STATE}/checkpoints/{self.identity}.pt"

    def read_checkpoint(self, results: Results) -> Json | None:
        if not results.exists(self.checkpoint_file):
            return None
        data = results.read(self.checkpoint_file)
        # A GPU's stack may be larger than any policy. Nothing in it is compressed.
        return parse_checkpoint(data, results.shown(self.checkpoint_file), most_bytes=len(data))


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
