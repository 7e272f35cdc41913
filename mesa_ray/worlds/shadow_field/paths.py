"""An episode of ShadowField as a table to draw."""

from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from mesa_ray.worlds.shadow_field import rules

if TYPE_CHECKING:
    from mesa_ray.worlds.shadow_field.world import FieldState

_DECIMALS = 4


def path_table(path: "FieldState", basin: rules.Point) -> dict[str, ArrayLike]:
    """Lists every position of one episode, beside its goal and the false basin."""
    x, y = path.position.double().cpu().numpy().round(_DECIMALS)
    goal_x, goal_y = path.goal[:, -1].tolist()
    return {
        "step": range(len(x)),
        "x": x,
        "y": y,
        "goal_x": round(goal_x, _DECIMALS),
        "goal_y": round(goal_y, _DECIMALS),
        "basin_x": basin[0],
        "basin_y": basin[1],
    }
