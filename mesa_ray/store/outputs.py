"""Declared outputs. A table's name and columns stand once, for its writer, its readers and the docs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import pandas as pd

from mesa_ray.errors import UserError
from mesa_ray.store.folder import Folder
from mesa_ray.store.formats import Files, csv_bytes, json_bytes, parquet_bytes

_FIELD = re.compile(r"\{(\w+)\}")


def _filled(template: str, fields: Mapping[str, object]) -> str:
    return _FIELD.sub(lambda found: str(fields.get(found[1], found[0])), template)


@dataclass(frozen=True)
class Output:
    """A file of bytes, by its path in the results folder. A `{field}` stands for a part of the name that varies."""

    path: str

    suffixes: ClassVar[tuple[str, ...]] = ("",)

    def __post_init__(self) -> None:
        parts = self.path.replace("\\", "/").split("/")
        if any(not part or part.startswith(".") or ":" in part for part in parts):
            raise UserError(f"an output's path is {self.path!r}; allowed: one inside the results, such as mine/table")

    def within(self, folder: str) -> Self:
        return replace(self, path=f"{folder}/{self.path}") if folder else self

    def filled(self, **fields: object) -> Self:
        return replace(self, path=_filled(self.path, fields))

    @property
    def file_names(self) -> list[str]:
        return [self.path + suffix for suffix in self.suffixes]

    @property
    def pattern(self) -> str:
        """A regular expression for every file that this may stand for."""
        fixed_parts = _FIELD.split(self.path)[0::2]
        suffixes = "|".join(map(re.escape, self.suffixes))
        return "[^/]*".join(map(re.escape, fixed_parts)) + f"(?:{suffixes})"

    def files(self, content: Any) -> Files:
        return {self.path: content}


@dataclass(frozen=True)
class Document(Output):
    """A JSON file. Its path has no suffix."""

    suffixes = (".json",)

    def files(self, content: Any) -> Files:
        return {f"{self.path}.json": json_bytes(content)}


@dataclass(frozen=True)
class Table(Output):
    """A CSV file and its parquet twin. Its path has no suffix."""

    columns: Sequence[str]
    row: str = ""  # completes "a row for each …"

    suffixes = (".csv", ".parquet")

    def __post_init__(self) -> None:
        super().__post_init__()
        columns = self.columns.split() if isinstance(self.columns, str) else self.columns
        object.__setattr__(self, "columns", tuple(columns))

    def filled(self, **fields: object) -> Self:
        columns = [_filled(column, fields) for column in self.columns]
        return replace(self, path=_filled(self.path, fields), columns=columns)

    def empty(self) -> pd.DataFrame:
        return pd.DataFrame(columns=list(self.columns))

    def checked(self, content: Any) -> pd.DataFrame:
        """The content with its columns in order. Refuses any other."""
        if not isinstance(content, pd.DataFrame):
            raise UserError(f"{self.path}: was given a {type(content).__name__}; allowed: a pandas DataFrame")
        has_its_columns = sorted(map(str, content.columns)) == sorted(self.columns)
        if len(content) and not has_its_columns:
            found = ", ".join(map(str, content.columns))
            raise UserError(f"{self.path}: has the columns {found}; allowed: as declared, {', '.join(self.columns)}")
        return content[list(self.columns)] if has_its_columns else self.empty()

    def files(self, content: Any) -> Files:
        table = self.checked(content)
        return {f"{self.path}.csv": csv_bytes(table), f"{self.path}.parquet": parquet_bytes(table)}


Contents = dict[Output, Any]  # a DataFrame for a Table, JSON's values for a Document, and otherwise bytes


def within(folder: str, contents: Contents) -> Contents:
    return {output.within(folder): content for output, content in contents.items()}


def as_files(contents: Contents) -> Files:
    files: Files = {}
    for output, content in contents.items():
        files |= output.files(content)
    return files


def matcher(outputs: Iterable[Output]) -> re.Pattern[str]:
    return re.compile("|".join(output.pattern for output in outputs))


def present_files(folder: Folder, outputs: Sequence[Output]) -> list[str]:
    """The files in the folder that are named as these outputs are."""
    candidates = set()
    for top in {output.path.partition("/")[0] for output in outputs if "/" in output.path}:
        candidates.update(folder.names(top))
    at_the_root = [name for output in outputs if "/" not in output.path for name in output.file_names]
    candidates.update(name for name, info in zip(at_the_root, folder.stat(at_the_root)) if info)
    return sorted(filter(matcher(outputs).fullmatch, candidates))


def rows_with(table: pd.DataFrame, **values: object) -> pd.DataFrame:
    """The rows that have these values in these columns. A list allows any of its values."""
    for column, value in values.items():
        table = table[table[column].isin(value if isinstance(value, list) else [value])]
    return table
