"""Numbers as text, and text as Markdown in which it stays text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from mesa_ray.stats.intervals import STABLE_SHARE
from mesa_ray.store.outputs import Table

MISSING = "–"

Row = Mapping[str, Any]  # of a table


class Markdown(str):
    """Text that is already Markdown."""


def escape(value: object) -> str:
    if isinstance(value, Markdown):
        return value
    one_line = re.sub(r"\s*[\r\n]\s*", " ", str(value))
    return re.sub(r"[\\`*\[|#&~$]|<(?! )|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line)


def number(value: Any, digits: int = 2) -> str:
    return MISSING if pd.isna(value) else f"{round(value, digits) + 0.0:.{digits}f}"


def percent(share: Any) -> str:
    """Only all is 100% and only none is 0%, and an unstable share is not rounded up to a stable one."""
    if pd.isna(share):
        return MISSING
    if STABLE_SHARE - 0.005 <= share < STABLE_SHARE:
        return f"{STABLE_SHARE - 0.01:.0%}"
    if 0.995 <= share < 1:
        return "over 99%"
    if 0 < share <= 0.005:
        return "under 1%"
    return f"{share:.0%}"


def with_interval(row: Row, metric: str, digits: int = 2) -> str:
    mean = number(row[metric], digits)
    low = row[f"{metric}_ci_low"]
    high = row[f"{metric}_ci_high"]
    if pd.isna(low):
        return mean
    return f"{mean} ({number(low, digits)} to {number(high, digits)})"


def listed(items: Iterable[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def extremes(values: pd.Series) -> str:
    """The least and the most, each with its label."""
    known = values.astype(float).dropna()
    if known.empty:
        return MISSING
    ends = [f"{number(known.iloc[place])} ({known.index[place]})" for place in (known.argmin(), known.argmax())]
    return f"between {ends[0]} and {ends[1]}" if len(known) > 1 else ends[0]


def some_of(items: Iterable[str], most: int = 3) -> str:
    names = list(items)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def joined(*parts: str) -> Markdown:
    """One paragraph from text and Markdown."""
    return Markdown("".join(map(escape, parts)).strip())


def bold(text: str) -> Markdown:
    return Markdown(f"**{escape(text)}**")


def code(command: str) -> Markdown:
    """A command of our own making, which has no backticks."""
    return Markdown(f"`{command}`")


def bullets(lines: Iterable[str]) -> Markdown:
    return Markdown("\n".join(f"- {escape(line)}" for line in lines))


def link(target: Table) -> Markdown:
    name = target.path.rpartition("/")[2]
    return Markdown(f"[{escape(name)}.csv]({target.path}.csv)")


def table(rows: Sequence[Row]) -> Markdown:
    """The first row's keys are the header."""
    header = list(rows[0])
    rule = [Markdown("---")] * len(header)
    lines: list[Iterable[object]] = [header, rule, *(row.values() for row in rows)]
    return Markdown("\n".join(f"| {' | '.join(map(escape, line))} |" for line in lines))


def frame_table(frame: pd.DataFrame) -> Markdown:
    """With two digits of each decimal number."""
    decimals = {column: frame[column].map(number) for column in frame.select_dtypes("float")}
    return table(frame.assign(**decimals).to_dict("records"))
