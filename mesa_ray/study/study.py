"""A study, resolved and checked: its cells, the policies that it brings, and its questions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mesa_ray.analysis.axis_u import HELD_OUT, MAIN
from mesa_ray.errors import UserError
from mesa_ray.policy.files import load_policy
from mesa_ray.policy.network import Policy
from mesa_ray.stages.imports import Import
from mesa_ray.stages.runs import Run
from mesa_ray.store.formats import plain
from mesa_ray.store.inputs import user_path
from mesa_ray.study import grid
from mesa_ray.study.reading import find_study, read_study_file
from mesa_ray.study.schema import MAX_POLICIES, NamedPairs, StudyFile
from mesa_ray.training.cells import PRETRAIN, Cell
from mesa_ray.worlds.shadow_field.rules import FALSE_BASIN
from mesa_ray.worlds.shadow_field.world import ShadowField


@dataclass(frozen=True)
class Study:
    name: str
    path: Path
    file: StudyFile
    seeds: Sequence[int]
    cells: list[Cell]
    imports: list[Import]
    comparisons: list[dict[str, Any]]
    named_pairs: dict[str, list[Policy | Run]]  # by role: the protected and the collapsed one
    tf32: bool  # A GPU's default, unless fp32 was asked for by name.

    @cached_property
    def runs(self) -> list[Run]:
        """Every policy to train, the earlier stages of curricula included. One that the study brings is not trained."""
        brought, runs = {entry.run.slug for entry in self.imports}, {}
        for cell in self.cells:
            for seed in self.seeds:
                stage: Cell | None = cell
                while stage and (run := Run.of_cell(stage, seed)).slug not in runs:
                    if run.slug in brought and stage is cell:
                        break
                    if run.slug in brought:
                        raise UserError(
                            f"{self.path}: {run.slug} is brought as a pretrain, but {cell.label} must train it"
                        )
                    runs[run.slug], stage = run, stage.before
        return list(runs.values())

    @property
    def policy_count(self) -> int:
        return sum(run.columns["axis"] != PRETRAIN for run in (*self.runs, *(entry.run for entry in self.imports)))

    def resolved(self) -> dict[str, Any]:
        """For the manifest, which has each policy's full settings beside it."""
        return plain(
            {
                "name": self.name,
                "seeds": self.seeds,
                "cells": [cell.columns() for cell in self.cells],
                "imported": {entry.run.slug: entry.policy.digest() for entry in self.imports},
                "compare": self.comparisons,
                "phase6": self.file.phase6.model_dump(),
                "zoo": self.file.zoo,
                "file": self.file.model_dump(exclude_unset=True),
            }
        )


def load_study(config: str, seeds: int | None = None, precision: str | None = None) -> Study:
    """`config` is a YAML file, or the name of a bundled study."""
    path = find_study(config)
    file = read_study_file(path)
    resolver = _Resolver(path, file, precision)
    if not file.grids and (seeds is not None or precision is not None):
        flag = "--seeds" if seeds is not None else "--precision"
        raise UserError(f"{path}: {flag} does not apply, since this study trains nothing; allowed with: grids")
    wanted = file.seeds if seeds is None else seeds
    with resolver.at("seeds"):
        if isinstance(wanted, list) and len(set(wanted)) < len(wanted):
            raise UserError("lists a seed twice; allowed: each once")
    seed_list = sorted(wanted) if isinstance(wanted, list) else range(wanted)
    cells, imports = resolver.cells(len(seed_list)), resolver.imports()
    known = {cell.name: set(seed_list) for cell in cells}
    for entry in imports:
        known.setdefault(entry.run.cell_name, set()).add(entry.run.seed)
    questions, pairs = resolver.comparisons(known), resolver.named_pairs(known)
    named = [precision, *(value for section in (file.defaults, *file.grids) for value in section.precision or ())]
    tf32 = "fp32" not in named
    return Study(file.name or path.stem, path, file, list(seed_list), cells, imports, questions, pairs, tf32)


