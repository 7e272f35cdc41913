"""The command in a process of its own, with the Ray that it starts."""

import ipaddress
import os
import re
import shutil
import signal
import subprocess

import psutil
import pytest
from kills import table_hashes
from support import MESA_RAY, TINY_DEFAULTS

from mesa_ray.distributed.connection import LOOPBACK

PLAIN_ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in LOOPBACK}


def test_one_cpu_and_a_long_tmpdir_give_the_same_tables_with_nothing_sent_off_the_machine(
    finished_run, study_file, tmp_path
):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    (long := tmp_path / ("t" * 150)).mkdir()
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=connect,bind,sendto",
        "-s",
        "0",
        "-o",
        tmp_path / "trace",
    ]
    command = [*trace, *MESA_RAY, "run", study_file, "--out", "out", "--cpus", "1"]
    run = subprocess.run(
        command,
        env=PLAIN_ENVIRONMENT | {"TMPDIR": str(long)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert run.returncode == 0, run.stderr
    assert re.search(r"Ray dashboard: http://127\.0\.0\.1:\d+", run.stdout)
    assert table_hashes(tmp_path / "out") == table_hashes(finished_run)

    calls = re.findall(
        r'(\w+)\(.*?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text()
    )
    # Binding port 0 of every address, without listening, is how Ray finds a free port.
    addresses = {
        ipaddress.ip_address(a.removeprefix("::ffff:")) for call, port, a in calls if (call, port) != ("bind", "0")
    }
    assert addresses and all(address.is_loopback for address in addresses), addresses


def test_ctrl_c_stops_everything_and_meanwhile_the_folder_is_held(tmp_path, refused):
    (study := tmp_path / "long.yaml").write_text(
        "seeds: 2\ncompile: false\ngrids: [{lambda: [0.1, 0.9], updates: 10000}]\ncheckpoint_seconds: 0"
    )
    command = [*MESA_RAY, "run", study, "--out", tmp_path / "out"]
    run = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)
    try:
        assert any(line.startswith("Training: ") for line in run.stdout)
        family = psutil.Process(run.pid).children(recursive=True)
        titles = {" ".join(process.cmdline()).strip() for process in family for _ in range(20)}
        assert any(title.startswith("ray::l_mixed_lambda_0_") for title in titles)  # as the dashboard lists it
        listeners = [
            c.laddr.ip for process in family for c in process.net_connections() if c.status == psutil.CONN_LISTEN
        ]
        assert listeners and all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listeners)
        assert "another mesa-ray run is using this folder" in refused(*command[3:])
        os.killpg(run.pid, signal.SIGINT)  # as a terminal does
        _, said = run.communicate(timeout=60)
    finally:
        run.kill()
    assert (
        run.returncode == 130
        and said.strip() == "mesa-ray: stopped. What finished is kept; run the same command to resume."
    )
    assert [process for process in psutil.wait_procs(family, 30)[1] if process.status() != psutil.STATUS_ZOMBIE] == []
    assert list((tmp_path / "out/.mesa-ray/checkpoints").glob("*.pt"))


def test_without_a_compiler_it_finishes_after_one_line(tmp_path):
    (study := tmp_path / "s.yaml").write_text(
        f"seeds: 1\ncompile: true\n{TINY_DEFAULTS}grids: [{{lambda: [0.1, 0.5, 0.9]}}]"
    )
    environment = os.environ | {
        "CXX": str(tmp_path / "no-compiler"),
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache"),
    }
    command = [*MESA_RAY, "run", study, "--out", tmp_path / "out", "--stages", "train"]
    said = subprocess.check_output(command, env=environment, text=True, timeout=600)
    assert (
        len(re.findall("Training runs uncompiled.*compiler", said)) == 1
        and len(list(tmp_path.rglob("checkpoints/*.pt"))) == 3
    )


def test_a_disk_that_fills_during_training_is_one_line_and_the_run_resumes(tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace, for a small disk of its own")
    (tmp_path / "s.yaml").write_text("seeds: 2\ngrids: [{lambda: [0.1, 0.9], updates: 40}]")
    script = """
        mkdir disk && mount -t tmpfs -o size=20m none disk
        (until ls disk/out/tensorboard/* >/dev/null 2>&1; do sleep 0.1; done; cat /dev/zero >disk/filler 2>/dev/null) &
        "$@" 2>failure && exit 9
        rm disk/filler && "$@" && ls disk/out/*/checkpoints >checkpoints
    """
    command = [
        "unshare",
        "--mount",
        "bash",
        "-c",
        script,
        "bash",
        *MESA_RAY,
        "run",
        "s.yaml",
        "--out",
        "disk/out",
        "--stages",
        "train",
    ]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=300)
    (line,) = (tmp_path / "failure").read_text().splitlines()
    assert "No space left on device" in line and len((tmp_path / "checkpoints").read_text().split()) == 4
