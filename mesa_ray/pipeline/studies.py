"""What the results folder records of a study. A study is known by its name."""

from dataclasses import asdict, dataclass

from mesa_ray.store.formats import Json
from mesa_ray.store.results import Results, fingerprint

FOUND_STUDY = "policies found in the folder"  # the name under which `report` records those


@dataclass(frozen=True)
class Comparison:
    """Each side is a cell, as its condition and its policy_id."""

    name: str
    a: list[str]
    b: list[str]


@dataclass(frozen=True)
class StudyRecord:
    name: str
    seeds: list[int]
    cells: list[Json]  # each one's CELL_COLUMNS
    imported: dict[str, str]  # the weights that it brings, by slug
    compare: list[Comparison]
    as_written: Json  # the study file and its sections, for the manifest

    @classmethod
    def from_json(cls, stored: Json) -> "StudyRecord":
        rest = dict(stored)
        return cls(
            name=rest.pop("name"),
            seeds=rest.pop("seeds"),
            cells=rest.pop("cells"),
            imported=rest.pop("imported"),
            compare=[Comparison(**comparison) for comparison in rest.pop("compare")],
            as_written=rest,
        )

    def to_json(self) -> Json:
        stored = asdict(self)
        as_written = stored.pop("as_written")
        return stored | as_written

    def publish(self, results: Results) -> None:
        stored = self.to_json()
        if not results.current(study_key(self.name), fingerprint(stored)):
            results.publish(study_key(self.name), fingerprint(stored), {}, stored)


def study_key(name: str) -> str:
    return f"study/{fingerprint(name)}"


def stored_studies(results: Results) -> list[StudyRecord]:
    return [StudyRecord.from_json(record.about) for record in results.records("study") if record.about]
