"""Edits: pure functions of one hidden layer's activations, which the runner applies on every step.

A new kind is a frozen subclass of `LayerEdit` with a `layer` and an `apply`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mesa_ray import arguments
from mesa_ray.errors import UserError
from mesa_ray.worlds.world import State


class Step(NamedTuple):
    """What an edit may depend on besides the activations. Finished episodes are dropped, so E shrinks."""

    number: int  # from 0
    episodes: Tensor  # [E]: which episode each row is
    observation: Tensor  # [observation_size, E]: what the policy was shown
    state: State = None  # the world's, with the batch axes [P, E]


class LayerEdit(ABC):
    layer: str | None  # a name such as net.3, or None for the last hidden layer

    @abstractmethod
    def apply(self, activations: Tensor, step: Step) -> Tensor:
        """Gives the edited activations [E, W] of one policy, and leaves its arguments as they are."""

    def overwrite(self, activations: Tensor, step: Step) -> None:
        """Does `apply` in place. The runner calls this when gradients are off; override it only to save a copy."""
        activations.copy_(self.apply(activations, step))

    def for_width(self, width: int) -> "LayerEdit":
        """Gives the edit to use in a layer of that width, or refuses. The runner calls this before the first step."""
        return self


@dataclass(frozen=True, eq=False)
class Edit(LayerEdit):
    """Replaces a layer's activations [episodes, width] with `function(activations)`."""

    function: Callable[[Tensor], Tensor]
    layer: str | None = None

    def __post_init__(self) -> None:
        _check_function(self.function)

    def apply(self, activations: Tensor, step: Step) -> Tensor:
        # A user's function gets a copy, because it may work in place.
        return _checked(self.function(activations.clone()), activations, self.function, step)


@dataclass(frozen=True, eq=False)
class StepEdit(LayerEdit):
    """Replaces a layer's activations with `function(activations, step, episodes)`.

    `step` counts from 0, and `episodes` has the position in `seeds` of each row.
    """

    function: Callable[[Tensor, int, Tensor], Tensor]
    layer: str | None = None

    def __post_init__(self) -> None:
        _check_function(self.function)

    def apply(self, activations: Tensor, step: Step) -> Tensor:
        edited = self.function(activations.clone(), step.number, step.episodes.clone())
        return _checked(edited, activations, self.function, step)


@dataclass(frozen=True, eq=False)
class Ablate(LayerEdit):
    """Sets some neurons to zero. They are given as numbers, or as a boolean mask over the layer."""

    neurons: Any
    layer: str | None = None

    def __post_init__(self) -> None:
        entries = arguments.items("neurons", self.neurons, "neuron numbers, or a mask over the layer")
        object.__setattr__(self, "neurons", entries)

    def for_width(self, width: int) -> "Ablate":
        return Ablate(arguments.neuron_set("neurons", self.neurons, width, may_be_empty=True), self.layer)

    def apply(self, activations: Tensor, step: Step) -> Tensor:
        edited = activations.clone()
        self.overwrite(edited, step)
        return edited

    def overwrite(self, activations: Tensor, step: Step) -> None:
        activations[:, self.neurons] = 0


@dataclass(frozen=True, eq=False)
class Steer(LayerEdit):
    """Adds one vector to a layer's activations. A tensor is kept as it is, so that it can be fitted by gradient."""

    vector: Any
    layer: str | None = None

    def for_width(self, width: int) -> "Steer":
        allowed = f"{width} finite numbers, one for each neuron of the layer"
        vector = self.vector
        if not isinstance(vector, Tensor):
            try:
                vector = torch.from_numpy(np.array(vector))
            except (TypeError, ValueError, RuntimeError):
                raise arguments.refusal("vector", self.vector, allowed) from None
        if vector.shape != (width,):
            raise UserError(f"vector has shape {list(vector.shape)}; allowed: {allowed}")
        is_real = not vector.is_complex() and vector.dtype != torch.bool
        if not (is_real and vector.float().isfinite().all()):
            raise arguments.refusal("vector", self.vector, allowed)
        return Steer(vector, self.layer)

    def apply(self, activations: Tensor, step: Step) -> Tensor:
        return activations + self.vector.to(activations)


AnyEdit = LayerEdit | Callable[[Tensor], Tensor]
Edits = AnyEdit | Sequence[AnyEdit]


def as_edits(given: Any) -> tuple[LayerEdit, ...]:
    """Reads one edit or a list of them. A bare function means `Edit(function)`."""
    allowed = "an edit such as api.Ablate([3]), a function of a layer's activations, or a list of those"
    if isinstance(given, Set):  # it has no order to apply them in
        raise arguments.refusal("edits", given, allowed)
    is_one = isinstance(given, LayerEdit) or callable(given)
    entries = [given] if is_one else arguments.items("edits", given, allowed)
    edits = []
    for entry in entries:
        if isinstance(entry, LayerEdit):
            edits.append(entry)
        elif _is_function(entry):
            edits.append(Edit(entry))
        else:
            raise arguments.refusal("an entry of edits", entry, allowed)
    return tuple(edits)


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)


def _check_function(function: Any) -> None:
    if not _is_function(function):
        raise arguments.refusal("an edit's function", function, "a function of a layer's activations")


def _describe(value: Any) -> str:
    if not isinstance(value, Tensor):
        return "None" if value is None else f"a value of type {type(value).__name__}"
    dtype = str(value.dtype).removeprefix("torch.")
    layout = "" if value.layout == torch.strided else "sparse "
    return f"a {layout}{dtype} tensor of shape {list(value.shape)} on {value.device}"


def _is_like(edited: Any, activations: Tensor) -> bool:
    if not isinstance(edited, Tensor):
        return False
    return all(
        getattr(edited, trait) == getattr(activations, trait) for trait in ("shape", "dtype", "device", "layout")
    )


def _checked(edited: Any, activations: Tensor, function: Callable[..., Tensor], step: Step) -> Tensor:
    """Gives what a user's function returned, if it can stand in for the activations."""
    name = getattr(function, "__name__", type(function).__name__)
    if not _is_like(edited, activations):
        raise UserError(
            f"the edit {name} returned {_describe(edited)}; allowed: {_describe(activations)}, as it was given"
        )
    # The largest size is NaN if any entry is, and is quicker to find than `isfinite().all()`.
    if not math.isfinite(edited.detach().abs().max()):
        raise UserError(f"the edit {name} returned NaN or infinity at step {step.number}; allowed: finite numbers")
    return edited
