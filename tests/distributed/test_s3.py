"""A study on a real S3-compatible server, on loopback."""

import json
import logging
import os
import pickle
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from random import Random

import boto3
import pytest
from kills import table_hashes
from local_cluster import free_port
from moto.server import ThreadedMotoServer
from support import MESA_RAY

from mesa_ray.errors import UserError
from mesa_ray.store import lock
from mesa_ray.store.lock import exclusive
from mesa_ray.store.results import Results
from mesa_ray.study import activity

LEASE = ".mesa-ray/lease.json"
COPIES = ".mesa-ray/copies.json.gz"


@pytest.fixture
def bucket(monkeypatch):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    settings = {
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}").create_bucket(Bucket="results")
    yield f"s3://results/run?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
    server.stop()


def test_a_study_runs_to_and_resumes_from_s3(bucket, finished_run, study_file, tmp_path, caplog):
    results, command = Results(bucket), [*MESA_RAY, "run", study_file, "--out", bucket]
    first = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL)
    try:
        while first.poll() is None and len(results.names("phase2-matched-capacity/policies")) < 7:
            time.sleep(0.2)
    finally:
        first.kill(), first.wait()
    said = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=900)
    assert "18 policies" in said and "18 to train" not in said and "Report: s3://results/run/report.html" in said
    assert not os.listdir(tmp_path)

    local = Results(tmp_path)
    for record in results.records():
        for name in record.files:
            local.write(name, results.read(name))
    assert table_hashes(tmp_path) == table_hashes(finished_run)

    subprocess.check_output(command, cwd=tmp_path, timeout=300)  # It copies the records that the run wrote last.
    caplog.set_level(logging.INFO, "werkzeug")
    caplog.clear()
    assert "0 to train" in subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300)
    requests = [record.getMessage() for record in caplog.records]
    assert any("list-type" in request for request in requests)
    assert not [request for request in requests if "_seed_" in request or "/seed_" in request]  # none for a policy


def test_a_listing_tells_what_the_store_does_whatever_this_process_changes(bucket):
    listed, direct = Results(bucket), Results(bucket)
    names = ["top.csv", "a/b.csv", "a/c/d.csv", "ab/e.csv", ".mesa-ray/f", ".mesa-ray/shards/g"]
    random = Random(0)

    def seen(results):
        return [info and info.size for info in results.stat(names)], [results.names(top) for top in ("a", ".mesa-ray")]

    with listed.listed():
        for size in range(1, 16):
            name = random.choice(names)
            listed.write(name, b"x" * size) if random.random() < 0.7 else listed.remove(name)
            assert seen(listed) == seen(direct)
        with listed.unlisted():
            direct.write("a/by a worker", b"x")
        assert seen(listed) == seen(direct)


def test_a_file_that_came_after_the_listing_is_not_replaced(bucket):
    results = Results(bucket)
    with results.listed(), pytest.raises(UserError, match="did not write this"):
        assert not results.exists("a/table.csv")
        Results(bucket).write("a/table.csv", b"theirs")
        results.publish("work", "inputs", {"a/table.csv": b"ours"})


@pytest.mark.parametrize("copies", ["stale", "cut off"])
def test_the_copies_of_the_records_never_stand_in_for_a_record_that_changed(bucket, copies):
    def read_all():
        results = Results(bucket)
        with results.listed():
            inputs = [record.inputs for record in results.records("work")]
            results.copies.save()
        return inputs

    results = Results(bucket)
    for number in range(3):
        results.publish(f"work/{number}", "old", {})
    time.sleep(1.1)
    results.publish("work/3", "old", {})
    assert read_all() == ["old"] * 4
    for key in ("work/0", "work/3"):  # The second may keep both its size and its time.
        results.publish(key, "new", {})
    if copies == "cut off":
        results.write(COPIES, results.read(COPIES)[:50])
    assert results.exists(COPIES) and read_all() == ["new", "old", "old", "new"]


