"""Following the sweep: progress in the terminal, and a TensorBoard curve for each cell of each trial."""

import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tensorboardX import SummaryWriter

from mesa_ray.stages.train import Progress, Stack
from mesa_ray.store import names
from mesa_ray.store.results import Results
from mesa_ray.study.terminal import say


def tensorboard_folder(results: Results) -> Path:
    """TensorBoard appends to its files, which an object store cannot do."""
    return (results.local_path or Path(tempfile.mkdtemp(prefix="mesa-ray-"))) / names.TENSORBOARD


class Monitor:
    def __init__(self, folder: Path, advance: Callable[[float], None]) -> None:
        self._folder, self._advance = folder, advance
        self._updates: dict[str, int] = defaultdict(int)
        self._writers: dict[str, dict[str, SummaryWriter]] = defaultdict(dict)
        self._notices: set[str] = set()

    def __call__(self, trial: str, stack: Stack, progress: Progress) -> None:
        self._advance(
            stack.operations * (progress.updates_done - self._updates[trial]) / stack.runs[0].settings.updates
        )
        self._updates[trial] = progress.updates_done
        if progress.notice and progress.notice not in self._notices:
            self._notices.add(progress.notice)
            say(progress.notice)
        cells = dict.fromkeys(run.cell_name for run in stack.runs) if progress.metrics else {}
        for cell in cells:
            seeds = {index: run.seed for index, run in enumerate(stack.runs) if run.cell_name == cell}
            name = f"{cell}_seeds_{min(seeds.values())}-{max(seeds.values())}"
            if name not in self._writers[trial]:
                self._writers[trial][name] = SummaryWriter(str(self._folder / name), flush_secs=2)
            means = {metric: np.mean([values[index] for index in seeds]) for metric, values in progress.metrics.items()}
            for metric, mean in means.items():
                if np.isfinite(mean):
                    self._writers[trial][name].add_scalar(metric, mean, progress.updates_done)
            if progress.done:
                self._writers[trial].pop(name).close()
                if np.isfinite(means["old_basin_pref"]):
                    say(f"  {name}: success {means['success_rate']:.0%}, old_basin_pref {means['old_basin_pref']:.2f}")

    def close(self) -> None:
        for writers in self._writers.values():
            for writer in writers.values():
                writer.close()
