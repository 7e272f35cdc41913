"""What every figure shares: its description, colours, panels and files."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mesa_ray.report.findings import Findings
from mesa_ray.report.house_style import house_style

# Okabe and Ito's colour-blind-safe palette
BLUE, ORANGE, GREEN, VERMILION, SKY, GREY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#56B4E9",
    "#666666",
)
DIRECTION_STYLE: dict[str, dict[str, Any]] = {
    "P_to_C": {"color": BLUE, "marker": "o"},
    "C_to_P": {"color": VERMILION, "marker": "s"},
}
WIDTH = 9.0


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    caption: str
    table: str  # where its numbers are, without a suffix
    draw: Callable[[Findings], Figure | None]  # None if there is nothing to show


def panels(
    count: int, height: float, columns: int = 2, width: float = WIDTH, **shared: Any
) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(width, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def jitter(count: int, spread: float) -> np.ndarray:
    return np.linspace(-spread, spread, count) if count > 1 else np.zeros(count)


def heat_map(
    axes: Axes, values: np.ndarray, rows: Sequence[str], columns: Sequence[str], digits: int = 2, **style: Any
) -> Any:
    image = axes.imshow(values, aspect="auto", interpolation="nearest", cmap="cividis", **style)
    slanted: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if max(map(len, columns)) > 5 else {}
    )
    axes.set_xticks(range(len(columns)), columns, **slanted)
    axes.set_yticks(range(len(rows)), rows)
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value) and values.size <= 500:
            dark = np.dot(image.cmap(image.norm(value))[:3], [0.3, 0.6, 0.1]) < 0.55
            label = f"{round(value, digits) + 0.0:.{digits}f}"
            axes.text(
                column,
                row,
                label,
                ha="center",
                va="center",
                size=7,
                color="white" if dark else "black",
                in_layout=False,
            )
    return image


def render(plot: Plot, findings: Findings, footnote: str | None) -> dict[str, bytes]:
    """By suffix; empty if the plot has nothing to show."""
    with house_style():
        if (figure := plot.draw(findings)) is None:
            return {}
        if footnote:
            figure.suptitle(footnote, x=0.995, ha="right", size=7, color=GREY)
        figure.savefig(png := io.BytesIO(), format="png", dpi=150, backend="agg")
        figure.set_layout_engine("none")
        figure.savefig(pdf := io.BytesIO(), format="pdf", backend="pdf", metadata={"CreationDate": None})
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}
