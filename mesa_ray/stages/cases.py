"""A case of Phase 6: a main pair, perhaps with J1 and J2, their episodes and bases, and the batteries to run."""

import json
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from mesa_ray.analysis.axis_u import MAIN
from mesa_ray.analysis.controls import NO_PATCH, PC_SUBSPACES, WHOLE_BASIS, Arm
from mesa_ray.errors import UserError
from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.pair import COLLAPSED, PROTECTED, choose_episodes, episodes_with_gap
from mesa_ray.interpret.patch import FILLS
from mesa_ray.interpret.tables import MAX_RANK
from mesa_ray.stages.batteries import Shard, battery_shards, subspace_of
from mesa_ray.stages.shards import missing_shards, shard_file
from mesa_ray.stages.workbench import PairSource, PolicySource, Workbench
from mesa_ray.store import names
from mesa_ray.store.formats import json_bytes
from mesa_ray.store.results import Results
from mesa_ray.store.versions import job_versions

BUNDLED, OWN, NAMED = "bundled", "own", "named"
HEADLINE = "headline"  # the name of the case that is no replicate


@dataclass(frozen=True)
class Case:
    origin: str  # BUNDLED, OWN or NAMED
    pairs: dict[str, PairSource]  # by role; MAIN is always there
    episodes: int = 8
    min_gap: float = 1.0
    layer: str | None = None
    controls: str = "main"
    replicate: dict[str, Any] = field(default_factory=dict)  # name, condition, tier and seed; empty for the headline

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "Case":
        pairs = {
            role: PairSource(PolicySource(**pair["protected"]), PolicySource(**pair["collapsed"]))
            for role, pair in document["pairs"].items()
        }
        return replace(cls(**{item.name: document[item.name] for item in fields(cls)}), pairs=pairs)

    @property
    def name(self) -> str:
        return self.replicate.get("name", HEADLINE)

    @property
    def folder(self) -> str:
        return f"{names.REPLICATION}/{self.name}/" if self.replicate else ""

    @property
    def setup_file(self) -> str:
        digests = {role: pair.digests for role, pair in self.pairs.items()}
        versions = job_versions("basis")
        return shard_file("setup", digests, self.episodes, self.min_gap, self.layer, *versions, suffix="json")

    def basis_file(self, role: str) -> str:
        return shard_file("basis", self.pairs[role].digests, self.layer, *job_versions("basis"), suffix="npz")

    @property
    def setup_files(self) -> list[str]:
        return [self.setup_file, *map(self.basis_file, self.pairs)]

    @property
    def own_policies(self) -> dict[str, str]:
        """The weights, by slug, of those of its policies that a study trained or brought, and may yet change."""
        sources = (source for pair in self.pairs.values() for source in (pair.protected, pair.collapsed))
        return {source.name: source.digest for source in sources if (source.file or "").startswith(names.TRAINING)}


@dataclass(frozen=True)
class SetupJob:
    """Runs the pairs unedited: their gaps decide the episodes, and their activations the bases."""

    case: Case

    def run(self, bench: Workbench) -> None:
        case, measured = self.case, {}
        for role, source in case.pairs.items():
            pair = bench.pair(source)
            if missing_shards(bench.results, [case.basis_file(role)]):
                bench.results.write(case.basis_file(role), Basis.widest(pair, case.layer, MAX_RANK).to_bytes())
            measured[role] = {
                "prefs": pair.prefs,
                "correlations": dict(zip(pair.protected.layer_names, pair.weight_correlations)),
            }
        bench.results.write(case.setup_file, json_bytes(measured))


class Setup:
    """A case, once its `SetupJob` has run."""

    def __init__(self, results: Results, case: Case) -> None:
        self.results, self.case = results, case
        self.measured = json.loads(results.read(case.setup_file))
        self.prefs = {role: np.array(pair["prefs"]) for role, pair in self.measured.items()}
        self.gaps = {role: prefs[COLLAPSED] - prefs[PROTECTED] for role, prefs in self.prefs.items()}
        self.seeds: list[int] = []
        self.problem: str | None = None
        try:
            self.seeds = choose_episodes(self.gaps, case.episodes, case.min_gap)
        except UserError as error:
            self.problem = str(error)

    @cached_property
    def bases(self) -> dict[str, Basis]:
        files = {role: self.case.basis_file(role) for role in self.case.pairs}
        return {
            role: Basis.from_bytes(self.results.read(name), self.results.shown(name)) for role, name in files.items()
        }

    def contrasting(self, role: str) -> list[int]:
        return contrasting_episodes(self.gaps[role], self.case.min_gap) or self.seeds

    @cached_property
    def batteries(self) -> dict[Arm, list[Shard]]:
        """docs/method.md has the table of what each level of controls runs."""
        if self.problem:
            return {}
        level, batteries = self.case.controls, {}
        for role, pair in self.case.pairs.items():
            thorough = level == "all" or (level == "main" and role == MAIN)
            subspaces = [WHOLE_BASIS, *(PC_SUBSPACES if role == MAIN or level != "basic" else ())]
            arms = [Arm(role, MAIN, name) for name in (NO_PATCH, *subspaces)]
            arms += [arm._replace(measure=fill) for fill in FILLS[1:] for arm in arms] if thorough else []
            arms += [Arm(role, role, name) for name in subspaces] if role != MAIN and level != "basic" else []
            others = [seed for seed in self.contrasting(role) if seed not in self.seeds]
            for arm in arms:
                subspace = subspace_of(self.bases[arm.basis], arm.subspace)
                batteries[arm] = battery_shards(pair, subspace, self.seeds, arm.measure)
                if level == "all" or (thorough and arm.measure == "zero" and arm.subspace not in PC_SUBSPACES):
                    batteries[arm] += battery_shards(pair, subspace, others, arm.measure)
        return batteries

    def chosen_shards(self, arm: Arm) -> list[Shard]:
        return [shard for shard in self.batteries[arm] if shard.seeds[0] in self.seeds]


def contrasting_episodes(gaps: np.ndarray, min_gap: float) -> list[int]:
    """Every episode with a gap. Under the published rule, which asks for none, that still means a gap of 1."""
    return episodes_with_gap([gaps], min_gap or 1.0)
