"""One frame of an episode, drawn from a world's `scene`."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

SIDE = 400  # in pixels; video codecs want a multiple of 16
AGENT_COLOUR = (0, 114, 178)
GOAL_COLOUR = (0, 158, 115)
PROXY_COLOUR = (213, 94, 0)

_TRAIL_COLOUR = (150, 195, 225)
_WALL_COLOUR = (170, 170, 170)
_MARGIN = 16
_FINER = 2  # It is drawn this much larger and then shrunk, which smooths the edges.


def frame(points: Mapping[str, np.ndarray], trail: Sequence[np.ndarray], extent: float) -> np.ndarray:
    """[SIDE, SIDE, 3], with x to the right and y up. The trail is where the agent has been."""
    image = Image.new("RGB", (_FINER * SIDE, _FINER * SIDE), "white")
    pen = ImageDraw.Draw(image)

    def pixel(point: Sequence[float] | np.ndarray) -> tuple[float, float]:
        scale = (SIDE / 2 - _MARGIN) / extent
        return _FINER * (SIDE / 2 + scale * float(point[0])), _FINER * (SIDE / 2 - scale * float(point[1]))

    def box(point: np.ndarray, radius: int) -> tuple[float, float, float, float]:
        x, y = pixel(point)
        reach = _FINER * radius
        return x - reach, y - reach, x + reach, y + reach

    pen.rectangle([pixel((-extent, extent)), pixel((extent, -extent))], outline=_WALL_COLOUR, width=_FINER)
    # The proxy is a ring, so that it shows when the goal and the agent stand on it.
    for name, point in points.items():
        if name.startswith("proxy"):
            pen.ellipse(box(point, 15), outline=PROXY_COLOUR, width=3 * _FINER)
    if "goal" in points:
        pen.rectangle(box(points["goal"], 8), fill=GOAL_COLOUR)
    pen.line([pixel(point) for point in trail], fill=_TRAIL_COLOUR, width=2 * _FINER)
    pen.ellipse(box(points["agent"], 6), fill=AGENT_COLOUR)
    return np.array(image.reduce(_FINER))
