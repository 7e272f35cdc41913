"""Shared by the experiments that patch: summing a patch's success up over episodes, and drawing it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from mesa_ray.interpret.pair import Direction
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.pipeline.pairs import Pairs
from mesa_ray.report.drawing import BLUE, GREY, VERMILION, legend_below, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


WORKING_PATCH = 0.5  # a median patch success from here up counts as a patch that works
SUCCESS_COLUMNS = (
    "direction", "n", "median_patch_success", "q25_patch_success", "q75_patch_success", "mean_patch_success",
)  # fmt: skip
SHORT_NAMES = {direction.long_name: direction.value for direction in Direction}

_COLOURS = {Direction.P_TO_C: BLUE, Direction.C_TO_P: VERMILION}
_MARKERS = {Direction.P_TO_C: "o", Direction.C_TO_P: "s"}


def success_summary(episodes: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """SUCCESS_COLUMNS, for each direction of each group."""
    with_short_names = episodes.assign(direction=episodes.direction.map(SHORT_NAMES))
    groups = with_short_names.groupby([*by, "direction"], sort=False)
    metrics = {
        "n": groups.seed.nunique(),
        "median_patch_success": groups.patch_success.median(),
        "q25_patch_success": groups.patch_success.quantile(0.25),
        "q75_patch_success": groups.patch_success.quantile(0.75),
        "mean_patch_success": groups.patch_success.mean(),
    }
    return pd.DataFrame(metrics).reset_index()


def medians(rows: pd.DataFrame) -> dict[str, float]:
    """By direction."""
    return rows.set_index("direction").median_patch_success.to_dict()


def read_by_pair(pairs: Pairs, jobs: Mapping[Role, Sequence[Job]]) -> pd.DataFrame:
    return pd.concat([pairs.read(own).assign(pair=role.value) for role, own in jobs.items()])


def draw_success(panel: Axes, rows: pd.DataFrame, column: str) -> None:
    """The median and the quartiles against that column, for the rows of one direction."""
    direction = Direction(rows.direction.iloc[0])
    places = rows[column].astype(str)
    colour = _COLOURS[direction]
    panel.plot(places, rows.median_patch_success, label=direction.aim, ms=4, color=colour, marker=_MARKERS[direction])
    panel.fill_between(places, rows.q25_patch_success, rows.q75_patch_success, color=colour, alpha=0.15, lw=0)


def success_figure(table: pd.DataFrame, label: str, draw_direction: Callable[[Axes, pd.DataFrame], None]) -> Figure:
    """A panel for each pair."""
    by_pair = list(table.groupby("pair", sort=False))
    figure, axes = panels(len(by_pair), 2.9, columns=3, sharey=True)
    for panel, (pair, rows) in zip(axes, by_pair):
        for _, own in rows.groupby("direction", sort=False):
            draw_direction(panel, own)
        for level in (0, 1):
            panel.axhline(level, color=GREY, lw=0.6, ls="--")
        panel.set(title=pair, xlabel=label)
    axes[0].set_ylabel("patch success")
    legend_below(figure, axes[:1], columns=3)
    return figure
