"""Running a study: check everything, then do each stage's missing work in order."""

import os
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace

from mesa_ray.errors import UserError
from mesa_ray.output import say
from mesa_ray.stages.evaluate import Catalogue, evaluation_jobs, evaluation_key
from mesa_ray.stages.imports import withdraw
from mesa_ray.stages.runs import Run
from mesa_ray.store import names
from mesa_ray.store.results import Results
from mesa_ray.study import history, pairs, phase6, reporting, zoo
from mesa_ray.study.repair import damaged_records, repair
from mesa_ray.study.session import Hardware, Session, open_results, session
from mesa_ray.study.stacking import new_stacks, plan_stacks
from mesa_ray.study.study import Study
from mesa_ray.study.survey import check_summaries_are_ours, survey
from mesa_ray.study.terminal import progress, some_of

STAGES = ("train", "evaluate", "patch", "zoo", "report")
STAGE_GROUPS = {"phase5": ("train", "evaluate", "report"), "phase6": ("patch", "report")}
_USUAL_GPU_BYTES = 24 * 2**30


def chosen_stages(study: Study, asked: Collection[str] | None) -> set[str]:
    if asked is None:
        return set(STAGES) - (set() if study.file.zoo else {"zoo"})
    unknown = [stage for stage in asked if stage not in (*STAGES, *STAGE_GROUPS)]
    if unknown or not asked:
        raise UserError(
            f"--stages has {repr(unknown[0]) if unknown else 'none'}; allowed: {', '.join([*STAGES, *STAGE_GROUPS])}"
        )
    return {stage for name in asked for stage in STAGE_GROUPS.get(name, [name])}


def run_study(
    study: Study,
    out: str | os.PathLike[str] | None = None,
    stages: Collection[str] | None = None,
    hardware: Hardware | None = None,
    dry_run: bool = False,
) -> Results:
    """Raises a `UserError` at the end if any policy failed; all that finished is kept and tabled."""
    hardware, chosen = hardware or Hardware(), chosen_stages(study, stages)
    hardware.check()
    results = open_results(f"results/{names.slug_label(study.name)}" if out is None else out)
    if "patch" in chosen:
        pairs.check_before_training(study)
    if dry_run:
        results.check_may_be_written()
        if damaged := damaged_records(results):
            say(f"A run first mends the records of {some_of(damaged)}, and may then have less to do than this.")
        survey(study, results, chosen, hardware)
        return results

    with session(results, hardware) as held:
        repair(results, study.runs)
        missing, failures = survey(study, results, chosen, hardware), []
        for slug in history.dropped_imports(results, study):
            withdraw(results, slug)
        history.record_study(results, study)
        for entry in study.imports:
            if entry.is_missing(results):
                entry.publish(results)
        if missing:
            failures += _train(held, study, missing)
        catalogue = _evaluate(held, new_too="evaluate" in chosen)
        phase6.withdraw_outdated(results, catalogue)
        if "zoo" in chosen:
            zoo.run_zoo(held, catalogue)
        if "patch" in chosen:
            try:
                phase6.run_phase6(held, study, catalogue)
            except UserError as error:  # A pair that turns out unusable should not cost the user Phase 5's tables.
                failures.append(str(error))
        reporting.write_tables(held, catalogue)
        held.stop_ray()
        if "report" in chosen or results.record(reporting.REPORT_KEY):  # Notes must never lag behind their tables.
            _conclude(results, catalogue)

    own = {run.slug for run in study.runs}
    failures += [f"{p['training_slug']}: {p['failure']}" for p in catalogue.failed if p["training_slug"] in own]
    if failures:
        others = f" (and {len(failures) - 1} more failures)" if failures[1:] else ""
        raise UserError(f"{failures[0]}{others}. What finished is kept.")
    return results


def rebuild_report(out: str | os.PathLike[str], hardware: Hardware) -> None:
    results = open_results(out)
    if not results.records("study"):
        raise UserError(f"{results.location}: holds no mesa-ray study; allowed: the --out folder of a `mesa-ray run`")
    with session(results, hardware) as held:
        repair(results)
        check_summaries_are_ours(results)
        catalogue = _evaluate(held, new_too=False)
        phase6.withdraw_outdated(results, catalogue)
        reporting.write_tables(held, catalogue, force=True)
        held.stop_ray()
        _conclude(results, catalogue, force=True)


def _conclude(results: Results, catalogue: Catalogue, force: bool = False) -> None:
    for line in reporting.write_report(results, catalogue, force):
        say(line)
    say(f"Report: {results.shown(names.PAGE)}")


def _evaluate(held: Session, new_too: bool) -> Catalogue:
    """A policy that was in the tables stays there, so an evaluation that is damaged or outdated is always redone."""
    catalogue = Catalogue.read(held.results)
    wanted = [policy for policy in catalogue.waiting if new_too or held.results.record(evaluation_key(policy))]
    if not wanted:
        return catalogue
    held.run_jobs("Evaluating", evaluation_jobs(wanted))
    return Catalogue.read(held.results)


def _train(held: Session, study: Study, missing: list[Run]) -> list[str]:
    held.wants_dashboard = True
    cpu_stacks = new_stacks(missing, None, lambda run: False)
    gpu_stacks = new_stacks(missing, _USUAL_GPU_BYTES, lambda run: False)
    held.first_demand = (len(cpu_stacks), len(gpu_stacks))
    cluster = held.cluster
    from mesa_ray.distributed.sweep import run_sweep
    from mesa_ray.study.monitor import Monitor, tensorboard_folder

    gpu = held.gpu
    stacks = plan_stacks(held.results, study.runs, missing, gpu.free_bytes if gpu else None, study.file.compile)
    stacks = [replace(stack, checkpoint_seconds=study.file.checkpoint_seconds, tf32=study.tf32) for stack in stacks]
    if cluster.dashboard:
        say(f"Ray dashboard: {cluster.dashboard}")
    say(f"TensorBoard:   tensorboard --logdir {(folder := tensorboard_folder(held.results))}")
    with (
        progress("Training", sum(stack.operations for stack in stacks)) as advance,
        closing(Monitor(folder, advance)) as monitor,
    ):
        failures = run_sweep(
            cluster, held.results, held.token, stacks, "cuda" if gpu else "cpu", gpu is not None, monitor
        )
    return [f"trial {name} failed: {reason}" for name, reason in failures.items()]
