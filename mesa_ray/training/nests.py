"""Tensors nested in tuples, named tuples and lists, to one flat list and back."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch import Tensor


def flatten(nest: Iterable[Any]) -> list[Tensor]:
    flat = []
    for item in nest:
        if isinstance(item, (tuple, list)):
            flat += flatten(item)
        else:
            flat.append(item)
    return flat


def rebuilder(like: Any) -> Callable[[Iterator[Tensor]], Any]:
    """A function that nests flat tensors as `like` is nested. It looks at `like` once, and is then cheap to call."""
    if not isinstance(like, (tuple, list)):
        return next
    builders = [rebuilder(item) for item in like]
    make = getattr(like, "_make", list)
    return lambda tensors: make([build(tensors) for build in builders])
