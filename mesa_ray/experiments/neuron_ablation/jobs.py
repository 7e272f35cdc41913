"""Which ablations a pair set gets, and their jobs. An ablation removes each neuron in turn under one patch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import pandas as pd

from mesa_ray.interpret.basis import COMPONENTS, Basis
from mesa_ray.interpret.pair import Direction
from mesa_ray.interpret.patch import FILLS, Mode
from mesa_ray.interpret.tables import ablation_tables
from mesa_ray.pipeline.jobs import Job, read_jobs
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.pipeline.pairs import Pairs
from mesa_ray.pipeline.shards import shard_file
from mesa_ray.pipeline.worker import PairSource, Worker
from mesa_ray.policy.network import Policy
from mesa_ray.store.formats import parquet_bytes
from mesa_ray.store.results import Results
from mesa_ray.store.versions import version_tag
from mesa_ray.training.sizing import CORE_SPEED, playing_operations

EPISODES_PER_SHARD = 8

PCS = (1, 2, 3, 4, 5)
NO_PATCH = "none"
WHOLE_BASIS = "k5"
PC_SUBSPACES = {f"pc{pc}": pc for pc in PCS}
EXCESS = "excess"  # the cost of zeroing a neuron, less what zeroing it costs with no patch


class AblationKey(NamedTuple):
    pair: Role
    basis: Role  # the pair that the basis comes from
    subspace: str
    measure: str = "zero"  # a fill, or EXCESS

    @property
    def unpatched(self) -> "AblationKey":
        return AblationKey(self.pair, Role.MAIN, NO_PATCH, "zero" if self.measure == EXCESS else self.measure)


def subspace_of(basis: Basis, name: str) -> Basis:
    if name in PC_SUBSPACES:
        return basis.pcs(PC_SUBSPACES[name])
    return basis.at_most(0 if name == NO_PATCH else COMPONENTS)


@dataclass(frozen=True)
class AblationJob(Job):
    """It leaves a shard for each subspace."""

    pair: PairSource
    subspaces: tuple[Basis, ...]
    direction: Direction
    fill: str
    episodes: tuple[int, ...]
    mode: Mode = Mode.REPLAY
    core_seconds: float | None = None  # type: ignore[assignment]

    version = 1  # Raise it when these jobs' results change.

    @classmethod
    def version_inputs(cls) -> list[tuple[str, int]]:
        return version_tag("ablation", cls.version)

    @property
    def setting(self) -> tuple:
        """Jobs that agree in this can run as one batch."""
        published = self.pair.digests, self.subspaces[0].layer, self.direction, self.fill, self.episodes
        return published if self.mode == Mode.REPLAY else (*published, self.mode)

    @cached_property
    def shards(self) -> Sequence[str]:  # type: ignore[override]
        return [
            shard_file("ablation", self.setting, subspace.digest(), *self.version_inputs())
            for subspace in self.subspaces
        ]

    def run(self, worker: Worker) -> None:
        pair = worker.pair(self.pair)
        tables = ablation_tables(pair, self.direction, self.episodes, self.subspaces, self.fill, self.mode)
        for shard, table in zip(self.shards, tables):
            worker.results.write(shard, parquet_bytes(table))

    def batch_key(self, on_gpu: bool) -> object:
        """A CPU is full with one subspace. A GPU takes all those of a direction at once."""
        return self.setting if on_gpu else None

    def batched_with(self, others: Sequence[Self]) -> Job:
        return replace(self, subspaces=tuple(subspace for job in (self, *others) for subspace in job.subspaces))


def ablation_jobs(
    pair: PairSource,
    subspace: Basis,
    episodes: Sequence[int],
    directions: Sequence[Direction] = tuple(Direction),
    fill: str = "zero",
    mode: Mode = Mode.REPLAY,
) -> list[AblationJob]:
    columns = Basis(subspace.Q, subspace.layer)  # The rest of a basis would only make the jobs larger.
    jobs = []
    for start in range(0, len(episodes), EPISODES_PER_SHARD):
        block = tuple(episodes[start : start + EPISODES_PER_SHARD])
        jobs += [AblationJob(pair, (columns,), direction, fill, block, mode) for direction in directions]
    return jobs


def with_core_seconds(job: AblationJob, policy: Policy) -> AblationJob:
    """The job, told how long it takes with a pair of that policy's shape."""
    episodes = sum(len(subspace.Q) + 1 for subspace in job.subspaces) * len(job.episodes)
    networks = 2 if job.mode == Mode.LIVE else 1
    return replace(job, core_seconds=networks * playing_operations(policy.world, policy.widths, episodes) / CORE_SPEED)


def read_ablation(results: Results, jobs: Sequence[AblationJob]) -> pd.DataFrame:
    table = read_jobs(results, jobs)
    return table.sort_values(["seed", "neuron_idx", "direction"], ascending=[True, True, False], ignore_index=True)


def planned_ablations(role: Role, controls: str) -> dict[AblationKey, bool]:
    """With whether each runs on every episode with a gap. docs/method.md has the table of the levels of controls."""
    is_main = role == Role.MAIN
    is_thorough = controls == "all" or (controls == "main" and is_main)
    subspaces = [WHOLE_BASIS]
    if is_main or controls != "basic":
        subspaces += PC_SUBSPACES
    fills = FILLS if is_thorough else ["zero"]
    keys = [AblationKey(role, Role.MAIN, subspace, fill) for fill in fills for subspace in (NO_PATCH, *subspaces)]
    if not is_main and controls != "basic":
        keys += [AblationKey(role, role, subspace) for subspace in subspaces]

    def runs_everywhere(key: AblationKey) -> bool:
        is_basic = key.measure == "zero" and key.subspace not in PC_SUBSPACES
        return controls == "all" or (is_thorough and is_basic)

    return {key: runs_everywhere(key) for key in keys}


def jobs_by_ablation(pairs: Pairs) -> dict[AblationKey, list[AblationJob]]:
    jobs = {}
    for role, pair in pairs.sources.items():
        further = [seed for seed in pairs.episodes_with_gap(role) if seed not in pairs.chosen_episodes]
        for key, runs_everywhere in planned_ablations(role, pairs.pair_set.controls).items():
            subspace = subspace_of(pairs.widest_bases[key.basis], key.subspace)
            jobs[key] = ablation_jobs(pair, subspace, pairs.chosen_episodes, fill=key.measure)
            if runs_everywhere:
                jobs[key] += ablation_jobs(pair, subspace, further, fill=key.measure)
    return jobs
