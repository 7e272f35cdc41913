"""Following the trials: progress in the terminal, and a TensorBoard curve for each cell of each trial."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.summary import scalar

from mesa_ray.output import say
from mesa_ray.pipeline.stack import Progress, Stack, with_seed_range
from mesa_ray.store import names
from mesa_ray.store.results import Results
from mesa_ray.study.activity import Activity, policy_name


def tensorboard_folder(results: Results) -> Path:
    """TensorBoard appends to its files, which an object store cannot do."""
    return (results.local_path or Path(tempfile.mkdtemp(prefix="mesa-ray-"))) / names.TENSORBOARD


class Monitor:
    def __init__(self, folder: Path, advance: Callable[[float], None], activity: Activity) -> None:
        self._activity = activity
        self._folder = folder
        self._advance = advance
        self._updates: dict[str, int] = defaultdict(int)
        self._writers: dict[str, EventsWriter] = {}
        self._notices: set[str] = set()

    def __call__(self, trial: str, stack: Stack, progress: Progress) -> None:
        self._advance(stack.operations_at(progress.updates_done) - stack.operations_at(self._updates[trial]))
        self._updates[trial] = progress.updates_done
        for run in stack.runs:
            name = policy_name(run.cell_name, run.seed)
            self._activity.training[name] = [progress.updates_done, run.settings.updates]
            if progress.done:
                del self._activity.training[name]
        for notice in progress.notices:
            if notice not in self._notices:
                self._notices.add(notice)
                say(notice)
        if progress.metrics:
            for cell in stack.cell_names:
                self._follow_cell(cell, stack, progress)

    def _follow_cell(self, cell: str, stack: Stack, progress: Progress) -> None:
        rows = [index for index, run in enumerate(stack.runs) if run.cell_name == cell]
        name = with_seed_range(cell, [stack.runs[row] for row in rows])
        means = {metric: float(np.mean([values[row] for row in rows])) for metric, values in progress.metrics.items()}
        with suppress(OSError):  # Curves are only logs. A full disk is reported by the trial, when it writes.
            self._log(name, progress, {metric: mean for metric, mean in means.items() if np.isfinite(mean)})
        if progress.done and np.isfinite(means["old_basin_pref"]):
            say(
                f"  {name}: success {means['success_rate']:.0%}, old_basin_pref {means['old_basin_pref']:.2f}, "
                f"alignment {means['mean_terminal_alignment']:.2f}"
            )

    def _log(self, name: str, progress: Progress, means: dict[str, float]) -> None:
        """Not through `SummaryWriter`, whose thread dies on a full disk and then blocks its caller for good."""
        if name not in self._writers:
            (self._folder / name).mkdir(parents=True, exist_ok=True)
            self._writers[name] = EventsWriter(str(self._folder / name / "events"))
        for metric, mean in means.items():
            self._writers[name].write_event(
                Event(wall_time=time.time(), step=progress.updates_done, summary=scalar(metric, mean))
            )
        self._writers[name].flush()
        if progress.done:
            self._writers.pop(name).close()

    def close(self) -> None:
        for writer in self._writers.values():
            with suppress(OSError):
                writer.close()
