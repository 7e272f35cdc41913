"""A process's settings, and changing its environment variables for a while."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# For a process that is ours. At Python's own 700, collecting garbage takes a quarter of the time that imports take.
OBJECTS_BETWEEN_COLLECTIONS = 50_000


def _apply(settings: Mapping[str, str | None]) -> None:
    for name, value in settings.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def environment(settings: Mapping[str, str | None]) -> Iterator[None]:
    """A value of None hides the variable."""
    before = {name: os.environ.get(name) for name in settings}
    _apply(settings)
    try:
        yield
    finally:
        _apply(before)


def hiding(prefixes: tuple[str, ...], but: tuple[str, ...] = ()) -> dict[str, None]:
    """Settings that hide the variables whose names start so."""
    return {name: None for name in os.environ if name.startswith(prefixes) and not name.startswith(but)}


def arithmetic_settings() -> dict[str, None]:
    """Hides what would make torch, its compiler or a BLAS pick other instructions, and so round otherwise."""
    choosers = ("ATEN_CPU_CAPABILITY", "MKL_CBWR", "MKL_ENABLE_INSTRUCTIONS", "OPENBLAS_CORETYPE", "NPY_DISABLE_CPU")
    overrides = ("ONEDNN_", "DNNL_", "NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32", "TORCHINDUCTOR_")
    return hiding((*choosers, *overrides), but=("TORCHINDUCTOR_CACHE_DIR",))
