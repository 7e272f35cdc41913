"""Before a run: refusing what would go wrong later, and saying what there is to do."""

import shutil

from mesa_ray.distributed.connection import local_cores
from mesa_ray.errors import UserError
from mesa_ray.stages.evaluate import Catalogue, evaluation_files, evaluation_key
from mesa_ray.stages.machine import resolve_device
from mesa_ray.stages.runs import Run, finished
from mesa_ray.store import names
from mesa_ray.store.results import Results
from mesa_ray.study import estimate, phase6
from mesa_ray.study.session import Hardware
from mesa_ray.study.study import Study
from mesa_ray.study.terminal import say
from mesa_ray.training.cells import PRETRAIN


def check_summaries_are_ours(results: Results) -> None:
    present = (name for folder in names.SUMMARY_FOLDERS for name in results.names(folder))
    found = [name for name in present if names.SUMMARY_FILE.fullmatch(name.rpartition("/")[2])]
    results.check_ours([names.PHASE5_NOTE, names.PHASE6_NOTE, names.PAGE, *found])


def survey(study: Study, results: Results, stages: set[str], hardware: Hardware) -> list[Run]:
    """Gives the policies to train."""
    remedy = "put that back, or choose another --out"
    missing = [run for run in study.runs if not finished(results, run, remedy)]
    arriving = missing + [entry.run for entry in study.imports if entry.is_missing(results)]
    for policy in (*(run.about() for run in arriving), *Catalogue.read(results).waiting):
        results.check_ours(evaluation_files(policy), evaluation_key(policy))
    check_summaries_are_ours(results)

    missing = missing if "train" in stages else []
    earlier = sum(run.columns["axis"] == PRETRAIN for run in missing)
    to_train = f"{len(missing) - earlier} to train" + (f", and {earlier} first stages of curricula" if earlier else "")
    say(f"{study.name}: {study.policy_count} policies, {to_train}. Results go to {results.location}")
    controls = study.file.phase6.controls if "patch" in stages and study.file.phase6.pairs != "none" else None
    if missing or (controls and not results.record(phase6.PLAN_KEY)):
        on_gpu = hardware.device == "cuda" or (hardware.is_local and resolve_device(hardware.device) == "cuda")
        say(estimate.forecast(missing, controls, hardware.cpus or local_cores(), on_gpu))
    if missing and (path := results.local_path):
        free = shutil.disk_usage(next(folder for folder in (path, *path.parents) if folder.exists())).free
        if free < estimate.disk_bytes(missing, None):
            raise UserError(
                f"{results.location}: has only {free / 1e6:,.0f} MB free; make room or choose another --out"
            )
    return missing
