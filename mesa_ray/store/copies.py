"""One file with copies of an object store's records, so that a run need not ask for each of them.

A copy counts only while its record has the size and the time that it had. So the file may be stale, or deleted.
"""

import gzip
import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from pyarrow.fs import FileInfo

from mesa_ray.errors import UserError
from mesa_ray.store.folder import STATE, Folder

_FILE = f"{STATE}/record-copies.json.gz"
_BYTES_AS_TEXT = "latin-1"  # It keeps any bytes, and a damaged record may have any.
_NEW_COPIES_WORTH_SAVING = 32


class _Copy(NamedTuple):
    size: int
    mtime_ns: int
    text: str


class Copies:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._latest_time = 0  # of any file seen, and so by the store's own clock
        self._unsaved = 0

    @cached_property
    def _kept(self) -> dict[str, _Copy]:
        with suppress(UserError, OSError, EOFError, zlib.error, ValueError, TypeError, AttributeError):
            stored = json.loads(gzip.decompress(self._folder.read(_FILE)))
            return {name: _Copy(*copy) for name, copy in stored.items()}
        return {}

    def read(self, infos: Mapping[str, FileInfo]) -> dict[str, bytes]:
        """The content of these files, as they were just listed."""
        self._latest_time = max([self._latest_time, *(info.mtime_ns or 0 for info in infos.values())])
        contents = {}
        for name, info in infos.items():
            copy = self._kept.get(name)
            if copy and (copy.size, copy.mtime_ns) == (info.size, info.mtime_ns):
                contents[name] = copy.text.encode(_BYTES_AS_TEXT)
        uncopied = [name for name in infos if name not in contents]
        for name, data in zip(uncopied, self._folder.each(self._folder.read, uncopied)):
            contents[name] = data
            self._keep(name, infos[name], data)
        return contents

    def _keep(self, name: str, info: FileInfo, data: bytes) -> None:
        # Times are whole seconds, so a file of the latest one could change again and keep its time.
        is_settled = info.mtime_ns is not None and info.mtime_ns < self._latest_time
        if is_settled and len(data) == info.size:
            self._kept[name] = _Copy(info.size, info.mtime_ns, data.decode(_BYTES_AS_TEXT))
            self._unsaved += 1

    def save(self) -> None:
        if self._unsaved >= _NEW_COPIES_WORTH_SAVING:
            self._folder.write(_FILE, gzip.compress(json.dumps(self._kept).encode(), compresslevel=1))
            self._unsaved = 0
