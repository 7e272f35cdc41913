"""What runs have read of an object store, kept there in one file: each record, and the hashes of some other files.

An entry counts only while its file has the size and the time that it had. So this one may be stale, or deleted.
"""

import gzip
import hashlib
import json
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from pyarrow.fs import FileInfo

from mesa_ray.errors import UserError
from mesa_ray.store.folder import STATE, Folder

_FILE = f"{STATE}/copies.json.gz"
_BYTES_AS_TEXT = "latin-1"  # It keeps any bytes, and a damaged record may have any.


class _Copy(NamedTuple):
    size: int
    mtime_ns: int
    text: str


class Copies:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._latest_time = 0  # of any file seen, and so by the store's own clock
        self._has_news = False

    @cached_property
    def _kept(self) -> dict[str, _Copy]:
        with suppress(UserError, OSError, EOFError, zlib.error, ValueError, TypeError, AttributeError):
            stored = json.loads(gzip.decompress(self._folder.read(_FILE)))
            return {name: _Copy(*copy) for name, copy in stored.items()}
        return {}

    def contents(self, infos: Mapping[str, FileInfo]) -> dict[str, bytes]:
        """Of small files, as they were just listed."""
        texts = self._texts(infos, lambda data: data.decode(_BYTES_AS_TEXT))
        return {name: text.encode(_BYTES_AS_TEXT) for name, text in texts.items()}

    def hashes(self, infos: Mapping[str, FileInfo]) -> dict[str, str]:
        """Of files whose content is never asked for here."""
        return self._texts(infos, lambda data: hashlib.sha256(data).hexdigest())

    def note_time(self, info: FileInfo | None) -> None:
        """Of a file that was seen before any further reading."""
        self._latest_time = max(self._latest_time, (info and info.mtime_ns) or 0)

    def _texts(self, infos: Mapping[str, FileInfo], as_text: Callable[[bytes], str]) -> dict[str, str]:
        texts = {}
        for name, info in infos.items():
            self.note_time(info)
            copy = self._kept.get(name)
            if copy and (copy.size, copy.mtime_ns) == (info.size, info.mtime_ns):
                texts[name] = copy.text
        unknown = [name for name in infos if name not in texts]
        for name, text in zip(unknown, self._folder.each(lambda name: as_text(self._folder.read(name)), unknown)):
            texts[name] = text
            time = infos[name].mtime_ns
            # Times are whole seconds, so a file of the latest one could change again and keep its time.
            if time is not None and time < self._latest_time:
                self._kept[name] = _Copy(infos[name].size, time, text)
                self._has_news = True
        return texts

    def save(self) -> None:
        if self._has_news:
            self._folder.write(_FILE, gzip.compress(json.dumps(self._kept).encode(), compresslevel=1))
            self._has_news = False
