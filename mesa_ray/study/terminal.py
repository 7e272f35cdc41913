"""What a run says while it works: a bar on a terminal, and now and then a line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pandas as pd
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from mesa_ray.output import say
from mesa_ray.study.estimate import duration

_LOG_SECONDS = 15


def show(table: pd.DataFrame) -> None:
    say(table.to_string(index=False, float_format="{:.3f}".format, na_rep=""))


@contextmanager
def progress(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """Gives a function that takes how much more is done."""
    console = Console()
    columns = TextColumn(title, markup=False), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
    began = time.monotonic()
    logged_at = began
    done = 0.0
    # The rate is taken from the first result on, which leaves out start-up and work resumed from a checkpoint.
    first_result: tuple[float, float] | None = None

    def advance(amount: float) -> None:
        nonlocal done, logged_at, first_result
        now = time.monotonic()
        done += amount
        first_result = first_result or (now, done)
        first_at, first_done = first_result
        left = ""
        if now - first_at > 3 and done > first_done:
            left = f"about {duration((total - done) * (now - first_at) / (done - first_done))} left"
        bar.update(task, completed=done, description=left)
        if left and done < total and not console.is_terminal and now - logged_at > _LOG_SECONDS:
            logged_at = now
            say(f"{title}: {done / total:.0%}, {left}")

    if not console.is_terminal:
        say(f"{title}…")
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("starting", total=total)
        yield advance
    say(f"{title}: done in {duration(time.monotonic() - began)}")
