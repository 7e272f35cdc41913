"""Tensors nested in tuples, named tuples and lists, to one flat list and back. Both run at every step of training."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from torch import Tensor

_CONTAINERS = (tuple, list)


def flatten(nest: Iterable[Any]) -> list[Tensor]:
    flat = []
    for item in nest:
        if type(item) is not Tensor and isinstance(item, _CONTAINERS):
            flat += flatten(item)
        else:
            flat.append(item)
    return flat


def rebuilder(like: Any, start: int = 0) -> Callable[[Sequence[Tensor]], Any]:
    """A function that nests flat tensors, from `start` on, as `like` is nested."""
    if not isinstance(like, _CONTAINERS):
        return itemgetter(start)
    is_named_tuple = hasattr(like, "_fields")
    kind: Any = type(like)
    make: Callable[[Any], Any] = partial(tuple.__new__, kind) if is_named_tuple else list
    if not any(isinstance(item, _CONTAINERS) for item in like):
        own = slice(start, start + len(like))
        return lambda tensors: make(tensors[own])

    builders = []
    for item in like:
        builders.append(rebuilder(item, start))
        start += len(flatten([item]))
    return lambda tensors: make([build(tensors) for build in builders])
