"""Before a run: refusing what would go wrong later, and saying what there is to do."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import psutil

from mesa_ray.distributed.private import local_cores
from mesa_ray.errors import UserError
from mesa_ray.output import say
from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.evaluation import evaluation_files, evaluation_key
from mesa_ray.pipeline.experiment import PATCH
from mesa_ray.pipeline.imports import Import
from mesa_ray.pipeline.policies import policy_key, stored_policy
from mesa_ray.pipeline.runs import Run, finished
from mesa_ray.pipeline.shorter_runs import Shorter, find_shorter
from mesa_ray.report.text import some_of
from mesa_ray.store import names
from mesa_ray.store.outputs import Output, present_files
from mesa_ray.store.results import Results, stamps_of
from mesa_ray.study import estimate, history, pair_plan, pairs
from mesa_ray.study.hardware import Hardware
from mesa_ray.study.registry import Registry
from mesa_ray.study.snapshots import check_named_snapshots, say_if_snapshots_differ
from mesa_ray.study.stacking import is_compiled
from mesa_ray.study.study import Study


def check_outputs_are_ours(results: Results, registry: Registry, unwritten: Collection[Output] = ()) -> None:
    if any(names.PAGE in record.files and results.exists(names.PAGE) for record in results.records("command")):
        raise UserError(f"{results.shown(names.PAGE)}: is a command's, and would be replaced; choose another --out")
    records = [record for kind in ("tables", "report", "plan") for record in results.records(kind)]
    if any(record.damaged for record in records):
        return  # Its files cannot be told from the user's. Writing them sets aside what differs.
    present = present_files(results, [output for output in registry.outputs if output not in unwritten])
    written = stamps_of(records)
    stamps = {name: written[name] for name in present if name in written}
    results.check_ours({name for name in present if name not in stamps} | results.changed(stamps))


def _say_what_depends_on(results: Results, slugs: Sequence[str], change: str) -> None:
    """Before anything is replaced."""
    if slugs:
        planned = pair_plan.Plan.read(results).pair_sets
        affected = [pair_set.name for pair_set in planned if pair_set.own_policies.keys() & set(slugs)]
        in_phase6 = f"Phase 6's tables for {some_of(affected)}" if affected else "none of Phase 6's tables"
        say(f"{change}: {some_of(slugs)}. That affects their own results, and {in_phase6}.")


def _lost_first_stages(study: Study, results: Results, missing: Sequence[Run]) -> list[Run]:
    """Finished policies whose deleted checkpoint is needed now, to train on from."""
    by_slug = {run.slug: run for run in study.runs}
    seen = {run.slug for run in missing}
    lost = []
    waiting = list(missing)
    while waiting:
        source = waiting.pop().source
        if source is None or source.slug in seen:
            continue
        seen.add(source.slug)
        first_stage = stored_policy(results, source.slug)
        if first_stage and not first_stage.failure:
            results.check_ours([source.file], policy_key(source.slug))
            if results.is_vacant(source.file):
                lost.append(by_slug[source.slug])
                waiting.append(by_slug[source.slug])
    return lost


def _say_forecast(
    runs: Sequence[Run], patching: Sequence[estimate.PairWork], hardware: Hardware, snapshots: int
) -> None:
    cores = hardware.cpus or local_cores()
    say(estimate.forecast(runs, patching, cores, hardware.device == "cuda" or hardware.local_gpus > 0, snapshots))
    free = psutil.virtual_memory().available
    if hardware.is_local and estimate.memory_bytes(runs, patching, cores) > free:
        say(f"This machine has {estimate.size(free)} of memory free. With fewer --cpus the run needs less.")


def _say_what_is_replaced(
    study: Study, results: Results, catalogue: Catalogue, missing: Sequence[Run], imports: Sequence[Import]
) -> None:
    dropped = history.dropped_imports(results, study)
    weights = catalogue.trained_weights
    changed = [entry.run.slug for entry in imports if weights.get(entry.run.slug) not in (None, entry.policy.digest())]
    deleted = [run.slug for run in missing if run.slug in weights and run.slug not in dropped]
    _say_what_depends_on(results, dropped, f"{study.path} no longer brings these, so they move to {names.EARLIER}/")
    _say_what_depends_on(results, changed, f"{study.path} now brings other weights")
    _say_what_depends_on(results, deleted, "Both files are gone, so these train again, perhaps to other weights")


def _say_size(study: Study, results: Results, missing: Sequence[Run]) -> None:
    first_stages = sum(run.is_pretrain for run in missing)
    to_train = f"{len(missing) - first_stages} to train"
    if first_stages:
        to_train += f", and {first_stages} first stages of curricula"
    if study.policy_count or not study.search:
        say(f"{study.name}: {study.policy_count} policies, {to_train}. Results go to {results.location}")


def _still_to_do(missing: Sequence[Run], shorter: Mapping[str, Shorter]) -> list[Run]:
    """For the forecast: the runs, each without the updates that a shorter run has done."""
    if shorter:
        say(f"{len(shorter)} of them go on from shorter runs, and end as one long run would.")
    done = {slug: other.updates for slug, other in shorter.items()}
    return [
        replace(run, settings=replace(run.settings, updates=run.settings.updates - done.get(run.slug, 0)))
        for run in missing
    ]


def _search_runs(study: Study, results: Results) -> Sequence[Run]:
    """For the forecast."""
    if study.search is None:
        return []
    progress = study.search.progress(results)
    runs = study.search.planned_runs(progress)
    more = f"at most {len(runs)} more to train" if runs else "no more to train"
    say(f"The search over {study.search.entry.over} has {len(progress.policies)} policies, and {more}.")
    return runs


def _check_disk(results: Results, missing: Sequence[Run], snapshots: int) -> None:
    if not missing or not results.local_path:
        return
    path = results.local_path / names.TRAINING  # It may be on a disk of its own.
    free = shutil.disk_usage(next(folder for folder in (path, *path.parents) if folder.exists())).free
    if free < estimate.disk_bytes(missing, snapshots):
        raise UserError(f"{results.location}: has only {free / 1e6:,.0f} MB free; make room or choose another --out")


def preflight(study: Study, results: Results, catalogue: Catalogue, stages: set[str], hardware: Hardware) -> list[Run]:
    """Gives the policies to train."""
    remedy = "put that back, or choose another --out"
    dropped = history.dropped_imports(results, study)
    untrained = [run for run in study.runs if run.slug in dropped or not finished(results, run, remedy)]
    imports = [entry for entry in study.imports if entry.is_missing(results)]
    arriving = [run.planned_policy() for run in (*untrained, *(entry.run for entry in imports))]
    for policy in (*arriving, *catalogue.waiting):
        results.check_ours(evaluation_files(policy), evaluation_key(policy))
    check_outputs_are_ours(results, study.registry)

    missing = untrained if "train" in stages else []
    _say_what_is_replaced(study, results, catalogue, missing, imports)
    if lost := _lost_first_stages(study, results, missing):
        say(f"A later stage needs the deleted checkpoints of {some_of(run.slug for run in lost)}: they are made again.")
    missing += lost
    shorter = find_shorter(results, missing, lambda run: is_compiled(results, run, study.file.compile))
    check_named_snapshots(study, catalogue, shorter)
    _say_size(study, results, missing)
    say_if_snapshots_differ(study, catalogue)
    to_do = _still_to_do(missing, shorter)
    if "train" in stages:
        to_do += _search_runs(study, results)
    patching = []
    if PATCH in stages and (missing or not pair_plan.is_current(results, study, catalogue)):
        experiments = study.registry.pair_experiments
        patching = [estimate.PairWork.of(size, experiments) for size in pairs.expected_pairs(study)]
    if to_do or patching:
        _say_forecast(to_do, patching, hardware, study.file.snapshots)
    _check_disk(results, to_do, study.file.snapshots)
    return missing
