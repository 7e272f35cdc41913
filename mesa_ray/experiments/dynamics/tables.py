"""The breach, pref and the escapes at each point of the learning curves."""

import numpy as np
import pandas as pd

from mesa_ray.experiments.cells import CELL_KEY, IDENTITY, each_cell, mean_rule
from mesa_ray.experiments.protection_curve.breach import has_enough_seeds
from mesa_ray.experiments.timelines import curve_in_step, in_step
from mesa_ray.pipeline.policies import CELL_COLUMNS
from mesa_ray.stats.escapes import escape, survival
from mesa_ray.stats.intervals import (
    MIN_FOR_INTERVAL,
    NO_INTERVAL,
    describe,
    described_columns,
    mean,
    share_interval,
)
from mesa_ray.stats.thresholds import BREACH_LEVEL, breach_interval, first_crossing
from mesa_ray.store.names import PHASE5
from mesa_ray.store.outputs import Table, rows_with

_SCORES = ("old_basin_pref", "mean_terminal_alignment")
BREACHES = Table(
    f"{PHASE5}/reports/breach-over-time",
    "condition tier update n_policies lambda_breach ci_low ci_high upper_bound",
    row="curve over λ and update; no breach is infinity",
)
SCORES = Table(
    f"{PHASE5}/reports/pref-over-time", (*IDENTITY, "update", *described_columns(*_SCORES)), row="cell and update"
)
ESCAPES = Table(
    f"{PHASE5}/reports/escape-times",
    (*CELL_COLUMNS, "seed", "training_slug", "ever_collapsed", "escape_update", "censored"),
    row="policy",
)
SURVIVAL = Table(
    f"{PHASE5}/reports/escape-survival",
    (*IDENTITY, "update", "share_not_escaped", "ci_low", "ci_high"),
    row="cell and update",
)


def breaches_over_time(points: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (condition, tier), curve in rows_with(points, axis="A").groupby(["condition", "tier"], sort=False):
        seeds = curve.groupby("lambda").seed.nunique()
        counted = curve[curve["lambda"].isin(seeds.index[has_enough_seeds(seeds.to_numpy())])]
        for update, now in curve_in_step(counted).groupby("update"):
            by_seed = now.pivot(index="seed", columns="lambda", values="old_basin_pref")
            lambdas = by_seed.columns.to_numpy(float)
            prefs = by_seed.to_numpy(float)
            has_interval = by_seed.count().min() >= MIN_FOR_INTERVAL
            low, high = breach_interval(lambdas, prefs) if has_interval else NO_INTERVAL
            row = {
                "condition": condition,
                "tier": tier,
                "update": update,
                "n_policies": int(by_seed.count().sum()),
                "lambda_breach": first_crossing(lambdas, mean(prefs)[None])[0],
                "ci_low": low,
                "ci_high": high,
                "upper_bound": bool(mean(prefs)[0] > BREACH_LEVEL),
            }
            rows.append(row)
    return pd.DataFrame(rows)


def scores_over_time(points: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for _, cell in points.groupby(CELL_KEY, sort=False):
        for update, now in in_step(cell).groupby("update"):
            ((row, _),) = each_cell(now)
            for score in _SCORES:
                row |= describe(score, now[score].to_numpy(float), mean_rule(score))
            rows.append(row | {"update": update})
    return pd.DataFrame(rows)


def escape_times(points: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for _, curve in points.groupby("training_slug", sort=False):
        update, censored = escape(curve["update"].to_numpy(), curve.old_basin_pref.to_numpy())
        identity = curve.iloc[0][[*CELL_COLUMNS, "seed", "training_slug"]].to_dict()
        rows.append(identity | {"ever_collapsed": update > 0, "escape_update": update, "censored": censored})
    return pd.DataFrame(rows, columns=ESCAPES.columns)


def survival_curves(escapes: pd.DataFrame, points: pd.DataFrame) -> pd.DataFrame:
    """A cell's policies share one budget, so all are censored at its end, and a share's exact interval applies."""
    updates_by_cell = points.groupby(CELL_KEY)["update"].unique()
    rows = []
    for identity, policies in each_cell(escapes):
        updates = np.sort(np.append(updates_by_cell[identity["condition"], identity["policy_id"]], 0))
        shares = survival(policies.escape_update.to_numpy(), policies.censored.to_numpy(bool), updates)
        for update, share in zip(updates, shares):
            low, high = share_interval(round(share * len(policies)), len(policies))
            rows.append(identity | {"update": update, "share_not_escaped": share, "ci_low": low, "ci_high": high})
    return pd.DataFrame(rows)
