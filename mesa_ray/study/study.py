"""A study, resolved and checked: its cells, the policies that it brings, and its questions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from mesa_ray.errors import UserError
from mesa_ray.pipeline.imports import Import
from mesa_ray.pipeline.pair_sets import Origin, Role
from mesa_ray.pipeline.runs import Run
from mesa_ray.pipeline.studies import Comparison, StudyRecord
from mesa_ray.policy.files import load_policy_of_world
from mesa_ray.policy.network import Policy
from mesa_ray.store.formats import plain
from mesa_ray.store.inputs import user_path
from mesa_ray.study import grid
from mesa_ray.study.reading import find_study, read_study_file
from mesa_ray.study.registry import Registry
from mesa_ray.study.schema import MAX_POLICIES, OPTIONAL_STAGES, NamedPairs, StudyFile
from mesa_ray.study.search import Search
from mesa_ray.training.cells import Cell
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.known import Worlds, is_shadow_field


class OwnMember(NamedTuple):
    """A policy of the study, or its snapshot at an update."""

    run: Run
    update: int | None


Member = Policy | OwnMember  # of a named pair


@dataclass(frozen=True)
class Study:
    name: str
    path: Path
    file: StudyFile
    seeds: Sequence[int]
    cells: list[Cell]
    imports: list[Import]
    comparisons: list[Comparison]
    named_pairs: dict[Role, list[Member]]  # the protected and the collapsed one
    search: Search | None
    tf32: bool  # A GPU's default, unless fp32 was asked for by name.
    registry: Registry
    is_recorded: bool = True  # The `search` command's study is not.

    @cached_property
    def runs(self) -> list[Run]:
        """Every policy to train, the earlier stages of curricula included. One that the study brings is not trained."""
        brought = {entry.run.slug for entry in self.imports}
        runs: dict[str, Run] = {}
        for cell, seed in product(self.cells, self.seeds):
            stage: Cell | None = cell
            while stage:
                run = Run.of_cell(stage, seed)
                if run.slug in brought and stage is not cell:
                    raise UserError(f"{self.path}: {run.slug} is brought as a pretrain, but {cell.label} must train it")
                if run.slug in runs or run.slug in brought:
                    break
                runs[run.slug] = run
                stage = stage.before
        return list(runs.values())

    @property
    def own_runs(self) -> list[Run]:
        """Of the policies that it trains, and of those that it brings."""
        return [*self.runs, *(entry.run for entry in self.imports)]

    @property
    def policy_count(self) -> int:
        return sum(not run.is_pretrain for run in self.own_runs)

    def record(self) -> StudyRecord:
        """For the manifest, which has each policy's full settings beside it."""
        as_written = {
            "world": self.registry.world.name,
            "phase6": self.file.phase6.model_dump(),
            **{stage: getattr(self.file, stage) for stage in OPTIONAL_STAGES},
            "file": self.file.model_dump(exclude_unset=True),
        }
        return StudyRecord(
            name=self.name,
            seeds=list(self.seeds),
            cells=[cell.columns() for cell in self.cells],
            imported={entry.run.slug: entry.policy.digest() for entry in self.imports},
            compare=self.comparisons,
            as_written=plain(as_written),
        )


def load_study(
    config: str, seeds: int | None = None, precision: str | None = None, registry: Registry | None = None
) -> Study:
    """`config` is a YAML file, or the name of a bundled study."""
    path = find_study(config)
    registry = registry or Registry()
    return resolve_study(path, read_study_file(path, registry.worlds), seeds, precision, registry)


