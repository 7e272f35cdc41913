"""A head and two workers on loopback."""

import json
import os
import random
import shutil
import subprocess
import time

import pytest
import torch
from kills import QUICK_TO_NOTICE, STUDY, broken_run, table_hashes, unbroken_run
from local_cluster import RAY, free_port, local_cluster
from support import MESA_RAY, ROOT, TINY_DEFAULTS

from mesa_ray.environment import environment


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


def run(cluster, *arguments, **settings):
    command = [*MESA_RAY, "run", *arguments, "--address", cluster.address]
    return subprocess.Popen(
        command,
        env=os.environ | settings,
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


def demand(cluster):
    status = subprocess.check_output([*RAY, "status", "--address", cluster.address], text=True)
    return status.partition("Pending Demands:")[2].strip()


def eventually(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.5)


def test_a_gpu_group_at_zero_is_asked_for_and_a_card_that_does_not_work_is_not_used(cluster, tmp_path):
    (study := tmp_path / "s.yaml").write_text(f"seeds: 1\n{TINY_DEFAULTS}grids: [{{lambda: 0.5}}]")
    flags = study, "--out", tmp_path / "out", "--stages", "train"
    hopeless = run(cluster, *flags, "--device", "cuda", MESA_RAY_WAIT_SECONDS="1")
    assert "needs 1 CPU and 1 GPU, and no node" in hopeless.communicate(timeout=120)[1] and hopeless.returncode == 1

    waiting = run(cluster, *flags, MESA_RAY_CAN_START_GPUS="1")
    assert any("Waiting for a node with 1 CPU and 1 GPU" in line for line in waiting.stdout)
    eventually(lambda: "'GPU': 1.0" in demand(cluster))
    node = cluster.add_worker(gpus=1)  # Ray believes it.
    try:
        said, errors = waiting.communicate(timeout=600)
    finally:
        cluster.end_node(node)
    assert waiting.returncode == 0, errors
    assert torch.cuda.is_available() or "Running on CPUs, because" in said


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


def test_a_cluster_at_zero_is_asked_for_workers_and_losing_them_all_is_a_wait(cluster, tmp_path):
    for node in cluster.nodes[1:]:
        cluster.end_node(node)
    grids = "[{lambda: [0.1, 0.5, 0.9], updates: 300}]"
    (study := tmp_path / "s.yaml").write_text(
        f"seeds: 1\ncompile: false\ncheckpoint_seconds: 0\n{TINY_DEFAULTS}grids: {grids}"
    )
    waiting = run(cluster, study, "--out", tmp_path / "out", "--stages", "train")
    try:
        assert any("Waiting for a node with 1 CPU" in line for line in waiting.stdout)
        eventually(lambda: "{'CPU': 1.0} * 1 (PACK): 3+ pending" in demand(cluster))
        spot = cluster.add_worker()
        eventually(lambda: list(tmp_path.glob("out/.mesa-ray/checkpoints/*")))
        cluster.end_node(spot, gently=False)
        assert any("Waiting for a node with 1 CPU" in line for line in waiting.stdout)
        eventually(lambda: "pending" in demand(cluster))
        cluster.add_worker(), cluster.add_worker()
        assert waiting.wait(600) == 0, waiting.communicate()
    finally:
        waiting.kill()
    assert len(list((tmp_path / "out").rglob("*.pt"))) == 3
    eventually(lambda: "no resource demands" in demand(cluster))


def test_losing_every_node_while_tables_are_written_is_a_wait_with_an_end(cluster, run_copy):
    (run_copy / "phase5-selection-pressure/policies-summary.csv").unlink()
    command = [*MESA_RAY, "report", run_copy, "--address", cluster.address]
    settings = os.environ | {"MESA_RAY_WAIT_SECONDS": "3"}
    report = subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        assert any("Writing tables" in line for line in report.stdout)
        for node in cluster.nodes[1:]:
            cluster.end_node(node, gently=False)
        said, errors = report.communicate(timeout=180)
    finally:
        report.kill()
    assert "Waiting for a node with 1 CPU" in said
    assert report.returncode == 1 and "no node of this Ray cluster has that after 3 seconds" in errors
