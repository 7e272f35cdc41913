"""Kills drivers, workers and nodes at random moments of a study, and compares its tables with an unbroken run's.

python benchmarks/kills.py --kills 50
"""

import argparse
import hashlib
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise, product
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "cluster"))
from local_cluster import LocalCluster, free_port, local_cluster

from mesa_ray.environment import environment

STAGES = ("Training", "Evaluating", "Ablating", "Writing tables", "Writing the report")
VICTIMS = ("driver", "worker", "node")
KILLS = list(product(STAGES, VICTIMS))
# Ray would otherwise take a quarter of a minute to notice that a node is gone.
QUICK_TO_NOTICE = {"RAY_health_check_period_ms": "500", "RAY_health_check_initial_delay_ms": "1000"}
STUDY = """
seeds: 3
checkpoint_seconds: 0
defaults: {updates: 12}
grids: [{lambda: [0.1, 0.5, 0.9]}, {curriculum: reward_then_sig}]
phase6: {controls: basic, episodes: 2, fresh_episodes: 0}
"""

Kill = tuple[str, str]


def table_hashes(out: Path) -> dict[str, str]:
    files = (
        path for path in out.rglob("*") if path.suffix in (".csv", ".json", ".md") and ".mesa-ray" not in path.parts
    )
    # The manifest differs between machines and versions by design.
    return {
        path.relative_to(out).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in files
        if path.name != "manifest.json"
    }


class Driver:
    def __init__(self, cluster: LocalCluster, study: Path, out: Path) -> None:
        self.log = out.with_suffix(".log")
        command = [sys.executable, "-m", "mesa_ray", "run", str(study), "--out", str(out), "--address", cluster.address]
        with self.log.open("w") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output)

    def reach(self, stage: str) -> bool:
        """Waits for the stage. False if the run ends without being seen in it."""
        while f"{stage}…" not in (said := self.log.read_text(encoding="utf-8")) and self.process.poll() is None:
            time.sleep(0.02)
        return f"{stage}…" in said and self.is_in(stage)

    def is_in(self, stage: str) -> bool:
        return self.process.poll() is None and f"{stage}: done" not in self.log.read_text(encoding="utf-8")


def unbroken_run(cluster: LocalCluster, study: Path, out: Path) -> dict[str, float]:
    """Gives how long each stage took."""
    driver = Driver(cluster, study, out)
    times = []
    for stage in STAGES:
        driver.reach(stage)
        times.append(time.monotonic())
    if driver.process.wait():
        raise RuntimeError(driver.log.read_text(encoding="utf-8"))
    return {stage: end - start for stage, (start, end) in zip(STAGES, pairwise([*times, time.monotonic()]))}


def _busy_workers(cluster: LocalCluster) -> list[psutil.Process]:
    busy = []
    for process in (child for node in cluster.nodes[1:] for child in psutil.Process(node.pid).children(recursive=True)):
        with suppress(psutil.Error, IndexError):
            if (title := process.cmdline()[0]).startswith("ray::") and not title.startswith(
                ("ray::IDLE", "ray::Dash", "ray::Runtime")
            ):
                busy.append(process)
    return busy


def _kill(victim: str, driver: Driver, cluster: LocalCluster, chance: random.Random) -> bool:
    if victim == "driver":
        driver.process.kill()
        driver.process.wait()
    elif victim == "node":
        cluster.end_node(chance.choice(cluster.nodes[1:]), gently=False)
        cluster.add_worker()
    elif workers := _busy_workers(cluster):
        with suppress(psutil.NoSuchProcess):
            chance.choice(workers).kill()
    else:
        return False
    return True


def broken_run(
    cluster: LocalCluster, study: Path, out: Path, plan: list[Kill], lengths: dict[str, float], chance: random.Random
) -> list[Kill]:
    """Runs the same command until it succeeds, and gives the kills that landed in their stage."""
    driver = Driver(cluster, study, out)
    landed = []
    for stage, victim in plan:
        if driver.process.poll():
            driver = Driver(cluster, study, out)
        if driver.reach(stage):
            time.sleep(chance.uniform(0, 0.8 * lengths[stage]))
            while driver.is_in(stage):
                if _kill(victim, driver, cluster, chance):
                    landed.append((stage, victim))
                    break
                time.sleep(0.05)
    if driver.process.wait(600) and (driver := Driver(cluster, study, out)).process.wait(600):
        raise RuntimeError(driver.log.read_text(encoding="utf-8"))
    return landed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chance = random.Random(arguments.seed)
    landed = Counter[Kill]()
    runs = 0
    wrong = 0
    with (
        tempfile.TemporaryDirectory() as folder,
        environment(QUICK_TO_NOTICE),
        local_cluster(2, 1, free_port()) as cluster,
    ):
        (study := Path(folder, "kills.yaml")).write_text(STUDY)
        lengths = unbroken_run(cluster, study, reference := Path(folder, "unbroken"))
        while landed.total() < arguments.kills:
            # In each stage, the victim that has been spared most.
            plan = [
                min((k for k in KILLS if k[0] == stage), key=lambda k: (landed[k], chance.random())) for stage in STAGES
            ]
            runs += 1
            kills = broken_run(
                cluster,
                study,
                out := Path(folder, f"run{runs}"),
                plan[: arguments.kills - landed.total()],
                lengths,
                chance,
            )
            same = table_hashes(out) == table_hashes(reference)
            landed.update(kills)
            wrong += not same
            print(f"run {runs}: {len(kills)} kills, tables {'identical' if same else 'DIFFER'}", flush=True)
    for stage in STAGES:
        print(f"{stage}: {', '.join(f'{landed[stage, victim]} {victim}' for victim in VICTIMS)}")
    print(f"{landed.total()} kills in {runs} runs; {runs - wrong} ended with identical tables")
    raise SystemExit(wrong > 0)


if __name__ == "__main__":
    main()
