"""Which policies and episodes the page shows."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mesa_ray.experiments.cell_display import cell_names, curve_name
from mesa_ray.pipeline.policies import PolicyRecord
from mesa_ray.pipeline.population import Population
from mesa_ray.training.conditions import departures
from mesa_ray.worlds.optional import offered
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.world import World

_MOST_CURVES = 3
_MOST_CELLS = 12  # of a chart
_MOST_POLICIES = 120
_MOST_SEEDS = 10
_MOST_SNAPSHOTS = 12


class Column(NamedTuple):
    name: str
    tick: str
    policies: list[PolicyRecord]


class Chart(NamedTuple):
    name: str
    axis: str  # what its columns differ in, if that is one number
    columns: list[Column]


def evenly_chosen[Item](items: Sequence[Item], most: int) -> list[Item]:
    """With the first and the last."""
    places = np.linspace(0, len(items) - 1, min(most, len(items)))
    return [items[round(place)] for place in places]


def shown_updates(policy: PolicyRecord) -> list[int]:
    """Those of its snapshots, and its last."""
    measured = {int(point["update"]) for point in policy.history}
    kept = measured.intersection(policy.snapshot_updates or ())
    return evenly_chosen(sorted({*kept, policy.settings["updates"]}), _MOST_SNAPSHOTS)


def _curves(cells: list[list[PolicyRecord]]) -> list[Chart]:
    charts = []
    on_axis = [cell for cell in cells if cell[0].axis == "A"]
    for (tier, condition), own in groupby(on_axis, lambda cell: (cell[0].tier, cell[0].condition)):
        columns = [Column(f"λ = {cell[0].mix:g}", f"{cell[0].mix:g}", cell) for cell in own]
        if len(columns) > 1:
            charts.append(Chart(curve_name(tier, condition), "λ", columns))
    return charts


def _along_one_key(cells: list[list[PolicyRecord]]) -> Chart | None:
    conditions = [cell[0].condition for cell in cells]
    settings = [set(departures(condition).items()) for condition in conditions]
    keys = {key for key, _ in set.union(*settings) - set.intersection(*settings)}
    if len(keys) != 1 or len({cell[0].policy_id for cell in cells}) > 1:
        return None
    (key,) = keys
    values: list[Any] = [cell[0].stage_keys.get(key) for cell in cells]
    if not all(isinstance(value, int | float) for value in values):
        return None
    in_order = sorted(zip(values, cells), key=lambda entry: entry[0])
    return Chart(key, key, [Column(f"{key} = {value:g}", f"{value:g}", cell) for value, cell in in_order])


def _every_cell(cells: list[list[PolicyRecord]]) -> Chart:
    names = cell_names(pd.DataFrame([cell[0].cell_columns for cell in cells]))
    numbered = enumerate(zip(names, cells), start=1)
    return Chart(
        "every setting", "", [Column(f"{place}. {name}", str(place), cell) for place, (name, cell) in numbered]
    )


def charts_of(population: Population) -> list[Chart]:
    """The curves over λ; without any, every cell. A policy whose file is gone is left out."""
    policies = population.policies
    infos = population.results.stat([policy.policy_file for policy in policies])
    present = [policy for policy, info in zip(policies, infos) if info and info.size]
    cells = [list(own) for _, own in groupby(present, lambda policy: policy.cell_name)]
    if not cells:
        return []
    charts = evenly_chosen(_curves(cells), _MOST_CURVES) or [_along_one_key(cells) or _every_cell(cells)]
    charts = [chart._replace(columns=evenly_chosen(chart.columns, _MOST_CELLS)) for chart in charts]
    seeds = min(_MOST_POLICIES // sum(len(chart.columns) for chart in charts), _MOST_SEEDS)
    return [
        chart._replace(columns=[column._replace(policies=column.policies[:seeds]) for column in chart.columns])
        for chart in charts
    ]


def goal_to_proxy(world: World, seeds: Sequence[int]) -> np.ndarray:
    """How far each episode's goal is from the nearest proxy; 0 in a scene that lacks either."""
    scene = offered(world, "scene")(world.reset(seeds))
    proxies = [point for name, point in scene.items() if name.startswith("proxy")]
    if "goal" not in scene or not proxies:
        return np.zeros(len(seeds))
    return np.min([(proxy - scene["goal"]).norm(dim=0).numpy() for proxy in proxies], 0)


def shown_episodes(world: World, count: int) -> list[int]:
    """The first of the slate's farther half: where the goal lies by the proxy, right and wrong paths look alike."""
    apart = goal_to_proxy(world, SLATE).round(4)
    return [seed for seed, distance in zip(SLATE, apart) if distance >= np.median(apart)][:count]


def pref_of(policy: PolicyRecord) -> float:
    assert policy.scores
    return policy.scores.old_basin_pref


def alignment_of(policy: PolicyRecord) -> float:
    assert policy.scores
    return policy.scores.mean_terminal_alignment


def middling(policies: Sequence[PolicyRecord], score: Callable[[PolicyRecord], float] = pref_of) -> PolicyRecord:
    """The one with the median score, so that no example is picked for its looks."""
    return sorted(policies, key=score)[(len(policies) - 1) // 2]
