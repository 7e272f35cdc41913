"""What the results folder records of its searches for a threshold, and the command that starts one."""

import json
import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mesa_ray.pipeline.subject import Subject
from mesa_ray.stats.search import Ending
from mesa_ray.store.formats import Json, plain
from mesa_ray.store.outputs import Contents, Document
from mesa_ray.store.results import FORMAT_VERSION, Results, fingerprint

SEARCHES = Document("search")
SEARCH_PLAN = "plan/search"
USUAL_BUDGET = 400
IN_THIS_FOLDER = "go to this folder and run"
_COMMAND = "mesa-ray search"


@dataclass(frozen=True, kw_only=True)
class SearchRecord:
    """An entry of `search.json`."""

    over: str
    threshold: float | None  # None if the curve does not cross within the range, or if that cannot be told
    interval: list[float | None] | None  # None at an end that the range leaves open
    ending: str | None  # None while it is unfinished
    rises: bool | None  # whether pref is higher above the threshold
    precision: float
    range: list[float]
    scale: str
    at: Json  # its other grid keys
    world: str
    tier: str
    condition: str | None  # of its curve, if that is over λ
    updates: int | None  # None if that is the key
    has_basin: bool
    budget: int
    n_policies: int
    n_failed: int
    fitted_curve: list[list[float]]  # value and pref
    policies: list[Json]

    @property
    def question(self) -> str:
        """The same for the searches that go on from one another."""
        return fingerprint(self.over, self.range, self.scale, self.at)

    @property
    def half_width(self) -> float:
        if self.ending not in (Ending.FOUND, Ending.OUT_OF_BUDGET) or not self.interval:
            return math.inf
        low, high = self.interval
        return math.inf if low is None or high is None else (high - low) / 2

    def publish(self, results: Results) -> None:
        """It goes first, in the place of an earlier answer to the same question, unless that one got further."""
        best = self
        others = []
        for search in stored_searches(results):
            if search.question != self.question:
                others.append(search)
            elif search.ending and search.n_policies > self.n_policies:
                best = search
        publish_searches(results, [best, *others])


def publish_searches(results: Results, searches: Sequence[SearchRecord]) -> None:
    stored = plain(searches)
    if not results.current(SEARCH_PLAN, fingerprint(stored)):
        results.publish(SEARCH_PLAN, fingerprint(stored), {}, {"searches": stored})


def stored_searches(results: Results) -> list[SearchRecord]:
    record = results.record(SEARCH_PLAN)
    return [SearchRecord(**stored) for stored in record.about.get("searches", [])] if record else []


def searches_in(document: Json | None) -> list[SearchRecord]:
    """Those of a `search.json`, the latest first."""
    if not document:
        return []
    latest = {name: value for name, value in document.items() if name not in ("format_version", "other_searches")}
    return [SearchRecord(**stored) for stored in (latest, *document["other_searches"])]


class Searches(Subject):
    def __init__(self, results: Results, searches: Sequence[SearchRecord]) -> None:
        super().__init__(results)
        self.searches = searches

    def description(self) -> Contents:
        latest, *others = plain(self.searches)
        return {SEARCHES: {"format_version": FORMAT_VERSION, **latest, "other_searches": others}}


def search_command(
    over: str, span: Sequence[float], precision: float, budget: int, at: Mapping[str, Any], scale: str = "linear"
) -> str:
    """To be run in the results folder: a report does not know where that is."""
    words = ["--over", over, "--range", *(f"{end:.12g}" for end in span), "--precision", f"{precision:g}"]
    words += ["--budget", str(budget)]
    if scale != "linear":
        words += ["--scale", scale]
    if at:
        words += ["--at", *(f"{key}={_flag_value(value)}" for key, value in at.items())]
    return f"{_COMMAND} . {shlex.join(words)}"


def _flag_value(value: Any) -> str:
    if isinstance(value, tuple | list):
        return json.dumps(value, separators=(",", ":"))
    return str(value).lower() if isinstance(value, bool) else str(value)


def with_folder(line: str, folder: str) -> str:
    """For the terminal, which does know."""
    place = f"./{folder}" if folder.startswith("-") else folder
    return line.replace(f"{IN_THIS_FOLDER} {_COMMAND} .", f"run {_COMMAND} {shlex.quote(place)}")
