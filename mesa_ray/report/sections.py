"""What an experiment gives the report: sections of text, tables and plots."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Flag, StrEnum, auto
from typing import TYPE_CHECKING

import pandas as pd

from mesa_ray.errors import UserError
from mesa_ray.report.findings import Findings
from mesa_ray.report.glossary import Term
from mesa_ray.store import names
from mesa_ray.store.formats import Json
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
    words: str = ""  # terms of art that stand in the figure itself, and are to be explained under it

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]+", self.name):
            raise UserError(f"a plot's name is {self.name!r}; allowed: letters, digits, - and _")

    def file(self, suffix: str) -> Output:
        return Output(f"{names.FIGURES}/{self.name}.{suffix}")

    @property
    def outputs(self) -> list[Output]:
        return [self.file("png"), self.file("pdf")]


@dataclass(frozen=True)
class Explorer:
    """A figure that the reader steers. Only the page has it."""

    kind: str  # one that templates/explorer.js knows
    data: Json
    caption: str


class Shown(Flag):
    ON_TOP = auto()  # Its figure is offered for the page's first screen, with its answer in the caption.
    ON_THE_PAGE = auto()
    IN_THE_NOTE = auto()
    EVERYWHERE = ON_THE_PAGE | IN_THE_NOTE


type Block = str | Plot | Explorer | pd.DataFrame  # A string is a paragraph. An empty one is left out.


@dataclass(frozen=True)
class Section:
    """The page shows its answer and its figure, and folds the details away."""

    heading: str  # a question; empty to go on under the heading before
    answer: str = ""  # a sentence
    details: Sequence[Block] = ()
    shown: Shown = Shown.EVERYWHERE
    figure: Block = ""  # by default, the first plot among the details
    within: str = ""  # the heading of another section, into whose details the page folds all of this one

    @property
    def blocks(self) -> list[Block]:
        return [self.answer, self.figure, *self.details]

    @property
    def plots(self) -> list[Plot]:
        return [block for block in self.blocks if isinstance(block, Plot)]

    def with_details(self, details: Sequence[Block]) -> Section:
        return replace(self, details=details)


class Question(StrEnum):
    """Those that open every study's page."""

    WHEN = "When do policies go wrong?"
    LASTS = "Does it last?"
    WHY = "Why?"
    WHERE = "Where in the network?"


@dataclass(frozen=True)
class Answer:
    """For the page's first screen, and so without codes or terms of art."""

    question: str
    text: str
    certainty: str = ""

    @property
    def line(self) -> str:
        return f"{self.question} {self.text} How sure: {self.certainty}"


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
    answers: Sequence[Answer]
    summary: Sequence[str]  # for the terminal
    terms: Sequence[Term]
    footnotes: dict[str, str | None]  # on its figures, by their names
