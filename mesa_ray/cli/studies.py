"""`run` and `report`."""

from argparse import Namespace

from mesa_ray import api
from mesa_ray.study.run import rebuild_report
from mesa_ray.study.session import Hardware


def run(a: Namespace) -> None:
    stages = (
        None
        if a.stages is None
        else [stage.strip().lower() for listed in a.stages for stage in listed.split(",") if stage]
    )
    options = {name: getattr(a, name) for name in ("seeds", "device", "precision", "address", "cpus", "dry_run")}
    api.run_study(a.config, a.out, stages=stages, **options)


def report(a: Namespace) -> None:
    rebuild_report(a.out, Hardware("cpu", a.address, a.cpus))
