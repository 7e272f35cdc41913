"""Taking checked numbers, layers and a form out of nested dictionaries, whichever format they came in."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mesa_ray import arguments
from mesa_ray.errors import UserError
from mesa_ray.policy.form import ACTIVATIONS, CLIP, LINEAR, OUTPUTS, OWN_FORM, STATISTICS_DTYPES, Bounds, Form
from mesa_ray.policy.network import MAX_DEPTH, MAX_WIDTH, Layer


def field(document: Any, path: str, source: str, default: Any = None) -> Any:
    """The value at a path such as `layers/0/bias`. Without a default, it must be there."""
    try:
        for key in path.split("/"):
            document = document[int(key) if key.isdigit() else key]
    except (KeyError, IndexError, TypeError):
        if default is None:
            raise UserError(f"{source}: {path} is missing") from None
        return default
    return document


def numbers(
    document: Any,
    path: str,
    shape: tuple[int | None, ...],
    source: str,
    default: Any = None,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """The finite numbers at a path, in that shape. None stands for any length."""
    try:
        value = field(document, path, source, default)
        tensor = value.detach() if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
        if tensor.is_complex() or tensor.is_meta or tensor.is_quantized:
            raise UserError(f"{source}: {path} is {tensor.dtype} on {tensor.device}; allowed: real, stored numbers")
        tensor = tensor.to_dense().to(dtype)
    except (TypeError, ValueError, RuntimeError):
        raise UserError(f"{source}: {path} must hold numbers only, in rows of equal length") from None
    lengths_fit = all(wanted in (None, found) for wanted, found in zip(shape, tensor.shape))
    if tensor.ndim != len(shape) or not lengths_fit:
        wanted = ", ".join("any" if length is None else str(length) for length in shape)
        raise UserError(f"{source}: {path} has shape {list(tensor.shape)}; allowed: [{wanted}]")
    if not tensor.isfinite().all():
        raise UserError(f"{source}: {path} holds NaN or infinity; allowed: finite numbers")
    return tensor


def read_layers(document: Any, places: Sequence[str], inputs: int, outputs: int, source: str) -> tuple[Layer, ...]:
    if not 2 <= len(places) <= MAX_DEPTH + 1:
        raise UserError(f"{source}: has {len(places)} layers; allowed: 2 to {MAX_DEPTH + 1}")
    layers = []
    width = inputs
    for place in places:
        rows = outputs if place == places[-1] else None
        weight = numbers(document, f"{place}weight", (rows, width), source)
        width = len(weight)
        if width > MAX_WIDTH:
            raise UserError(f"{source}: {place}weight has {width} rows; allowed: at most {MAX_WIDTH}")
        bias = numbers(document, f"{place}bias", (width,), source)
        layers.append(Layer(weight.T.contiguous(), bias[None]))
    return tuple(layers)


def read_statistics(document: Any, place: str, size: int, form: Form, source: str) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation of the observations."""
    dtype = STATISTICS_DTYPES[form.obs_dtype]
    std = numbers(document, f"{place}obs_std", (size,), source, dtype=dtype)
    if (std < 0).any():
        raise UserError(f"{source}: {place}obs_std has a negative entry; allowed: 0 or more")
    return numbers(document, f"{place}obs_mean", (size,), source, dtype=dtype), std


def read_form(document: Mapping[str, Any], action_size: int, source: str) -> Form:
    """The inverse of `Form.description`. A key that is left out has our own policies' value."""
    given = OWN_FORM.description() | dict(document)
    form = Form(
        activation=_one_of(given, "activation", ACTIVATIONS, source),
        output=_one_of(given, "output", OUTPUTS, source),
        action_bounds=_read_bounds(given, action_size, source),
        obs_clip=_read_clip(given, source),
        obs_dtype=_one_of(given, "obs_dtype", STATISTICS_DTYPES, source),
    )
    if form.output == CLIP and form.action_bounds is None:
        raise UserError(f"{source}: output is 'clip', and action_bounds is missing; allowed: a low and a high")
    if form.output == LINEAR and form.action_bounds is not None:
        raise UserError(f"{source}: action_bounds does not apply to a linear output; allowed with: clip, tanh")
    return form


def _one_of(document: Mapping[str, Any], key: str, allowed: Collection[str], source: str) -> str:
    name = str(document[key]).strip().lower()
    if name not in allowed:
        raise arguments.refusal(f"{source}: {key}", document[key], ", ".join(allowed))
    return name


def _read_bounds(document: Mapping[str, Any], size: int, source: str) -> Bounds | None:
    if document["action_bounds"] is None:
        return None
    # Adding zero turns -0.0 into 0.0, so that equal forms have one digest.
    low = numbers(document, "action_bounds/low", (size,), source) + 0.0
    high = numbers(document, "action_bounds/high", (size,), source) + 0.0
    if (low > high).any():
        raise UserError(f"{source}: action_bounds go from {low.tolist()} to {high.tolist()}; allowed: the lower first")
    return Bounds(tuple(low.tolist()), tuple(high.tolist()))


def _read_clip(document: Mapping[str, Any], source: str) -> float | None:
    if document["obs_clip"] is None:
        return None
    clip = numbers(document, "obs_clip", (), source, dtype=torch.float64).item()
    if clip <= 0 or isinstance(document["obs_clip"], bool):
        raise arguments.refusal(f"{source}: obs_clip", document["obs_clip"], "a number above 0, or none")
    return clip