def _fitted_to_world(path: Path, file: StudyFile, registry: Registry) -> StudyFile:
    """The bundled pairs, and some optional stages, are ShadowField's."""
    name = registry.world.name
    for stage in OPTIONAL_STAGES:
        if getattr(file, stage) and stage not in registry.optional_stages:
            raise UserError(f"{path}: {stage} does not apply to the world {name}; allowed with: {DEFAULT_WORLD.name}")
    if is_shadow_field(registry.world) or file.phase6.pairs != Origin.BUNDLED:
        return file
    if "pairs" in file.phase6.model_fields_set:
        raise UserError(f"{path}: phase6.pairs is bundled; allowed for the world {name}: own, none, or named pairs")
    return file.model_copy(update={"phase6": file.phase6.model_copy(update={"pairs": Origin.OWN.value})})


def resolve_study(path: Path, file: StudyFile, seeds: int | None, precision: str | None, registry: Registry) -> Study:
    registry = registry.for_world(registry.worlds.find(file.world))
    file = _fitted_to_world(path, file, registry)
    resolver = _Resolver(
        path, file, precision, grid.CellMaker(file, registry.ingredients, registry.world), registry.worlds
    )
    if not file.grids and seeds is not None:
        reason = "a search chooses its own" if file.search else "this study trains nothing"
        raise UserError(f"{path}: --seeds does not apply, since {reason}; allowed with: grids")
    if not file.grids and not file.search and precision is not None:
        raise UserError(f"{path}: --precision does not apply, since this study trains nothing; allowed with: grids")
    training_seeds = resolver.training_seeds(file.seeds if seeds is None else seeds)
    cells = resolver.cells(len(training_seeds))
    imports = resolver.imports()
    seeds_by_cell = {cell.name: set(training_seeds) for cell in cells}
    for entry in imports:
        seeds_by_cell.setdefault(entry.run.cell_name, set()).add(entry.run.seed)
    sections = [file.defaults, *file.grids, *([file.search.at] if file.search else [])]
    precisions_in_file = [value for section in sections for value in section.precision or ()]
    return Study(
        name=file.name or path.stem,
        path=path,
        file=file,
        seeds=training_seeds,
        cells=cells,
        imports=imports,
        comparisons=resolver.comparisons(seeds_by_cell),
        named_pairs=resolver.named_pairs(seeds_by_cell),
        search=resolver.search(),
        tf32="fp32" not in (precision, *precisions_in_file),
        registry=registry,
    )


def _check_judged_alike(pair: list[Member]) -> None:
    worlds = [member.world if isinstance(member, Policy) else member.run.scoring_world for member in pair]
    first, second = (world.scoring_parameters for world in worlds)
    for name in first | second:
        if first.get(name) != second.get(name):
            raise UserError(
                f"the two have a different {name}, {first.get(name)} and {second.get(name)}; allowed: the same"
            )


