"""A results folder, opened for reading from Python."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mesa_ray import arguments
from mesa_ray.errors import UserError
from mesa_ray.interpret.pair import Pair
from mesa_ray.numerics import standard_modes
from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.keys import Keys, cell_keys, key_name, varying
from mesa_ray.pipeline.policies import PolicyRecord
from mesa_ray.policy.network import Policy
from mesa_ray.report.text import some_of
from mesa_ray.store import names
from mesa_ray.store.folder import STATE
from mesa_ray.store.formats import read_table
from mesa_ray.store.results import Results
from mesa_ray.training.settings import MAX_SEED, MAX_UPDATES
from mesa_ray.worlds.known import BUILT_IN, Worlds

Cell = Mapping[str, Any]

_MOST_LISTED = 30


def existing_results(folder: str | os.PathLike[str], worlds: Worlds = BUILT_IN) -> Results:
    results = Results(folder, worlds.own)
    if not os.fspath(folder).strip() or not results.exists(STATE):
        raise UserError(f"{results.location}: holds no mesa-ray study; allowed: the --out folder of a `mesa-ray run`")
    return results


def _listed(items: list[Any]) -> str:
    return some_of(map(str, items), _MOST_LISTED) or "none"


def _same(asked: Any, value: Any) -> bool:
    if isinstance(asked, str) or isinstance(value, str):
        return str(asked).strip().lower() == str(value).lower()
    if asked is None or value is None:
        return asked is value
    try:
        # Arithmetic, as in 0.1 + 0.2, should still name the cell at 0.3.
        return np.shape(asked) == np.shape(value) and bool(np.allclose(asked, value, rtol=1e-7, atol=0))
    except (TypeError, ValueError):
        return False


class OpenedResults:
    """`api.open_results` gives one. It knows the policies that the folder had when one was first asked for."""

    def __init__(self, folder: str | os.PathLike[str], worlds: Worlds) -> None:
        self._results = existing_results(folder, worlds)

    def __repr__(self) -> str:
        return f"open_results({self._results.location!r})"

    @property
    def tables(self) -> list[str]:
        """The name of every table, apart from each policy's own."""
        records = [*self._results.records("tables"), *self._results.records("plan")]
        files = (name for record in records for name in record.files)
        return sorted(name.removesuffix(".parquet") for name in files if name.endswith(".parquet"))

    def table(self, name: str) -> pd.DataFrame:
        """One of `tables`. The end of its name is enough, such as `policies-summary`."""
        if not isinstance(name, str):
            raise arguments.refusal("name", name, "one of `tables`")
        ending = "/" + name.strip().lower().replace("\\", "/").removesuffix(".csv").removesuffix(".parquet")
        tables = self.tables
        # A table of the headline pairs has a twin for each training seed, further down.
        outermost = [table for table in tables if not (table.startswith(names.REPLICATION) and table.count("/") > 1)]
        for among in (outermost, tables):
            found = [table for table in among if f"/{table.lower()}".endswith(ending)]
            if len(found) > 1:
                raise UserError(f"the table {name!r} is ambiguous; allowed: one of {_listed(found)}")
            if found:
                return read_table(self._results, f"{found[0]}.parquet")
        short_names = sorted({table.rpartition("/")[2] for table in outermost})
        raise UserError(f"{self._results.location} has no table {name!r}; allowed: {', '.join(short_names) or 'none'}")

    @cached_property
    def _by_cell(self) -> list[tuple[Keys, dict[int, PolicyRecord]]]:
        """Each cell's keys, and its policies by seed."""
        cells: dict[str, dict[int, PolicyRecord]] = {}
        catalogue = Catalogue.read(self._results)
        for policy in sorted(catalogue.trained, key=PolicyRecord.table_order):
            if not policy.is_pretrain:
                cells.setdefault(policy.cell_name, {})[policy.seed] = policy
        return [(cell_keys(next(iter(by_seed.values())), catalogue.by_slug), by_seed) for by_seed in cells.values()]

    @property
    def cells(self) -> list[Keys]:
        """Every cell, with the keys that tell it from the others. `policy` takes any of them."""
        return _told_apart([keys for keys, _ in self._by_cell], also=("lambda",))

    def _policies_of(self, cell: Cell) -> dict[int, PolicyRecord]:
        known = self._by_cell[0][0] if self._by_cell else cell
        for key in cell:
            if key not in known:
                raise UserError(f"the cell has the unknown key {key!r}; allowed: {', '.join(known)}")
        asked = dict(cell)
        if "lambda" not in asked and len(asked.keys() & {"signature_shape", "reward"}) == 1:
            asked["lambda"] = 1.0 if "reward" in asked else 0.0  # as in a study file
        found = [own for own in self._by_cell if all(_same(value, own[0][key]) for key, value in asked.items())]
        if not found:
            raise UserError(f"{self._results.location} has no cell {dict(cell)}; allowed: {_listed(self.cells)}")
        if len(found) > 1:
            candidates = _told_apart([keys for keys, _ in found], also=tuple(cell))
            raise UserError(f"the cell {dict(cell)} is ambiguous; allowed: one of {_listed(candidates)}")
        return found[0][1]

    @standard_modes()
    def policy(self, cell: Cell, seed: int | None = None, update: int | None = None) -> Policy:
        """A cell's policy of that training seed, or its snapshot at that update. The cell may hold either too."""
        if not isinstance(cell, Mapping):
            raise arguments.refusal("cell", cell, 'its keys, such as {"lambda": 0.7}')
        keys = {key_name(key): value for key, value in cell.items()}
        seed = keys.pop("seed", seed)
        update = keys.pop("update", update)
        by_seed = self._policies_of(keys)
        if seed is None and len(by_seed) == 1:
            (seed,) = by_seed
        if seed is None or arguments.whole_number("seed", seed, 0, MAX_SEED) not in by_seed:
            raise UserError(f"seed is {seed}; allowed for the cell {keys}: {_listed(list(by_seed))}")
        if update is not None:
            update = arguments.whole_number("update", update, 0, MAX_UPDATES)
        return by_seed[seed].load(self._results, update)

    @standard_modes()
    def pair(
        self,
        protected: Cell | None = None,
        collapsed: Cell | None = None,
        seed: int | None = None,
        update: int | None = None,
    ) -> Pair:
        """Two cells' policies. With no cells, the pair that Phase 6 found for that seed, or else its headline pair."""
        if protected is not None and collapsed is not None:
            return Pair(self.policy(protected, seed, update), self.policy(collapsed, seed, update))
        if protected is not None or collapsed is not None or update is not None:
            raise UserError("pair lacks a cell; allowed: a protected and a collapsed one, or only a seed")
        from mesa_ray.study.pair_plan import Plan

        pair_sets = Plan.read(self._results).pair_sets
        found = [own for own in pair_sets if (own.replicate.seed if own.replicate else None) == seed]
        if len(found) > 1:
            candidates = [f"{own.main.protected.name} with {own.main.collapsed.name}" for own in found]
            raise UserError(f"seed {seed} has several pairs, so name the two cells: {_listed(candidates)}")
        if not found:
            seeds = sorted({own.replicate.seed for own in pair_sets if own.replicate})
            which = "no headline pair" if seed is None else f"no pair for seed {seed}"
            raise UserError(f"Phase 6 has {which}; allowed: two cells, or one of these seeds: {_listed(seeds)}")
        source = found[0].main
        return Pair(source.protected.load(self._results), source.collapsed.load(self._results))


def _told_apart(cells: list[Keys], also: tuple[str, ...]) -> list[Keys]:
    shown = dict.fromkeys([*also, *varying(cells)])
    # A key that is None is named too where that is all that tells a cell from another.
    return [
        {key: cell[key] for key in shown if cell[key] is not None or key in ("lambda_start", "init_seed")}
        for cell in cells
    ]
