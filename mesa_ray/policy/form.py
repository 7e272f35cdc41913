"""All that decides what an actor computes, besides its weights and its observation statistics."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

TANH = "tanh"
RELU = "relu"
CLIP = "clip"
LINEAR = "linear"
ACTIVATIONS = (TANH, RELU)
OUTPUTS = (TANH, CLIP, LINEAR)
STATISTICS_DTYPES = {"float32": torch.float32, "float64": torch.float64}


class Bounds(NamedTuple):
    low: tuple[float, ...]  # one for each entry of an action
    high: tuple[float, ...]


@dataclass(frozen=True)
class Form:
    """The defaults are those of the policies that we train. The fields' names are the keys of a policy's file."""

    activation: str = TANH  # after each hidden layer
    output: str = TANH  # after the last layer
    action_bounds: Bounds | None = None  # what `clip` clips to, and what `tanh` is stretched to
    obs_clip: float | None = None  # the largest size of a normalised observation
    obs_dtype: str = "float32"  # in which observations are normalised

    def description(self) -> dict[str, object]:
        bounds = self.action_bounds
        return {
            "activation": self.activation,
            "output": self.output,
            "action_bounds": None if bounds is None else {"low": list(bounds.low), "high": list(bounds.high)},
            "obs_clip": self.obs_clip,
            "obs_dtype": self.obs_dtype,
        }

    def first_difference(self, other: "Form") -> tuple[str, object, object] | None:
        """The name of a field in which they differ, with this form's value and the other's."""
        others = other.description()
        for name, value in self.description().items():
            if value != others[name]:
                return name, value, others[name]
        return None


OWN_FORM = Form()


def normalised(observation: Tensor, mean: Tensor, std: Tensor, clip: float | None) -> Tensor:
    """Works in the statistics' type: a nearly constant observation has a tiny std, which magnifies any rounding."""
    inputs = (observation - mean) / std
    return inputs if clip is None else inputs.clamp(-clip, clip)


def bounded(raw: Tensor, output: str, bounds: Tensor | None) -> Tensor:
    """Turns the last layer's output into an action. `bounds` holds the low and the high, each to broadcast with it."""
    if bounds is None:
        return raw.tanh() if output == TANH else raw
    low, high = bounds
    if output == CLIP:
        return raw.clamp(low, high)
    return low + 0.5 * (raw.tanh() + 1) * (high - low)  # in Stable-Baselines3's order, so that it rounds alike
