"""The type of each of a world's parameters, so that one value has one spelling in a condition and in a file."""

import typing
from contextlib import suppress
from dataclasses import Field, fields, replace
from typing import Any, get_args, get_origin

from mesa_ray.worlds.world import World, parameters


def parameter_types(world: World) -> dict[str, Any]:
    return {field.name: _declared_type(field) for field in fields(world)}


def _declared_type(field: Field) -> Any:
    """Where the annotation is loose or cannot be read, the default decides."""
    kind = field.type
    if isinstance(kind, str):  # `get_type_hints` needs the plugin's module, which no worker has.
        with suppress(NameError, AttributeError):
            kind = eval(kind, {"typing": typing, **vars(typing)})
    if kind in (bool, int, float, str) or (get_origin(kind) is tuple and get_args(kind)):
        return kind
    return _type_of(field.default)


def _type_of(value: Any) -> Any:
    if not isinstance(value, tuple):
        return type(value)
    kinds = {_type_of(entry) for entry in value}
    entry_kind: Any = kinds.pop() if len(kinds) == 1 else float
    return tuple[entry_kind, ...]  # type: ignore[valid-type]


def _as_type(value: Any, kind: Any) -> Any:
    if isinstance(value, tuple) and get_origin(kind) is tuple:
        kinds = [own for own in get_args(kind) if own is not ...]
        return tuple(_as_type(entry, kinds[min(index, len(kinds) - 1)]) for index, entry in enumerate(value))
    return float(value) if kind is float and type(value) is int else value


def with_declared_types(world: World) -> World:
    """A default of 1 for a float becomes 1.0, as it would from a study file."""
    kinds = parameter_types(world)
    return replace(world, **{name: _as_type(value, kinds[name]) for name, value in parameters(world).items()})
