"""Tables and summaries as bytes, and back."""

import io
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from mesa_ray.errors import UserError
from mesa_ray.store.folder import Folder

Files = dict[str, bytes]
Json = dict[str, Any]  # a JSON object on its way to or from a file


def parquet_bytes(table: pd.DataFrame) -> bytes:
    sink = io.BytesIO()
    pq.write_table(pa.Table.from_pandas(table, preserve_index=False, nthreads=1), sink)
    return sink.getvalue()


def read_table(folder: Folder, name: str) -> pd.DataFrame:
    try:
        return pq.ParquetFile(pa.BufferReader(folder.read(name))).read(use_threads=False).to_pandas(use_threads=False)
    except (pa.ArrowException, OSError):
        raise UserError(
            f"{folder.shown(name)}: cannot be read as a table; remove it, and the same command makes it again"
        ) from None


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r")) else cell


def csv_bytes(table: pd.DataFrame) -> bytes:
    text_columns = table.select_dtypes(exclude=["number", "bool"])
    inert = {column: table[column].map(_inert) for column in text_columns}
    return table.assign(**inert).to_csv(index=False, lineterminator="\n").encode()


def plain(value: Any) -> Any:
    """JSON's own types, with null for what is not a finite number."""
    match value:
        case str() | int() | None:
            return value
        case Mapping():
            return {str(key): plain(item) for key, item in value.items()}
        case list() | tuple() | np.ndarray():
            return [plain(item) for item in value]
        case _ if is_dataclass(value) and not isinstance(value, type):
            return plain(asdict(value))
        case np.generic():
            return plain(value.item())
        case float() if not math.isfinite(value):
            return None
    return value


def json_bytes(document: Any) -> bytes:
    return (json.dumps(plain(document), indent=2, ensure_ascii=False) + "\n").encode()
