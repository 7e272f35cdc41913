"""The command in a process of its own, with the Ray that it starts."""

import ipaddress
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import matplotlib
import psutil
import pytest
from kills import table_hashes
from support import MESA_RAY, TINY_DEFAULTS, contents

from mesa_ray.distributed.private import LOOPBACK

PLAIN_ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in LOOPBACK}


def test_one_cpu_and_a_cluttered_shell_give_the_same_results_with_nothing_sent_off_the_machine(
    finished_run, study_file, tmp_path, request
):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    (long := tmp_path / ("t" * 150)).mkdir()
    proxy = socket.create_server(("127.0.0.1", 0))
    request.addfinalizer(proxy.close)
    (tmp_path / "matplotlibrc").write_bytes(b"lines.linewidth: 9\nsavefig.bbox: tight\n# caf\xe9\n")
    (tmp_path / "uv").symlink_to(shutil.which("sh"))  # Ray takes a parent called `uv run` for a project to rebuild.
    (tmp_path / "run").write_text('"$@"; exit $?')
    shell = {name: value for name, value in PLAIN_ENVIRONMENT.items() if not name.lower().endswith("_proxy")}
    shell |= dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), f"http://127.0.0.1:{proxy.getsockname()[1]}")
    shell |= {
        "TMPDIR": str(long),
        "HOME": os.devnull,  # Not even root can write there.
        "MPLBACKEND": "module://not_installed.backend",
        "MPLCONFIGDIR": matplotlib.get_cachedir(),
        "NUMBA_CPU_NAME": "generic",
        "ATEN_CPU_CAPABILITY": "default",
        "MKL_CBWR": "COMPATIBLE",
        "PYTHONWARNINGS": "error",
        "RAY_RUNTIME_ENV_HOOK": "not_installed.hook",
        "RAY_OVERRIDE_RESOURCES": '{"CPU": 0}',
    }
    shell.pop("RAY_AUTH_TOKEN_PATH", None)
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
    command = [*trace, tmp_path / "uv", "run", *MESA_RAY, "run", study_file, "--out", "out", "--cpus", "1"]
    run = subprocess.run(
        command,
        env=shell,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert run.returncode == 0, run.stderr
    assert re.search(r"Ray dashboard: http://127\.0\.0\.1:\d+", run.stdout)
    assert table_hashes(tmp_path / "out") == table_hashes(finished_run)
    assert contents(tmp_path / "out/figures") == contents(finished_run / "figures")
    assert select.select([proxy], [], [], 0)[0] == []

    calls = re.findall(
        r'(\w+)\(.*?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text()
    )
    # Binding port 0 of every address, without listening, is how Ray finds a free port.
    addresses = {
        ipaddress.ip_address(a.removeprefix("::ffff:")) for call, port, a in calls if (call, port) != ("bind", "0")
    }
    assert addresses and all(address.is_loopback for address in addresses), addresses


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_stops_everything_and_meanwhile_the_folder_is_held(tmp_path, refused, stop, status):
    (study := tmp_path / "long.yaml").write_text(
        "seeds: 2\ncompile: false\ngrids: [{lambda: [0.1, 0.9], updates: 10000}]\ncheckpoint_seconds: 0"
    )
    command = [*MESA_RAY, "run", study, "--out", tmp_path / "out"]
    run = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)
    try:
        while run.poll() is None and not list(tmp_path.glob("out/.mesa-ray/checkpoints/*.pt")):
            time.sleep(0.2)
        family = psutil.Process(run.pid).children(recursive=True)
        titles = {" ".join(process.cmdline()).strip() for process in family for _ in range(20)}
        assert any(title.startswith("ray::l_mixed_lambda_0_") for title in titles)  # as the dashboard lists it
        listeners = [
            c.laddr.ip for process in family for c in process.net_connections() if c.status == psutil.CONN_LISTEN
        ]
        assert listeners and all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listeners)
        assert "another mesa-ray run is using this folder" in refused(*command[3:])
        os.killpg(run.pid, stop)  # as a terminal or a scheduler does
        _, said = run.communicate(timeout=60)
    finally:
        run.kill()
    assert (
        run.returncode == status
        and said.strip() == "mesa-ray: stopped. What finished is kept; run the same command to resume."
    )
    assert [process for process in psutil.wait_procs(family, 30)[1] if process.status() != psutil.STATUS_ZOMBIE] == []
    assert list((tmp_path / "out/.mesa-ray/checkpoints").glob("*.pt"))


CALLER = """
import logging, os, signal, sys
import ray._private.node, ray._private.services
from mesa_ray import api

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)]
    return handlers, sys.excepthook, list(logging.root.handlers), logging.root.level, dict(os.environ), os.getcwd()

start, starts = ray._private.node.Node.start_ray_processes, []

def slow_the_first_time(node):
    starts.append(node)
    if len(starts) == 1:
        raise Exception("The current node timed out during startup.")
    start(node)

ray._private.node.Node.start_ray_processes = slow_the_first_time
signal.signal(signal.SIGTERM, lambda *_: None)
sys.excepthook = lambda *problem: sys.__excepthook__(*problem)
before = state()
api.run_study("s.yaml", "out", stages="train", cpus=1)
assert state() == before, set(os.environ.items()) ^ set(before[4].items())
"""


def test_a_slow_start_is_tried_again_and_the_caller_is_left_as_it_was(tmp_path):
    (tmp_path / "s.yaml").write_text(f"seeds: 1\n{TINY_DEFAULTS}grids: [{{lambda: [0.1, 0.5]}}]")
    said = subprocess.check_output([sys.executable, "-c", CALLER], cwd=tmp_path, text=True, timeout=300)
    assert "Ray did not start, and is tried again" in said and "The run goes on without it" in said
    assert len(list(tmp_path.rglob("checkpoints/*.pt"))) == 2


@pytest.mark.parametrize("there", ["nothing", "a web server"])
def test_a_stale_ray_address_is_one_line_soon(there, request):
    server = HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler, bind_and_activate=False)
    request.addfinalizer(server.server_close)
    server.server_bind()
    if there == "a web server":
        server.server_activate()
        threading.Thread(target=server.handle_request, daemon=True).start()
    settings = os.environ | {"RAY_ADDRESS": f"127.0.0.1:{server.server_port}"}
    run = subprocess.run([*MESA_RAY, "doctor"], env=settings, capture_output=True, text=True, timeout=90)
    (line,) = run.stderr.splitlines()
    assert run.returncode == 1 and "RAY_ADDRESS is 127.0.0.1:" in line and "unset it" in line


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
    (tmp_path / "s.yaml").write_text("seeds: 2\ngrids: [{lambda: [0.1, 0.9], updates: 20}]")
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
