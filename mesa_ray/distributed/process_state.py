"""Keeping Ray's hands off the process that calls us: its signal handlers, hooks, logging and environment."""

import faulthandler
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from mesa_ray.environment import environment

# Ray's own handler, below Python's, prints a stack dump on SIGTERM. And under `uv run` it would rebuild the project.
_HANDS_OFF = {"RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]


def _restore_environment(before: dict[str, str]) -> None:
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update(before)


def _restore_logger(logger: logging.Logger, handlers: list[logging.Handler], level: int) -> None:
    logger.handlers[:] = handlers
    logger.setLevel(level)


def _restore_folder(folder: str) -> None:
    with suppress(OSError):  # A job's working folder may be gone.
        os.chdir(folder)


@contextmanager
def callers_state_kept() -> Iterator[None]:
    """Import and use Ray inside this."""
    with ExitStack() as undo:
        undo.callback(_restore_environment, dict(os.environ))
        undo.callback(_restore_folder, os.getcwd())
        undo.callback(setattr, sys, "excepthook", sys.excepthook)
        undo.callback(logging.setLogRecordFactory, logging.getLogRecordFactory())
        for name in ("", "ray", "ray.tune", "ray.data"):
            if name == "" or name in sys.modules:
                logger = logging.getLogger(name)
                undo.callback(_restore_logger, logger, list(logger.handlers), logger.level)
        if not faulthandler.is_enabled():
            undo.callback(faulthandler.disable)
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if (handler := signal.getsignal(number)) is not None:
                undo.callback(signal.signal, number, handler)
        yield


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def hands_off() -> Iterator[None]:
    """While Ray starts, which would otherwise take SIGTERM for itself."""
    with environment(_HANDS_OFF), ExitStack() as undo:
        from ray._private import ray_constants, utils

        replacements = [
            (utils, "set_sigterm_handler", lambda handler: None),
            (ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),  # in case Ray was imported before
            (ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
        ]
        for module, name, value in replacements:
            undo.enter_context(replaced(module, name, value))
        yield
