"""One run at a time in a results folder."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import filelock
import psutil

from mesa_ray.errors import UserError
from mesa_ray.store.folder import STATE, Folder

_LEASE = f"{STATE}/lease.json"
_RENEW_SECONDS = 5
_EXPIRY_SECONDS = 20


@contextmanager
def exclusive(folder: Folder) -> Iterator[str]:
    """Holds the folder, and gives a token by which a worker can tell that it sees the same one."""
    token = uuid.uuid4().hex
    with _file_lock(folder) if folder.local_path else _lease(folder, token):
        folder.remove_tree(f"{STATE}/drafts")
        folder.write(f"{STATE}/token", token.encode())
        yield token


def check_shared(folder: Folder, token: str) -> None:
    if not folder.exists(f"{STATE}/token") or folder.read(f"{STATE}/token").decode() != token:
        raise UserError(
            f"--out {folder.location}: the worker on {socket.gethostname()} does not see this folder; "
            "allowed: a path that every node shares, or a URI such as s3://bucket/folder"
        )


def _in_use(folder: Folder) -> UserError:
    return UserError(
        f"{folder.location}: another mesa-ray run is using this folder; wait for it or choose another --out"
    )


@contextmanager
def _file_lock(folder: Folder) -> Iterator[None]:
    """The system releases it when its process dies."""
    lock = filelock.FileLock(f"{folder.root}/{STATE}/lock", blocking=False)
    try:
        os.makedirs(f"{folder.root}/{STATE}", exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise _in_use(folder) from None
    except OSError as error:
        raise UserError(f"{folder.location}: cannot be written ({error.strerror})") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _lease(folder: Folder, token: str) -> Iterator[None]:
    """Object stores have no locks, so the holder keeps rewriting a lease. One that stops changing has lapsed."""

    def renew() -> None:
        lease = {"token": token, "host": socket.gethostname(), "pid": os.getpid(), "time": time.time()}
        folder.write(_LEASE, json.dumps(lease).encode())

    def keep_renewing() -> None:
        while not released.wait(_RENEW_SECONDS):
            with suppress(UserError):
                renew()

    if folder.exists(_LEASE) and _is_held(folder):
        raise _in_use(folder)
    renew()
    time.sleep(1)  # Of two runs that start together, the one that wrote last goes on.
    if json.loads(folder.read(_LEASE))["token"] != token:
        raise _in_use(folder)
    released = threading.Event()
    (renewer := threading.Thread(target=keep_renewing, daemon=True)).start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        folder.remove(_LEASE)


def _is_held(folder: Folder) -> bool:
    lease = json.loads(seen := folder.read(_LEASE))
    if lease["host"] == socket.gethostname() and not psutil.pid_exists(lease["pid"]):
        return False
    for _ in range(_EXPIRY_SECONDS):  # Watching for a change needs no agreement between clocks.
        time.sleep(1)
        if not folder.exists(_LEASE):
            return False
        if folder.read(_LEASE) != seen:
            return True
    return False
