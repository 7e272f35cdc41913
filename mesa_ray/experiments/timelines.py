"""Shared by the experiments on training's course: the learning curves' points, with their cells."""

import pandas as pd

from mesa_ray.pipeline.policies import CELL_COLUMNS
from mesa_ray.pipeline.population import Population

_POLICY = ["condition", "policy_id", "seed"]


def curve_points(population: Population) -> pd.DataFrame:
    """A row for each policy and point. Earlier stages of curricula and brought policies have none."""
    scores = population.learning_curves[[*_POLICY, "update", "old_basin_pref", "mean_terminal_alignment"]]
    cells = population.summary[[*CELL_COLUMNS, "seed", "training_slug"]]
    points = cells.merge(scores.astype(cells.dtypes[_POLICY].to_dict()), on=_POLICY)
    return points.astype({"update": int, "old_basin_pref": float, "mean_terminal_alignment": float})


def in_step(points: pd.DataFrame) -> pd.DataFrame:
    """Keeps the updates that most policies were measured at, and the policies that have them all.

    Policies that were trained with another number of snapshots would make a mean jump from update to update.
    """
    if points.empty:
        return points
    schedules = points.groupby(_POLICY, sort=False)["update"].agg(frozenset)
    usual = schedules.value_counts(sort=False).idxmax()
    whole = schedules.index[[usual <= schedule for schedule in schedules]]
    return points[pd.MultiIndex.from_frame(points[_POLICY]).isin(whole) & points["update"].isin(usual)]


def curve_in_step(points: pd.DataFrame) -> pd.DataFrame:
    """Each cell of a curve in step, at the updates that all of them have. Without one λ it would be another curve."""
    cells = pd.concat([in_step(cell) for _, cell in points.groupby("policy_id", sort=False)])
    return cells[cells.groupby("update").policy_id.transform("nunique") == cells.policy_id.nunique()]
