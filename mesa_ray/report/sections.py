"""What an experiment gives the report: sections of text, tables and plots."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import TYPE_CHECKING, TypeAlias

import pandas as pd

from mesa_ray.errors import UserError
from mesa_ray.report.findings import Findings
from mesa_ray.store import names
from mesa_ray.store.outputs import Output, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Plot:
    """It is written as `figures/<name>.png` and `.pdf`."""

    name: str
    title: str
    caption: str
    table: Table  # where its numbers are
    draw: Callable[[Findings], Figure | None]  # None if there is nothing to show

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]+", self.name):
            raise UserError(f"a plot's name is {self.name!r}; allowed: letters, digits, - and _")

    def file(self, suffix: str) -> Output:
        return Output(f"{names.FIGURES}/{self.name}.{suffix}")

    @property
    def outputs(self) -> list[Output]:
        return [self.file("png"), self.file("pdf")]


class Shown(Flag):
    ON_THE_PAGE = auto()
    IN_THE_NOTE = auto()
    EVERYWHERE = ON_THE_PAGE | IN_THE_NOTE


Block: TypeAlias = str | Plot | pd.DataFrame  # A string is a paragraph. An empty one is left out.


@dataclass(frozen=True)
class Section:
    heading: str  # empty to go on under the heading before
    answer: str = ""  # the first paragraph
    details: Sequence[Block] = ()
    shown: Shown = Shown.EVERYWHERE


@dataclass(frozen=True)
class Part:
    """A part of the page, which may also be a note of its own."""

    heading: str
    when_absent: str = ""
    note_file: str | None = None
    note_heading: str = ""
    note_closing: str = ""


@dataclass(frozen=True)
class Contribution:
    """All that one experiment adds to the report."""

    part: Part
    sections: Sequence[Section]
    answers: dict[str, list[str]]  # for the top of the page and the terminal, by question
    footnotes: dict[str, str | None]  # on its figures, by their names
