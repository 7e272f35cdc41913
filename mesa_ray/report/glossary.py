"""Explaining each term of art where a reader first meets it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from mesa_ray.report import text

_NOT_READ = re.compile(r"\]\([^)]*\)|\[[^\]]*\.csv|`[^`]*`")  # links' targets, files' names and commands


@dataclass(frozen=True)
class Term:
    word: str
    pattern: str  # a regular expression for the ways in which it appears
    meaning: str

    @property
    def markdown(self) -> text.Markdown:
        return text.joined(text.bold(f"{self.word}:"), " ", self.meaning)


class Glossary:
    """For one document. Give it the paragraphs in the order in which they are read."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self._terms = terms
        self._explained: set[Term] = set()
        self._explained_in_sight: set[Term] = set()

    def new_in(self, markdown: str, is_folded: bool = False) -> list[Term]:
        """The terms to explain after this paragraph. What was explained only in a fold may not have been read."""
        known = self._explained if is_folded else self._explained_in_sight
        prose = _NOT_READ.sub("", markdown)
        terms = [term for term in self._terms if term not in known and re.search(term.pattern, prose)]
        known.update(terms)
        self._explained.update(terms)
        return terms

    @property
    def used(self) -> list[Term]:
        return sorted(self._explained, key=lambda term: term.word.casefold())
