"""Shards: what jobs leave in the results folder. Each is named by its inputs, and so reused only while they hold."""

import io
import json
import zipfile
from collections.abc import Iterable
from itertools import compress

import pyarrow as pa
import pyarrow.parquet as pq

from mesa_ray.store.folder import STATE, Folder
from mesa_ray.store.results import fingerprint

_OPENERS = {"parquet": pq.ParquetFile, "json": json.load, "npz": zipfile.ZipFile}


def shard_file(*inputs: object, suffix: str = "parquet") -> str:
    return f"{STATE}/shards/{fingerprint(*inputs)}.{suffix}"


def _is_whole(name: str, data: bytes) -> bool:
    """Each of these formats ends in a way that a cut-off file does not."""
    try:
        _OPENERS[name.rpartition(".")[2]](io.BytesIO(data))
    except (pa.ArrowException, OSError, ValueError, zipfile.BadZipFile):
        return False
    return True


def missing_shards(folder: Folder, names: Iterable[str]) -> set[str]:
    """Those that are absent, empty or cut off."""
    distinct = list(set(names))
    present = [name for name, info in zip(distinct, folder.stat(distinct)) if info]
    are_whole = folder.each(lambda name: _is_whole(name, folder.read(name)), present)
    return set(distinct) - set(compress(present, are_whole))
