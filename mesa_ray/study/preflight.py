"""Before a run: refusing what would go wrong later, and saying what there is to do."""

import shutil
from collections.abc import Sequence

import psutil

from mesa_ray.distributed.private import local_cores
from mesa_ray.errors import UserError
from mesa_ray.output import say
from mesa_ray.stages.evaluate import Catalogue, evaluation_files, evaluation_key
from mesa_ray.stages.runs import Run, finished, policy_key
from mesa_ray.store import names
from mesa_ray.store.earlier import summary_files
from mesa_ray.store.results import Results
from mesa_ray.study import estimate, history, pairs, phase6
from mesa_ray.study.session import Hardware
from mesa_ray.study.study import Study
from mesa_ray.study.terminal import some_of
from mesa_ray.training.cells import PRETRAIN


def check_summaries_are_ours(results: Results) -> None:
    if any(record.damaged for kind in ("tables", "report", "plan") for record in results.records(kind)):
        return  # Its files cannot be told from the user's. Writing them sets aside what differs.
    found = summary_files(results, names.SUMMARY_FOLDERS)
    results.check_ours([names.PHASE5_NOTE, names.PHASE6_NOTE, names.PAGE, *found])


def _say_what_depends_on(results: Results, slugs: Sequence[str], change: str) -> None:
    """Before anything is replaced."""
    if slugs:
        cases = [case.name for case in phase6.Plan.read(results).cases if case.own_policies.keys() & set(slugs)]
        in_phase6 = f"Phase 6's tables for {some_of(cases)}" if cases else "none of Phase 6's tables"
        say(f"{change}: {some_of(slugs)}. That affects their own results, and {in_phase6}.")


def _lost_first_stages(study: Study, results: Results, missing: Sequence[Run]) -> list[Run]:
    """Finished policies whose deleted checkpoint is needed now, to train on from."""
    by_slug = {run.slug: run for run in study.runs}
    seen = {run.slug for run in missing}
    lost, waiting = [], list(missing)
    while waiting:
        source = waiting.pop().source
        if source is None or source.slug in seen:
            continue
        seen.add(source.slug)
        record = results.record(policy_key(source.slug))
        if record and not record.about.get("failure"):
            results.check_ours([source.file], record.key)
            if results.is_vacant(source.file):
                lost.append(by_slug[source.slug])
                waiting.append(by_slug[source.slug])
    return lost


def _say_forecast(runs: Sequence[Run], patching: Sequence[estimate.PairWork], hardware: Hardware) -> None:
    cores = hardware.cpus or local_cores()
    say(estimate.forecast(runs, patching, cores, hardware.device == "cuda" or hardware.local_gpus > 0))
    free = psutil.virtual_memory().available
    if hardware.is_local and estimate.memory_bytes(runs, patching, cores) > free:
        say(f"This machine has {estimate.size(free)} of memory free. With fewer --cpus the run needs less.")


def survey(study: Study, results: Results, stages: set[str], hardware: Hardware) -> list[Run]:
    """Gives the policies to train."""
    remedy = "put that back, or choose another --out"
    dropped = history.dropped_imports(results, study)
    missing = [run for run in study.runs if run.slug in dropped or not finished(results, run, remedy)]
    imports = [entry for entry in study.imports if entry.is_missing(results)]
    arriving = missing + [entry.run for entry in imports]
    catalogue = Catalogue.read(results)
    for policy in (*(run.about() for run in arriving), *catalogue.waiting):
        results.check_ours(evaluation_files(policy), evaluation_key(policy))
    check_summaries_are_ours(results)

    missing = missing if "train" in stages else []
    weights = catalogue.weights(waiting_too=True)
    changed = [e.run.slug for e in imports if weights.get(e.run.slug) not in (None, e.policy.digest())]
    _say_what_depends_on(results, dropped, f"{study.path} no longer brings these, so they move to {names.EARLIER}/")
    _say_what_depends_on(results, changed, f"{study.path} now brings other weights")
    deleted = [run.slug for run in missing if run.slug in weights and run.slug not in dropped]
    _say_what_depends_on(results, deleted, "Both files are gone, so these train again, perhaps to other weights")
    if lost := _lost_first_stages(study, results, missing):
        say(f"A later stage needs the deleted checkpoints of {some_of(run.slug for run in lost)}: they are made again.")
    missing += lost
    earlier = sum(run.columns["axis"] == PRETRAIN for run in missing)
    to_train = f"{len(missing) - earlier} to train" + (f", and {earlier} first stages of curricula" if earlier else "")
    say(f"{study.name}: {study.policy_count} policies, {to_train}. Results go to {results.location}")
    patches = "patch" in stages and (missing or not phase6.is_current(results, study, catalogue))
    patching = pairs.expected_work(study) if patches else []
    if missing or patching:
        _say_forecast(missing, patching, hardware)
    if missing and (root := results.local_path):
        path = root / names.TRAINING  # It may be on a disk of its own.
        free = shutil.disk_usage(next(folder for folder in (path, *path.parents) if folder.exists())).free
        if free < estimate.disk_bytes(missing):
            raise UserError(
                f"{results.location}: has only {free / 1e6:,.0f} MB free; make room or choose another --out"
            )
    return missing
