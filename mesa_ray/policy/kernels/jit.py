"""Numba, set up so that neither its environment variables nor the state of its cache can stop or change a kernel."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mesa_ray.environment import environment, hiding


@contextmanager
def _default_settings() -> Iterator[None]:
    try:
        with environment(hiding(("NUMBA_",), but=("NUMBA_CACHE_DIR",))):
            from numba.core import config

            config.reload_config()
            yield
    finally:
        from numba.core import config

        config.reload_config()


@_default_settings()
def target_features() -> str:
    """The features of the processor that Numba compiles for: this one, unless the user's code chose another."""
    from numba.core.registry import cpu_target

    return cpu_target.target_context.codegen().magic_tuple()[2]


@_default_settings()
def inlined(function: Callable[..., Any]) -> Any:
    from numba import njit

    return njit(inline="always")(function)


def kernel(signature: str, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compiles at once, or loads from the cache."""

    @_default_settings()
    def build(function: Callable[..., Any]) -> Any:
        from numba import njit
        from numba.core.caching import FunctionCache

        def compiled(cache: bool) -> Any:
            return njit(signature, cache=cache, nogil=True, error_model="numpy", **options)(function)

        with suppress(Exception):  # An empty or cut-off file fails in pickle, and no writable folder in Numba.
            return compiled(cache=True)
        with suppress(Exception):
            FunctionCache(function).flush()
            return compiled(cache=True)
        return compiled(cache=False)

    return build
