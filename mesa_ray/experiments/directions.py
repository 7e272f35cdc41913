"""A patch's two directions, in the report's words. The tables' files keep the original study's codes."""

from collections.abc import Mapping
from typing import Any

from mesa_ray.interpret.pair import Direction
from mesa_ray.report import text

ByDirection = Mapping[Any, Any]  # or a pandas Series


def aim(direction: str) -> str:
    return Direction(direction).aim


def by_direction(values: ByDirection, digits: int = 2) -> str:
    return text.listed(f"{text.number(value, digits)} to {aim(direction)}" for direction, value in values.items())


def direction_table(rows: Mapping[str, ByDirection], digits: int = 2) -> text.Markdown:
    """A column for each direction. Only numbers are rounded."""

    def cell(value: Any) -> str:
        return text.number(value, digits) if isinstance(value, float) else str(value)

    return text.table(
        [{"": label} | {aim(key): cell(value) for key, value in values.items()} for label, values in rows.items()]
    )


def in_words(stored: str) -> str:
    """Text from a table's file."""
    for direction in Direction:
        stored = stored.replace(f"in {direction}", f"when patching to {direction.aim}")
        stored = stored.replace(f"patches {direction}", f"patches to {direction.aim}")
        stored = stored.replace(direction, direction.aim)
    return stored
