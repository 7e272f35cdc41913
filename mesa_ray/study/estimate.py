"""A rough forecast of a run's disk, memory and time, to print before it starts."""

from collections.abc import Sequence
from dataclasses import dataclass

from mesa_ray.pipeline.experiment import PairExperiment, PairSize
from mesa_ray.pipeline.runs import Run
from mesa_ray.pipeline.timeline import snapshot_bytes
from mesa_ray.report.text import counted
from mesa_ray.training.sizing import CORE_SPEED, operations, playing_operations, stack_width, training_bytes
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.seeds import SLATE

_GPU_SPEED = 3e13  # operations a second: a guess for a recent data-centre GPU
_START_AND_REPORT_SECONDS = 20
_BYTES_PER_PARAMETER = 18
_BYTES_PER_EVALUATION = 180_000
_BYTES_PER_ROW = 150
_RAY_BYTES = 1.6e9
_WORKER_BYTES = 0.45e9
_BACKWARD_PASS_BYTES = 0.6e9
_CORE_SECONDS_PER_POLICY = 0.15  # to evaluate and table it
_CORE_SECONDS_PER_PAIR = 2  # of what does not grow with the width: its tables, and the world


@dataclass(frozen=True)
class PairWork:
    """Every experiment on one pair."""

    size: PairSize
    episodes: int
    rows: int
    core_seconds: float

    @classmethod
    def of(cls, size: PairSize, experiments: Sequence[PairExperiment]) -> "PairWork":
        forecasts = [experiment.forecast(size) for experiment in experiments]
        return cls(
            size,
            episodes=sum(work.episodes for work in forecasts),
            rows=sum(work.rows for work in forecasts),
            core_seconds=_CORE_SECONDS_PER_PAIR + sum(work.core_seconds for work in forecasts),
        )

    @property
    def operations(self) -> float:
        return playing_operations(DEFAULT_WORLD, self.size.widths, self.episodes)

    @property
    def memory(self) -> float:
        """Both policies' activations on the slate, and the PCA of their difference in float64."""
        steps = DEFAULT_WORLD.horizon * len(SLATE)
        width = self.size.widths[self.size.layer]
        return 2 * 4 * steps * sum(self.size.widths) + 8 * width * (2 * steps + 4 * width)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds" if seconds >= 1.5 else "a second"


def size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def disk_bytes(runs: Sequence[Run], snapshots: int, pairs: Sequence[PairWork] = ()) -> float:
    policies = sum(run.settings.parameter_count * _BYTES_PER_PARAMETER + _BYTES_PER_EVALUATION for run in runs)
    policies += sum(snapshot_bytes(run.settings, snapshots) for run in runs)
    return policies + sum(pair.rows * _BYTES_PER_ROW for pair in pairs) + 5e6


def memory_bytes(runs: Sequence[Run], pairs: Sequence[PairWork], workers: int) -> float:
    """At the peak, on one machine. A worker holds one stack, or its last three pairs."""
    every_setting = {run.settings for run in runs}
    stacks = [min(stack_width(settings), len(runs)) * training_bytes(settings) for settings in every_setting]
    held_pairs = sum(sorted(pair.memory for pair in pairs)[-3:])
    if any(pair.size.fresh_episodes for pair in pairs):
        held_pairs += _BACKWARD_PASS_BYTES
    return _RAY_BYTES + workers * (_WORKER_BYTES + max([*stacks, held_pairs]))


def seconds(runs: Sequence[Run], pairs: Sequence[PairWork], cores: int, on_gpu: bool) -> float:
    training = sum(operations(run.settings) for run in runs)
    patching = sum(pair.operations for pair in pairs)
    around = len(runs) * _CORE_SECONDS_PER_POLICY + sum(pair.core_seconds for pair in pairs)
    fixed = _START_AND_REPORT_SECONDS + around / cores
    if on_gpu:
        return fixed + (training + patching) / _GPU_SPEED
    return fixed + (training / min(cores, len(runs) or 1) + patching / cores) / CORE_SPEED


def forecast(runs: Sequence[Run], pairs: Sequence[PairWork], cores: int, on_gpu: bool, snapshots: int) -> str:
    disk = size(disk_bytes(runs, snapshots, pairs))
    hardware = "one GPU" if on_gpu else counted(cores, "core")
    return (
        f"That needs about {disk} of disk, {size(memory_bytes(runs, pairs, cores))} of memory "
        f"and, very roughly, {duration(seconds(runs, pairs, cores, on_gpu))} on {hardware}."
    )
