"""Our own arithmetic, whatever modes the user's process has put torch and NumPy in. Theirs come back afterwards."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import torch


@contextmanager
def matrix_products(tf32: bool = False) -> Iterator[None]:
    """Exact fp32 products, or on a GPU with `tf32`, those of its tensor cores."""
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    inherited = torch.backends.fp32_precision  # type: ignore[attr-defined]
    # A backend reports what it inherits as its own, and would stop inheriting if that were written back.
    torch.backends.fp32_precision = "none"  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    overall = "highest"
    with suppress(RuntimeError):  # torch has an old and a new way to set this, and refuses to say if they disagree.
        overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    torch.backends.cuda.matmul.allow_tf32 = tf32
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for backend, precision in zip(backends, before):
            backend.fp32_precision = precision
        torch.backends.fp32_precision = inherited  # type: ignore[attr-defined]


@contextmanager
def standard_modes() -> Iterator[None]:
    """Every way into the package's arithmetic takes this. It also serves as a decorator."""
    with ExitStack() as undo:
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        # Sums must not depend on the number of cores, and these tensors are too small to gain from more.
        if torch.get_num_threads() != 1:
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        if torch.are_deterministic_algorithms_enabled():  # On a GPU it refuses operations that we need.
            warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
            undo.callback(torch.use_deterministic_algorithms, True, warn_only=warn_only)
            torch.use_deterministic_algorithms(False)
        if torch.get_default_device().type != "cpu":
            undo.enter_context(torch.device("cpu"))
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                undo.enter_context(torch.autocast(device, enabled=False))
        if torch.is_inference_mode_enabled():
            undo.enter_context(torch.inference_mode(False))
        undo.enter_context(matrix_products())
        undo.enter_context(np.errstate(all="warn", under="ignore"))
        yield
