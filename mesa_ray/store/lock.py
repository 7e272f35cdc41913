"""One run at a time in a results folder."""

import errno
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import filelock
import psutil

from mesa_ray.errors import UserError
from mesa_ray.store.folder import STATE, Folder

_LEASE = f"{STATE}/lease.json"
_TOKEN = f"{STATE}/token"
_RENEW_SECONDS = 5.0
_EXPIRY_SECONDS = 20.0
_RECHECK_SECONDS = 0.5
_SETTLE_SECONDS = 2 * _RECHECK_SECONDS


@contextmanager
def exclusive(folder: Folder) -> Iterator[str]:
    """Holds the folder, and gives a token by which a worker can tell that it sees the same one."""
    token = uuid.uuid4().hex
    with ExitStack() as held:
        if not (folder.local_path and held.enter_context(_file_lock(folder))):
            held.enter_context(_lease(folder, token))
        folder.remove_tree(f"{STATE}/drafts")
        folder.write(_TOKEN, token.encode())
        yield token


def check_shared(folder: Folder, token: str) -> None:
    folder.check_still_held()
    if not folder.exists(_TOKEN) or folder.read(_TOKEN) != token.encode():
        raise UserError(
            f"--out {folder.location}: the worker on {socket.gethostname()} does not see this folder; "
            "allowed: a path that every node shares, or a URI such as s3://bucket/folder"
        )


def _in_use(folder: Folder) -> UserError:
    return UserError(
        f"{folder.location}: another mesa-ray run is using this folder; wait for it or choose another --out"
    )


@contextmanager
def _file_lock(folder: Folder) -> Iterator[bool]:
    """The system releases it when its process dies. Gives False where, as on some shared disks, there are no locks."""
    lock = filelock.FileLock(f"{folder.root}/{STATE}/lock", blocking=False)
    try:
        os.makedirs(f"{folder.root}/{STATE}", exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise _in_use(folder) from None
    except NotImplementedError:
        pass
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise UserError(f"{folder.location}: cannot be written ({error.strerror})") from None
    try:
        yield lock.is_locked
    finally:
        lock.release()


def _read_lease(folder: Folder) -> dict[str, Any] | None:
    """Empty if it is there but cut off."""
    if not folder.exists(_LEASE):
        return None
    try:
        return json.loads(folder.read(_LEASE))
    except ValueError:
        return {}


def _holder(folder: Folder) -> str | None:
    return (_read_lease(folder) or {}).get("token")


@dataclass
class _Fence:
    """Stops every write of a run whose lease has lapsed, on its workers too."""

    token: str
    checked_at: float = 0.0  # by the wall clock, which goes on while a machine sleeps

    def __call__(self, folder: Folder) -> None:
        now = time.time()
        if abs(now - self.checked_at) < _RECHECK_SECONDS:
            return
        if _holder(folder) != self.token:
            raise UserError(
                f"{folder.location}: another mesa-ray run took this folder over while this one was silent, so this "
                "one stops; what finished is kept"
            )
        self.checked_at = now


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

    if _is_held(folder):
        raise _in_use(folder)
    renew()
    # Of two runs that start together, the one that wrote last goes on. And an earlier holder notices in this time.
    time.sleep(_SETTLE_SECONDS)
    if _holder(folder) != token:
        raise _in_use(folder)
    folder.fence = _Fence(token)
    released = threading.Event()
    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        folder.fence = None
        with suppress(UserError):  # A lease that cannot be removed lapses.
            if _holder(folder) == token:
                folder.remove(_LEASE)


def _is_held(folder: Folder) -> bool:
    seen = _read_lease(folder)
    if seen is None:
        return False
    if seen.get("host") == socket.gethostname() and not psutil.pid_exists(seen["pid"]):
        return False
    deadline = time.monotonic() + _EXPIRY_SECONDS
    while time.monotonic() < deadline:  # Watching for a change needs no agreement between clocks.
        time.sleep(_RECHECK_SECONDS)
        if (now := _read_lease(folder)) != seen:
            return now is not None
    return False