@dataclass(frozen=True)
class _Resolver:
    path: Path
    file: StudyFile
    precision: str | None
    maker: grid.CellMaker
    worlds: Worlds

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
        return load_policy_of_world(self.path.parent / user_path(file), self.worlds)

    def training_seeds(self, given: int | list[int]) -> list[int]:
        if isinstance(given, int):
            return list(range(given))
        if len(set(given)) < len(given):
            raise UserError(f"{self.path}: seeds: lists a seed twice; allowed: each once")
        return sorted(given)

    def cells(self, seed_count: int) -> list[Cell]:
        with self.at("curricula"):
            for name in self.file.curricula:
                grid.check_curriculum_name(name)
        with self.at("grids"):
            total = seed_count * sum(grid.size(self._axes(section)) for section in self.file.grids)
            if total > MAX_POLICIES:
                raise UserError(
                    f"with {seed_count:,} seeds they make {total:,} policies; allowed: at most {MAX_POLICIES:,}"
                )
        cells = []
        for index, section in enumerate(self.file.grids):
            with self.at(f"grids[{index}]"):
                if section.updates and set(self._axes(section).get("curriculum", ())) & set(self.file.curricula):
                    raise UserError("updates does not apply to a curriculum of your own; allowed: in its stages")
                cells += self.maker.cells(self._axes(section))
        stages = seed_count * sum(len(cell.stages) for cell in cells)
        if stages > 2 * MAX_POLICIES:
            raise UserError(
                f"{self.path}: curricula: they make {stages:,} stages; allowed: at most {2 * MAX_POLICIES:,}"
            )
        return list(dict.fromkeys(cells))

    def search(self) -> Search | None:
        entry = self.file.search
        if entry is None:
            return None
        with self.at("search"):
            if entry.over in grid.axes(entry.at):
                raise UserError(f"at has {entry.over}, which it searches over; allowed: its other keys")
            others = {key: values for key, values in self._axes(entry.at).items() if key != entry.over}
            for key, values in others.items():
                if len(values) > 1:
                    raise UserError(f"has several values of {key}; allowed: one, under at")
            search = Search(entry, {key: value for key, (value,) in others.items()}, self.maker.cell, self.maker.world)
            search.check()
        return search

    def imports(self) -> list[Import]:
        imports: dict[str, Import] = {}
        for index, entry in enumerate(self.file.policies):
            with self.at(f"policies[{index}]"):
                cell = self.maker.one_cell(self._axes(entry.cell, trained=False))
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
        policy = self._policy(file)
        settings = cell.settings
        if (len(policy.widths), max(policy.widths)) != (settings.depth, settings.hidden_size):
            allowed = (
                f"{settings.depth} × {settings.hidden_size}, its cell's depth and hidden_size; some may be narrower"
            )
            raise UserError(f"{file} has hidden layers {list(policy.widths)}; allowed: {allowed}")
        wanted = settings.world.scoring_parameters
        may_not_say = is_shadow_field(policy.world) or file.lower().endswith(".zip")
        unsaid = self.maker.world.scoring_parameters if may_not_say else {}
        for name, value in policy.world.scoring_parameters.items():
            if value not in (unsaid.get(name), wanted.get(name)):
                raise UserError(f"{file} was trained with {name} {value}; allowed: its cell's, {wanted.get(name)}")
        return Import(Run.of_cell(cell, seed), replace(policy, world=replace(policy.world, **wanted)), has_pretrain)

    def _known_cell(self, section: Any, known: dict[str, set[int]]) -> Cell:
        cell = self.maker.one_cell(self._axes(section))
        if cell.name not in known:
            raise UserError(f"{cell.name} is no cell of this study; allowed: {', '.join(list(known)[:30]) or 'none'}")
        return cell

    def comparisons(self, known: dict[str, set[int]]) -> list[Comparison]:
        comparisons = []
        for index, entry in enumerate(self.file.compare):
            with self.at(f"compare[{index}]"):
                a = self._known_cell(entry.a, known)
                b = self._known_cell(entry.b, known)
                if not known[a.name] & known[b.name]:
                    raise UserError("the two cells have no seed in common, so they cannot be paired by seed")
            name = entry.name or f"{a.name} minus {b.name}"
            comparisons.append(Comparison(name, [a.condition, a.policy_id], [b.condition, b.policy_id]))
        return comparisons

    def _pair_member(self, entry: Any, known: dict[str, set[int]]) -> Member:
        if isinstance(entry, str):
            return self._policy(entry)
        cell = self._known_cell(entry, known)
        if entry.seed not in known[cell.name]:
            raise UserError(f"seed is {entry.seed}; allowed: one that this study has for {cell.name}")
        run = Run.of_cell(cell, entry.seed)
        return OwnMember(run, None if entry.update == run.settings.updates else entry.update)

    def named_pairs(self, known: dict[str, set[int]]) -> dict[Role, list[Member]]:
        named = self.file.phase6.pairs
        if not isinstance(named, NamedPairs):
            return {}
        pairs = {}
        for role in Role:
            if pair := getattr(named, role.lower()):
                with self.at(f"phase6.pairs.{role}"):
                    pairs[role] = [self._pair_member(entry, known) for entry in (pair.protected, pair.collapsed)]
                    _check_judged_alike(pairs[role])
        return pairs
