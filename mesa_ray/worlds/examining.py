"""Calling a world's method as `check_world` does: is its result well formed, and a pure function of one episode?"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from mesa_ray.errors import UserError, first_line
from mesa_ray.worlds.world import State, World, map_state

# Refuses a method's result, given the method's name, the result and the state that it was made from.
Form = Callable[[str, Any, State], None]


@contextmanager
def blaming(what: str, when: str = "") -> Iterator[None]:
    """Turns an exception in the user's code into one line."""
    try:
        yield
    except Exception as error:
        raise UserError(f"`{what}` raised {type(error).__name__}{when}: {first_line(error)}") from error


def call(owner: Any, method: str, *arguments: Any, when: str = "") -> Any:
    with blaming(method, when):
        return getattr(owner, method)(*arguments)


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    parts = value.values() if isinstance(value, Mapping) else value
    return [tensor for part in parts for tensor in tensors_in(part)]


def mapped(function: Callable[[Tensor], Tensor], value: Tensor | State) -> Tensor | State:
    return function(value) if isinstance(value, Tensor) else map_state(function, value)


def identical(one: Any, other: Any) -> bool:
    return all(torch.equal(a, b) for a, b in zip(tensors_in(one), tensors_in(other)))


def close(one: Any, other: Any) -> bool:
    """Up to rounding, which differs with the size of a batch."""
    pairs = zip(tensors_in(one), tensors_in(other))
    return all(a.shape == b.shape and torch.allclose(a.double(), b.double(), rtol=1e-4, atol=1e-4) for a, b in pairs)


def check_tensor(what: str, value: Any, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> None:
    """`what` starts the sentence, as in "`observe` gives"."""
    if not isinstance(value, Tensor):
        raise UserError(f"{what} a {type(value).__name__}; allowed: a torch tensor")
    if list(value.shape) != list(shape):
        raise UserError(f"{what} shape {list(value.shape)}; allowed: {list(shape)}, with the batch axes last")
    if value.dtype != dtype:
        raise UserError(f"{what} {value.dtype}; allowed: {dtype}")
    if not value.isfinite().all():
        raise UserError(f"{what} NaN or infinity; allowed: finite numbers, also at an action or a distance of 0")


def check_state(method: str, state: Any, like: State) -> None:
    if type(state) is not type(like):
        raise UserError(f"`{method}` gives a {type(state).__name__} for the state; allowed: a {type(like).__name__}")
    for name, value, model in zip(like._fields, state, like):
        check_tensor(f"`{method}` gives the state's {name} as", value, model.shape, model.dtype)


def examine(world: World, method: str, arguments: Sequence[Any], batch: Sequence[int], form: Form) -> Any:
    """Gives the method's result on these states and actions, or refuses it. `batch` is their batch axes."""
    when = f" on a batch of shape {list(batch)}"
    copies = [mapped(torch.clone, argument) for argument in arguments]
    result = call(world, method, *copies, when=when)
    if not identical(copies, arguments):
        raise UserError(f"`{method}` writes into what it was given; make new tensors (x = x + y, not x += y)")
    form(method, result, arguments[0])
    kept = [tensor.clone() for tensor in tensors_in(result)]  # The world may be handing out one buffer.
    if not identical(call(world, method, *copies, when=when), kept):
        raise UserError(
            f"`{method}` gives two results for one input; draw what is random in `reset`, and keep it in the state"
        )

    for part in _parts(len(batch)):
        alone = [mapped(part, argument) for argument in arguments]
        if not close(call(world, method, *alone, when=" on a part of a batch"), [part(tensor) for tensor in kept]):
            raise UserError(f"`{method}` lets the episodes of a batch affect each other; sum only over the first axis")
    return result


def _parts(batch_axes: int) -> list[Callable[[Tensor], Tensor]]:
    """Ways to take episodes out of a batch: the first alone, the last alone, and every other one."""

    def taking(cut: slice) -> Callable[[Tensor], Tensor]:
        index: Any = (..., *[cut] * batch_axes)
        return lambda tensor: tensor[index].clone()

    return [taking(slice(1)), taking(slice(-1, None)), taking(slice(None, None, 2))]
