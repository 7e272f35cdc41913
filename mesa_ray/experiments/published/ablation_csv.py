"""Reading an ablation table that a user hands us, perhaps after a spreadsheet has saved it."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator
from itertools import product

import numpy as np

from mesa_ray.errors import UserError
from mesa_ray.interpret.pair import Direction
from mesa_ray.policy.network import MAX_WIDTH
from mesa_ray.stats.costs import Costs
from mesa_ray.store.inputs import read_input

MAX_TABLE_BYTES = 2**28
_COLUMNS = ("seed", "direction", "neuron_idx", "ablation_cost")
_DIRECTIONS = {name.lower(): direction for direction in Direction for name in (direction, direction.long_name)}
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none"}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")


def _name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip("\"'").lower())


def _rows(text: str, path: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and the four cells that matter, of each row under the header."""
    lines = io.StringIO(text, newline=None).readlines()
    for start, delimiter in product(range(min(len(lines), 50)), ",;\t|"):
        if set(_COLUMNS) <= set(header := [_name(cell) for cell in lines[start].split(delimiter)]):
            break
    else:
        raise UserError(f"{path}: no header row has the columns {', '.join(_COLUMNS)}")
    if repeated := [column for column in _COLUMNS if header.count(column) > 1]:
        raise UserError(f"{path}: line {start + 1}: the column {repeated[0]} is there twice; allowed: once")
    named = max(index for index, name in enumerate(header) if name) + 1
    places = [header.index(column) for column in _COLUMNS]
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    titles = [cell.strip().strip('"') for cell in lines[start].split(delimiter)]  # joined files repeat them
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            line = start + 1 + reader.line_num
            if not any(cells) or cells == titles:
                continue
            if len(cells) < named or any(cells[named:]):
                raise UserError(f"{path}: line {line} has {len(cells)} cells; allowed: the header's {named}")
            yield line, [cells[place] for place in places]
    except csv.Error as error:
        raise UserError(f"{path}: line {start + 1 + reader.line_num}: {error}") from None


def _whole(cell: str, place: str, limit: int) -> int:
    """Seeds run to five digits, so a spreadsheet may have grouped them."""
    grouped = re.fullmatch(r"[1-9]\d{0,2}([,\s']\d{3})+|[1-9]\d{1,2}(\.\d{3})+", cell) and limit > MAX_WIDTH
    digits = re.sub(r"\D", "", cell) if grouped else re.sub(r"[.,]0*$", "", cell)
    if not re.fullmatch(r"\d{1,10}", digits) or int(digits) >= limit:
        raise UserError(f"{place} is {cell!r}; allowed: a whole number from 0 to {limit - 1}")
    return int(digits)


def _cost(cell: str, place: str) -> float:
    text = cell.lower().replace("−", "-")
    if text in _MISSING:
        return math.nan
    if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text.replace(",", "."))):
        raise UserError(f"{place} is {cell!r}; allowed: a number, or nothing where it is missing")
    return value


def read_costs(path: str) -> Costs:
    rows: dict[tuple[Direction, int, int], tuple[int, float]] = {}
    marks: dict[str, int] = {}  # the first line with each decimal mark
    data = read_input(path, MAX_TABLE_BYTES)
    text = data.decode(json.detect_encoding(data), errors="replace")  # The cells that matter are ASCII.
    for line, (seed, direction, neuron, cost) in _rows(text, path):
        at = f"{path}: line {line}:"
        if _name(direction) not in _DIRECTIONS:
            spellings = [*(known.long_name for known in Direction), *Direction]
            raise UserError(f"{at} direction is {direction!r}; allowed: {', '.join(spellings)}")
        key = (
            _DIRECTIONS[_name(direction)],
            _whole(seed, f"{at} seed", 2**32),
            _whole(neuron, f"{at} neuron_idx", MAX_WIDTH),
        )
        if key in rows:
            raise UserError(
                f"{at} repeats line {rows[key][0]} (seed {seed}, {direction}, neuron {neuron}); allowed: each once"
            )
        rows[key] = line, _cost(cost, f"{at} ablation_cost")
        marks |= {mark: line for mark in ".," if mark in cost and mark not in marks}
    if not rows:
        raise UserError(f"{path}: has a header but no rows")
    if len(marks) > 1:
        raise UserError(
            f"{path}: ablation_cost has a point on line {marks['.']} and a comma on line {marks[',']}; allowed: one "
            "decimal mark"
        )
    return _complete({key: cost for key, (_, cost) in rows.items()}, path)


def _complete(costs: dict[tuple[Direction, int, int], float], path: str) -> Costs:
    directions, seeds, neurons = (set(values) for values in zip(*costs))
    ordered = sorted(seeds)
    width = max(neurons) + 1
    by_direction = {}
    for direction in filter(directions.__contains__, Direction):
        try:
            values = np.array([[costs[direction, seed, neuron] for neuron in range(width)] for seed in ordered])
        except KeyError as error:
            _, seed, neuron = error.args[0]
            raise UserError(
                f"{path}: no row for seed {seed}, {direction}, neuron {neuron}; allowed: a row for each"
            ) from None
        if len(empty := np.flatnonzero(np.isnan(values).all(0))):
            raise UserError(f"{path}: neuron {empty[0]} has only missing costs in {direction}, so it has no sign")
        by_direction[direction] = values
    return Costs(ordered, by_direction)
