"""Reading what a Python caller passes. Each value is taken as it was meant, or refused."""

import operator
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from mesa_ray.errors import UserError


def refusal(name: str, value: Any, allowed: str) -> UserError:
    """Makes the one-line error for an argument that cannot be honoured."""
    shown = " ".join(reprlib.repr(value).split())  # arrays and modules print on several lines
    return UserError(f"{name} is {shown}; allowed: {allowed}")


def _is_boolean(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.dtype == torch.bool
    return isinstance(value, bool | np.bool_)


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    """Reads a whole number in that range. Neither True nor 0.9 is one."""
    try:
        number = operator.index(value)
    except TypeError:
        number = low - 1
    if _is_boolean(value) or not low <= number <= high:
        raise refusal(name, value, f"a whole number from {low} to {high}")
    return number


def items(name: str, values: Any, allowed: str) -> list[Any]:
    """Reads the entries of a list, an array, a set or the like, but not of a string or a dictionary."""
    is_collection = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
    is_flat = getattr(values, "ndim", 1) == 1
    if not (is_collection and is_flat):
        raise refusal(name, values, allowed)
    return list(values)


def whole_numbers(name: str, values: Any, low: int, high: int) -> list[int]:
    """Reads one or more whole numbers in that range."""
    allowed = f"a list of one or more whole numbers from {low} to {high}"
    numbers = [whole_number(f"an entry of {name}", value, low, high) for value in items(name, values, allowed)]
    if not numbers:
        raise refusal(name, numbers, allowed)
    return numbers


def distinct_numbers(name: str, values: Any, low: int, high: int) -> list[int]:
    """Reads one or more whole numbers in that range, none of them twice."""
    numbers = whole_numbers(name, values, low, high)
    if len(set(numbers)) < len(numbers):
        raise refusal(name, numbers, f"whole numbers from {low} to {high}, each once")
    return numbers


def neuron_set(name: str, neurons: Any, width: int, may_be_empty: bool = False) -> list[int]:
    """Reads neuron numbers, or a mask with an entry for each neuron, as sorted numbers."""
    entries = items(name, neurons, "neuron numbers, or a mask over the layer")
    if entries and all(map(_is_boolean, entries)):
        if isinstance(neurons, pd.Series):  # Our own tables are sorted by cost, so its order is rarely the neurons'.
            raise UserError(f"{name} is a mask over a table's rows; allowed: its neurons, as table.neuron_idx[mask]")
        if len(entries) != width:
            raise UserError(f"{name} is a mask of {len(entries)} entries; allowed: one for each of the {width} neurons")
        entries = [neuron for neuron, chosen in enumerate(entries) if chosen]
    if may_be_empty and not entries:
        return []
    return sorted(distinct_numbers(name, entries, 0, width - 1))
