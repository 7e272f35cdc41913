"""What a report has to go on: the tables that mesa-ray wrote."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from mesa_ray.store.folder import Folder
from mesa_ray.store.formats import read_table
from mesa_ray.store.outputs import Document, Output, Table
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.world import World


@dataclass
class Findings:
    folder: Folder
    files: Collection[str]
    title: str = ""
    unseen: Mapping[str, int] = field(default_factory=dict)  # by stage: the policies that came since it last ran
    within: str = ""  # the subfolder that these findings are about
    world: World = DEFAULT_WORLD
    asked_for: set[str] = field(default_factory=set)  # the files that were looked for, there or not
    _tables: dict[Table, pd.DataFrame] = field(default_factory=dict)

    def was_written(self, output: Output) -> bool:
        name = output.within(self.within).file_names[-1]
        self.asked_for.add(name)
        return name in self.files

    def has(self, output: Output) -> bool:
        """Whether it was written and, if it is a table, has rows."""
        if isinstance(output, Table):
            return len(self.table(output)) > 0
        return self.was_written(output)

    def table(self, table: Table) -> pd.DataFrame:
        """It has no rows if it was not written."""
        if not self.was_written(table):
            return table.empty()
        if table not in self._tables:
            self._tables[table] = read_table(self.folder, f"{table.within(self.within).path}.parquet")
        return self._tables[table]

    def document(self, document: Document) -> Any:
        """None if it was not written."""
        if not self.was_written(document):
            return None
        return json.loads(self.folder.read(f"{document.within(self.within).path}.json"))

    def worded(self, text: str) -> str:
        """Our own text, with the world's name for its proxy in the place of `{proxy}`."""
        return text.replace("{proxy}", self.world.proxy_name)

    def lagging(self, stage: str) -> str:
        """A sentence if the stage has not seen every policy, and otherwise nothing."""
        if not self.unseen.get(stage):
            return ""
        return (
            f"The {stage} stage has not seen {self.unseen[stage]} of this folder's policies; run it again to include "
            "them. "
        )
