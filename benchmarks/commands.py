"""Times whole commands, start-up included, beside release 0.1 and the JAX peers. Linux, in a git checkout.

python benchmarks/commands.py                 every row
python benchmarks/commands.py brief pairs     some of them
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from functools import cached_property
from io import BytesIO
from pathlib import Path

from measure import MESA_RAY, Command, chosen_rows, measure, print_table
from speed import Bench

RELEASE_0_1 = "8d34e61"
ROOT = Path(__file__).parents[1]
COLUMNS = ["command", "seconds", "beside", "its seconds", "ratio"]
REPEATS = 3
SMALL_POLICIES = 130

Row = list[str]


def row(work: str, ours: float, beside: str = "", theirs: float | None = None) -> Row:
    compared = [f"{theirs:.1f}", f"{theirs / ours:.2f}×"] if theirs else ["", ""]
    return [work, f"{ours:.1f}", beside, *compared]


class Commands:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.scratch = bench.scratch

    @cached_property
    def released(self) -> Command:
        """Release 0.1, on today's libraries and with its kernels compiled."""
        folder = self.scratch / "release"
        archive = subprocess.check_output(["git", "archive", RELEASE_0_1], cwd=ROOT)
        with tarfile.open(fileobj=BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        command = ["env", "--chdir", folder, f"PYTHONPATH={folder}", *MESA_RAY]
        measure([*command, "train", "--variant", "reward_ppo_phase3", "--updates", 1, "--out", folder / "warm"])
        return command

    def seconds(self, program: Command, *arguments: object) -> float:
        """Into a new folder."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as out:
            return measure([*program, *arguments, "--out", out]).wall

    def beside_the_release(self, work: str, *arguments: object) -> Row:
        """The medians, of runs that take turns."""
        turns = [[self.seconds(side, *arguments) for side in (MESA_RAY, self.released)] for _ in range(REPEATS)]
        ours, theirs = map(statistics.median, zip(*turns))
        return row(work, ours, "release 0.1", theirs)

    def brief(self) -> Iterator[Row]:
        study = self.scratch / "brief.yaml"
        study.write_text("seeds: 1\ngrids: [{lambda: 0.5, updates: 2}]\nphase6: {pairs: none}\n")
        yield self.beside_the_release("a study of one policy and two updates", "run", study)

    def pairs(self) -> Iterator[Row]:
        for name in ("zero-ablation", "axis-t-per-pc-zero-ablation"):
            yield (last := self.beside_the_release(f"`{name} --pair cliff`", name, "--pair", "cliff"))
        steady, start_up, _ = self.bench.peer_axis_t()
        yield row("the same", float(last[1]), "the peer's whole command", steady + start_up)

    def train(self) -> Iterator[Row]:
        """A policy's budget costs what it adds to a longer `train`."""
        train = ["train", "--variant", "mixed_ppo_phase3_lambda_0_5", "--device", "cpu", "--updates"]
        self.seconds(MESA_RAY, *train, 122)  # It fills the compiler's cache.
        one, five = (self.seconds(MESA_RAY, *train, 122 * budgets) for budgets in (1, 5))
        yield row("`train`, one Small policy", one)
        yield row("each further 122 updates of it", (five - one) / 4, "the peer", self.bench.peer_training("Small")[0])

    def small(self) -> Iterator[Row]:
        steady, start_up, _ = self.bench.peer_training("Small")
        peer = SMALL_POLICIES * steady / len(self.bench.cores or [0]) + start_up
        out = self.scratch / "small"
        run = [*MESA_RAY, "run", "small", "--out", out, "--device", self.bench.device]
        measured = measure(run)
        print(measured.outputs[0], file=sys.stderr)
        yield row("`run small`", measured.wall, f"the peer, only training {SMALL_POLICIES} policies", peer)
        yield row("`run small` again, with nothing to do", measure(run).wall)

        earlier = self.scratch / "small-0.1"
        measure([*self.released, "run", "small", "--out", earlier])
        theirs = measure([*self.released, "report", earlier]).wall
        report = [*MESA_RAY, "report", out]
        yield row("`report` on it", measure(report).wall, "release 0.1", theirs)
        shutil.rmtree(out / "figures")
        yield row("`report`, with every figure to draw", measure(report).wall, "release 0.1", theirs)
        shutil.rmtree(out / "figures")
        for table in out.glob("phase6-*/**/*.parquet"):
            table.unlink()
        (out / "phase5-selection-pressure/policies-summary.csv").unlink()
        yield row("`report`, with every table to write too", measure(report).wall, "release 0.1", theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="for `small` and the peers")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has JAX")
    arguments, names = chosen_rows(parser, ["brief", "pairs", "train", "small"])
    with tempfile.TemporaryDirectory() as scratch:
        commands = Commands(Bench(arguments.device, arguments.peer_python, Path(scratch)))
        print_table(COLUMNS, (cells for name in names for cells in getattr(commands, name)()))


if __name__ == "__main__":
    main()
