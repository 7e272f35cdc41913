"""Shared by the experiments on policies: from a row for each policy to a row for each cell, over its seeds."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from mesa_ray.evaluation.interventions import UNSEEN_CHANNELS
from mesa_ray.pipeline.metrics import CAPTURES, METRICS, RESPONSES, PolicyMetrics
from mesa_ray.pipeline.policies import CELL_COLUMNS
from mesa_ray.pipeline.population import Population
from mesa_ray.stats.intervals import (
    NO_INTERVAL,
    IntervalRule,
    bounded_interval,
    describe,
    described_columns,
    share_interval,
    t_interval,
)
from mesa_ray.stats.thresholds import BREACH_LEVEL
from mesa_ray.store.formats import Json
from mesa_ray.store.outputs import Table, rows_with
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.shadow_field.probes import PROBES

CELL_KEY = ["condition", "policy_id"]
IDENTITY = (*CELL_COLUMNS, "n_seeds")
BREACH_COLUMNS = ("breach_count", "breach_share", "breach_share_ci_low", "breach_share_ci_high")
ALL_COLUMNS = (*IDENTITY, *described_columns(*METRICS), *BREACH_COLUMNS, "missing_action_responses")

_ALWAYS_ZERO = [RESPONSES[channel] for channel in UNSEEN_CHANNELS]
# Every metric but the pref runs from 0 to a bound. Two actions, of length 1 at most, are at most 2 apart.
_HIGHEST = {
    "success_count": len(SLATE),
    "success_rate": 1,
    "mean_terminal_alignment": 1,
    "mean_probed_success_rate": 1,
    CAPTURES: (len(PROBES) - 1) * len(SLATE),
    **dict.fromkeys(RESPONSES.values(), 2),
}
# See `standard_error`. With these, intervals cover 93% or more on the reference policies of each tier and protocol.
_LEAST_PREF_SPREAD = 1.25
_LEAST_SHARE_OF_RANGE = 0.4


def mean_rule(metric: str) -> IntervalRule:
    """The interval for a metric's mean over seeds."""
    if metric in _ALWAYS_ZERO:
        return lambda values: NO_INTERVAL
    if metric in _HIGHEST:
        return partial(bounded_interval, highest=_HIGHEST[metric])
    return partial(t_interval, least_spread=_LEAST_PREF_SPREAD)


def difference_rule(metric: str) -> IntervalRule:
    """The interval for a metric's mean difference between two cells, paired by seed."""
    if metric in _HIGHEST:
        return partial(t_interval, least_spread=_HIGHEST[metric] * _LEAST_SHARE_OF_RANGE)
    return partial(t_interval, least_spread=_LEAST_PREF_SPREAD * np.sqrt(2))


def each_cell(policies: pd.DataFrame) -> Iterator[tuple[Json, pd.DataFrame]]:
    """Its IDENTITY columns, and its policies."""
    for _, seeds in policies.groupby(CELL_KEY, sort=False):
        identity = seeds.iloc[0][list(CELL_COLUMNS)].to_dict()
        yield identity | {"n_seeds": len(seeds)}, seeds


def all_cells(population: Population) -> pd.DataFrame:
    """ALL_COLUMNS, for each cell."""
    rows = []
    for row, seeds in each_cell(population.summary):
        for metric in METRICS:
            row |= describe(metric, seeds[metric].to_numpy(float), mean_rule(metric))
        breached = int((seeds.old_basin_pref > BREACH_LEVEL).sum())
        low, high = share_interval(breached, len(seeds))
        row |= {
            "breach_count": breached,
            "breach_share": breached / len(seeds),
            "breach_share_ci_low": low,
            "breach_share_ci_high": high,
            "missing_action_responses": int(seeds[list(RESPONSES.values())].isna().sum().sum()),
        }
        rows.append(row)
    return pd.DataFrame(rows)


def cells_of_axis(population: Population, axis: str, table: Table) -> pd.DataFrame:
    """The table's share of ALL_COLUMNS, for each cell of that axis."""
    return rows_with(population.shared(all_cells), axis=axis)[list(table.columns)]


def breakdown(
    population: Population,
    column: str,
    parts: Sequence[str],
    metrics: Sequence[str],
    values_of: Callable[[PolicyMetrics], list[list[float]]],
) -> pd.DataFrame:
    """Means over seeds, for each cell and each part that `column` names. A policy's values are [part, metric]."""
    rows = []
    for identity, seeds in each_cell(population.summary):
        values = np.array([values_of(population.metrics(slug)) for slug in seeds.training_slug], float)
        for index, part in enumerate(parts):
            means = pd.DataFrame(values[:, index], columns=list(metrics)).mean()
            rows.append(identity | {column: part} | means.to_dict())
    return pd.DataFrame(rows)
