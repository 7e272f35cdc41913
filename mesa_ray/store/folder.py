"""A folder at a path or a URI, with writes that land whole or not at all."""

import errno
import json
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pyarrow import ArrowException
from pyarrow import fs as arrow_fs

from mesa_ray.errors import UserError
from mesa_ray.store.inputs import user_path
from mesa_ray.store.listing import Infos, Listing

STATE = ".mesa-ray"
_REQUESTS_AT_ONCE = 32


def _is_content(info: arrow_fs.FileInfo) -> bool:
    """macOS puts a `._name` beside each file that it copies to another system."""
    return info.is_file and not info.base_name.startswith(".")


def _is_json(data: bytes) -> bool:
    try:
        json.loads(data)
    except ValueError:
        return False
    return True


def _write_whole(target: Path, data: bytes, drafts: Path) -> None:
    draft = drafts / f".{uuid.uuid4().hex}"
    for folder in (target.parent, drafts):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        draft.write_bytes(data)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _with_single_uploads(uri: str) -> str:
    """Otherwise Arrow takes three requests to write a small object to S3."""
    if not uri.startswith("s3://") or "allow_delayed_open" in uri:
        return uri
    return f"{uri}{'&' if '?' in uri else '?'}allow_delayed_open=true"


class Folder:
    """Names are relative to the folder, with forward slashes. It can be sent to a worker."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        location = os.fspath(location)
        self.fence: Callable[[Folder], None] | None = None  # raises if this run may no longer change the folder
        self.listing: Listing | None = None
        if "://" in location:
            # The query may name an endpoint, and the user part a password: neither belongs in a message.
            scheme, rest = location.partition("?")[0].split("://", 1)
            self.location = f"{scheme}://{rest.rpartition('@')[2].rstrip('/')}"
            with self._explaining("", "opened"):
                self.filesystem, root = arrow_fs.FileSystem.from_uri(_with_single_uploads(location))
            self.root = root.rstrip("/")
        else:
            self.location = str(user_path(location))
            self.filesystem = arrow_fs.LocalFileSystem()
            self.root = user_path(location).resolve().as_posix()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"listing": None}  # A worker would not be told of changes.

    @property
    def local_path(self) -> Path | None:
        return Path(self.root) if isinstance(self.filesystem, arrow_fs.LocalFileSystem) else None

    def shown(self, name: str) -> str:
        """A name as the user would type it."""
        return f"{self.location}/{name}" if name else self.location

    @contextmanager
    def listed(self) -> Iterator[None]:
        """For a time in which no other process writes here. An object store is then listed, and not asked by file."""
        if self.local_path or self.listing:
            yield
            return
        self.listing = Listing(self._list, self._look_up)
        try:
            yield
        finally:
            self.listing = None

    @contextmanager
    def unlisted(self) -> Iterator[None]:
        """For a time in which workers write here."""
        was_listed = self.listing is not None
        self.listing = None
        try:
            yield
        finally:
            if was_listed:
                self.listing = Listing(self._list, self._look_up)

    def forget(self, name: str) -> None:
        """The next look at this file goes to the store itself."""
        if listing := self.listing:
            listing.forget(name)

    def each[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Calls a function that reads or writes here for each item: side by side, if most of that is waiting."""
        if self.local_path or len(items) < 2:
            return [function(item) for item in items]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            return list(threads.map(function, items))

    def stat(self, names: Sequence[str]) -> list[arrow_fs.FileInfo | None]:
        found = self.listing.find(names) if self.listing else self._look_up(names)
        return [found.get(name) for name in names]

    def _look_up(self, names: Sequence[str]) -> Infos:
        with self._explaining("", "read"):
            infos = self.each(self.filesystem.get_file_info, [self._path(name) for name in names])
        return {name: info for name, info in zip(names, infos) if info.type != arrow_fs.FileType.NotFound}

    def exists(self, name: str) -> bool:
        return self.stat([name])[0] is not None

    def is_vacant(self, name: str) -> bool:
        """Absent or empty: either way there is nothing to lose by writing it."""
        info = self.stat([name])[0]
        return info is None or info.size == 0

    def check_still_held(self) -> None:
        if self.fence:
            self.fence(self)

    def files(self, under: str) -> Infos:
        """In order of name."""
        found = self.listing.under(under) if self.listing else self._list(under)
        return {name: found[name] for name in sorted(found) if _is_content(found[name])}

    def names(self, under: str) -> list[str]:
        return list(self.files(under))

    def _list(self, under: str) -> Infos:
        selector = arrow_fs.FileSelector(self._path(under), allow_not_found=True, recursive=True)
        with self._explaining(under, "read"):
            infos = self.filesystem.get_file_info(selector)
        return {info.path.removeprefix(f"{self.root}/"): info for info in infos}

    def read(self, name: str) -> bytes:
        with self._explaining(name, "read"), self.filesystem.open_input_file(self._path(name)) as file:
            return file.read()

    def read_changing(self, name: str) -> bytes:
        """A JSON file that another process may be rewriting.

        Arrow asks for an object's size and then for that many bytes, so one that grows in between comes cut off.
        """
        data = self.read(name)
        while not (self.local_path or _is_json(data)):
            again = self.read(name)
            if again == data:  # It is stored so.
                break
            data = again
        return data

    def write(self, name: str, data: bytes) -> None:
        self.check_still_held()
        self.forget(name)
        with self._explaining(name, "written"):
            if self.local_path is None:
                # Arrow commits an object when its stream closes, whole or not. No signal interrupts another thread.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(self._upload, name, data).result()
                return
            target = self.local_path / name
            try:
                _write_whole(target, data, self.local_path / STATE / "drafts")  # where a kill leaves no litter
            except OSError as error:
                if error.errno not in (errno.EXDEV, errno.ENOSPC):
                    raise
                _write_whole(target, data, target.parent)  # This part of the folder may be on another disk.

    def _upload(self, name: str, data: bytes) -> None:
        with self.filesystem.open_output_stream(self._path(name), compression=None) as file:
            file.write(data)

    def check_writable(self) -> None:
        """So that long work does not find out at its end."""
        self.write(name := f"{STATE}/drafts/{uuid.uuid4().hex}", b"")
        self.remove(name)

    def check_may_be_written(self) -> None:
        """As far as can be told without writing."""
        if self.local_path:
            nearest = next(path for path in (self.local_path, *self.local_path.parents) if os.path.exists(path))
            if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
                raise UserError(
                    f"{self.location}: cannot be written, since {nearest} is no folder that you may write in"
                )

    def remove(self, name: str) -> None:
        self.check_still_held()
        self.forget(name)
        with self._explaining(name, "removed"), suppress(FileNotFoundError):
            self.filesystem.delete_file(self._path(name))
        if self.local_path and not name.startswith(STATE):
            with suppress(OSError):  # It stops at the first folder that still holds something.
                os.removedirs((self.local_path / name).parent)

    def remove_tree(self, name: str) -> None:
        """For disposable state only, so a failure does not matter."""
        with suppress(OSError):
            self.filesystem.delete_dir(self._path(name))

    def _path(self, name: str) -> str:
        return f"{self.root}/{name}"

    @contextmanager
    def _explaining(self, name: str, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ArrowException) as error:
            cause = os.strerror(code) if (code := getattr(error, "errno", None)) else str(error).splitlines()[0]
            raise UserError(f"{self.shown(name)}: cannot be {verb} ({cause})") from None
