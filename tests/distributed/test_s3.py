"""A study on a real S3-compatible server, on loopback."""

import logging
import os
import subprocess
import time

import boto3
import pytest
from kills import table_hashes
from local_cluster import free_port
from moto.server import ThreadedMotoServer
from support import MESA_RAY

from mesa_ray.errors import UserError
from mesa_ray.store.lock import exclusive
from mesa_ray.store.results import Results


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


def test_a_study_runs_to_and_resumes_from_s3(bucket, finished_run, study_file, tmp_path):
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


def test_a_folder_on_s3_has_one_holder(bucket):
    with exclusive(Results(bucket)), pytest.raises(UserError, match="another mesa-ray run"), exclusive(Results(bucket)):
        pass
    with exclusive(Results(bucket)) as token:
        assert Results(bucket).read(".mesa-ray/token").decode() == token
