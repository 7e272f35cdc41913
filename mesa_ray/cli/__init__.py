"""The `mesa-ray` command: arguments in, a short summary out."""

import io
import signal
import sys
import threading
from collections.abc import Sequence
from importlib import import_module

from mesa_ray.cli.arguments import build_parser
from mesa_ray.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A piped Windows console would otherwise fail on λ.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts a background job with it ignored.
    try:
        arguments = build_parser().parse_args(argv)
        # Imported only now, so that --help and a wrong flag need not wait for torch.
        module, function = arguments.handler.split(".")
        getattr(import_module(f"{__name__}.{module}"), function)(arguments)
    except (UserError, OSError) as error:  # A library that writes its own logs can meet a full disk too.
        print(f"mesa-ray: error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("mesa-ray: stopped. What finished is kept; run the same command to resume.", file=sys.stderr)
        return 130
    return 0