@pytest.fixture
def short_leases(monkeypatch):
    for name, seconds in {"_RENEW": 0.2, "_EXPIRY": 1.5, "_RECHECK": 0.1, "_SETTLE": 0.2}.items():
        monkeypatch.setattr(lock, f"{name}_SECONDS", seconds)


@pytest.mark.parametrize("left", [b"", b'{"token": "a', b'{"token": "a", "host": "elsewhere", "pid": 1, "time": 0}'])
def test_a_lease_that_stops_changing_lapses(bucket, short_leases, left):
    results = Results(bucket)
    results.write(LEASE, left)
    began = time.monotonic()
    with exclusive(results) as token:
        assert time.monotonic() - began >= 1.5 and json.loads(results.read(LEASE))["token"] == token
    assert not results.exists(LEASE)


def test_a_run_that_lost_its_lease_changes_nothing_more(bucket, short_leases, monkeypatch):
    silent, successor = Results(bucket), Results(bucket)
    with ExitStack() as first_run:
        monkeypatch.setattr(lock, "_RENEW_SECONDS", 3)  # as if it were suspended for that long
        first_token = first_run.enter_context(exclusive(silent))
        silent.write("table.csv", b"first")
        on_a_worker = pickle.loads(pickle.dumps(silent))
        with exclusive(successor) as token:
            for change in (
                lambda: silent.write("table.csv", b"late"),
                lambda: silent.remove("table.csv"),
                lambda: on_a_worker.write("table.csv", b"late"),
                lambda: lock.check_shared(on_a_worker, first_token),
            ):
                with pytest.raises(UserError, match="took this folder over"):
                    change()
            time.sleep(1.5)  # It wakes, and tries to renew.
            first_run.close()
            assert json.loads(successor.read(LEASE))["token"] == token and successor.read("table.csv") == b"first"


def test_a_lone_run_never_takes_its_own_renewal_for_another_run(bucket, short_leases, monkeypatch):
    monkeypatch.setattr(lock, "_RENEW_SECONDS", 0.005)
    monkeypatch.setattr(lock, "_RECHECK_SECONDS", 0)
    results = Results(bucket)
    with exclusive(results) as token:
        for _ in range(100):  # The lease's length changes with the digits of its time.
            results.check_still_held()
        assert json.loads(results.read_changing(LEASE))["token"] == token


@contextmanager
def repeating(change):
    """Keeps calling it in another thread, with a text that is longer each time."""
    ended = threading.Event()

    def repeat():
        text = ""
        while not ended.wait(0.005):
            text += "x"
            change(text)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def test_status_reads_the_activity_whole_while_it_is_rewritten(bucket, monkeypatch):
    monkeypatch.setattr(activity, "_RENEW_SECONDS", 0.005)
    reader = Results(bucket)
    with activity.announced(Results(bucket)) as announced, repeating(announced.begin):
        assert all(activity.read_activity(reader) for _ in range(10))


def test_status_reads_a_record_whole_while_it_is_rewritten(bucket):
    writer = Results(bucket)
    reader = Results(bucket)
    writer.publish("work", "first", {})
    with repeating(lambda inputs: writer.publish("work", inputs, {})):
        assert not any(reader.record("work").damaged for _ in range(30))


def test_ctrl_c_during_a_write_leaves_the_old_object_or_the_new(bucket, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    results = Results(bucket)
    results.write("table.csv", b"old")
    for delay in (0.001, 0.002, 0.004, 0.008, 0.016, 0.032) * 2:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(delay, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
            while True:
                results.write("table.csv", b"new")
        assert results.read("table.csv") in (b"old", b"new")


def test_a_folder_on_s3_has_one_holder(bucket, short_leases):
    with exclusive(Results(bucket)), pytest.raises(UserError, match="another mesa-ray run"), exclusive(Results(bucket)):
        pass
    with exclusive(Results(bucket)) as token:
        assert Results(bucket).read(".mesa-ray/token").decode() == token
