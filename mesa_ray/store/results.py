"""The results folder as the state of a study.

Each unit of work publishes its files under a key, with a record of its inputs and of each file's hash. So we know what
is done, what is stale, and which files are ours to replace.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from pyarrow.fs import FileInfo

from mesa_ray.errors import UserError
from mesa_ray.store.copies import Copies
from mesa_ray.store.folder import STATE, Folder
from mesa_ray.store.formats import Json

FORMAT_VERSION = 1
SET_ASIDE_SUFFIX = ".before-repair"
_RECORDS = f"{STATE}/records"
_SECOND = 10**9


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def fingerprint(*inputs: Any) -> str:
    """A short hash of JSON-like values and dataclasses."""
    return sha256(json.dumps(inputs, sort_keys=True, default=asdict).encode())[:24]


@dataclass(frozen=True)
class Stamp:
    """A file as we wrote it. While its size and time are these, it need not be read to check its hash."""

    sha256: str
    size: int | None = None
    mtime_ns: int | None = None


@dataclass
class Record:
    key: str
    inputs: str | None  # None while the files are being written
    about: Json = field(default_factory=dict)
    files: dict[str, Stamp] = field(default_factory=dict)  # by name
    claims: list[list[str]] = field(default_factory=list)  # [name, sha256] of what an unfinished write may have left
    format_version: int = FORMAT_VERSION
    damaged: bool = False  # It is empty or cut off, so its work counts as not done. This is never stored.

    def owned(self) -> set[tuple[str, str]]:
        """The name and hash of every file that this work wrote, or may have."""
        return {*self.hashes.items(), *((name, digest) for name, digest in self.claims)}

    @property
    def hashes(self) -> dict[str, str]:
        return {name: stamp.sha256 for name, stamp in self.files.items()}


def stamps_of(records: Iterable[Record]) -> dict[str, Stamp]:
    return {name: stamp for record in records for name, stamp in record.files.items()}


class Results(Folder):
    def __init__(self, location: str | os.PathLike[str], own_worlds: Mapping[str, Any] | None = None) -> None:
        super().__init__(location)
        # The user's worlds by name. Its policies cannot be read without them, so they go to the workers with it.
        self.own_worlds = own_worlds or {}
        self.copies = Copies(self)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"copies": Copies(self)}

    def record(self, key: str) -> Record | None:
        name = f"{_RECORDS}/{key}.json"
        (info,) = self.stat([name])
        return self._read_records({name: info})[name] if info else None

    def records(self, kind: str = "") -> list[Record]:
        """Those whose key starts with `kind/`, in order of key."""
        files = self.files(f"{_RECORDS}/{kind}".rstrip("/"))
        found = self._read_records({name: info for name, info in files.items() if name.endswith(".json")})
        # A copy that a sync tool left under another name would count its work twice.
        return [record for name, record in found.items() if name == f"{_RECORDS}/{record.key}.json"]

    def current(self, key: str, inputs: str) -> Record | None:
        """The record of this work if it was done from these inputs, and its files are still as written."""
        record = self.record(key)
        return record if record and self.is_current(record, inputs) else None

    def is_current(self, record: Record, inputs: str) -> bool:
        return record.inputs == inputs and self.intact(record)

    def intact(self, record: Record, names: Iterable[str] | None = None) -> bool:
        """Whether the work is done and these of its files, by default all, are still as written."""
        names = list(record.files if names is None else names)
        if record.inputs is None or not record.files.keys() >= set(names):
            return False
        return not self.changed({name: record.files[name] for name in names})

    def changed(self, stamps: Mapping[str, Stamp]) -> set[str]:
        """Those of these files that are gone, or are not as they were written."""
        changed = set()
        touched = {}
        for (name, stamp), info in zip(stamps.items(), self.stat(list(stamps))):
            if info is None or stamp.size not in (info.size, None):
                changed.add(name)
            elif not self._has_its_time(stamp, info):
                touched[name] = info
        hashes = self.copies.hashes(touched) if self.listing else {name: self._hash(name) for name in touched}
        return changed | {name for name in touched if hashes[name] != stamps[name].sha256}

    def look_ahead(self, stamps: Mapping[str, Stamp]) -> None:
        """Checks these files side by side, where asking about each in turn would be slow."""
        if self.listing:
            self.changed(stamps)

    def _has_its_time(self, stamp: Stamp, info: FileInfo) -> bool:
        if stamp.mtime_ns is None or info.mtime_ns is None:
            return False
        # An object store may list a time more finely than it tells it for one file.
        tick = 1 if self.local_path else _SECOND
        return stamp.mtime_ns // tick == info.mtime_ns // tick

    def _hash(self, name: str) -> str:
        return sha256(self.read(name))

    def _foreign(self, names: Iterable[str], record: Record | None) -> set[tuple[str, str]]:
        """The name and hash of each of these that holds something and is not, byte for byte, a file that we wrote."""
        names = list(names)
        held = [name for name, info in zip(names, self.stat(names)) if info and info.size]
        present = set(zip(held, self.each(self._hash, held)))
        if record:
            present -= record.owned()
        return present.difference(*(other.owned() for other in self.records())) if present else present

    def check_ours(self, names: Iterable[str], key: str | None = None) -> None:
        """Refuses if writing these would replace a file that is not ours."""
        record = self.record(key) if key else None
        if not (record and record.damaged):  # `publish` then loses nothing either way.
            self._refuse({name for name, _ in self._foreign(names, record)})

    def _refuse(self, foreign: set[str]) -> None:
        if foreign:
            others = f" (and {len(foreign) - 1} more)" if len(foreign) > 1 else ""
            raise UserError(
                f"{self.shown(min(foreign))}{others}: mesa-ray did not write this, or it was changed since, "
                "so it will not be replaced; move it away or choose another --out"
            )

    def publish(self, key: str, inputs: str, files: Mapping[str, bytes], about: Json | None = None) -> Record:
        """Writes the files, and removes those that this key had before and has no longer."""
        hashes = {name: sha256(data) for name, data in files.items()}
        record = self.record(key)
        for name in files:  # The user may have put a file there since the folder was listed.
            self.forget(name)
        in_the_way = {name for name, digest in self._foreign(files, record) if digest != hashes[name]}
        if record and record.damaged:  # Nothing tells whether these are ours.
            for name in in_the_way:
                self._set_aside(name)
        else:
            self._refuse(in_the_way)
        before = record.owned() if record else set()
        if files or before:
            # Claim first: if we are killed halfway, the next run must know these files as ours.
            claims = sorted(map(list, before | set(hashes.items())))
            self._write_record(Record(key, None, record.about if record else {}, claims=claims))
        self.each(lambda name: self.write(name, files[name]), list(files))
        self._remove_unchanged({(name, digest) for name, digest in before if name not in files})
        written = zip(files, self.stat(list(files)))
        stamps = {name: Stamp(hashes[name], info.size, info.mtime_ns) for name, info in written if info}
        return self._write_record(Record(key, inputs, about or {}, stamps))

    def adopt(self, key: str, inputs: str, hashes: Mapping[str, str], about: Json) -> None:
        """Records work as done whose files, with these hashes, are known to be ours."""
        stamps = {name: Stamp(digest) for name, digest in hashes.items()}
        self._write_record(Record(key, inputs, about, stamps))

    def restore(self, record: Record, name: str, data: bytes) -> None:
        """Writes one lost file of finished work again. The work stays finished if we are killed halfway."""
        record.files[name] = Stamp(sha256(data), len(data))
        self._write_record(record)
        self.write(name, data)

    def retire(self, record: Record) -> None:
        self._remove_unchanged(record.owned())
        self.remove(f"{_RECORDS}/{record.key}.json")

    def keep(self, data: bytes, suffix: str) -> str:
        """Copies an input to where every worker can read it, and gives its name."""
        name = f"{STATE}/inputs/{sha256(data)[:24]}{suffix}"
        info = self.stat([name])[0]
        if info is None or info.size != len(data):
            self.write(name, data)
        return name

    def _set_aside(self, name: str) -> None:
        data = self.read(name)
        self.write(f"{name}.{sha256(data)[:6]}{SET_ASIDE_SUFFIX}", data)
        self.remove(name)

    def _remove_unchanged(self, files: set[tuple[str, str]]) -> None:
        for name, digest in files:
            if self.exists(name) and self._hash(name) == digest:
                self.remove(name)

    def _write_record(self, record: Record) -> Record:
        stored = {name: value for name, value in vars(record).items() if name != "damaged"}
        self.write(f"{_RECORDS}/{record.key}.json", json.dumps(stored, default=vars).encode())
        return record

    def _read_records(self, infos: Mapping[str, FileInfo]) -> dict[str, Record]:
        if self.listing:
            contents = self.copies.contents(infos)
        else:
            contents = dict(zip(infos, self.each(self.read_changing, list(infos))))
        return {name: self._parsed(name, contents[name]) for name in infos}

    def _parsed(self, name: str, data: bytes) -> Record:
        try:
            document = json.loads(data)
            if (version := document["format_version"]) > FORMAT_VERSION:
                raise UserError(f"{self.shown(name)}: has format version {version}; upgrade mesa-ray to read it")
            stamps = {file: Stamp(**stamp) for file, stamp in document.pop("files").items()}
            record = Record(**document, files=stamps)
        except (ValueError, KeyError, TypeError, AttributeError):
            return Record(name.removeprefix(f"{_RECORDS}/").removesuffix(".json"), None, damaged=True)
        if any(file.startswith("/") or ".." in file.replace("\\", "/").split("/") for file, _ in record.owned()):
            raise UserError(f"{self.shown(name)}: lists a file outside the results folder; remove it")
        return record
