"""A pair set: a main pair, perhaps with J1 and J2, and how its experiments choose their episodes and their layer."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum

from mesa_ray.interpret.pair import FRESH_EPISODES
from mesa_ray.pipeline.shards import shard_file
from mesa_ray.pipeline.worker import PairSource, PolicySource
from mesa_ray.store import names
from mesa_ray.store.formats import Json
from mesa_ray.store.versions import job_versions
from mesa_ray.worlds.seeds import CHOOSING_SEEDS, TESTING_SEEDS

HEADLINE = "headline"  # the name of the pair set that is no replicate

Spans = tuple[tuple[int, int], ...]  # episode seeds, as the first and the last of each run of them


def spans(seeds: Iterable[int]) -> Spans:
    runs: list[tuple[int, int]] = []
    for seed in seeds:
        if runs and seed == runs[-1][1] + 1:
            runs[-1] = (runs[-1][0], seed)
        else:
            runs.append((seed, seed))
    return tuple(runs)


def seeds_in(runs: Spans) -> list[int]:
    return [seed for first, last in runs for seed in range(first, last + 1)]


_USUAL_CHOOSING = spans(CHOOSING_SEEDS[:FRESH_EPISODES])
_USUAL_TESTING = spans(TESTING_SEEDS[:FRESH_EPISODES])


class Role(StrEnum):
    """A pair's place in its set, under the published study's names."""

    MAIN = "cliff"
    J1 = "J1"
    J2 = "J2"


HELD_OUT = (Role.J1, Role.J2)


class Origin(StrEnum):
    BUNDLED = "bundled"
    OWN = "own"  # found among the study's policies
    NAMED = "named"


@dataclass(frozen=True)
class Replicate:
    """Which training seed's own pairs these are."""

    name: str
    condition: str
    tier: str
    seed: int


@dataclass(frozen=True)
class PairSet:
    origin: Origin
    pairs: dict[Role, PairSource]  # The main one is always there.
    episodes: int = 8
    min_gap: float = 1.0
    layer: str | None = None
    controls: str = "main"
    replicate: Replicate | None = None
    # The fresh episodes of the explaining experiments, which do not run without any.
    choose_on: Spans = _USUAL_CHOOSING
    test_on: Spans = _USUAL_TESTING

    @classmethod
    def from_json(cls, stored: Json) -> "PairSet":
        pairs = {
            Role(role): PairSource(PolicySource(**pair["protected"]), PolicySource(**pair["collapsed"]))
            for role, pair in stored["pairs"].items()
        }
        return cls(
            Origin(stored["origin"]),
            pairs,
            episodes=stored["episodes"],
            min_gap=stored["min_gap"],
            layer=stored["layer"],
            controls=stored["controls"],
            replicate=Replicate(**stored["replicate"]) if stored["replicate"] else None,
            choose_on=tuple(map(tuple, stored.get("choose_on", cls.choose_on))),
            test_on=tuple(map(tuple, stored.get("test_on", cls.test_on))),
        )

    def to_json(self) -> Json:
        stored = asdict(self)
        return stored | {"replicate": stored["replicate"] or {}}

    @property
    def main(self) -> PairSource:
        return self.pairs[Role.MAIN]

    @property
    def name(self) -> str:
        return self.replicate.name if self.replicate else HEADLINE

    @property
    def folder(self) -> str:
        return pair_set_folder(self.name)

    @property
    def measurement_shard(self) -> str:
        digests = {role: pair.digests for role, pair in self.pairs.items()}
        versions = job_versions("basis")
        return shard_file("setup", digests, self.episodes, self.min_gap, self.layer, *versions, suffix="json")

    def basis_shard(self, role: Role) -> str:
        return shard_file("basis", self.pairs[role].digests, self.layer, *job_versions("basis"), suffix="npz")

    @property
    def own_policies(self) -> dict[str, str]:
        """The weights, by slug, of those of its policies that a study trained or brought, and may yet change."""
        sources = (source for pair in self.pairs.values() for source in (pair.protected, pair.collapsed))
        return {source.name: source.digest for source in sources if (source.file or "").startswith(names.TRAINING)}


def pair_set_folder(name: str) -> str:
    return "" if name == HEADLINE else f"{names.REPLICATION}/{name}"
