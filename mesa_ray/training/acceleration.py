"""Removing Python's overhead from the update: `torch.compile`, and CUDA graphs."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from mesa_ray.training.draws import UpdateDraws


@cache
def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    # A reused worker meets many shapes, and what a stack computes must not depend on which came before it.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 2**20
    return torch.compile(function, dynamic=False, fullgraph=True)


@cache
def compiler_problem(device: str) -> str | None:
    """Why `torch.compile` cannot work on this machine, or None if it can."""
    try:
        compile_function(_probe)(torch.zeros(16, device=device))
    except Exception as error:  # A missing compiler, header or Triton each raise their own kind.
        return str(error).strip().splitlines()[0]
    return None


def _probe(x: torch.Tensor) -> torch.Tensor:
    return x.exp() + 1


class GraphReplay:
    """Runs an update once to warm it up, then records it as one CUDA graph and replays that."""

    def __init__(self, update: Callable[[UpdateDraws], None]) -> None:
        self._update = update
        self._inputs: UpdateDraws | None = None
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, draws: UpdateDraws) -> None:
        if self._inputs is None:
            self._inputs, side = draws, torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                self._update(draws)
            torch.cuda.current_stream().wait_stream(side)
            return
        for target, value in zip(self._inputs, draws):
            target.copy_(value)
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):
                self._update(self._inputs)
        self._graph.replay()
