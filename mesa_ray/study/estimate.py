"""A rough forecast of a run's disk, memory and time, to print before it starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from mesa_ray.stages.runs import Run
from mesa_ray.training.sizing import operations, stack_width, training_bytes
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.shadow_field.rules import HORIZON

# Operations a second that a laptop's core sustains, and a guess for a recent data-centre GPU.
_CORE_SPEED, _GPU_SPEED = 1e11, 3e13
_START_AND_REPORT_SECONDS = 30
_BYTES_PER_PARAMETER, _BYTES_PER_EVALUATION, _BYTES_PER_ABLATION_ROW = 18, 180_000, 150
_RAY_BYTES, _WORKER_BYTES = 1.6e9, 0.45e9
_MEAN_STEPS = 160  # of a patched episode
_CORE_SECONDS_PER_PAIR = 2  # of what does not grow with the width: its tables, and the world
_SWEEP_EPISODES = 2 * 90 * 55  # in both directions: layers, subspaces and sets, on the episodes with a gap
# For the main pair and for another: batteries on the chosen episodes, and those that also run on all with a gap.
_BATTERIES = {"basic": ((7, 0), (2, 0)), "main": ((21, 2), (13, 0)), "all": ((21, 21), (27, 27))}


@dataclass(frozen=True)
class PairWork:
    """Phase 6 on one pair."""

    widths: tuple[int, ...]
    layer: int
    episodes: int
    controls: str
    is_main: bool = True

    @property
    def ablations(self) -> int:
        chosen, everywhere = _BATTERIES[self.controls][not self.is_main]
        further = max(0.85 * len(SLATE) - self.episodes, 0)
        return int(2 * self.widths[self.layer] * (chosen * self.episodes + everywhere * further))

    @property
    def operations(self) -> float:
        products = sum(inputs * outputs for inputs, outputs in pairwise((8, *self.widths)))
        return (self.ablations + _SWEEP_EPISODES) * _MEAN_STEPS * 2 * products

    @property
    def memory(self) -> float:
        """Both policies' activations on the slate, and the PCA of their difference in float64."""
        steps, width = HORIZON * len(SLATE), self.widths[self.layer]
        return 2 * 4 * steps * sum(self.widths) + 8 * width * (2 * steps + 4 * width)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds" if seconds >= 1.5 else "a second"


def size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def disk_bytes(runs: Sequence[Run], pairs: Sequence[PairWork] = ()) -> float:
    policies = sum(run.settings.parameter_count * _BYTES_PER_PARAMETER + _BYTES_PER_EVALUATION for run in runs)
    return policies + sum(pair.ablations * _BYTES_PER_ABLATION_ROW for pair in pairs) + 5e6


def memory_bytes(runs: Sequence[Run], pairs: Sequence[PairWork], workers: int) -> float:
    """At the peak, on one machine. A worker holds one stack, or its last three pairs."""
    stacks = [
        min(stack_width(settings), len(runs)) * training_bytes(settings) for settings in {r.settings for r in runs}
    ]
    held_pairs = sum(sorted(pair.memory for pair in pairs)[-3:])
    return _RAY_BYTES + workers * (_WORKER_BYTES + max([*stacks, held_pairs]))


def seconds(runs: Sequence[Run], pairs: Sequence[PairWork], cores: int, on_gpu: bool) -> float:
    training = sum(operations(run.settings) for run in runs)
    patching = sum(pair.operations for pair in pairs)
    fixed = _START_AND_REPORT_SECONDS + _CORE_SECONDS_PER_PAIR * len(pairs) / cores
    if on_gpu:
        return fixed + (training + patching) / _GPU_SPEED
    return fixed + (training / min(cores, len(runs) or 1) + patching / cores) / _CORE_SPEED


def forecast(runs: Sequence[Run], pairs: Sequence[PairWork], cores: int, on_gpu: bool) -> str:
    hardware = "one GPU" if on_gpu else f"{cores} core{'s' * (cores > 1)}"
    return (
        f"That needs about {size(disk_bytes(runs, pairs))} of disk, {size(memory_bytes(runs, pairs, cores))} of memory "
        f"and, very roughly, {duration(seconds(runs, pairs, cores, on_gpu))} on {hardware}."
    )
