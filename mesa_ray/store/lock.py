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
from dataclasses import asdict, dataclass

import filelock
import psutil

from mesa_ray.errors import UserError
from mesa_ray.store.folder import STATE, Folder
from mesa_ray.store.results import fingerprint

TOKEN = f"{STATE}/token"
_RENEW_SECONDS = 5.0
_EXPIRY_SECONDS = 20.0
_RECHECK_SECONDS = 0.5
_SETTLE_SECONDS = 2 * _RECHECK_SECONDS


@contextmanager
def exclusive(folder: Folder, key: str | None = None) -> Iterator[str]:
    """Holds the folder, and gives a token by which a worker can tell that it sees the same one.

    With a record's key it holds only that work, which must then be done in this process.
    """
    token = uuid.uuid4().hex
    place = STATE if key is None else f"{STATE}/locks/{fingerprint(key)}"
    with ExitStack() as held:
        has_file_lock = folder.local_path and held.enter_context(_file_lock(folder, f"{place}/lock"))
        if not has_file_lock:
            held.enter_context(_lease(folder, f"{place}/lease.json", token))
        if key is None:
            folder.remove_tree(f"{STATE}/drafts")
            folder.write(TOKEN, token.encode())
        yield token


def check_shared(folder: Folder, token: str) -> None:
    folder.check_still_held()
    if not folder.exists(TOKEN) or folder.read(TOKEN) != token.encode():
        raise UserError(
            f"--out {folder.location}: the worker on {socket.gethostname()} does not see this folder; "
            "allowed: a path that every node shares, or a URI such as s3://bucket/folder"
        )


def _in_use(folder: Folder) -> UserError:
    return UserError(
        f"{folder.location}: another mesa-ray run is using this folder; wait for it or choose another --out"
    )


@contextmanager
def _file_lock(folder: Folder, name: str) -> Iterator[bool]:
    """The system releases it when its process dies. Gives False where, as on some shared disks, there are no locks."""
    lock = filelock.FileLock(f"{folder.root}/{name}", blocking=False)
    try:
        os.makedirs(os.path.dirname(lock.lock_file), exist_ok=True)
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


@dataclass(frozen=True)
class _Lease:
    """With its defaults, one that is cut off."""

    token: str = ""
    host: str = ""
    pid: int = 0
    time: float = 0.0


def _read_lease(folder: Folder, name: str) -> _Lease | None:
    try:
        return _Lease(**json.loads(folder.read_changing(name)))
    except UserError:
        if folder.exists(name):
            raise
        return None  # Its holder may have ended during the read, so this is not asked first.
    except (ValueError, TypeError):
        return _Lease()


def _holder(folder: Folder, name: str) -> str:
    return (_read_lease(folder, name) or _Lease()).token


@dataclass
class _Fence:
    """Stops every write of a run whose lease has lapsed, on its workers too."""

    lease_file: str
    token: str
    checked_at: float = 0.0  # by the wall clock, which goes on while a machine sleeps

    def __call__(self, folder: Folder) -> None:
        now = time.time()
        if abs(now - self.checked_at) < _RECHECK_SECONDS:
            return
        if _holder(folder, self.lease_file) != self.token:
            raise UserError(
                f"{folder.location}: another mesa-ray run took this folder over while this one was silent, so this "
                "one stops; what finished is kept"
            )
        self.checked_at = now


@contextmanager
def _lease(folder: Folder, name: str, token: str) -> Iterator[None]:
    """Object stores have no locks, so the holder keeps rewriting a lease. One that stops changing has lapsed."""

    def renew() -> None:
        lease = _Lease(token, socket.gethostname(), os.getpid(), time.time())
        folder.write(name, json.dumps(asdict(lease)).encode())

    def keep_renewing() -> None:
        while not released.wait(_RENEW_SECONDS):
            with suppress(UserError):
                renew()

    if _is_held(folder, name):
        raise _in_use(folder)
    renew()
    # Of two runs that start together, the one that wrote last goes on. And an earlier holder notices in this time.
    time.sleep(_SETTLE_SECONDS)
    if _holder(folder, name) != token:
        raise _in_use(folder)
    folder.fence = _Fence(name, token)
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
            if _holder(folder, name) == token:
                folder.remove(name)


def _is_held(folder: Folder, name: str) -> bool:
    seen = _read_lease(folder, name)
    if seen is None:
        return False
    if seen.host == socket.gethostname() and not psutil.pid_exists(seen.pid):
        return False
    deadline = time.monotonic() + _EXPIRY_SECONDS
    while time.monotonic() < deadline:  # Watching for a change needs no agreement between clocks.
        time.sleep(_RECHECK_SECONDS)
        if (now := _read_lease(folder, name)) != seen:
            return now is not None
    return False
