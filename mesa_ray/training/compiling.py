"""Compiling a function of tensors with TorchInductor, to the same code whatever its settings and its cache hold."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from mesa_ray.environment import environment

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
_kernels: dict[tuple, tuple[Function, Any] | Exception] = {}  # A reused worker meets the same shapes again.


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


def _compile(function: Function, arguments: tuple, **options: Any) -> tuple[Function, Any]:
    """The kernel, which takes and gives flat lists, and an example of the function's own result."""
    import torch._inductor
    from torch.fx.experimental.proxy_tensor import make_fx

    results = []

    def flat(*tensors: Tensor) -> list[Tensor]:
        results.append(function(*_nest(arguments, iter(tensors))))
        return _tensors(results[0])

    examples = [torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device=t.device) for t in _tensors(arguments)]
    graph = make_fx(flat, tracing_mode="fake")(*examples)
    kernel = torch._inductor.compile(graph, list(examples), _OPTIONS | options)
    for example in examples:
        torch.empty(0, dtype=torch.uint8, device=example.device).set_(example.untyped_storage()).zero_()
    kernel(*examples)  # Some code fails only once it is launched, and then there would be no falling back.
    return kernel, results[0]


def _compile_despite_the_cache(function: Function, arguments: tuple) -> tuple[Function, Any]:
    """Uncompiled code rounds otherwise, so a damaged or read-only cache is no reason to give up."""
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
    """The function for arguments of just these shapes: tensors, and tuples and lists of them. Raises if it cannot be.

    This goes past `torch.compile`, whose checks on every call take as long as a step of the world itself.
    """
    key = (function, *constants.items(), *((t.shape, t.stride(), t.dtype, t.device) for t in _tensors(arguments)))
    if key not in _kernels:
        try:
            _kernels[key] = _compile_despite_the_cache(partial(function, **constants), arguments)
        except Exception as error:  # A missing compiler, header or Triton each raise their own kind.
            _kernels[key] = error
    if isinstance(found := _kernels[key], Exception):
        raise found
    kernel, result = found
    return lambda *arguments: _nest(result, iter(kernel(*_tensors(arguments))))
