"""Running stacks as Ray Tune trials. Each run builds a new Tuner over the work that is missing."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import ray
from ray import tune
from ray.util.placement_group import PlacementGroup

from mesa_ray.distributed.resources import MAX_DEMAND, Cluster, Request, worker_request
from mesa_ray.distributed.searcher import NextRound, StackSearcher
from mesa_ray.distributed.trial import StackTrial, TrialInputs
from mesa_ray.environment import environment
from mesa_ray.pipeline.stack import Progress, Stack
from mesa_ray.store.folder import STATE

MAX_RESTARTS = 5
_CHECK_SECONDS = 2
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


class SideWork(Protocol):
    """What runs beside the trials."""

    def on_published(self, stack: Stack) -> None: ...

    def use(self, spare_cores: int) -> None: ...


class Failure(NamedTuple):
    trial: str
    stack: Stack
    reason: str


class _Watcher(tune.Callback):
    def __init__(self, listener: Listener, cluster: Cluster, request: Request) -> None:
        self._listener = listener
        self._cluster = cluster
        self._request = request
        self._checked_at = time.monotonic()
        self.reasons: dict[str, str] = {}  # why a trial failed

    def __getstate__(self) -> dict:
        return {}  # Tune pickles its callbacks, for a way of resuming that is not used here.

    def on_trial_result(self, iteration: int, trials: list, trial: Any, result: dict, **info: Any) -> None:
        name = trial.config["trial"]
        if "user_error" in result:
            self.reasons[name] = result["user_error"]
        elif "progress" in result:
            self._listener(name, trial.config["stack"], Progress(**result["progress"]))

    def on_step_end(self, iteration: int, trials: list, **info: Any) -> None:
        if time.monotonic() - self._checked_at > _CHECK_SECONDS:
            self._checked_at = time.monotonic()
            self._cluster.check(self._request)


class _SpareCores(tune.Callback):
    def __init__(self, side_work: SideWork, searcher: StackSearcher, cluster: Cluster, request: Request) -> None:
        self._side_work = side_work
        self._searcher = searcher
        self._cluster = cluster
        self._request = request
        self._counted_at = -math.inf
        self._cores = 0
        self._most_trials = 0

    def __getstate__(self) -> dict:
        return {}

    def on_step_end(self, iteration: int, trials: list, **info: Any) -> None:
        if time.monotonic() - self._counted_at > _CHECK_SECONDS:
            self._counted_at = time.monotonic()
            self._cores = self._cluster.slots(worker_request(0))
            self._most_trials = 2 * self._cluster.slots(self._request)  # Beside each GPU's, one may be publishing.
        searcher = self._searcher
        while searcher.just_finished:
            self._side_work.on_published(searcher.just_finished.pop(0))
        unfinished = len(searcher.stacks) - len(searcher.finished) - searcher.failures
        if unfinished:
            self._side_work.use(max(self._cores - min(unfinished, self._most_trials), 0))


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


def run_trials(
    cluster: Cluster,
    inputs: TrialInputs,
    stacks: Sequence[Stack],
    listener: Listener,
    next_round: NextRound | None = None,
    side_work: SideWork | None = None,
) -> list[Failure]:
    """Trains the stacks, and then those of each further round. Gives the trials that did not finish."""
    results = inputs.results
    searcher = StackSearcher(stacks, next_round, hands_over=inputs.holds_gpu)
    request = worker_request(inputs.holds_gpu)
    cluster.wait_for(request, len(stacks))
    watcher = _Watcher(listener, cluster, request)
    callbacks: list[tune.Callback] = [watcher]
    if side_work:
        callbacks.append(_SpareCores(side_work, searcher, cluster, request))

    def resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([worker_request(0) if config["publishes"] else request])

    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with environment(_TUNE_SETTINGS), _trials_released(cluster):
        trainable = tune.with_resources(tune.with_parameters(StackTrial, inputs=inputs), resources)
        trainable.__name__ = trainable.__qualname__ = StackTrial.__name__  # what the dashboard calls its actors
        tuner = tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=-1,
                reuse_actors=True,
                trial_name_creator=lambda trial: trial.config["trial"],
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=inputs.token[:8],
                storage_path=f"{results.root}/{_TUNE_FOLDER}",
                storage_filesystem=results.filesystem,
                failure_config=tune.FailureConfig(max_failures=MAX_RESTARTS),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                callbacks=callbacks,
                verbose=0,
            ),
        )
        finished: Any = tuner.fit()  # It returns normally after failed trials.
        for result in finished:
            if result.error and result.config:
                watcher.reasons[result.config["trial"]] = str(result.error).strip().splitlines()[-1]
    results.remove_tree(_TUNE_FOLDER)
    if searcher.refusal:
        raise searcher.refusal
    return [
        Failure(name, stack, watcher.reasons.get(name, "the run that it goes on from failed"))
        for name, stack in searcher.stacks.items()
        if name not in searcher.finished
    ]
