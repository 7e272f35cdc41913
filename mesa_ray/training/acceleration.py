"""Removing Python's overhead from the update: compiled code, and CUDA graphs. Where one fails, training goes on."""

import gc
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from mesa_ray.errors import first_line
from mesa_ray.training.autodiff import traced_for
from mesa_ray.training.compiling import Function, compiled_for
from mesa_ray.training.nests import flatten

UpdateDraws = Any  # tensors, in tuples and lists
Update = Callable[[UpdateDraws], None]


@dataclass
class Acceleration:
    """What a trainer uses. A part that fails is switched off, with a line for the user in `notices`."""

    compiled: bool = False
    graphs: bool = True  # on a GPU
    notices: list[str] = field(default_factory=list)

    def bind(self, function: Function, **constants: Any) -> Function:
        """Fixes a function's constants, and compiles it if that is on.

        The other arguments and the result are tensors in tuples and lists, of the shapes that the first call has.
        """
        return self._bind(function, constants, traced=False)

    def bind_traced(self, function: Function, **constants: Any) -> Function:
        """As `bind`, for a pure function that uses autograd. Where it is not compiled, it is traced and replayed."""
        return self._bind(function, constants, traced=True)

    def _bind(self, function: Function, constants: dict[str, Any], traced: bool) -> Function:
        chosen: Function | None = None

        def bound(*arguments: Any) -> Any:
            nonlocal chosen
            if chosen is None:
                chosen = self._choose(arguments, function, constants, traced)
            return chosen(*arguments)

        return bound

    def _choose(self, arguments: tuple, function: Function, constants: dict[str, Any], traced: bool) -> Function:
        if self.compiled:
            try:
                return compiled_for(arguments, function, **constants)
            except Exception as error:
                self.compiled = False
                self.notices.append(
                    f"Training runs uncompiled, and so slower and with other rounding, because compiling failed: "
                    f"{first_line(error)}"
                )
        plain = partial(function, **constants)
        return traced_for(arguments, plain) if traced else plain


def compiler_problem(device: str) -> str | None:
    """Why compiling cannot work on this machine, or None if it can."""
    try:
        compiled_for((torch.zeros(16, device=device),), _sample_function)
    except Exception as error:
        return first_line(error)
    return None


def _sample_function(x: torch.Tensor) -> list[torch.Tensor]:
    return [x.exp() + 1]


class GraphReplay:
    """Runs an update once to warm it up, then records it as one CUDA graph and replays that."""

    def __init__(self, acceleration: Acceleration) -> None:
        self._acceleration = acceleration
        self._inputs: UpdateDraws | None = None
        self._graph: torch.cuda.CUDAGraph | None = None

    def run(self, update: Update, draws: UpdateDraws) -> None:
        if self._inputs is None:
            self._inputs = draws
            _warm_up(update, draws)
            return
        for target, value in zip(flatten(self._inputs), flatten(draws), strict=True):
            target.copy_(value)
        if self._graph is None and self._acceleration.graphs:
            try:
                self._graph = _record(update, self._inputs)
            except RuntimeError as error:  # Recording runs nothing, so the weights are as they were.
                self._acceleration.graphs = False
                self._acceleration.notices.append(
                    f"Training runs without CUDA graphs, and so slower, because recording failed: {first_line(error)}"
                )
        if self._graph is None:
            update(self._inputs)
        else:
            self._graph.replay()


def _warm_up(update: Update, draws: UpdateDraws) -> None:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        update(draws)
    torch.cuda.current_stream().wait_stream(side)


def _record(update: Update, draws: UpdateDraws) -> torch.cuda.CUDAGraph:
    gc.collect()  # An earlier stack's graph must not be freed while this one is being recorded.
    graph = torch.cuda.CUDAGraph()
    # The outer context brings our stream back, which a failed recording does not.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
        update(draws)
    return graph
