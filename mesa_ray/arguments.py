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
    return UserError(f"{name} is {reprlib.repr(value)}; allowed: {allowed}")


def _is_boolean(value: Any) -> bool:
    return isinstance(value, bool | np.bool_) or (isinstance(value, torch.Tensor) and value.dtype == torch.bool)


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    """Neither True nor 0.9 is one."""
    try:
        number = operator.index(value)
    except TypeError:
        number = low - 1
    if _is_boolean(value) or not low <= number <= high:
        raise refusal(name, value, f"a whole number from {low} to {high}")
    return number


def items(name: str, values: Any, allowed: str) -> list[Any]:
    """Of a list, an array, a set or the like, but not the letters of a string or the keys of a dictionary."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) != 1:
        raise refusal(name, values, allowed)
    return list(values)


def distinct_numbers(name: str, values: Any, low: int, high: int) -> list[int]:
    allowed = f"a list of one or more whole numbers from {low} to {high}, each once"
    numbers = [whole_number(f"an entry of {name}", value, low, high) for value in items(name, values, allowed)]
    if not numbers or len(set(numbers)) < len(numbers):
        raise refusal(name, numbers, allowed)
    return numbers


def neuron_set(name: str, neurons: Any, width: int) -> list[int]:
    """From neuron numbers, or from a mask with an entry for each neuron."""
    entries = items(name, neurons, "neuron numbers, or a mask over the layer")
    if entries and all(map(_is_boolean, entries)):
        if isinstance(neurons, pd.Series):  # Our own tables are sorted by cost, so its order is rarely the neurons'.
            raise UserError(f"{name} is a mask over a table's rows; allowed: its neurons, as table.neuron_idx[mask]")
        if len(entries) != width:
            raise UserError(f"{name} is a mask of {len(entries)} entries; allowed: one for each of the {width} neurons")
        entries = [neuron for neuron, chosen in enumerate(entries) if chosen]
    return sorted(distinct_numbers(name, entries, 0, width - 1))
