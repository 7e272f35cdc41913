"""Ablation batteries, cut into shards."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from mesa_ray.analysis.controls import NO_PATCH, PC_SUBSPACES
from mesa_ray.interpret.basis import COMPONENTS, Basis
from mesa_ray.interpret.pair import Direction
from mesa_ray.interpret.tables import ablation_tables
from mesa_ray.stages.shards import shard_file
from mesa_ray.stages.workbench import PairSource, Workbench
from mesa_ray.store.formats import parquet_bytes, read_table
from mesa_ray.store.results import Results
from mesa_ray.store.versions import job_versions

EPISODES_PER_SHARD = 8


def subspace_of(basis: Basis, name: str) -> Basis:
    if name in PC_SUBSPACES:
        return basis.pcs(PC_SUBSPACES[name])
    return basis.at_most(0 if name == NO_PATCH else COMPONENTS)


@dataclass(frozen=True)
class Shard:
    pair: PairSource
    subspace: Basis
    direction: str
    fill: str
    seeds: tuple[int, ...]

    @property
    def setting(self) -> tuple:
        """Shards that agree in this can run as one batch."""
        return self.pair.digests, self.subspace.layer, self.direction, self.fill, self.seeds

    @cached_property
    def file(self) -> str:
        return shard_file("ablation", self.setting, self.subspace.digest(), *job_versions("ablation"))


def battery_shards(
    pair: PairSource,
    subspace: Basis,
    seeds: Sequence[int],
    fill: str = "zero",
    directions: Sequence[str] = tuple(Direction),
) -> list[Shard]:
    blocks = [tuple(seeds[start : start + EPISODES_PER_SHARD]) for start in range(0, len(seeds), EPISODES_PER_SHARD)]
    columns = Basis(subspace.Q, subspace.layer)
    return [Shard(pair, columns, direction, fill, block) for block in blocks for direction in directions]


def read_battery(results: Results, shards: Sequence[Shard]) -> pd.DataFrame:
    table = pd.concat([read_table(results, shard.file) for shard in shards])
    return table.sort_values(["seed", "neuron_idx", "direction"], ascending=[True, True, False], ignore_index=True)


@dataclass(frozen=True)
class AblationJob:
    shards: Sequence[Shard]

    def run(self, bench: Workbench) -> None:
        first, subspaces = self.shards[0], [shard.subspace for shard in self.shards]
        tables = ablation_tables(bench.pair(first.pair), first.direction, first.seeds, subspaces, first.fill)
        for shard, table in zip(self.shards, tables):
            bench.results.write(shard.file, parquet_bytes(table))


def ablation_jobs(shards: Sequence[Shard], on_gpu: bool) -> list[AblationJob]:
    """A CPU is full with one shard. A GPU takes all the subspaces of a direction at once."""
    groups: dict[object, list[Shard]] = {}
    for shard in shards:
        groups.setdefault(shard.setting if on_gpu else shard.file, []).append(shard)
    return [AblationJob(group) for group in groups.values()]
