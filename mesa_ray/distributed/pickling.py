"""Sending a user's functions to the workers."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from ray import cloudpickle


@contextmanager
def by_value(functions: Iterable[Callable[..., object]]) -> Iterator[None]:
    """The modules that define them may exist on this machine only."""
    modules = {sys.modules.get(getattr(function, "__module__", "")) for function in functions}
    with ExitStack() as undo:
        for module in filter(None, modules):
            is_ours = module.__name__.startswith("mesa_ray.")
            is_installed = "site-packages" in (getattr(module, "__file__", None) or "")
            if not is_ours and not is_installed:
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
