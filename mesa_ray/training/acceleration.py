"""Removing Python's overhead from the update: TorchInductor, and CUDA graphs."""

import gc
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from mesa_ray.training.draws import UpdateDraws

Function = Callable[..., Any]
Binder = Callable[..., Function]  # (function, **constants) -> a function of tensors, and of tuples and lists of them

_compiled: dict[tuple, tuple[Function, Any]] = {}  # A reused worker meets the same shapes again.


def binder(compiled: bool) -> Binder:
    return Compiled if compiled else partial


def _tensors(nested: Any) -> list[Tensor]:
    flat = []
    for item in nested:
        if isinstance(item, Tensor):
            flat.append(item)
        else:
            flat += _tensors(item)
    return flat


def _nest(like: Any, tensors: Iterator[Tensor]) -> Any:
    items = [next(tensors) if isinstance(item, Tensor) else _nest(item, tensors) for item in like]
    return like._make(items) if hasattr(like, "_make") else items


class Compiled:
    """A function compiled for the shapes of its first call. Inductor refuses a later call with others.

    This goes past `torch.compile`, whose checks on every call take as long as a step of the world itself.
    """

    def __init__(self, function: Function, **constants: Any) -> None:
        self._function, self._key = partial(function, **constants), (function, *constants.items())
        self._kernel: Function | None = None

    def __call__(self, *arguments: Any) -> Any:
        tensors = _tensors(arguments)
        if self._kernel is None:
            key = (self._key, *((t.shape, t.stride(), t.dtype, t.device) for t in tensors))
            if key not in _compiled:
                _compiled[key] = self._compile(arguments)
            self._kernel, self._result = _compiled[key]
        return _nest(self._result, iter(self._kernel(*tensors)))

    def _compile(self, arguments: tuple) -> tuple[Function, Any]:
        import torch._inductor
        from torch.fx.experimental.proxy_tensor import make_fx

        results = []

        def flat(*tensors: Tensor) -> list[Tensor]:
            results.append(self._function(*_nest(arguments, iter(tensors))))
            return _tensors(results[0])

        examples = [
            torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device=t.device) for t in _tensors(arguments)
        ]
        graph = make_fx(flat, tracing_mode="fake")(*examples)
        return torch._inductor.compile(graph, list(examples)), results[0]


@cache
def compiler_problem(device: str) -> str | None:
    """Why compiling cannot work on this machine, or None if it can."""
    try:
        Compiled(lambda x: [x.exp() + 1])(torch.zeros(16, device=device))
    except Exception as error:  # A missing compiler, header or Triton each raise their own kind.
        return (str(error).strip() or repr(error)).splitlines()[0]
    return None


class GraphReplay:
    """Runs an update once to warm it up, then records it as one CUDA graph and replays that."""

    def __init__(self) -> None:
        self._inputs: UpdateDraws | None = None
        self._graph: torch.cuda.CUDAGraph | None = None

    def run(self, update: Callable[[UpdateDraws], None], draws: UpdateDraws) -> None:
        if self._inputs is None:
            self._inputs, side = draws, torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                update(draws)
            torch.cuda.current_stream().wait_stream(side)
            return
        for target, value in zip(self._inputs, draws):
            target.copy_(value)
        if self._graph is None:
            gc.collect()  # An earlier stack's graph must not be freed while this one is being recorded.
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):
                update(self._inputs)
        self._graph.replay()
