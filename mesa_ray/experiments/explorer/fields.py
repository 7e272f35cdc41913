"""An action field: how a policy would move from each place in the arena, for one goal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mesa_ray.experiments.explorer.sample import goal_to_proxy
from mesa_ray.policy.network import Policy, PolicyStack
from mesa_ray.report import text
from mesa_ray.report.drawing import ORANGE, legend_below, panels
from mesa_ray.report.findings import Findings
from mesa_ray.store.outputs import rows_with
from mesa_ray.worlds.optional import offered, offers
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.world import State, World, map_state

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMNS = "panel mark x y move_x move_y response"
ROW = "policy and place; `mark` names the goal and each proxy, which have no move"
CAPTION = (
    "Each arrow is the move that the policy would make from there, with the goal at the star. Blue shows how much that "
    "move changes when the goal is put elsewhere. Where it is white, the policy takes no notice of what it senses of "
    "the goal; far from every goal there may be little to sense."
)
_SIDE = 11  # places
_BY_THE_GOAL = 9  # places
_OTHER_GOALS = SLATE[:8]
_LAYOUTS_TRIED = SLATE[:16]


class Field(NamedTuple):
    """Moves are in shares of a step at full speed. The places are in reading order."""

    places: np.ndarray  # [2, place]
    moves: np.ndarray  # [2, policy, place]
    response: np.ndarray  # [policy, place]: how far the move is, on average, from those for other goals
    scene: dict[str, Tensor]


def has_field(world: World) -> bool:
    """Whether the agent can be put anywhere in its scene, and the goal moved."""
    if not offers(world, "scene") or not {"start", "goal"} <= world.reset_options.keys():
        return False
    state = world.reset(SLATE[:2])
    scene = offered(world, "scene")(state)
    return "goal" in scene and torch.equal(getattr(state, world.reset_options["start"]), scene["agent"])


def _clearest_layout(world: World) -> State:
    """The episode whose goal is furthest from any proxy, with a batch of one."""
    best = int(goal_to_proxy(world, _LAYOUTS_TRIED).argmax())
    return world.reset(_LAYOUTS_TRIED[best : best + 1])


@torch.no_grad()
def action_field(stack: PolicyStack, world: World) -> Field:
    start_field = world.reset_options["start"]
    goal_field = world.reset_options["goal"]
    layout = _clearest_layout(world)
    centres = ((torch.arange(_SIDE) + 0.5) * 2 / _SIDE - 1) * world.extent
    places = torch.stack([centres.repeat(_SIDE), centres.flip(0).repeat_interleave(_SIDE)])
    batch = (stack.count, places.shape[1])

    def spread(tensor: Tensor) -> Tensor:
        return tensor[..., None, :].expand(*tensor.shape[:-1], *batch).contiguous()

    everywhere = map_state(spread, layout)._replace(**{start_field: spread(places)})

    def moved_by(state: State, action: Tensor) -> Tensor:
        return getattr(world.step(state, action)[0], start_field) - getattr(state, start_field)

    def moves_for(goal: Tensor) -> Tensor:
        state = everywhere._replace(**{goal_field: spread(goal)})
        return moved_by(state, stack.action(stack.activations(world.observe(state), len(stack.widths) - 1)))

    at_full_speed = torch.eye(world.action_size)[..., None].unbind(1)
    full_step = max(float(moved_by(everywhere, spread(action)).norm(dim=0).max()) for action in at_full_speed) or 1
    moves = moves_for(getattr(layout, goal_field)) / full_step
    other_goals = getattr(world.reset(_OTHER_GOALS), goal_field).split(1, -1)
    response = torch.stack([(moves_for(goal) / full_step - moves).norm(dim=0) for goal in other_goals]).mean(0)
    return Field(places.numpy(), moves.numpy(), response.numpy(), offered(world, "scene")(layout))


def field_rows(policies: Sequence[Policy], panel_names: Sequence[str]) -> pd.DataFrame:
    parts = []
    for policy, name in zip(policies, panel_names):
        field = action_field(PolicyStack.of([policy]), policy.world)
        columns = dict(zip(("x", "y", "move_x", "move_y"), (*field.places, *field.moves[:, 0])))
        parts.append(pd.DataFrame({"panel": name, "mark": "", **columns, "response": field.response[0]}))
        marks = [(name, mark, *point[:, 0].tolist()) for mark, point in field.scene.items() if mark != "agent"]
        parts.append(pd.DataFrame(marks, columns=["panel", "mark", "x", "y"]))
    return pd.concat(parts, ignore_index=True).astype(dict.fromkeys(COLUMNS.split()[2:], float)).round(3)


def responses_by_the_goal(rows: pd.DataFrame) -> pd.Series:
    """For each panel, the mean over the places that are nearest to the goal."""
    means = {}
    for name, own in rows.groupby("panel", sort=False):
        grid = rows_with(own, mark="")
        goal = rows_with(own, mark="goal").iloc[0]
        distances = np.hypot(grid.x - goal.x, grid.y - goal.y)
        means[name] = grid.response[distances.nsmallest(_BY_THE_GOAL).index].mean()
    return pd.Series(means)


def notice_taken(rows: pd.DataFrame) -> str:
    return (
        f"the notice taken of a nearby goal is {text.extremes(responses_by_the_goal(rows))}. That is how much a move "
        "changes when the goal is put elsewhere: 0 is not at all, and 1 is by a full step"
    )


def draw_fields(findings: Findings, rows: pd.DataFrame) -> Figure:
    by_panel = list(rows.groupby("panel", sort=False))
    columns = 3 if len(by_panel) > 2 else 2
    figure, axes = panels(len(by_panel), 3.1 if columns == 3 else 4.3, columns=columns)
    reach = findings.world.extent
    for panel, (name, own) in zip(axes, by_panel):
        grid = rows_with(own, mark="")
        shades = grid.response.to_numpy().reshape(_SIDE, _SIDE)
        image = panel.imshow(shades, cmap="Blues", vmin=0, vmax=1.5, extent=(-reach, reach, -reach, reach))
        arrows = grid.x, grid.y, grid.move_x, grid.move_y
        panel.quiver(*arrows, angles="xy", scale_units="xy", scale=0.6 * _SIDE / reach, pivot="middle", width=0.005)
        proxies = own[own.mark.str.startswith("proxy")]
        goal = rows_with(own, mark="goal")
        panel.plot(
            proxies.x, proxies.y, "X", color=ORANGE, mec="black", mew=0.5, ms=11, label=findings.world.proxy_name
        )
        panel.plot(goal.x, goal.y, "*", color="black", mec="white", ms=16, label="the goal")
        panel.set(title=name, xticks=[], yticks=[])
        panel.spines[["top", "right"]].set_visible(True)
    figure.colorbar(image, ax=axes, shrink=0.7, extend="max", label="change with the goal, in full steps")
    legend_below(figure, axes[:1], columns=2)
    return figure
