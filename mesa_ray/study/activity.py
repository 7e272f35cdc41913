"""What a run is doing now, in a file that `mesa-ray status` reads. It holds nothing that a run depends on."""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field

import psutil

from mesa_ray.errors import UserError
from mesa_ray.store.folder import STATE, Folder

_FILE = f"{STATE}/activity.json"
_RENEW_SECONDS = 3.0
_SILENT_SECONDS = 120.0  # after which a run on another machine counts as gone


def policy_name(cell_name: str, seed: int) -> str:
    return f"{cell_name} seed {seed}"


@dataclass
class Activity:
    doing: str = "Starting"
    share_done: float | None = None
    training: dict[str, list[int]] = field(default_factory=dict)  # by `policy_name`: the updates done, and all of them
    crashed: dict[str, str] = field(default_factory=dict)  # likewise: why its trial gave no policy
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)
    written_at: float = 0.0
    has_ended: bool = False

    @property
    def is_running(self) -> bool:
        if self.has_ended or time.time() - self.written_at > _SILENT_SECONDS:
            return False
        if self.host != socket.gethostname():
            return True
        try:
            return psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    def begin(self, doing: str) -> None:
        self.doing = doing
        self.share_done = None


def read_activity(folder: Folder) -> Activity | None:
    try:
        return Activity(**json.loads(folder.read_changing(_FILE)))
    except (UserError, ValueError, TypeError):
        return None


@contextmanager
def announced(folder: Folder) -> Iterator[Activity]:
    """Keeps writing the activity. It is left behind only by a kill, or to tell of trials that crashed."""
    activity = Activity()

    def write() -> None:
        activity.written_at = time.time()
        # Another thread may be changing it. The next write then has all.
        with suppress(UserError, RuntimeError):
            folder.write(_FILE, json.dumps(asdict(activity)).encode())

    def keep_writing() -> None:
        while not ended.wait(_RENEW_SECONDS):
            write()

    write()
    ended = threading.Event()
    writer = threading.Thread(target=keep_writing, daemon=True)
    writer.start()
    try:
        yield activity
    finally:
        ended.set()
        writer.join()
        activity.has_ended = True
        if activity.crashed:
            write()
        else:
            with suppress(UserError):
                folder.remove(_FILE)
