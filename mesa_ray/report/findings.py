"""What the report has to go on: the tables that mesa-ray wrote. A part that was not run is None."""

import json
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from mesa_ray.store import names
from mesa_ray.store.folder import Folder
from mesa_ray.store.formats import read_table


class Findings:
    def __init__(self, folder: Folder, files: Collection[str], title: str, behind: Mapping[str, int]) -> None:
        """`behind` says, by stage, how many policies have arrived since it last ran."""
        self._folder, self.files, self.title, self.behind = folder, files, title, behind
        self._tables: dict[str, pd.DataFrame | None] = {}

    def table(self, name: str) -> Any:
        """None also for a table with no rows."""
        if name not in self._tables:
            table = read_table(self._folder, f"{name}.parquet") if f"{name}.parquet" in self.files else None
            self._tables[name] = table if table is not None and len(table) else None
        return self._tables[name]

    def document(self, name: str) -> Any:
        return json.loads(self._folder.read(name)) if name in self.files else None

    def phase5(self, name: str) -> Any:
        return self.table(f"{names.PHASE5}/{name}")

    def control(self, name: str) -> Any:
        return self.table(f"{names.CONTROLS}/{name}")

    @cached_property
    def policies(self) -> Any:
        return self.phase5("policies-summary")

    @cached_property
    def conditions(self) -> list[str]:
        """The first is the headline: the published protocol, if it was run."""
        return [] if self.policies is None else list(self.policies.condition.unique())

    def headline(self, table: pd.DataFrame | None) -> Any:
        """A table's rows for the headline condition."""
        if table is None or not self.conditions:
            return None
        return rows if len(rows := table[table.condition == self.conditions[0]]) else None

    @cached_property
    def manifest(self) -> Any:
        return self.document(f"{names.PHASE5}/manifest.json")

    @cached_property
    def breaches(self) -> list[dict[str, Any]]:
        return self.document(f"{names.PHASE5}/reports/breach-threshold.json") or []

    @cached_property
    def case(self) -> Any:
        """The summary of Phase 6's headline pairs."""
        return self.document(f"{names.CONTROLS}/summary.json")

    @property
    def has_ablations(self) -> bool:
        return bool(self.case and not self.case["problem"])

    @cached_property
    def partition(self) -> Any:
        return self.document(f"{names.AXIS_T}/reports/pc-partition-summary.json")

    def rankings(self, pair: str = "cliff", measure: str = "zero", episodes: str = "chosen") -> pd.DataFrame:
        """In the main pair's basis."""
        rows = self.control("rankings")
        return rows[
            (rows.pair == pair) & (rows.basis == "cliff") & (rows.measure == measure) & (rows.episodes == episodes)
        ]

    def patch_success(self, subspace: str, k: int | None = None) -> pd.DataFrame:
        """The main pair's rows of the sweep over K."""
        rows = self.control("k-sweep")
        return rows[(rows.pair == "cliff") & (rows.subspace == subspace) & ((rows.k == k) | (k is None))]
