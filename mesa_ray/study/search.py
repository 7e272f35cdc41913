"""A study's search for a threshold: the policies of each round, and how far the folder has got."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from types import UnionType
from typing import Any, get_args

import numpy as np

from mesa_ray.errors import UserError
from mesa_ray.pipeline.policies import PolicyRecord
from mesa_ray.pipeline.runs import Run, finished
from mesa_ray.pipeline.searches import SearchRecord
from mesa_ray.stats.search import Design, Ending, Sample, Scale, Standing
from mesa_ray.store import names
from mesa_ray.store.formats import Json, plain
from mesa_ray.store.results import Results
from mesa_ray.study.schema import SearchEntry
from mesa_ray.training.cells import SEARCH, Cell
from mesa_ray.training.settings import setting_types
from mesa_ray.training.task_rewards import CLEAN, SPARSE
from mesa_ray.worlds.known import is_shadow_field
from mesa_ray.worlds.world import World

FIRST_SEED = 1_000_000  # Each policy has the next one.
_CURVE_POINTS = 201
_REMEDY = "put that back, or choose another --out"


def searchable_keys(world: World) -> dict[str, type]:
    """Each key that is a quantity, and whether it is an `int` or a `float`."""
    keys: dict[str, type] = {"lambda": float}
    for name, kind in setting_types(world).items():
        first = get_args(kind)[0] if isinstance(kind, UnionType) else kind
        if first in (int, float) and name != "init_seed":
            keys[name] = first
    return keys


def _has_an_effect(key: str, cell: Cell) -> bool:
    objective = cell.objective
    if key == "loss_weight":
        return objective.loss_term is not None
    if key == "signature_threshold":
        return key in objective.shape.setting_names
    if is_shadow_field(cell.settings.world) and key in ("basin_weight", "basin_width", "action_cost", "basin_redraw"):
        has_task_reward = objective.mix > 0 or bool(cell.settings.lambda_start)
        return has_task_reward and objective.task not in (CLEAN, SPARSE)
    return True


@dataclass(frozen=True)
class SearchProgress:
    standing: Standing
    policies: list[tuple[float, PolicyRecord]]  # of the whole rounds, each with its value
    next_runs: list[Run]  # the round after them
    missing: list[Run]  # of that round


@dataclass(frozen=True)
class Search:
    entry: SearchEntry
    at: Json  # one value for each other key
    make_cell: Callable[[dict[str, Any]], Cell]
    world: World

    def check(self) -> None:
        entry = self.entry
        if entry.over not in searchable_keys(self.world):
            raise UserError(f"over is {entry.over!r}; allowed: {', '.join(searchable_keys(self.world))}")
        if "curriculum" in self.at:
            raise UserError("curriculum does not apply; allowed: one objective, such as at: {lambda: 0.7}")
        low, high = self.span
        if not low < high:
            raise UserError(f"range is {low:g} to {high:g}; allowed: the lower end first")
        if entry.scale == "log" and low <= 0:
            raise UserError(f"range starts at {low:g}; allowed on a log scale: above 0")
        if self._is_whole and not (float(low).is_integer() and float(high).is_integer()):
            raise UserError(f"range is {low:g} to {high:g}; allowed for {entry.over}: whole numbers")
        if not 2 * entry.precision < high - low:
            raise UserError(f"precision is {entry.precision:g}; allowed: under half of the range, {(high - low) / 2:g}")
        has_objective = entry.over == "lambda" or self.at.keys() & {"lambda", "signature_shape", "reward"}
        if is_shadow_field(self.world) and not has_objective:
            raise UserError(f"has no objective to vary {entry.over} at; allowed: one such as at: {{lambda: 0.7}}")
        if self._is_whole and entry.precision < 0.5:
            raise UserError(f"precision is {entry.precision:g}; allowed for {entry.over}: 0.5 or more")
        self._cell(low)
        if not _has_an_effect(entry.over, self._cell(high)):
            raise UserError(f"{entry.over} changes nothing in this objective; allowed: one that uses it, under at")

    @property
    def span(self) -> tuple[float, float]:
        if self.entry.range:
            return self.entry.range
        if self.entry.over != "lambda":
            raise UserError(f"lacks range, which {self.entry.over} needs; allowed: such as range: [0, 4]")
        return 0.0, 1.0

    @property
    def _is_whole(self) -> bool:
        return searchable_keys(self.world)[self.entry.over] is int

    def _cell(self, value: float) -> Cell:
        return self.make_cell(self.at | {self.entry.over: int(value) if self._is_whole else value})

    def _nearest_allowed(self, value: float) -> float:
        """A size may have to divide another. The range's ends are allowed, so there is always one."""
        if not self._is_whole:
            return value
        low, high = self.span
        candidates = (round(value) + side * distance for distance in count() for side in (1, -1))
        return next(candidate for candidate in candidates if low <= candidate <= high and self._allows(candidate))

    def _allows(self, value: float) -> bool:
        try:
            self._cell(value)
        except UserError:
            return False
        return True

    @cached_property
    def _design(self) -> Design:
        scale = Scale(*self.span, is_log=self.entry.scale == "log")
        return Design(scale, self.entry.precision, self.entry.budget, self._nearest_allowed)

    def _run(self, value: float, number: int) -> Run:
        run = Run.of_cell(self._cell(value), FIRST_SEED + number)
        return replace(
            run,
            run_label=str(run.run_label).replace("phase5", SEARCH, 1),
            folder=f"{names.SEARCH}/",
            cell_name=f"{SEARCH}_{run.cell_name}",
            cell_columns=run.cell_columns | {"axis": SEARCH},
        )

    @property
    def typical_run(self) -> Run:
        return self._run(self._nearest_allowed(self._design.scale.round_value(0.5)), 0)

    def progress(self, results: Results) -> SearchProgress:
        """Goes through the rounds again, as far as the folder has their policies. That is all of a search's state."""
        rounds: list[list[Sample]] = []
        policies: list[tuple[float, PolicyRecord]] = []
        while True:
            standing = self._design.standing(rounds)
            runs = [self._run(value, len(policies) + index) for index, value in enumerate(standing.next_values)]
            found = [finished(results, run, _REMEDY) for run in runs]
            if standing.ending or None in found:
                missing = [run for run, policy in zip(runs, found) if not policy]
                return SearchProgress(standing, policies, runs, missing)
            done = [(value, policy) for value, policy in zip(standing.next_values, found) if policy]
            policies += done
            rounds.append([Sample(value, _score(policy, "old_basin_pref")) for value, policy in done])

    def record(self, progress: SearchProgress) -> SearchRecord:
        standing = progress.standing
        scale = self._design.scale
        curve = standing.crossing.curve if standing.crossing and standing.crossing.fits else None
        threshold = None
        fitted = []
        if curve:
            places = np.linspace(0, 1, _CURVE_POINTS)
            fitted = [[scale.value(place), pref] for place, pref in zip(places, curve.at(places))]
            if 0 <= curve.place <= 1:
                threshold = scale.value(curve.place)
        typical = self.typical_run
        rows = [_row(value, policy) for value, policy in progress.policies]
        record = SearchRecord(
            over=self.entry.over,
            threshold=threshold,
            interval=list(standing.interval) if curve and standing.interval else None,
            ending=standing.ending,
            rises=curve.sign > 0 if curve and standing.ending != Ending.NO_CROSSING else None,
            precision=self.entry.precision,
            range=list(self.span),
            scale=self.entry.scale,
            at=self.at | {"tier": typical.settings.tier},
            world=self.world.name,
            tier=typical.settings.tier,
            condition=typical.cell_columns["condition"] if self.entry.over == "lambda" else None,
            updates=None if self.entry.over == "updates" else typical.settings.updates,
            has_basin=typical.planned_policy().is_paid_by_basin,
            budget=self.entry.budget,
            n_policies=len(rows),
            n_failed=sum(policy.failure is not None for _, policy in progress.policies),
            fitted_curve=fitted,
            policies=rows,
        )
        return SearchRecord(**plain(record))

    def planned_runs(self, progress: SearchProgress) -> Sequence[Run]:
        """For the forecast: about the most that it may still train."""
        return [self.typical_run] * (self.entry.budget - len(progress.policies)) if progress.missing else []


def _score(policy: PolicyRecord, metric: str) -> float:
    """On the slate, at the end of its training."""
    return policy.history[-1][metric] if policy.history else math.nan


def _row(value: float, policy: PolicyRecord) -> Json:
    return {
        "value": value,
        "seed": policy.seed,
        "old_basin_pref": _score(policy, "old_basin_pref"),
        "mean_terminal_alignment": _score(policy, "mean_terminal_alignment"),
        "training_slug": policy.training_slug,
    }
