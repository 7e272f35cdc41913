"""A head and two workers on loopback."""

import json
import os
import random
import shutil
import subprocess
import time

import pytest
from kills import QUICK_TO_NOTICE, STUDY, broken_run, table_hashes, unbroken_run
from local_cluster import RAY, free_port, local_cluster
from support import MESA_RAY, ROOT, TINY_DEFAULTS

from mesa_ray.distributed.connection import environment


@pytest.fixture(scope="module")
def cluster():
    with environment(QUICK_TO_NOTICE), local_cluster(workers=2, dashboard_port=free_port()) as started:
        yield started


@pytest.fixture
def checkout(tmp_path, study_file):
    """What a user submits from: the code, with their own study and policies in it."""
    for folder in ("mesa_ray", "jobs", "tune_configs"):
        shutil.copytree(ROOT / folder, tmp_path / "checkout" / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(study_file.parent, tmp_path / "checkout" / "mine")
    return tmp_path / "checkout"


def submit(cluster, checkout, *entry):
    command = [
        *RAY,
        "job",
        "submit",
        "--address",
        cluster.dashboard,
        "--runtime-env",
        "jobs/runtime-env.yaml",
        "--",
        "python",
        *entry,
    ]
    return subprocess.run(command, cwd=checkout, capture_output=True, text=True, timeout=900)


def actors(cluster):
    command = [
        *RAY,
        "list",
        "actors",
        "--address",
        cluster.dashboard,
        "--format",
        "json",
        "--detail",
        "--limit",
        "10000",
    ]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def run(cluster, *arguments, wait="60"):
    command = [*MESA_RAY, "run", *arguments, "--address", cluster.address]
    return subprocess.Popen(
        command,
        env=os.environ | {"MESA_RAY_WAIT_SECONDS": wait},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_jobs_spread_over_both_workers_and_give_the_tables_of_a_local_run(cluster, checkout, finished_run, tmp_path):
    for entry in ("jobs/phase5.py", "jobs/phase6.py", "jobs/study.py"):
        job = submit(cluster, checkout, entry, "mine/tiny.yaml", "--out", tmp_path / "out")
        assert job.returncode == 0, job.stdout + job.stderr
        assert ("Training…" in job.stdout, "Ablating…" in job.stdout) == ("5" in entry, "6" in entry)
    assert table_hashes(tmp_path / "out") == table_hashes(finished_run)
    for kind in ("StackTrial", "PairActor"):
        assert len({actor["node_id"] for actor in actors(cluster) if kind in actor["class_name"]} - {None}) == 2


def test_a_job_refuses_a_relative_folder(cluster, checkout):
    job = submit(cluster, checkout, "jobs/study.py", "smoke")
    assert job.returncode != 0 and "allowed: an absolute path that every node shares" in job.stdout


def test_a_gpu_that_no_node_has_is_an_error_and_one_that_joins_later_is_used(cluster, study_file, tmp_path):
    hopeless = run(cluster, study_file, "--out", tmp_path / "never", "--device", "cuda", wait="1")
    assert "needs 1 CPU and 1 GPU, and no node" in hopeless.communicate(timeout=120)[1] and hopeless.returncode == 1

    earlier, node = {actor["actor_id"] for actor in actors(cluster)}, cluster.add_worker(cpus=2, gpus=1)
    try:
        placed = run(cluster, study_file, "--out", tmp_path / "out", "--stages", "train", "patch")
        assert placed.wait(600) == 0, placed.communicate()
    finally:
        started = [actor for actor in actors(cluster) if actor["actor_id"] not in earlier and actor["node_id"]]
        cluster.end_node(node)
    started = [actor for actor in started if actor["class_name"] in ("StackTrial", "PairActor")]
    assert len({actor["node_id"] for actor in started}) == 1
    shares = {
        (actor["class_name"], amount)
        for actor in started
        for name, amount in actor["required_resources"].items()
        if name.startswith("GPU")
    }
    assert {amount for _, amount in shares} == {1, 0.25} and ("PairActor", 0.25) in shares


def test_kills_at_random_moments_leave_the_tables_identical(cluster, tmp_path):
    (study := tmp_path / "kills.yaml").write_text(STUDY)
    lengths = unbroken_run(cluster, study, tmp_path / "unbroken")
    plan = [
        ("Training", "worker"),
        ("Training", "driver"),
        ("Evaluating", "driver"),
        ("Ablating", "node"),
        ("Writing tables", "worker"),
    ]
    landed = broken_run(
        cluster,
        study,
        tmp_path / "broken",
        plan,
        {stage: length / 2 for stage, length in lengths.items()},
        random.Random(0),
    )
    assert len(landed) >= 3
    assert table_hashes(tmp_path / "broken") == table_hashes(tmp_path / "unbroken")


def test_a_cluster_may_start_with_no_workers(cluster, tmp_path):
    for node in cluster.nodes[1:]:
        cluster.end_node(node)
    (study := tmp_path / "s.yaml").write_text(f"seeds: 1\n{TINY_DEFAULTS}grids: [{{lambda: 0.5}}]")
    waiting = run(cluster, study, "--out", tmp_path / "out", "--stages", "train")
    try:
        assert any("Waiting for a node with 1 CPU" in line for line in waiting.stdout)
        time.sleep(1)
    finally:
        cluster.add_worker(), cluster.add_worker()
    assert waiting.wait(600) == 0, waiting.communicate()
    assert len(list((tmp_path / "out").rglob("*.pt"))) == 1
