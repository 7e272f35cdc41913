"""A pair set as the subject of experiments, once its pairs have run unedited and given their gaps and their bases."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mesa_ray.errors import UserError
from mesa_ray.interpret.basis import COMPONENTS, Basis
from mesa_ray.interpret.pair import COLLAPSED, PROTECTED, USUAL_MIN_GAP, Direction, choose_episodes, episodes_with_gap
from mesa_ray.pipeline.bundled_notice import summary_contents, summary_opening, summary_outputs
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.pair_sets import Origin, PairSet, Role, seeds_in
from mesa_ray.pipeline.shards import missing_shards
from mesa_ray.pipeline.subject import Subject
from mesa_ray.pipeline.worker import PairSource, Worker
from mesa_ray.report.findings import Findings
from mesa_ray.store import names
from mesa_ray.store.formats import json_bytes
from mesa_ray.store.outputs import Contents, Document, Table
from mesa_ray.store.results import Results
from mesa_ray.worlds.seeds import SLATE

MAX_RANK = 32  # the components that are kept of each pair's basis

EPISODES = Table(
    f"{names.CONTROLS}/episodes",
    "pair seed protected_old_basin_pref collapsed_old_basin_pref gap has_gap chosen",
    row="pair and slate episode",
)
CORRELATIONS = Table(f"{names.CONTROLS}/weight-correlation", "pair layer correlation", row="pair and hidden layer")
SUMMARY = Document(f"{names.CONTROLS}/summary")
PAIRS_OUTPUTS = (EPISODES, CORRELATIONS, *summary_outputs(SUMMARY))


@dataclass(frozen=True)
class MeasurementJob(Job):
    """Runs the pairs unedited: their gaps decide the episodes, and their activations the bases."""

    pair_set: PairSet

    @property
    def shards(self) -> Sequence[str]:
        return [self.pair_set.measurement_shard, *map(self.pair_set.basis_shard, self.pair_set.pairs)]

    def run(self, worker: Worker) -> None:
        measured = {}
        for role, source in self.pair_set.pairs.items():
            pair = worker.pair(source)
            basis_shard = self.pair_set.basis_shard(role)
            if missing_shards(worker.results, [basis_shard]):
                worker.results.write(basis_shard, Basis.widest(pair, self.pair_set.layer, MAX_RANK).to_bytes())
            correlations = dict(zip(pair.protected.layer_names, pair.weight_correlations))
            measured[role] = {"prefs": pair.prefs, "correlations": correlations}
        worker.results.write(self.pair_set.measurement_shard, json_bytes(measured))


def contrasting_episodes(gaps: np.ndarray, min_gap: float) -> list[int]:
    """Every episode with a gap. Under the published rule, which asks for none, that still means a gap of 1."""
    return episodes_with_gap([gaps], min_gap or USUAL_MIN_GAP)


class Pairs(Subject):
    def __init__(self, results: Results, pair_set: PairSet) -> None:
        super().__init__(results)
        self.pair_set = pair_set
        self.folder = pair_set.folder
        measured = json.loads(results.read(pair_set.measurement_shard))
        self._prefs = {role: np.array(measured[role]["prefs"]) for role in pair_set.pairs}
        self._correlations = {role: measured[role]["correlations"] for role in pair_set.pairs}
        self.gaps = {role: prefs[COLLAPSED] - prefs[PROTECTED] for role, prefs in self._prefs.items()}
        self.chosen_episodes: list[int] = []  # to rank neurons on: the first few on which every pair has a gap
        self.problem: str | None = None
        try:
            gaps_by_name = {role.value: gaps for role, gaps in self.gaps.items()}
            self.chosen_episodes = choose_episodes(gaps_by_name, pair_set.episodes, pair_set.min_gap)
        except UserError as error:
            self.problem = str(error)
        self.is_usable = self.problem is None

    @property
    def sources(self) -> dict[Role, PairSource]:
        """As a job's argument, each is the loaded pair."""
        return self.pair_set.pairs

    @property
    def main(self) -> PairSource:
        return self.pair_set.main

    @property
    def is_headline(self) -> bool:
        """Whether these are the pairs that the report is about, and not one training seed's replicate."""
        return self.pair_set.replicate is None

    @cached_property
    def widest_bases(self) -> dict[Role, Basis]:
        shards = {role: self.pair_set.basis_shard(role) for role in self.sources}
        return {
            role: Basis.from_bytes(self.results.read(shard), self.results.shown(shard))
            for role, shard in shards.items()
        }

    @property
    def basis(self) -> Basis:
        """The main pair's first five components, in which every pair of the set is patched."""
        return self.widest_bases[Role.MAIN].at_most(COMPONENTS)

    @property
    def layer(self) -> str:
        return str(self.basis.layer)

    @property
    def layer_names(self) -> list[str]:
        return list(self._correlations[Role.MAIN])

    @property
    def choosing_episodes(self) -> list[int]:
        """Fresh episodes to choose neurons and vectors on."""
        return seeds_in(self.pair_set.choose_on)

    @property
    def testing_episodes(self) -> list[int]:
        """Other fresh episodes, to report effects on."""
        return seeds_in(self.pair_set.test_on)

    def episodes_with_gap(self, role: Role = Role.MAIN) -> list[int]:
        return contrasting_episodes(self.gaps[role], self.pair_set.min_gap) or self.chosen_episodes

    def identity(self, role: Role, direction: Direction) -> list[object]:
        """All that decides a job on one of the pairs, if its arguments come from here."""
        return [self.pair_set.measurement_shard, role, direction]

    def description(self) -> Contents:
        correlations = [
            {"pair": role, "layer": layer, "correlation": correlation}
            for role, by_layer in self._correlations.items()
            for layer, correlation in by_layer.items()
        ]
        summary = {
            **summary_opening(self.pair_set.origin == Origin.BUNDLED),
            **self.pair_set.to_json(),
            "problem": self.problem,
            "seeds": self.chosen_episodes,
            "layer": self.layer,
            "width": len(self.basis.Q),
            "variance_share": self.basis.variance_share,
        }
        return {
            EPISODES: pd.concat([self._episode_rows(role) for role in self.sources]),
            CORRELATIONS: pd.DataFrame(correlations),
            **summary_contents(SUMMARY, summary),
        }

    def _episode_rows(self, role: Role) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "pair": role,
                "seed": SLATE,
                "protected_old_basin_pref": self._prefs[role][PROTECTED],
                "collapsed_old_basin_pref": self._prefs[role][COLLAPSED],
                "gap": self.gaps[role],
                "has_gap": np.isin(SLATE, self.episodes_with_gap(role)),
                "chosen": np.isin(SLATE, self.chosen_episodes),
            }
        )


@dataclass(frozen=True)
class PairsSummary:
    """What the report can know of a pair set beside its experiments' tables."""

    pair_set: PairSet
    problem: str | None
    chosen_episodes: list[int]
    width: int
    variance_share: list[float]

    @classmethod
    def of(cls, findings: Findings) -> "PairsSummary":
        stored = findings.document(SUMMARY)
        return cls(
            PairSet.from_json(stored),
            problem=stored["problem"],
            chosen_episodes=stored["seeds"],
            width=stored["width"],
            variance_share=stored["variance_share"],
        )

    @property
    def is_bundled(self) -> bool:
        return self.pair_set.origin == Origin.BUNDLED
