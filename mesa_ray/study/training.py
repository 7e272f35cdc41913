"""The train stage: a study's missing policies, and then the rounds of its search, as Tune trials."""

from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import replace

from mesa_ray.output import say
from mesa_ray.pipeline.experiment import EVALUATE, PATCH
from mesa_ray.pipeline.runs import Run
from mesa_ray.pipeline.stack import Stack
from mesa_ray.report.text import counted
from mesa_ray.study import pair_plan
from mesa_ray.study.activity import policy_name
from mesa_ray.study.meanwhile import Meanwhile
from mesa_ray.study.search import Search, SearchProgress
from mesa_ray.study.session import RaySession
from mesa_ray.study.stacking import new_stacks, plan_stacks
from mesa_ray.study.study import Study
from mesa_ray.training.sizing import CORE_SPEED

_USUAL_GPU_BYTES = 24 * 2**30
_BRIEF_SECONDS = 10


def train_grids(session: RaySession, study: Study, missing: Sequence[Run], stages: Collection[str]) -> list[str]:
    """Gives a line for each trial that failed."""
    _start_ray(session, missing, is_brief=_is_brief(missing) and not study.search)
    stacks = _stacks(session, study, study.runs, missing)
    # On a GPU, a pair's jobs would only take turns with the trials.
    runs_pairs = PATCH in stages and not session.gpu
    pair_set = pair_plan.known_before_training(session.results, study) if runs_pairs else None
    meanwhile = Meanwhile(session, EVALUATE in stages, pair_set, study.registry.pair_experiments)
    return _run_trials(session, "Training", stacks, sum(stack.operations for stack in stacks), meanwhile=meanwhile)


def _is_brief(missing: Sequence[Run]) -> bool:
    """Whether it is one trial, which would be over before anyone had opened the dashboard."""
    first, *others = new_stacks(missing, None)
    return not others and first.operations / CORE_SPEED < _BRIEF_SECONDS


def run_search(session: RaySession, study: Study, search: Search) -> list[str]:
    """Gives a line for each trial that failed."""
    results = session.results

    def look() -> SearchProgress:
        with results.listed():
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
    _start_ray(session, progress.missing, is_brief=False)
    stacks = _stacks(session, study, progress.next_runs, progress.missing)
    most_work = Stack(search.planned_runs(progress)).operations
    return _run_trials(session, "Searching, within its budget", stacks, most_work, next_round)


def _say_standing(search: Search, progress: SearchProgress) -> None:
    interval = progress.standing.interval
    if interval and progress.missing:
        low, high = (min(max(end, search.span[0]), search.span[1]) for end in interval)
        after = counted(len(progress.policies), "policy", "policies")
        say(f"After {after}, the search looks at {search.entry.over} from {low:.3g} to {high:.3g}.")


def _start_ray(session: RaySession, missing: Sequence[Run], is_brief: bool) -> None:
    session.first_demand = (len(new_stacks(missing, None)), len(new_stacks(missing, _USUAL_GPU_BYTES)))
    session.wants_dashboard = not is_brief
    if session.cluster.dashboard:
        say(f"Ray dashboard: {session.cluster.dashboard}")


def _stacks(session: RaySession, study: Study, runs: Sequence[Run], missing: Sequence[Run]) -> list[Stack]:
    file = study.file
    gpu_bytes = session.gpu.free_bytes if session.gpu else None
    with session.results.listed():
        stacks = plan_stacks(session.results, runs, missing, gpu_bytes, file.compile, file.snapshots)
    return [replace(stack, checkpoint_seconds=file.checkpoint_seconds, tf32=study.tf32) for stack in stacks]


def _run_trials(
    session: RaySession,
    doing: str,
    stacks: Sequence[Stack],
    work: float,
    next_round: Callable[[], list[Stack]] | None = None,
    meanwhile: Meanwhile | None = None,
) -> list[str]:
    from mesa_ray.distributed.trial import TrialInputs
    from mesa_ray.distributed.tuning import run_trials
    from mesa_ray.study.monitor import Monitor, tensorboard_folder

    folder = tensorboard_folder(session.results)
    say(f"TensorBoard:   tensorboard --logdir {folder}")
    on_gpu = session.gpu is not None
    inputs = TrialInputs(session.results, session.token, "cuda" if on_gpu else "cpu", holds_gpu=on_gpu)
    session.release_actors()  # They would keep cores from the trials.
    with session.progress(doing, work) as advance, closing(Monitor(folder, advance, session.activity)) as monitor:
        failures = run_trials(session.cluster, inputs, stacks, monitor, next_round, meanwhile)
        if meanwhile:
            meanwhile.end()
    session.activity.training.clear()
    for failure in failures:
        for run in failure.stack.runs:
            session.activity.crashed[policy_name(run.cell_name, run.seed)] = failure.reason
    return [f"trial {failure.trial} failed: {failure.reason}" for failure in failures]
