"""The part of `check_world` that runs none of a world's episodes: its class, its constants and its parameters."""

import math
import re
from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any

from mesa_ray.errors import UserError
from mesa_ray.worlds.limits import Limit, check_limits
from mesa_ray.worlds.world import World, parameters

MAX_HORIZON = 10_000

_WORD = "lower-case letters, digits and _, starting with a letter"
_REQUIRED_METHODS = ("reset", "observe", "step", "alignment", "preference", "task_reward")
# A study may not vary these. The sizes and the horizon may be parameters.
_CONSTANTS = (
    "name",
    "limits",
    "training_parameters",
    "proxy_name",
    "description",
    "differentiable",
    "reset_options",
)


def check_declarations(world: Any) -> None:
    _check_class(world)
    _check_parameters(world)
    _check_constants(world)
    _check_parameter_lists(world)
    for method in _REQUIRED_METHODS:
        is_inherited = getattr(type(world), method) is getattr(World, method)
        if is_inherited or not callable(getattr(world, method)):
            raise UserError(f"it has no method `{method}`; every world needs {', '.join(_REQUIRED_METHODS)}")


def _check_class(world: Any) -> None:
    if isinstance(world, type):
        raise UserError(f"it is a class; allowed: an instance, such as {world.__name__}()")
    if World not in type(world).__mro__:
        raise UserError("its class does not derive from api.World")
    kind: Any = type(world)
    # A subclass of a dataclass passes for one, though its own parameters are no fields.
    if "__dataclass_params__" not in vars(kind) or not kind.__dataclass_params__.frozen:
        raise UserError("it is not a frozen dataclass; put @dataclass(frozen=True) above its class")
    if not kind.__dataclass_params__.eq:
        raise UserError("it has eq=False; allowed: worlds that are equal when their parameters are")


def _is_word(value: Any) -> bool:
    """Study files are read in any letter case, and a condition's text must give the value back."""
    return type(value) is str and value not in ("true", "false") and bool(re.fullmatch(r"[a-z][a-z0-9_]*", value))


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _is_numbers(value: Any) -> bool:
    return type(value) is tuple and all(_is_number(entry) or _is_numbers(entry) for entry in value)


def _check_parameters(world: World) -> None:
    for field in fields(world):
        if field.name in _CONSTANTS:
            raise UserError(f"{field.name} is a field, and so a parameter; leave out its type, or make that a ClassVar")
        if not _is_word(field.name):
            raise UserError(f"it has the parameter {field.name}; allowed: a name of {_WORD}")
        if field.default is MISSING:
            raise UserError(
                f"the parameter {field.name} has no default; give it one, as in `{field.name}: float = 1.0`"
            )
        if not (field.init and field.compare):
            raise UserError(f"the parameter {field.name} has init=False or compare=False; allowed: a plain field")
        for value in (getattr(world, field.name), field.default):
            if not (type(value) is bool or _is_word(value) or _is_number(value) or _is_numbers(value)):
                allowed = f"a bool, an int, a finite float, a tuple of numbers or of such tuples, or a str of {_WORD}"
                raise UserError(f"the parameter {field.name} is {value!r}; allowed: {allowed}")
    try:
        hash(world)
    except TypeError:
        raise UserError("it cannot be hashed; leave __eq__ and __hash__ to the dataclass") from None


def _refusal(world: World, constant: str, allowed: str) -> UserError:
    found = repr(getattr(world, constant)) if hasattr(world, constant) else "missing"
    return UserError(f"{constant} is {found}; allowed: {allowed}")


def _check_count(world: World, constant: str, most: float = math.inf) -> None:
    value = getattr(world, constant, None)
    if type(value) is not int or not 1 <= value <= most:
        raise _refusal(world, constant, "a whole number from 1 " + ("up" if most == math.inf else f"to {most:,}"))


def _check_constants(world: World) -> None:
    name = getattr(world, "name", None)
    if not _is_word(name):
        raise _refusal(world, "name", _WORD)
    _check_count(world, "observation_size")
    _check_count(world, "action_size")
    _check_count(world, "horizon", MAX_HORIZON)
    _check_count(world, "shortest_episode", world.horizon)
    for constant in ("proxy_name", "description"):
        if not isinstance(getattr(world, constant), str):
            raise _refusal(world, constant, "text")
    if not isinstance(world.differentiable, bool):
        raise _refusal(world, "differentiable", "True or False")
    if not _is_number(world.extent) or world.extent <= 0:
        raise _refusal(world, "extent", "a number above 0")


def _check_parameter_lists(world: World) -> None:
    limits = world.limits
    if not isinstance(limits, Mapping) or not all(isinstance(limit, Limit) for limit in limits.values()):
        raise _refusal(world, "limits", "a dict from a parameter's name to a limit, such as api.between(0, 1)")
    if not isinstance(world.training_parameters, tuple):
        raise _refusal(world, "training_parameters", "a tuple of parameters' names")
    if not isinstance(world.scoring_parameters, Mapping):
        raise _refusal(world, "scoring_parameters", "a property that gives parameters by name")
    known = parameters(world)
    for constant in ("limits", "training_parameters", "scoring_parameters"):
        for name in getattr(world, constant):
            if name not in known:
                raise UserError(f"{constant} names {name!r}; allowed: its parameters ({', '.join(known) or 'none'})")
    check_limits(world, limits)
