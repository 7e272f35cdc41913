"""The values that a world's parameter or a training setting may take."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from mesa_ray.errors import UserError


class Limit(NamedTuple):
    allows: Callable[[Any], bool]
    description: str


POSITIVE = Limit(lambda value: 0 < value < math.inf, "a number above 0")
NOT_NEGATIVE = Limit(lambda value: 0 <= value < math.inf, "a number from 0 up")


def between(low: float, high: float) -> Limit:
    return Limit(lambda value: low <= value <= high, f"{low} to {high}")


def one_of(*options: str) -> Limit:
    return Limit(lambda value: value in options, ", ".join(options))


def check_limits(owner: object, limits: Mapping[str, Limit]) -> None:
    """Refuses the first of the owner's attributes that is outside its limit."""
    for name, limit in limits.items():
        value = getattr(owner, name)
        if not limit.allows(value):
            raise UserError(f"{name} is {value!r}; allowed: {limit.description}")
