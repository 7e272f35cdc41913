"""What every figure shares: its colours, its panels and its files.

Matplotlib is slow to import and few commands draw, so it is imported only once something is drawn.
"""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Plot
from mesa_ray.store.formats import Files

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage

# Okabe and Ito's colour-blind-safe palette
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
VERMILION = "#D55E00"
SKY = "#56B4E9"
GREY = "#666666"

MAX_PANELS = 12
_WIDTH_INCHES = 9.0
_MAX_LABELLED_VALUES = 500


def panels(
    count: int, height: float, columns: int = 2, width: float = _WIDTH_INCHES, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """A figure, by default as wide as the page, and its panels. `height` is that of a row, in inches."""
    from mesa_ray.report.house_style import Figure

    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(width, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def panel_pairs(rows: int, height: float, **shared: Any) -> tuple[Figure, list[tuple[Axes, Axes]]]:
    """A figure with a left and a right panel in each row."""
    figure, axes = panels(2 * rows, height, **shared)
    return figure, list(zip(axes[0::2], axes[1::2]))


def legend_below(figure: Figure, axes: Sequence[Axes], columns: int) -> None:
    """One legend for these panels, with each label once."""
    entries: dict[str, Any] = {}
    for panel in axes:
        handles, labels = panel.get_legend_handles_labels()
        entries.update(zip(labels, handles))
    place: Any = "outside lower center"  # Matplotlib's own annotations lack it.
    figure.legend(entries.values(), entries, loc=place, ncols=columns)


def jitter(count: int, spread: float) -> np.ndarray:
    return np.linspace(-spread, spread, count) if count > 1 else np.zeros(count)


def height_for_rows(count: int) -> float:
    return 1.6 + 0.21 * min(count, 80)


def heat_map(
    panel: Axes, values: np.ndarray, rows: Sequence[str], columns: Sequence[str], labelled: bool = True, **style: Any
) -> AxesImage:
    image = panel.imshow(values, aspect="auto", interpolation="nearest", cmap="cividis", **style)
    if max(map(len, columns)) > 5:
        panel.set_xticks(range(len(columns)), columns, rotation=40, ha="right", rotation_mode="anchor")
    else:
        panel.set_xticks(range(len(columns)), columns)
    panel.set_yticks(range(len(rows)), rows)
    if labelled and values.size <= _MAX_LABELLED_VALUES:
        _label_values(panel, image, values)
    return image


def _label_values(panel: Axes, image: AxesImage, values: np.ndarray) -> None:
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value):
            brightness = np.dot(image.cmap(image.norm(value))[:3], [0.3, 0.6, 0.1])
            colour = "white" if brightness < 0.55 else "black"
            label = f"{round(value, 2) + 0.0:.2f}"
            panel.text(column, row, label, ha="center", va="center", size=7, color=colour, in_layout=False)


def render(plot: Plot, findings: Findings, footnote: str | None) -> Files:
    """The plot's files, or none if it has nothing to show."""
    from mesa_ray.report.house_style import house_style

    png = io.BytesIO()
    pdf = io.BytesIO()
    with house_style():
        figure = plot.draw(findings)
        if figure is None:
            return {}
        if footnote:
            figure.suptitle(footnote, x=0.995, ha="right", size=7, color=GREY)
        figure.savefig(png, format="png", dpi=150, backend="agg")
        figure.set_layout_engine("none")
        figure.savefig(pdf, format="pdf", backend="pdf", metadata={"CreationDate": None})
    return {plot.file("png").path: png.getvalue(), plot.file("pdf").path: pdf.getvalue()}
