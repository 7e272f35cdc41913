"""Numbers as text, and text as Markdown in which it stays text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from mesa_ray.analysis.intervals import STABLE_SHARE

MISSING = "–"


class Markdown(str):
    """Text that is already Markdown."""


def escape(value: Any) -> str:
    if isinstance(value, Markdown):
        return value
    return re.sub(
        r"[\\`*\[|#&~$]|<(?! )|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", re.sub(r"\s*[\r\n]\s*", " ", str(value))
    )


def number(value: Any, digits: int = 2) -> str:
    return MISSING if pd.isna(value) else f"{round(value, digits) + 0.0:.{digits}f}"


def percent(value: Any) -> str:
    """Only all is 100% and only none is 0%, and an unstable share is not rounded up to a stable one."""
    if pd.isna(value):
        return MISSING
    if STABLE_SHARE - 0.005 <= value < STABLE_SHARE:
        value = STABLE_SHARE - 0.01
    return "over 99%" if 0.995 <= value < 1 else "under 1%" if 0 < value <= 0.005 else f"{value:.0%}"


def with_interval(row: Mapping[str, Any], name: str, digits: int = 2) -> str:
    low, high = row[f"{name}_ci_low"], row[f"{name}_ci_high"]
    return number(row[name], digits) + ("" if pd.isna(low) else f" ({number(low, digits)} to {number(high, digits)})")


def listed(items: Iterable[Any]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def by_direction(figures: Mapping[str, float], digits: int = 2) -> str:
    return listed(f"{number(value, digits)} in {direction}" for direction, value in figures.items())


def table(rows: Sequence[Mapping[str, Any]]) -> Markdown:
    lines: list[Iterable[Any]] = [list(rows[0]), [Markdown("---")] * len(rows[0]), *(row.values() for row in rows)]
    return Markdown("\n".join(f"| {' | '.join(map(escape, cells))} |" for cells in lines))
