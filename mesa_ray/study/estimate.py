"""A rough forecast of a run's disk and time, to print before it starts."""

from collections.abc import Sequence

from mesa_ray.stages.runs import Run
from mesa_ray.training.sizing import operations

# Operations a second that a laptop's core sustains, and a guess for a recent data-centre GPU.
_CORE_SPEED, _GPU_SPEED = 1e11, 3e13
_BYTES_PER_PARAMETER, _BYTES_PER_EVALUATION = 18, 180_000
_PHASE6_CORE_SECONDS = {"basic": 50, "main": 150, "all": 1500}
_PHASE6_BYTES = 70e6


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds" if seconds >= 1.5 else "a second"


def disk_bytes(runs: Sequence[Run], controls: str | None) -> float:
    policies = sum(run.settings.parameter_count * _BYTES_PER_PARAMETER + _BYTES_PER_EVALUATION for run in runs)
    return policies + (_PHASE6_BYTES if controls else 0)


def forecast(runs: Sequence[Run], controls: str | None, cores: int, on_gpu: bool) -> str:
    """`controls` is the level at which Phase 6 runs, if it does."""
    work, rest = sum(operations(run.settings) for run in runs), 30 + _PHASE6_CORE_SECONDS.get(controls or "", 0) / cores
    seconds = work / (_GPU_SPEED if on_gpu else _CORE_SPEED * min(cores, len(runs) or 1)) + rest
    size = disk_bytes(runs, controls)
    disk = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
    hardware = "one GPU" if on_gpu else f"{cores} core{'s' * (cores > 1)}"
    return f"That needs about {disk} of disk and, very roughly, {duration(seconds)} on {hardware}."
