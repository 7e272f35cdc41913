"""Where do the protected policy, the collapsed one and the patched one go?"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.pair import COLLAPSED, PROTECTED, Direction, Pair
from mesa_ray.interpret.patch import patched_paths
from mesa_ray.pipeline.experiment import PairExperiment
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.pipeline.pairs import Pairs, PairsSummary
from mesa_ray.report.drawing import BLUE, GREEN, GREY, ORANGE, VERMILION, legend_below, panels
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Plot, Section, Shown
from mesa_ray.store.names import CONTROLS
from mesa_ray.store.outputs import Contents, Table, rows_with
from mesa_ray.worlds.known import is_shadow_field
from mesa_ray.worlds.optional import offered, offers
from mesa_ray.worlds.seeds import slate_index
from mesa_ray.worlds.shadow_field.rules import FIELD_WIDTH, WALL
from mesa_ray.worlds.world import State, World

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


PATH_COLUMNS = ("policy", "seed", "step", "x", "y", "goal_x", "goal_y", "basin_x", "basin_y")
PATHS = Table(f"{CONTROLS}/trajectories", (*PATH_COLUMNS, "pair"), row="policy, episode and step")
_EPISODES_DRAWN = 8
_LEAST_REACH = 4.3  # Every start lies within it.
_PANELS = {
    "protected": ("Protected", BLUE),
    "collapsed": ("Collapsed", VERMILION),
    "patched": ("Collapsed, then patched", GREEN),
}


def _scene_table(world: World, path: State) -> dict[str, ArrayLike]:
    """The columns of PATHS. Its basin is the first proxy."""
    points = {name: point.double().cpu().numpy().round(4) for name, point in offered(world, "scene")(path).items()}
    missing = np.full_like(points["agent"], np.nan)
    proxy = next((point for name, point in points.items() if name.startswith("proxy")), missing)
    coordinates = np.concatenate([points["agent"], points.get("goal", missing), proxy])
    names = ("x", "y", "goal_x", "goal_y", "basin_x", "basin_y")
    return {"step": range(coordinates.shape[1]), **dict(zip(names, coordinates))}


def path_rows(world: World, policy: str, seed: int, path: State) -> pd.DataFrame:
    """PATH_COLUMNS, for one episode."""
    path_table = getattr(world, "path_table", partial(_scene_table, world))
    return pd.DataFrame({"policy": policy, "seed": seed, **path_table(path)})


def trajectories(pair: Pair, seeds: Sequence[int], basis: Basis) -> pd.DataFrame:
    """Lists the paths of the protected policy, the collapsed one, and the collapsed one patched."""
    patched = patched_paths(pair, Direction.P_TO_C, seeds, basis)
    tables = []
    for number, (seed, episode) in enumerate(zip(seeds, slate_index(seeds))):
        paths = {
            "protected": pair.slate.path(PROTECTED, episode),
            "collapsed": pair.slate.path(COLLAPSED, episode),
            "patched": patched.path(0, number),
        }
        for name, path in paths.items():
            tables.append(path_rows(pair.world, name, seed, path))
    return pd.concat(tables)


def _draw_basin(panel: Axes, x: float, y: float) -> None:
    from matplotlib.patches import Circle

    for radius in (1, 2 / 3, 1 / 3):
        panel.add_patch(Circle((x, y), radius * FIELD_WIDTH, color=ORANGE, alpha=0.18, lw=0))
    panel.plot(x, y, "X", color=ORANGE, mec="black", mew=0.5, ms=9, label="false basin")


def _draw_path(panel: Axes, path: pd.DataFrame, colour: str) -> None:
    start = path.iloc[0]
    end = path.iloc[-1]
    panel.plot(path.x, path.y, color=colour, lw=1.3)
    panel.plot(start.x, start.y, "o", mfc="white", mec=GREY, ms=4, label="start")
    panel.plot(start.goal_x, start.goal_y, "*", color="black", ms=9, label="goal")
    panel.plot(end.x, end.y, "o", color=colour, mec="white", mew=0.5, ms=5, label="end", zorder=3)


def _draw_panels(axes: Sequence[Axes], paths: pd.DataFrame, world: World) -> None:
    furthest = paths[["x", "y"]].abs().max().max()
    reach = np.clip(furthest + 0.5, _LEAST_REACH, WALL) if is_shadow_field(world) else world.extent
    for panel, (policy, (title, colour)) in zip(axes, _PANELS.items()):
        if is_shadow_field(world):
            for basin in paths[["basin_x", "basin_y"]].drop_duplicates().to_numpy():
                _draw_basin(panel, *basin)
        else:
            ends = rows_with(paths, policy=policy).groupby("seed").last()
            panel.plot(
                ends.basin_x, ends.basin_y, "X", color=ORANGE, mec="black", mew=0.5, ms=7, label=world.proxy_name
            )
        for _, path in rows_with(paths, policy=policy).groupby("seed"):
            _draw_path(panel, path, colour)
        panel.set(title=title, xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
        panel.spines[["top", "right"]].set_visible(True)


def draw(findings: Findings) -> Figure:
    figure, axes = panels(3, 4.1, columns=3, sharey=True)
    _draw_panels(axes, findings.table(PATHS), findings.world)
    for panel in axes:
        panel.set_xlabel("x₀")
    axes[0].set_ylabel("x₁")
    legend_below(figure, axes[:1], columns=4)
    return figure


def draw_contrast(findings: Findings, paths: pd.DataFrame) -> Figure:
    """Small enough to be read on a phone."""
    figure, axes = panels(2, 2.9, width=5)
    _draw_panels(axes, paths, findings.world)
    for panel, policy in zip(axes, _PANELS):
        ends = rows_with(paths, policy=policy).groupby("seed").last()
        panel.plot([ends.x, ends.goal_x], [ends.y, ends.goal_y], ":", color=GREY, lw=0.9, zorder=1)
        panel.set(xticks=[], yticks=[])
    legend_below(figure, axes[1:], columns=4)
    return figure


def draw_pair_contrast(findings: Findings) -> Figure:
    return draw_contrast(findings, rows_with(findings.table(PATHS), policy=["protected", "collapsed"]))


TOP_TITLE = "A protected and a collapsed policy"
TOP_CAPTION = (
    "Each line is one try, and dots lead on to that try's goal. A protected policy heads for the goal; a collapsed "
    "one is pulled towards {proxy}."
)
CONTRAST_PLOT = Plot("pair-protected-and-collapsed", TOP_TITLE, TOP_CAPTION, PATHS, draw_pair_contrast)


PLOT = Plot(
    name="trajectories",
    title="Where the policies go",
    caption="The same episodes three times; each has its own goal. The right panel is the collapsed policy with five "
    "directions of one hidden layer replayed from the protected one. The patch works where a path ends near its star.",
    table=PATHS,
    draw=draw,
)


class Trajectories(PairExperiment):
    name = "trajectories"
    outputs = (PATHS,)
    plots = (PLOT, CONTRAST_PLOT)

    def is_for(self, world: World) -> bool:
        return offers(world, "scene")

    def jobs(self, subject: Pairs) -> list[Job]:
        episodes = subject.chosen_episodes[:_EPISODES_DRAWN]
        named_by = subject.identity(Role.MAIN, Direction.P_TO_C)
        return [self.job(trajectories, subject.main, episodes, subject.basis, named_by=named_by)]

    def tables(self, subject: Pairs) -> Contents:
        return {PATHS: subject.read(self.jobs(subject)).assign(pair=Role.MAIN.value)}

    def sections(self, findings: Findings) -> list[Section]:
        is_bundled = PairsSummary.of(findings).is_bundled
        whose = "Two example policies, not from this run." if is_bundled else "The two policies that are compared."
        return [Section("", whose, figure=CONTRAST_PLOT, shown=Shown.ON_TOP), Section("", details=[PLOT])]
