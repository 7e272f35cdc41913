"""The train stage: a study's missing policies, and then the rounds of its search, as Tune trials."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

from mesa_ray.output import say
from mesa_ray.pipeline.runs import Run
from mesa_ray.pipeline.stack import Stack
from mesa_ray.report.text import counted
from mesa_ray.study.activity import policy_name
from mesa_ray.study.search import Search, SearchProgress
from mesa_ray.study.session import RaySession
from mesa_ray.study.stacking import new_stacks, plan_stacks
from mesa_ray.study.study import Study

_USUAL_GPU_BYTES = 24 * 2**30


def train_grids(session: RaySession, study: Study, missing: Sequence[Run]) -> list[str]:
    """Gives a line for each trial that failed."""
    _start_ray(session, missing)
    stacks = _stacks(session, study, study.runs, missing)
    return _run_trials(session, "Training", stacks, sum(stack.operations for stack in stacks), list)


def run_search(session: RaySession, study: Study, search: Search) -> list[str]:
    """Gives a line for each trial that failed."""
    results = session.results

    def look() -> SearchProgress:
        progress = search.progress(results)
        search.record(progress).publish(results)
        return progress

    def next_round() -> list[Stack]:
        progress = look()
        _say_standing(search, progress)
        return _stacks(session, study, progress.next_runs, progress.missing) if progress.missing else []

    progress = look()
    if not progress.missing:
        return []
    _start_ray(session, progress.missing)
    stacks = _stacks(session, study, progress.next_runs, progress.missing)
    most_work = Stack(search.planned_runs(progress)).operations
    return _run_trials(session, "Searching, within its budget", stacks, most_work, next_round)


def _say_standing(search: Search, progress: SearchProgress) -> None:
    interval = progress.standing.interval
    if interval and progress.missing:
        low, high = (min(max(end, search.span[0]), search.span[1]) for end in interval)
        after = counted(len(progress.policies), "policy", "policies")
        say(f"After {after}, the search looks at {search.entry.over} from {low:.3g} to {high:.3g}.")


def _start_ray(session: RaySession, missing: Sequence[Run]) -> None:
    session.first_demand = (len(new_stacks(missing, None)), len(new_stacks(missing, _USUAL_GPU_BYTES)))
    session.wants_dashboard = True
    if session.cluster.dashboard:
        say(f"Ray dashboard: {session.cluster.dashboard}")


def _stacks(session: RaySession, study: Study, runs: Sequence[Run], missing: Sequence[Run]) -> list[Stack]:
    file = study.file
    gpu_bytes = session.gpu.free_bytes if session.gpu else None
    stacks = plan_stacks(session.results, runs, missing, gpu_bytes, file.compile, file.snapshots)
    return [replace(stack, checkpoint_seconds=file.checkpoint_seconds, tf32=study.tf32) for stack in stacks]


def _run_trials(
    session: RaySession, doing: str, stacks: Sequence[Stack], work: float, next_round: Callable[[], list[Stack]]
) -> list[str]:
    from mesa_ray.distributed.tuning import run_trials
    from mesa_ray.study.monitor import Monitor, tensorboard_folder

    folder = tensorboard_folder(session.results)
    say(f"TensorBoard:   tensorboard --logdir {folder}")
    on_gpu = session.gpu is not None
    with session.progress(doing, work) as advance, closing(Monitor(folder, advance, session.activity)) as monitor:
        failures = run_trials(session.cluster, session.results, session.token, stacks, on_gpu, monitor, next_round)
    session.activity.training.clear()
    for failure in failures:
        for run in failure.stack.runs:
            session.activity.crashed[policy_name(run.cell_name, run.seed)] = failure.reason
    return [f"trial {failure.trial} failed: {failure.reason}" for failure in failures]
