"""Running a study: check everything, then do each stage's missing work in order."""

import os
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace

from mesa_ray.errors import UserError
from mesa_ray.stages.evaluate import Catalogue, evaluation_jobs
from mesa_ray.stages.imports import withdraw
from mesa_ray.stages.runs import Run
from mesa_ray.stages.zoo import zoo_jobs
from mesa_ray.store import names
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.study import pairs, phase6, reporting
from mesa_ray.study.session import Hardware, Session, open_results, session
from mesa_ray.study.stacking import plan_stacks
from mesa_ray.study.study import Study
from mesa_ray.study.survey import check_summaries_are_ours, survey
from mesa_ray.study.terminal import progress, say

STAGES = ("train", "evaluate", "patch", "zoo", "report")
STAGE_GROUPS = {"phase5": ("train", "evaluate", "report"), "phase6": ("patch", "report")}


def chosen_stages(study: Study, asked: Collection[str] | None) -> set[str]:
    if not asked:
        return set(STAGES) - (set() if study.file.zoo else {"zoo"})
    if unknown := set(asked) - {*STAGES, *STAGE_GROUPS}:
        raise UserError(f"--stages has {min(unknown)!r}; allowed: {', '.join([*STAGES, *STAGE_GROUPS])}")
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
    results = open_results(out or f"results/{names.slug_label(study.name)}")
    if "patch" in chosen:
        pairs.check_before_training(study)
    if dry_run:
        survey(study, results, chosen, hardware)
        return results

    with session(results, hardware) as held:
        _withdraw_dropped_imports(study, results)
        missing, failures = survey(study, results, chosen, hardware), []
        resolved = study.resolved()
        if not results.current(key := f"study/{fingerprint(study.name)}", fingerprint(resolved)):
            results.publish(key, fingerprint(resolved), {}, resolved)
        for entry in study.imports:
            if entry.is_missing(results):
                entry.publish(results)
        if missing:
            failures += _train(held, study, missing)
        catalogue = Catalogue.read(results)
        if "evaluate" in chosen and catalogue.waiting:
            held.run_jobs("Evaluating", evaluation_jobs(catalogue.waiting))
            catalogue = Catalogue.read(results)
        reporting.retire_outdated_plans(results, catalogue, chosen)
        if "zoo" in chosen:
            _zoo(held, catalogue)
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
    if not reporting.studies(results):
        raise UserError(f"{results.location}: holds no mesa-ray study; allowed: the --out folder of a `mesa-ray run`")
    with session(results, hardware) as held:
        check_summaries_are_ours(results)
        reporting.retire_outdated_plans(results, catalogue := Catalogue.read(results))
        reporting.write_tables(held, catalogue, force=True)
        held.stop_ray()
        _conclude(results, catalogue, force=True)


def _conclude(results: Results, catalogue: Catalogue, force: bool = False) -> None:
    for line in reporting.write_report(results, catalogue, force):
        say(line)
    say(f"Report: {results.shown(names.PAGE)}")


def _withdraw_dropped_imports(study: Study, results: Results) -> None:
    """A policy that was brought under the wrong cell or seed must not stay in the tables once that is corrected."""
    listed = {earlier["name"]: set(earlier["imported"]) for earlier in reporting.studies(results)}
    before, now = listed.pop(study.name, set()), {entry.run.slug for entry in study.imports}
    for slug in sorted(before.difference(now, *listed.values())):
        withdraw(results, slug)
        say(f"{study.path} no longer brings {slug}, so it leaves the tables.")


def _train(held: Session, study: Study, missing: list[Run]) -> list[str]:
    held.wants_dashboard = True
    cluster = held.cluster
    from mesa_ray.distributed.sweep import run_sweep
    from mesa_ray.study.monitor import Monitor, tensorboard_folder

    stacks = plan_stacks(held.results, study.runs, missing, held.on_gpu, study.file.compile)
    stacks = [replace(stack, checkpoint_seconds=study.file.checkpoint_seconds) for stack in stacks]
    if cluster.dashboard:
        say(f"Ray dashboard: http://{cluster.dashboard} (it asks for the token that `ray get-auth-token` prints)")
    say(f"TensorBoard:   tensorboard --logdir {(folder := tensorboard_folder(held.results))}")
    with (
        progress("Training", sum(stack.operations for stack in stacks)) as advance,
        closing(Monitor(folder, advance)) as monitor,
    ):
        failures = run_sweep(cluster, held.results, held.token, stacks, held.hardware.device, held.on_gpu, monitor)
    return [f"trial {name} failed: {reason}" for name, reason in failures.items()]


def _zoo(held: Session, catalogue: Catalogue) -> None:
    if jobs := zoo_jobs(catalogue.evaluated):
        held.run_jobs("Probing the zoo", [job for job in jobs if not all(held.results.stat(job.files))])
        shards = [job.files for job in jobs]
        if not held.results.current(reporting.ZOO_PLAN_KEY, fingerprint(shards)):
            held.results.publish(
                reporting.ZOO_PLAN_KEY, fingerprint(shards), {}, {"shards": shards, "policies": catalogue.weights()}
            )
