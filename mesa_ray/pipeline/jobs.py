"""Jobs: units of work that any worker can do, and that leave their results in the results folder."""

import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from mesa_ray.errors import UserError
from mesa_ray.interpret.basis import Basis
from mesa_ray.pipeline.worker import PairSource, PolicySource, Worker
from mesa_ray.store.formats import parquet_bytes, read_table
from mesa_ray.store.results import Results, sha256


class Job:
    @property
    def name(self) -> str:
        """As Ray's dashboard lists it."""
        return type(self).__name__

    @property
    def shards(self) -> Sequence[str]:
        """The files that it writes. While they are whole, it is done."""
        return ()

    @property
    def needs(self) -> Sequence["Job"]:
        """The jobs that must be done first."""
        return ()

    @property
    def core_seconds(self) -> float | None:
        """Very roughly how long it takes, if that is known. Such a job may share a command's process with others."""
        return None

    def run(self, worker: Worker) -> None:
        """Running it twice does no harm."""
        raise NotImplementedError

    def batch_key(self, on_gpu: bool) -> object:
        """Jobs with the same key run faster as one. None keeps it apart."""
        return None

    def batched_with(self, others: Sequence[Self]) -> "Job":
        """One job that does the work of this and of those with its key."""
        raise NotImplementedError


def read_jobs(results: Results, jobs: Iterable[Job]) -> pd.DataFrame:
    """The tables that these jobs left, one under the other."""
    return pd.concat([read_table(results, shard) for job in jobs for shard in job.shards], ignore_index=True)


@dataclass(frozen=True, eq=False)
class FunctionJob(Job):
    """Calls a function that gives a table. `Experiment.job` makes one."""

    function: Callable[..., pd.DataFrame]
    arguments: tuple
    shard: str
    core_seconds: float | None = None  # type: ignore[assignment]

    @property
    def name(self) -> str:
        return self.function.__qualname__

    @property
    def shards(self) -> Sequence[str]:
        return [self.shard]

    @property
    def needs(self) -> Sequence[Job]:
        return list(_jobs_among(self.arguments))

    def run(self, worker: Worker) -> None:
        table = self.function(*_loaded(self.arguments, worker))
        if not isinstance(table, pd.DataFrame):
            raise UserError(f"the job {self.name} gave a {type(table).__name__}; allowed: a pandas DataFrame")
        has_named_index = any(table.index.names)
        worker.results.write(self.shard, parquet_bytes(table.reset_index() if has_named_index else table))


def _jobs_among(argument: Any) -> Iterator[Job]:
    match argument:
        case Job():
            yield argument
        case Mapping():
            yield from _jobs_among(list(argument.values()))
        case list() | tuple():
            for item in argument:
                yield from _jobs_among(item)


def _loaded(argument: Any, worker: Worker) -> Any:
    """What a job's function gets in the argument's place."""
    match argument:
        case PairSource():
            return worker.pair(argument)
        case PolicySource():
            return argument.load(worker.results)
        case Job():
            return read_jobs(worker.results, [argument])
        case Mapping():
            return {key: _loaded(item, worker) for key, item in argument.items()}
        case list():
            return [_loaded(item, worker) for item in argument]
        case tuple():
            return tuple(_loaded(item, worker) for item in argument)
    return argument


def identity(argument: Any) -> Any:
    """All of an argument that can decide a job's result, as JSON's values."""
    match argument:
        case str() | int() | float() | None:
            return argument
        case PairSource():
            return identity([argument.protected, argument.collapsed])
        case PolicySource():
            return argument.name, argument.digest
        case Basis():
            return argument.layer, identity(argument.Q)
        case Job():
            return list(argument.shards)
        case np.generic():
            return identity(argument.item())
        case np.ndarray() if argument.dtype.kind in "biuf":
            return argument.shape, argument.dtype.name, sha256(argument.tobytes())
        case Mapping():
            return [identity(item) for item in argument.items()]
        case list() | tuple() | range():
            return [identity(item) for item in argument]
    raise UserError(
        f"a job's argument is {reprlib.repr(argument)}; allowed: a pair's or a policy's source, a basis, another job, "
        "numbers, text and NumPy arrays, or lists and dictionaries of these"
    )


def batched(jobs: Sequence[Job], on_gpu: bool) -> list[Job]:
    """The same work, with the jobs that run faster as one joined."""
    groups: dict[object, list[Job]] = {}
    for position, job in enumerate(jobs):
        key = job.batch_key(on_gpu)
        groups.setdefault(position if key is None else (type(job), key), []).append(job)
    return [first.batched_with(others) if others else first for first, *others in groups.values()]
