"""Starting a private Ray that stays on loopback, or joining a cluster."""

import logging
import os
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

import mesa_ray
from mesa_ray.errors import UserError

if TYPE_CHECKING:
    from mesa_ray.distributed.resources import Cluster

# Without these Ray asks a public DNS address for its own IP, and cloud metadata services what it runs on.
LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
}
_HOME_VARIABLES = ("HOME", "USERPROFILE")
_LONGEST_TEMP_PATH = 30  # Ray adds about 70 characters, and a socket's path may have 103 on macOS.


def under_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def local_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


@contextmanager
def environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def private_settings() -> Iterator[dict[str, str]]:
    """The environment for Ray's own processes on a machine that should talk to no other."""
    token = Path(os.environ.get("RAY_AUTH_TOKEN_PATH", Path.home() / ".ray" / "auth_token"))
    with tempfile.TemporaryDirectory(prefix="mesa-ray-") as home:
        # With this file in its home, Ray takes itself for a launched cluster and probes no metadata service.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        settings = LOOPBACK | dict.fromkeys(_HOME_VARIABLES, home)
        settings |= {"RAY_AUTH_TOKEN_PATH": str(token), "PYTHONUSERBASE": site.getuserbase()}
        if (
            os.name == "posix"
            and max(len(tempfile.gettempdir()), len(os.environ.get("RAY_TMPDIR", ""))) > _LONGEST_TEMP_PATH
        ):
            settings |= {"RAY_TMPDIR": "/tmp", "TMPDIR": "/tmp"}
        yield settings


@contextmanager
def connect(address: str | None = None, cpus: int | None = None, dashboard: bool = False) -> Iterator["Cluster"]:
    """Uses the Ray that this process already has, else the cluster at the address, else a private one."""
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    stays_here = address == "local" or address.startswith(("127.", "localhost:"))
    with environment(LOOPBACK if stays_here else {}):
        import ray

        from mesa_ray.distributed.resources import Cluster

        if ray.is_initialized():
            yield Cluster(can_grow=address != "local")
            return
        try:
            if address == "local":
                with private_settings() as settings:
                    yield Cluster(can_grow=False, dashboard=_start(settings, cpus, dashboard))
            else:
                yield Cluster(can_grow=True, dashboard=_join(address))
        finally:
            ray.shutdown()


def _start(settings: dict[str, str], cpus: int | None, dashboard: bool) -> str | None:
    import ray
    import torch
    from ray._private import ray_constants, utils
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

    ray_constants.ENABLE_RAY_CLUSTER = False  # in case Ray was imported before LOOPBACK was set
    ensure_token_if_auth_enabled()  # while the home is still the user's, where the dashboard's login looks for it
    real_home = dict.fromkeys(_HOME_VARIABLES, str(Path.home()))
    with environment(settings):
        context = ray.init(
            address="local",
            num_cpus=cpus or min(local_cores(), max(int(utils.get_num_cpus()), 1)),
            num_gpus=torch.cuda.device_count(),  # Ray would count an Apple GPU, which has no CUDA.
            include_dashboard=dashboard,
            dashboard_host="127.0.0.1",
            object_store_memory=2**28,  # Results go through the results folder, not through Ray.
            runtime_env={"env_vars": real_home},
            logging_level=logging.ERROR,
            log_to_driver=False,
        )
    return context.dashboard_url or None


def _join(address: str) -> str | None:
    import ray

    if "://" in address:
        raise UserError(
            f"--address is {address}; allowed: auto, or the head's host:port. From afar, use `ray job submit`"
        )
    if under_job():  # Nodes that share a machine replace this folder under us when they fetch their own copy.
        os.chdir(tempfile.gettempdir())
    # A job brings its own working folder. Otherwise the workers may not have this package.
    runtime_env = (
        None if under_job() else {"py_modules": [str(Path(mesa_ray.__file__).parent)], "excludes": ["__pycache__"]}
    )
    try:
        context = ray.init(address, runtime_env=runtime_env, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise UserError(f"--address {address}: cannot join that Ray cluster ({str(error).splitlines()[0]})") from None
    return context.dashboard_url or None
