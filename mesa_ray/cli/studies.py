"""`run`, `report` and `search`."""

import ast
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mesa_ray import api
from mesa_ray.cli.plugins import registry_of
from mesa_ray.errors import UserError
from mesa_ray.store.formats import plain
from mesa_ray.study.hardware import Hardware
from mesa_ray.study.reading import checked_study_file
from mesa_ray.study.run import rebuild_report, run_study
from mesa_ray.study.session import open_results
from mesa_ray.study.study import resolve_study
from mesa_ray.study.world_history import folder_world


def run(flags: Namespace) -> None:
    stages = None
    if flags.stages is not None:
        stages = [stage.strip().lower() for listed in flags.stages for stage in listed.split(",") if stage]
    api.run_study(
        flags.config,
        flags.out,
        seeds=flags.seeds,
        stages=stages,
        device=flags.device,
        precision=flags.precision,
        address=flags.address,
        cpus=flags.cpus,
        dry_run=flags.dry_run,
        plugins=flags.plugins,
    )


def report(flags: Namespace) -> None:
    rebuild_report(flags.out, registry_of(flags), Hardware("cpu", flags.address, flags.cpus))


def _keys(assignments: list[str]) -> dict[str, Any]:
    """Values stay text, which a study's checks convert. A point is written as x,y."""
    keys: dict[str, Any] = {}
    for assignment in assignments:
        key, _, value = assignment.partition("=")
        if not value or key in keys:
            raise UserError(f"--at has {assignment!r}; allowed: each key once, as in tier=Medium")
        keys[key] = value
        if "," in value or value.startswith("["):
            with suppress(ValueError, SyntaxError):
                keys[key] = plain(ast.literal_eval(value))
    return keys


def search(flags: Namespace) -> None:
    """A study with a search and nothing else."""
    given = {name: getattr(flags, name) for name in ("over", "precision", "range", "scale", "budget")}
    entry = {name: value for name, value in given.items() if value is not None} | {"at": _keys(flags.at)}
    source = Path("the flags")
    registry = registry_of(flags)
    world = flags.world or folder_world(open_results(flags.out), registry.worlds).name
    file = checked_study_file({"name": "search", "world": world, "search": entry}, source, registry.worlds)
    study = resolve_study(source, file, None, None, registry)
    hardware = Hardware(flags.device, flags.address, flags.cpus)
    run_study(replace(study, is_recorded=False), flags.out, ["train", "report"], hardware, flags.dry_run)
