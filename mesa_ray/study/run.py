"""Running a study: check everything, then do each stage's missing work in order."""

import os
from collections.abc import Collection

from mesa_ray.errors import UserError
from mesa_ray.output import say
from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.evaluation import evaluation_jobs, evaluation_key
from mesa_ray.pipeline.experiment import EVALUATE, PATCH
from mesa_ray.pipeline.imports import withdraw
from mesa_ray.pipeline.runs import Run
from mesa_ray.pipeline.searches import stored_searches, with_folder
from mesa_ray.report.text import some_of
from mesa_ray.store import names
from mesa_ray.store.results import Results
from mesa_ray.study import history, loose_policies, pair_plan, pairs, policy_plan, reporting
from mesa_ray.study.hardware import Hardware
from mesa_ray.study.plugin_history import check_has_needed_plugins, record_plugins
from mesa_ray.study.preflight import check_outputs_are_ours, preflight
from mesa_ray.study.registry import Registry
from mesa_ray.study.repair import damaged_records, repair
from mesa_ray.study.session import RaySession, open_results, ray_session
from mesa_ray.study.study import Study
from mesa_ray.study.training import run_search, train_grids
from mesa_ray.study.unwritten import unwritten_by_report
from mesa_ray.study.world_history import check_same_world, folder_world, record_world
from mesa_ray.worlds.known import is_shadow_field

STAGE_GROUPS = {"phase5": ("train", EVALUATE, "report"), "phase6": (PATCH, "report")}


def chosen_stages(study: Study, asked: Collection[str] | None) -> set[str]:
    registry = study.registry
    if asked is None:
        not_named = {stage for stage in registry.optional_stages if getattr(study.file, stage, False) is not True}
        return set(registry.stages) - not_named
    allowed = [*registry.stages, *STAGE_GROUPS]
    unknown = [stage for stage in asked if stage not in allowed]
    if unknown or not asked:
        raise UserError(f"--stages has {repr(unknown[0]) if unknown else 'none'}; allowed: {', '.join(allowed)}")
    return {stage for name in asked for stage in STAGE_GROUPS.get(name, [name])}


def run_study(
    study: Study,
    out: str | os.PathLike[str] | None,
    stages: Collection[str] | None,
    hardware: Hardware,
    dry_run: bool = False,
) -> Results:
    """Raises a `UserError` at the end if any policy failed; all that finished is kept and tabled."""
    chosen = chosen_stages(study, stages)
    hardware.check()
    results = open_results(f"results/{names.slug_label(study.name)}" if out is None else out, study.registry.worlds)
    check_same_world(results, study.registry.world)
    check_has_needed_plugins(results, study.registry)
    if PATCH in chosen:
        pairs.check_before_training(study)
    if dry_run:
        results.check_may_be_written()
        with results.listed():
            if damaged := damaged_records(results):
                say(f"A run first mends the records of {some_of(damaged)}, and may then have less to do than this.")
            preflight(study, results, Catalogue.read(results), chosen, hardware)
        return results

    with ray_session(results, hardware, study.registry.ingredients) as session:
        repair(results, study.registry, study.runs)
        catalogue = Catalogue.read(results)
        missing = preflight(study, results, catalogue, chosen, hardware)
        changes_policies = missing or study.imports or history.dropped_imports(results, study)
        loose_policies.give_way(results, [*missing, *(entry.run for entry in study.imports)])
        _take_in(results, study)
        failures = _train(session, study, chosen, missing)
        if changes_policies:
            catalogue = Catalogue.read(results)
        failures += _run_later_stages(session, study, chosen, catalogue)
    if failures:
        others = f" (and {len(failures) - 1} more failures)" if len(failures) > 1 else ""
        raise UserError(f"{failures[0]}{others}. What finished is kept.")
    return results


def rebuild_report(out: str | os.PathLike[str], registry: Registry, hardware: Hardware) -> None:
    hardware.check()
    results = open_results(out, registry.worlds)
    registry = registry.for_world(folder_world(results, registry.worlds))
    check_same_world(results, registry.world)
    if not results.records("study") and not stored_searches(results):
        loose_policies.check_has_loose_policies(results, registry.ingredients)
    check_has_needed_plugins(results, registry)
    with ray_session(results, hardware, registry.ingredients, is_command=True) as session:
        repair(results, registry)
        check_outputs_are_ours(results, registry, unwritten_by_report(results, registry))
        record_plugins(results, registry)
        if is_shadow_field(registry.world):
            loose_policies.take_in_loose(results, registry.ingredients)
        catalogue = _evaluate(session, Catalogue.read(results), new_too=False)
        pair_plan.withdraw_outdated(results, registry, catalogue)
        reporting.write_tables(session, registry, catalogue)
        _conclude(session, registry, catalogue)


def _take_in(results: Results, study: Study) -> None:
    """Records the study and its plugins, and copies the policies that it brings."""
    for slug in history.dropped_imports(results, study):
        withdraw(results, slug)
    if study.is_recorded:
        history.record_study(results, study)
    record_plugins(results, study.registry)
    record_world(results, study.registry.world)
    for entry in study.imports:
        if entry.is_missing(results):
            entry.publish(results)


def _train(session: RaySession, study: Study, chosen: set[str], missing: list[Run]) -> list[str]:
    """Gives a line for each failure."""
    failures = train_grids(session, study, missing, chosen) if missing else []
    if study.search and "train" in chosen:
        failures += run_search(session, study, study.search)
    return failures


def _run_later_stages(session: RaySession, study: Study, chosen: set[str], catalogue: Catalogue) -> list[str]:
    """Gives a line for each failure."""
    results = session.results
    registry = study.registry
    failures = []
    catalogue = _evaluate(session, catalogue, new_too=EVALUATE in chosen)
    pair_plan.withdraw_outdated(results, registry, catalogue)
    for stage in registry.optional_stages:
        if stage in chosen:
            policy_plan.run_stage(session, registry, stage, catalogue)
    if PATCH in chosen:
        try:
            pair_plan.run_patch_stage(session, study, catalogue)
        except UserError as error:  # A pair that turns out unusable should not cost the user the policies' tables.
            failures.append(str(error))
    reporting.write_tables(session, registry, catalogue)
    if "report" in chosen or results.record(reporting.REPORT_KEY):  # Notes must never lag behind their tables.
        _conclude(session, registry, catalogue)
    own = {run.slug for run in study.runs}
    failed = [policy for policy in catalogue.failed if policy.training_slug in own]
    return failures + [f"{policy.training_slug}: {policy.failure}" for policy in failed]


def _conclude(session: RaySession, registry: Registry, catalogue: Catalogue) -> None:
    results = session.results
    session.activity.begin("Writing the report")
    for line in reporting.write_report(session, registry, catalogue):
        say(with_folder(line, results.location))
    say(f"Report: {results.shown(names.PAGE)}")


def _evaluate(session: RaySession, catalogue: Catalogue, new_too: bool) -> Catalogue:
    """A policy that was in the tables stays there, so an evaluation that is damaged or outdated is always redone."""
    results = session.results
    wanted = [
        policy
        for policy in catalogue.waiting
        if new_too or loose_policies.is_found(policy) or results.record(evaluation_key(policy))
    ]
    if not wanted:
        return catalogue
    session.run_jobs("Evaluating", evaluation_jobs(wanted))
    return Catalogue.read(results)
