"""Compiling a function of tensors with TorchInductor, to the same code whatever its settings and its cache hold."""

import gc
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from mesa_ray.environment import environment
from mesa_ray.training.nests import flatten, rebuilder

Function = Callable[..., Any]

_OPTIONS = {
    "deterministic": True,  # Otherwise it picks a GPU's reductions by timing them, and a resumed run may differ.
    "max_autotune": False,
    "max_autotune_gemm": False,
    "coordinate_descent_tuning": False,
    "use_fast_math": False,
    "cpp.enable_unsafe_math_opt_flag": False,
    "cpp.enable_floating_point_contract_flag": "off",
    "cpp.use_decompose_tanh": False,
    "cpp.vec_isa_ok": True,  # Its own test of this is slow, and takes a damaged cache for a processor with no vectors.
}


class _Compiled(NamedTuple):
    kernel: Function  # It takes and gives flat tensors.
    nest_results: Function


_compiled: dict[tuple, _Compiled | Exception] = {}  # A reused worker meets the same shapes again.


def _compile(function: Function, arguments: tuple, **options: Any) -> _Compiled:
    import torch._inductor
    from torch.fx.experimental.proxy_tensor import make_fx

    nest_arguments = rebuilder(arguments)
    results = []

    def flat(*tensors: Tensor) -> list[Tensor]:
        results.append(function(*nest_arguments(tensors)))
        # An input that is handed straight back would cost a check for aliases on every call.
        inputs = {id(tensor) for tensor in tensors}
        return [output.clone() if id(output) in inputs else output for output in flatten(results[0])]

    examples = [torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device=t.device) for t in flatten(arguments)]
    graph = make_fx(flat, tracing_mode="fake")(*examples)
    graph.graph.eliminate_dead_code()  # such as a loss's own value, which the compiler would trace twice more
    graph.recompile()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")  # Where they are off, the user asked for that.
        kernel = torch._inductor.compile(graph, list(examples), _OPTIONS | options)
    for example in examples:
        torch.empty(0, dtype=torch.uint8, device=example.device).set_(example.untyped_storage()).zero_()
    kernel(*examples)  # Some code fails only once it is launched, and then there would be no falling back.
    return _Compiled(kernel, rebuilder(results[0]))


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Pauses the collector, which would go again and again over the objects that importing the compiler makes."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_no_garbage_collection()
def _compile_despite_the_cache(function: Function, arguments: tuple) -> _Compiled:
    """Compiles even if the cache is damaged or read-only, because uncompiled code rounds otherwise."""
    spare = tempfile.gettempdir()
    with environment({"TORCHINDUCTOR_CACHE_DIR": spare}):  # Importing it makes that folder, or fails.
        import torch._inductor.compile_fx  # noqa: F401
        from torch._inductor.runtime.cache_dir_utils import default_cache_dir, temporary_cache_dir

    ours = Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR") or default_cache_dir(), "mesa-ray")
    try:
        with environment({"TORCHINDUCTOR_CACHE_DIR": str(ours), "TRITON_CACHE_DIR": str(ours / "triton")}):
            return _compile(function, arguments)
    except Exception:
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as fresh,
            temporary_cache_dir(fresh),
            environment({"TRITON_CACHE_DIR": fresh}),
        ):
            compiled = _compile(function, arguments, cpp_cache_precompile_headers=False)
    shutil.rmtree(ours, ignore_errors=True)  # It was at fault, and the next process builds it anew.
    return compiled


def compiled_for(arguments: tuple, function: Function, **constants: Any) -> Function:
    """Compiles the function for arguments of just these shapes: tensors, and tuples and lists of them. It may raise.

    This goes past `torch.compile`, whose checks on every call take as long as a step of the world itself.
    """
    layouts = [(tensor.shape, tensor.stride(), tensor.dtype, tensor.device) for tensor in flatten(arguments)]
    key = (function, *constants.items(), *layouts)
    if key not in _compiled:
        try:
            _compiled[key] = _compile_despite_the_cache(partial(function, **constants), arguments)
        except Exception as error:  # A missing compiler, header or Triton each raise their own kind.
            _compiled[key] = error
    found = _compiled[key]
    if isinstance(found, Exception):
        raise found
    kernel, nest_results = found
    return lambda *arguments: nest_results(kernel(*flatten(arguments)))
