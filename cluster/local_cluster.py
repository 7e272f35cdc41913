"""A Ray head and workers on this machine, on loopback only, to try `ray job submit`. Ctrl-C ends them."""

import argparse
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from mesa_ray.distributed.private import LOOPBACK, private_settings

RAY = [sys.executable, "-m", "ray.scripts.scripts"]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class LocalCluster:
    def __init__(self, settings: dict[str, str], dashboard_port: int) -> None:
        # A job's `python` must be this one.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self._environment = os.environ | settings | {"PATH": path}
        self.address = f"127.0.0.1:{free_port()}"
        self.dashboard = f"http://127.0.0.1:{dashboard_port}"
        self.nodes: list[subprocess.Popen] = []

    def start_node(self, *command: str) -> subprocess.Popen:
        with tempfile.TemporaryDirectory() as folder, open(log := Path(folder, "log"), "w") as output:
            node = subprocess.Popen(
                command, env=self._environment | {"PYTHONUNBUFFERED": "1"}, stdout=output, stderr=output
            )
            self.nodes.append(node)
            while "Ray runtime started" not in log.read_text():
                if node.poll() is not None:
                    raise RuntimeError(f"a Ray node did not start:\n{log.read_text()}")
                time.sleep(0.1)
        return node

    def add_worker(self, cpus: int = 1, gpus: int = 0) -> subprocess.Popen:
        return self.start_node(
            sys.executable, str(Path(__file__).with_name("local_worker.py")), self.address, str(cpus), str(gpus)
        )

    def end_node(self, node: subprocess.Popen, gently: bool = True) -> None:
        """Ends this node's own processes. `ray stop` would end every Ray on the machine."""
        self.nodes.remove(node)
        family = psutil.Process(node.pid).children(recursive=True) if node.poll() is None else []
        if gently:
            node.terminate()
            with suppress(subprocess.TimeoutExpired):
                node.wait(10)
        node.kill()
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        node.wait()


@contextmanager
def local_cluster(workers: int = 1, cpus: int = 1, dashboard_port: int = 8265) -> Iterator[LocalCluster]:
    """The head takes no work, as on a real cluster."""
    subprocess.run([*RAY, "get-auth-token", "--generate"], env=os.environ | LOOPBACK, check=True, capture_output=True)
    with private_settings() as settings:
        cluster = LocalCluster(settings, dashboard_port)
        try:
            ports = [f"--port={cluster.address.partition(':')[2]}", f"--dashboard-port={dashboard_port}"]
            ports += f"--dashboard-agent-listen-port={free_port()}", "--min-worker-port=0", "--max-worker-port=0"
            resources = "--num-cpus=0", "--num-gpus=0", "--object-store-memory=200000000"
            cluster.start_node(*RAY, "start", "--head", "--block", "--dashboard-host=127.0.0.1", *ports, *resources)
            for _ in range(workers):
                cluster.add_worker(cpus)
            yield cluster
        finally:
            for node in reversed(cluster.nodes.copy()):
                cluster.end_node(node)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--cpus", type=int, default=os.cpu_count(), help="for each worker")
    parser.add_argument("--dashboard-port", type=int, default=8265)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), local_cluster(**vars(arguments)) as cluster:
        print(
            "The cluster is up. In another terminal, from the checkout:\n\n  ray job submit --address "
            f"{cluster.dashboard} --runtime-env jobs/runtime-env.yaml -- python jobs/study.py smoke --out "
            f"{Path('results/job').resolve()}\n",
            flush=True,
        )
        cluster.nodes[0].wait()


if __name__ == "__main__":
    main()
