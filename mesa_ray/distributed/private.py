"""Starting a Ray of our own, which stays on loopback and takes no notice of what is set for other clusters."""

import gc
import logging
import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from mesa_ray.distributed.process_state import replaced
from mesa_ray.environment import OBJECTS_BETWEEN_COLLECTIONS, arithmetic_settings, environment, hiding
from mesa_ray.errors import UserError, first_line
from mesa_ray.output import say

# Without these Ray asks a public DNS address for its own IP, and cloud metadata services what it runs on.
LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
}
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_HOME_VARIABLES = ("HOME", "USERPROFILE")
_LONGEST_TEMP_PATH = 30  # Ray adds about 70 characters, and a socket's path may have 103 on macOS.
_ATTEMPTS = 3


def local_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


def foreign_settings() -> dict[str, None]:
    """Hides what is set for other clusters. Ray's tuning, in lower case, and where its files go stay the user's."""
    found = hiding(("RAY_", "TUNE_", "PYTHONWARNINGS"), but=("RAY_TMPDIR", "RAY_AUTH_TOKEN"))
    return {name: None for name in found if name.isupper()} | arithmetic_settings()


def _token_path() -> Path:
    return Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")


@contextmanager
def private_settings() -> Iterator[dict[str, str]]:
    """The environment for Ray's own processes on a machine that should talk to no other."""
    with tempfile.TemporaryDirectory(prefix="mesa-ray-") as home:
        # With this file in its home, Ray takes itself for a launched cluster and probes no metadata service.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        settings = LOOPBACK | _ONE_THREAD | dict.fromkeys(_HOME_VARIABLES, home)
        settings |= {"RAY_AUTH_TOKEN_PATH": str(_token_path()), "PYTHONUSERBASE": site.getuserbase()}
        longest = max(len(tempfile.gettempdir()), len(os.environ.get("RAY_TMPDIR", "")))
        if os.name == "posix" and longest > _LONGEST_TEMP_PATH:
            settings |= {"RAY_TMPDIR": "/tmp", "TMPDIR": "/tmp"}
        logs = Path(settings.get("RAY_TMPDIR") or os.environ.get("RAY_TMPDIR") or tempfile.gettempdir(), "ray")
        if not os.access(logs if logs.exists() else logs.parent, os.W_OK):  # On a shared machine it is often another's.
            settings["RAY_TMPDIR"] = tempfile.mkdtemp(dir="/tmp" if os.name == "posix" else None)
        yield settings


def _usable_token(settings: dict[str, str]) -> str:
    """The user's token, where the dashboard's login looks for it; or one for this run if the home cannot hold it."""
    own = _token_path()
    with suppress(OSError):
        if not own.exists():
            own.parent.mkdir(parents=True, exist_ok=True)
            _write_token(own)
        if own.read_text().strip():
            return str(own)
    spare = Path(settings["HOME"], "auth_token")
    _write_token(spare)
    return str(spare)


def _write_token(path: Path) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(os.urandom(32).hex())


def _end_processes_since(earlier: list[psutil.Process]) -> None:
    """Ray leaves those of a start that failed or was interrupted."""
    for process in set(psutil.Process().children(recursive=True)) - set(earlier):
        with suppress(psutil.Error):
            if any("ray" in part for part in process.cmdline()[:3]):
                process.kill()


@contextmanager
def _only_needed_processes(dashboard: bool) -> Iterator[None]:
    """While Ray starts. Each of the others costs half a second, and `ray.init` has no way to leave them out."""
    from ray._private.node import Node

    for_the_dashboard = ("start_api_server", "start_monitor", "start_log_monitor")
    # A worker that is started in advance lacks our `runtime_env`, and so is never used.
    with environment({"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}), ExitStack() as undo:
        for name in () if dashboard else for_the_dashboard:
            undo.enter_context(replaced(Node, name, lambda *_, **__: None))
        yield


@contextmanager
def private_ray(cpus: int | None, gpus: int, dashboard: bool) -> Iterator[str | None]:
    """Gives how to reach the dashboard, if it was wanted and came up. The caller shuts Ray down."""
    import ray
    from ray._private import ray_constants, utils

    ray_constants.ENABLE_RAY_CLUSTER = False  # in case Ray was imported before LOOPBACK was set
    real_home = dict.fromkeys(_HOME_VARIABLES, str(Path.home()))
    with private_settings() as settings:
        token = settings["RAY_AUTH_TOKEN_PATH"] = _usable_token(settings)
        for attempt in range(1, _ATTEMPTS + 1):
            earlier = psutil.Process().children(recursive=True)
            with_dashboard = dashboard and attempt == 1  # A second try spares itself the load.
            try:
                with environment(settings), _only_needed_processes(with_dashboard):
                    context = ray.init(
                        address="local",
                        num_cpus=cpus or min(local_cores(), max(int(utils.get_num_cpus()), 1)),
                        num_gpus=gpus,
                        # None starts it, and goes on without it if it fails.
                        include_dashboard=None if with_dashboard else False,
                        dashboard_host="127.0.0.1",
                        object_store_memory=2**28,  # Results go through the results folder, not through Ray.
                        runtime_env={
                            "env_vars": real_home,
                            "worker_process_setup_hook": lambda: gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS),
                        },
                        logging_level=logging.CRITICAL,
                        log_to_driver=False,
                    )
                break
            except BaseException as error:  # A slow start raises a plain Exception.
                ray.shutdown()
                _end_processes_since(earlier)
                if not isinstance(error, Exception):
                    raise
                if attempt == _ATTEMPTS:
                    raise UserError(f"Ray did not start in {_ATTEMPTS} tries: {first_line(error)}") from None
                say(f"Ray did not start, and is tried again: {first_line(error)}")
        with environment({"RAY_AUTH_TOKEN_PATH": token}):
            yield (
                f"http://{context.dashboard_url} (it asks for the token in {token})" if context.dashboard_url else None
            )
