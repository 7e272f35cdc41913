"""Running stacks as Ray Tune trials. Each run builds a new Tuner over the work that is missing."""

import logging
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
from ray import cloudpickle, tune
from ray.tune.search import Searcher
from ray.util.placement_group import PlacementGroup

from mesa_ray.distributed.resources import MAX_DEMAND, Cluster, Request, worker_request
from mesa_ray.distributed.trial import StackTrial, Sweep
from mesa_ray.environment import environment
from mesa_ray.stages.train import Progress, Stack
from mesa_ray.store.folder import STATE
from mesa_ray.store.results import Results

MAX_RESTARTS = 5
_TUNE_FOLDER = f"{STATE}/tune"
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # Ours writes TensorBoard curves as they come, and one for each cell.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune's would hold Ctrl-C back to save a state that is never read.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "3600",
    "TUNE_MAX_PENDING_TRIALS_PG": str(MAX_DEMAND),  # An autoscaler starts nodes for what is pending.
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1e9",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S_AUTOSCALER": "1e9",
    "RAY_AIR_NEW_OUTPUT": "0",  # The new kind prints a banner even when told to be silent.
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}

Listener = Callable[[str, Stack, Progress], None]


def trial_names(stacks: Sequence[Stack]) -> dict[str, Stack]:
    named, taken = {}, Counter[str]()
    for stack in stacks:
        cells, seeds = list(dict.fromkeys(run.cell_name for run in stack.runs)), [run.seed for run in stack.runs]
        name = cells[0] + (f"+{len(cells) - 1}_cells" if cells[1:] else "") + f"_seeds_{min(seeds)}-{max(seeds)}"
        taken[name] += 1
        named[name if taken[name] == 1 else f"{name}_{taken[name]}"] = stack
    return named


class _ReadyStacks(Searcher):
    """Offers each stack once the stacks that hold its curricula's earlier stages have finished."""

    def __init__(self, stacks: dict[str, Stack]) -> None:
        super().__init__(metric="training_iteration", mode="max")
        maker = {run.slug: name for name, stack in stacks.items() for run in stack.runs}
        self._needs = {
            name: {maker[run.source.slug] for run in stack.runs if run.source and run.source.slug in maker}
            for name, stack in stacks.items()
        }
        self._running: dict[str, str] = {}
        self._finished: set[str] = set()

    def suggest(self, trial_id: str) -> Any:
        for name, needs in self._needs.items():
            if needs <= self._finished:
                del self._needs[name]
                self._running[trial_id] = name
                return {"stack": name}
        return None if self._running and self._needs else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        name = self._running.pop(trial_id)
        if not error and "user_error" not in (result or {}):
            self._finished.add(name)

    def save(self, checkpoint_path: str) -> None:
        """The results folder is the only state."""


class _Watcher(tune.Callback):
    def __init__(self, stacks: dict[str, Stack], listener: Listener, cluster: Cluster, request: Request) -> None:
        self._stacks, self._listener, self._cluster, self._request = stacks, listener, cluster, request
        self._checked_at = time.monotonic()
        self.failures = dict.fromkeys(stacks, "an earlier stage of its curriculum failed")

    def __getstate__(self) -> dict:
        return {}  # Tune pickles its callbacks, for a way of resuming that is not used here.

    def on_trial_result(self, iteration: int, trials: list, trial: Any, result: dict, **info: Any) -> None:
        name = trial.config["stack"]
        if "user_error" in result:
            self.failures[name] = result["user_error"]
            return
        self._listener(name, self._stacks[name], Progress(**result["progress"]))
        if result["progress"]["done"]:
            self.failures.pop(name, None)

    def on_step_end(self, iteration: int, trials: list, **info: Any) -> None:
        if time.monotonic() - self._checked_at > 2:
            self._checked_at = time.monotonic()
            self._cluster.check(self._request)


@contextmanager
def _shapes_by_value(stacks: Iterable[Stack]) -> Iterator[None]:
    """The module that defines a custom shape may exist on this machine only."""
    shapes = {run.objective.shape for stack in stacks for run in stack.runs}
    modules = {sys.modules.get(getattr(shape.function, "__module__", "")) for shape in shapes if shape.digest}
    with ExitStack() as undo:
        for module in modules:
            if module and "site-packages" not in (getattr(module, "__file__", None) or ""):
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


@contextmanager
def _trials_released(cluster: Cluster) -> Iterator[None]:
    """Tune does not clean up after an interrupt. In a notebook's own Ray, its trials would keep their nodes."""

    def groups() -> set[str]:
        job = ray.get_runtime_context().get_job_id()
        listed = ray.util.placement_group_table().items()
        return {name for name, group in listed if name.endswith(job) and group["state"] != "REMOVED"}

    before = groups()
    try:
        yield
    except KeyboardInterrupt:
        if cluster.outlives_the_run:
            for name in groups() - before:
                ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(name)))
        raise


def run_sweep(
    cluster: Cluster,
    results: Results,
    token: str,
    stacks: Sequence[Stack],
    device: str,
    on_gpu: bool,
    listener: Listener,
) -> dict[str, str]:
    """Trains the stacks, and gives the reason for each trial that did not finish."""
    named = trial_names(stacks)
    cluster.wait_for(request := worker_request(on_gpu), len(stacks))
    watcher = _Watcher(named, listener, cluster, request)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with environment(_TUNE_SETTINGS), _shapes_by_value(named.values()), _trials_released(cluster):
        sweep = Sweep(results, token, device, named)
        trainable = tune.with_resources(
            tune.with_parameters(StackTrial, sweep=sweep), tune.PlacementGroupFactory([request])
        )
        trainable.__name__ = trainable.__qualname__ = StackTrial.__name__  # what the dashboard calls its actors
        tuner = tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=_ReadyStacks(named),
                num_samples=len(named),
                reuse_actors=True,
                trial_name_creator=lambda trial: trial.config["stack"],
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=token[:8],
                storage_path=f"{results.root}/{_TUNE_FOLDER}",
                storage_filesystem=results.filesystem,
                failure_config=tune.FailureConfig(max_failures=MAX_RESTARTS),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                callbacks=[watcher],
                verbose=0,
            ),
        )
        finished: Any = tuner.fit()  # It returns normally after failed trials.
        for result in finished:
            if result.error and result.config:
                watcher.failures[result.config["stack"]] = str(result.error).strip().splitlines()[-1]
    results.remove_tree(_TUNE_FOLDER)
    return watcher.failures