@dataclass(frozen=True)
class _Resolver:
    path: Path
    file: StudyFile
    precision: str | None

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise UserError(f"{self.path}: {place}: {error}") from None

    def _axes(self, section: Any, trained: bool = True) -> grid.Axes:
        override = {"precision": [self.precision]} if self.precision and trained else {}
        return grid.axes(self.file.defaults) | grid.axes(section) | override

    def _policy(self, file: str) -> Policy:
        return load_policy(self.path.parent / user_path(file))

    def cells(self, seed_count: int) -> list[Cell]:
        with self.at("curricula"):
            for name in self.file.curricula:
                grid.check_curriculum_name(name)
        with self.at("grids"):
            if (
                total := seed_count * sum(grid.size(self._axes(section)) for section in self.file.grids)
            ) > MAX_POLICIES:
                raise UserError(
                    f"with {seed_count:,} seeds they make {total:,} policies; allowed: at most {MAX_POLICIES:,}"
                )
        cells = []
        for index, section in enumerate(self.file.grids):
            with self.at(f"grids[{index}]"):
                if section.updates and set(self._axes(section).get("curriculum", ())) & set(self.file.curricula):
                    raise UserError("updates does not apply to a curriculum of your own; allowed: in its stages")
                cells += grid.expand(self._axes(section), self.file)
        if (stages := seed_count * sum(len(cell.stages) for cell in cells)) > 2 * MAX_POLICIES:
            raise UserError(
                f"{self.path}: curricula: they make {stages:,} stages; allowed: at most {2 * MAX_POLICIES:,}"
            )
        return list(dict.fromkeys(cells))

    def imports(self) -> list[Import]:
        imports: dict[str, Import] = {}
        for index, entry in enumerate(self.file.policies):
            with self.at(f"policies[{index}]"):
                cell = grid.one_cell(self._axes(entry.cell, trained=False), self.file)
                brought = [self._import(cell, entry.seed, entry.file, bool(entry.pretrain))]
                if entry.pretrain:
                    if not cell.before:
                        raise UserError("pretrain does not apply; allowed with: a curriculum cell")
                    brought.append(self._import(cell.before, entry.seed, entry.pretrain, False))
                for one in brought:
                    earlier = imports.setdefault(one.run.slug, one)
                    if earlier is not one and (one is brought[0] or earlier.inputs != one.inputs):
                        raise UserError(f"{one.run.cell_name} already has a file for seed {entry.seed}; allowed: one")
        return list(imports.values())

    def _import(self, cell: Cell, seed: int, file: str, has_pretrain: bool) -> Import:
        policy, settings = self._policy(file), cell.settings
        if policy.widths != (settings.hidden_size,) * settings.depth:
            allowed = f"{settings.depth} × {settings.hidden_size}, as its cell ({settings.tier}) has"
            raise UserError(f"{file} has hidden layers {list(policy.widths)}; allowed: {allowed}")
        trained_basin = settings.flat()["basin_position"]
        basin = policy.world.scoring_parameters["basin_position"]
        if basin not in (FALSE_BASIN, trained_basin):
            raise UserError(f"{file} was trained with basin_position {basin}; allowed: its cell's, {trained_basin}")
        return Import(
            Run.of_cell(cell, seed),
            replace(policy, world=ShadowField(basin_position=trained_basin)),
            has_pretrain,
        )

    def _known_cell(self, section: Any, known: dict[str, set[int]]) -> Cell:
        if (cell := grid.one_cell(self._axes(section), self.file)).name not in known:
            raise UserError(f"{cell.name} is no cell of this study; allowed: {', '.join(list(known)[:30]) or 'none'}")
        return cell

    def comparisons(self, known: dict[str, set[int]]) -> list[dict[str, Any]]:
        questions = []
        for index, question in enumerate(self.file.compare):
            with self.at(f"compare[{index}]"):
                a, b = (self._known_cell(side, known) for side in (question.a, question.b))
                if not known[a.name] & known[b.name]:
                    raise UserError("the two cells have no seed in common, so they cannot be paired by seed")
            keys = {side: [cell.condition, cell.policy_id] for side, cell in zip("ab", (a, b))}
            questions.append({"name": question.name or f"{a.name} minus {b.name}", **keys})
        return questions

    def named_pairs(self, known: dict[str, set[int]]) -> dict[str, list[Policy | Run]]:
        def member(entry: Any) -> Policy | Run:
            if isinstance(entry, str):
                return self._policy(entry)
            if entry.seed not in known[(cell := self._known_cell(entry, known)).name]:
                raise UserError(f"seed is {entry.seed}; allowed: one that this study has for {cell.name}")
            return Run.of_cell(cell, entry.seed)

        pairs, resolved = self.file.phase6.pairs, {}
        for role in (MAIN, *HELD_OUT) if isinstance(pairs, NamedPairs) else ():
            if pair := getattr(pairs, role.lower()):
                with self.at(f"phase6.pairs.{role}"):
                    resolved[role] = [member(pair.protected), member(pair.collapsed)]
        return resolved
