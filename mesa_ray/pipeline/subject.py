"""What an experiment is about: a folder's policies, or a set of pairs."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import pandas as pd

from mesa_ray.pipeline.jobs import Job, read_jobs
from mesa_ray.store.outputs import Contents
from mesa_ray.store.results import Results


class Subject:
    folder = ""  # where its outputs go
    is_usable = True  # whether experiments can run on it

    def __init__(self, results: Results) -> None:
        self.results = results
        self._shared: dict[Callable[..., Any], Any] = {}

    def read(self, jobs: Iterable[Job]) -> pd.DataFrame:
        """The tables that these jobs gave, one under the other."""
        return read_jobs(self.results, jobs)

    def shared[Value](self, compute: Callable[[Self], Value]) -> Value:
        """`compute(self)`, done once however many experiments ask."""
        if compute not in self._shared:
            self._shared[compute] = compute(self)
        return self._shared[compute]

    def finished(self, contents: Contents) -> Contents:
        """The outputs about it, as they are written."""
        return contents

    def description(self) -> Contents:
        """The outputs that say what it is, whichever experiments there are."""
        return {}
