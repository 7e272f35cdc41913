"""Running commands side by side, one pinned to each core, and printing their time and peak memory."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import psutil

Command = Sequence[object]

MESA_RAY = [sys.executable, "-m", "mesa_ray"]


@dataclass(frozen=True)
class Measured:
    wall: float
    peak_bytes: int  # of all the commands and their children together
    outputs: list[str]

    def reported(self, key: str) -> float:
        """The mean over the commands of a figure in their last line, which is JSON."""
        return sum(json.loads(output.splitlines()[-1])[key] for output in self.outputs) / len(self.outputs)


def _memory(processes: Sequence[subprocess.Popen]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            for member in (parent := psutil.Process(process.pid), *parent.children(recursive=True)):
                with suppress(psutil.Error):
                    info = member.memory_full_info()
                    total += getattr(info, "pss", info.rss)  # Shared libraries count once.
    return total


def measure(command: Command, cores: Sequence[int] | None = None) -> Measured:
    """With `cores`, one copy on each; without, one copy with the whole machine."""
    pins = [["taskset", "--cpu-list", str(core)] for core in cores] if cores else [[]]
    with ExitStack() as stack:
        logs = [stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8")) for _ in pins]
        began = time.perf_counter()
        peak = 0
        looked = 0.0
        processes = [subprocess.Popen([*pin, *map(str, command)], stdout=log) for pin, log in zip(pins, logs)]
        while any(process.poll() is None for process in processes):
            if time.perf_counter() - looked > 1:  # Looking takes time from the cores that are being timed.
                peak = max(peak, _memory(processes))
                looked = time.perf_counter()
            time.sleep(0.02)
        wall = time.perf_counter() - began
        if any(process.returncode for process in processes):
            raise RuntimeError(f"failed: {' '.join(map(str, command))}")
        return Measured(wall, peak, [(log.seek(0), log.read())[1] for log in logs])


def chosen_rows(parser: argparse.ArgumentParser, known: Sequence[str]) -> tuple[argparse.Namespace, Sequence[str]]:
    """The script's flags, and the rows that it was asked for: by default, all."""
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(known))
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(known):
        parser.error(f"no row is called {min(unknown)}; allowed: {', '.join(known)}")
    return arguments, arguments.rows or known


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for cells in rows:
        print(f"| {' | '.join(cells)} |", flush=True)
