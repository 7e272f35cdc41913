"""Reaching Ray: the one that this process already has, a cluster at an address, or a private one."""

import logging
import os
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import mesa_ray
from mesa_ray.distributed.private import LOOPBACK, foreign_settings, private_ray
from mesa_ray.distributed.process_state import callers_state_kept, hands_off
from mesa_ray.environment import environment
from mesa_ray.errors import UserError, first_line
from mesa_ray.output import say

if TYPE_CHECKING:
    from mesa_ray.distributed.resources import Cluster

LOCAL = "local"
_ANSWER_SECONDS = 10  # Ray itself would try a dead address for a quarter of an hour.


def under_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def wanted_address(address: str | None) -> str:
    return address or os.environ.get("RAY_ADDRESS", "").strip() or LOCAL


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def stays_on_this_machine(address: str | None) -> bool:
    if _is_connected():
        from ray._private.worker import global_worker

        return bool(global_worker.node and global_worker.node.is_head())  # This process started it.
    return wanted_address(address) == LOCAL


def _without_proxy(address: str) -> dict[str, str]:
    """Ray's processes talk to each other over HTTP and gRPC, and both obey the proxy variables."""
    hosts = ["127.0.0.1", "localhost", "::1", address.rpartition(":")[0]]
    listed = [os.environ.get(name, "") for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy")]
    value = "*" if "*" in listed else ",".join(dict.fromkeys(filter(None, [*listed, *hosts])))
    return dict.fromkeys(("no_proxy", "NO_PROXY", "no_grpc_proxy"), value)


@contextmanager
def connect(
    address: str | None = None, cpus: int | None = None, dashboard: bool = False, gpus: int = 0
) -> Iterator["Cluster"]:
    """`cpus`, `dashboard` and `gpus` are for a private Ray."""
    with callers_state_kept(), ExitStack() as stack:
        if _is_connected():
            yield _existing(address, cpus)
            return
        target = wanted_address(address)
        if target == LOCAL:
            stack.enter_context(environment(foreign_settings()))
        if target == LOCAL or target.startswith(("127.", "localhost:")):
            stack.enter_context(environment(LOOPBACK))
        stack.enter_context(environment(_without_proxy(target)))
        with hands_off():
            import ray

            from mesa_ray.distributed.resources import Cluster

            if target == LOCAL:
                cluster = Cluster(can_grow=False, dashboard=stack.enter_context(private_ray(cpus, gpus, dashboard)))
                stack.callback(ray.shutdown)
                if dashboard and not cluster.dashboard:
                    say("Ray's dashboard did not start. The run goes on without it.")
            else:
                stack.callback(ray.shutdown)
                cluster = Cluster(can_grow=True, dashboard=_join(address))
        yield cluster


def _existing(address: str | None, cpus: int | None) -> "Cluster":
    import ray

    from mesa_ray.distributed.resources import Cluster

    is_own = stays_on_this_machine(None)
    in_use = ray.get_runtime_context().gcs_address
    remedy = "leave it out, or call ray.shutdown() first"
    if address not in (None, "auto", in_use) and not (address == LOCAL and is_own):
        raise UserError(f"address is {address}, but this process is already connected to the Ray at {in_use}; {remedy}")
    if cpus not in (None, ray.cluster_resources().get("CPU")):
        raise UserError(f"cpus is {cpus}, but this process is already connected to a Ray with another number; {remedy}")
    return Cluster(can_grow=not is_own, outlives_the_run=True)


def _check_answers(address: str) -> None:
    """Raises unless something there speaks HTTP/2, as Ray's head does: such a server sends its settings first."""
    host, _, port = address.rpartition(":")
    deadline = time.monotonic() + _ANSWER_SECONDS
    while True:
        try:
            with socket.create_connection((host.strip("[]"), int(port)), _ANSWER_SECONDS) as connection:
                connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
                if os.environ.get("RAY_USE_TLS") != "1" and connection.recv(4)[3:] != b"\x04":
                    raise ValueError("what answers there is no Ray head, whose port is usually 6379")
            return
        except ConnectionRefusedError:  # It may be starting.
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def _refusal(given: str | None, problem: str) -> UserError:
    source = "--address" if given else "RAY_ADDRESS"
    remedy = "leave it out" if given else "unset it or add --address local"
    return UserError(f"{source} is {wanted_address(given)}{problem}; for a run on this machine, {remedy}")


def check_address(given: str | None) -> None:
    if "://" in wanted_address(given) and not _is_connected():
        raise _refusal(given, "; allowed: auto, or the head's host:port. From afar, use `ray job submit`")


def _join(given: str | None) -> str | None:
    import ray
    from ray._private.services import canonicalize_bootstrap_address

    address = wanted_address(given)
    if under_job():  # Nodes that share a machine replace this folder under us when they fetch their own copy.
        os.chdir(tempfile.gettempdir())
    # A job brings its own working folder. Otherwise the workers may not have this package.
    package = {"py_modules": [str(Path(mesa_ray.__file__).parent)], "excludes": ["__pycache__"]}
    try:
        _check_answers(canonicalize_bootstrap_address(address) or address)
        context = ray.init(
            address, runtime_env=None if under_job() else package, logging_level=logging.ERROR, log_to_driver=False
        )
    except (OSError, ValueError, OverflowError, RuntimeError, ray.exceptions.AuthenticationError) as error:
        raise _refusal(given, f": cannot join that Ray cluster ({first_line(error)})") from None
    if not context.dashboard_url:
        return None
    return f"http://{context.dashboard_url} (it asks for the token that `ray get-auth-token` prints)"
