"""The `mesa-ray` command: arguments in, a short summary out."""

import gc
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from types import FrameType

from mesa_ray.cli.flags import build_parser
from mesa_ray.environment import OBJECTS_BETWEEN_COLLECTIONS, arithmetic_settings, environment
from mesa_ray.errors import OutputClosed, UserError

_BY_SIGNAL = 128  # A shell reports the end by a signal as this plus its number.
_SIGPIPE = 13


@contextmanager
def _stoppable(received: list[int]) -> Iterator[None]:
    """A scheduler's SIGTERM, or a terminal that closes, unwinds a run as Ctrl-C does.

    Its number goes into `received`, because Ray replaces the exception with a plain one of its own.
    """

    def terminate(number: int, frame: FrameType | None) -> None:
        signal.signal(number, signal.SIG_IGN)  # It often comes twice, and the second must not cut the clean-up short.
        received.append(number)
        raise KeyboardInterrupt

    # A shell starts a background job with SIGINT ignored, and `nohup` rightly ignores SIGHUP.
    handlers = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: terminate}
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        handlers[signal.SIGHUP] = terminate
    with ExitStack() as undo:
        for number, handler in handlers.items() if threading.current_thread() is threading.main_thread() else ():
            undo.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        yield


def _run(argv: Sequence[str] | None) -> None:
    try:
        flags = build_parser().parse_args(argv)
    finally:
        sys.stdout.flush()  # After --help, a closed pipe would otherwise show only as Python exits.
    # Imported only now, so that --help and a wrong flag need not wait for torch.
    from mesa_ray.numerics import standard_modes
    from mesa_ray.pipeline.plugin_faults import plugin_faults_explained

    module, function = flags.handler.split(".")
    with standard_modes(), plugin_faults_explained():
        getattr(import_module(f"{__name__}.{module}"), function)(flags)


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # Otherwise the process is a caller's.
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    sys.stdout = sys.stdout or io.StringIO()  # A launcher may have closed it.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A piped Windows console would otherwise fail on λ.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    signals: list[int] = []
    try:
        with _stoppable(signals), warnings.catch_warnings(), environment(arithmetic_settings()):
            # Under PYTHONWARNINGS=error, a library's deprecation would end the run.
            warnings.filters[:] = [rule for rule in warnings.filters if rule[0] != "error"]  # type: ignore[index]
            _run(argv)
    except (OutputClosed, BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it once more as it exits.
        return _BY_SIGNAL + _SIGPIPE
    except (UserError, OSError) as error:  # A library that writes its own logs can meet a full disk too.
        print(f"mesa-ray: error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("mesa-ray: stopped. What finished is kept; run the same command to resume.", file=sys.stderr)
        return _BY_SIGNAL + (signals[0] if signals else signal.SIGINT)
    return 0
