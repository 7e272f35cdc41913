"""`run` and `report`."""

from argparse import Namespace

from mesa_ray import api
from mesa_ray.study.hardware import Hardware
from mesa_ray.study.registry import Registry
from mesa_ray.study.run import rebuild_report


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
    rebuild_report(flags.out, Registry().with_plugins(flags.plugins), Hardware("cpu", flags.address, flags.cpus))
