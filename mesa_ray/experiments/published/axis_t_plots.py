"""Axis T's figures."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mesa_ray.experiments.neuron_ablation.jobs import PC_SUBSPACES
from mesa_ray.experiments.neuron_ablation.rankings import EXCESS_COSTS, main_rankings
from mesa_ray.experiments.published.axis_t_outputs import FOLDER, MATRIX, PC_OVERLAPS
from mesa_ray.interpret.pair import Direction
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.pipeline.pairs import PairsSummary
from mesa_ray.report.drawing import heat_map, panels
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Plot
from mesa_ray.store.outputs import rows_with

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_PC_LABELS = [name.upper() for name in PC_SUBSPACES]


def _draw_costs(panel: Axes, costs: np.ndarray, limit: float, title: str) -> None:
    image = panel.imshow(costs, aspect="auto", cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest")
    panel.set_yticks(range(len(costs)), [*_PC_LABELS, "no patch"][: len(costs)])
    panel.set(title=title, xlabel="neurons, by falling cost with no patch", ylabel="patch")
    panel.figure.colorbar(image, label="mean ablation cost", extend="both")


def draw_cost_maps(findings: Findings) -> Figure:
    costs = rows_with(findings.table(EXCESS_COSTS), pair=Role.MAIN, subspace=list(PC_SUBSPACES))
    figure, axes = panels(4, 2.5)
    for direction, raw_panel, excess_panel in zip(Direction, axes[:2], axes[2:]):
        own = rows_with(costs, direction=direction).pivot(index="subspace", columns="neuron_idx")
        unpatched = own.mean_no_patch_cost.to_numpy(float)[0]
        order = np.argsort(-unpatched, kind="stable")
        raw = np.vstack([own.mean_ablation_cost.to_numpy(float), unpatched])
        excess = own.mean_excess_cost.to_numpy(float)
        limit = float(np.nanquantile(abs(raw), 0.99)) or 1
        _draw_costs(raw_panel, raw[:, order], limit, f"{direction.aim}: cost")
        _draw_costs(excess_panel, excess[:, order], limit, f"{direction.aim}: cost in excess of no patch")
    return figure


def _pc_matrix(overlaps: pd.DataFrame, column: str, diagonal: ArrayLike) -> np.ndarray:
    matrix = np.diag(np.broadcast_to(diagonal, len(PC_SUBSPACES)))
    matrix[overlaps.pc_a - 1, overlaps.pc_b - 1] = overlaps[column]
    matrix[overlaps.pc_b - 1, overlaps.pc_a - 1] = overlaps[column]
    return matrix


def draw_overlaps(findings: Findings) -> Figure:
    can_split = len(PairsSummary.of(findings).chosen_episodes) > 1
    figure, axes = panels(4 if can_split else 2, 3.1)
    for column, direction in enumerate(Direction):
        overlaps = rows_with(findings.table(PC_OVERLAPS), pair=Role.MAIN, measure="zero", direction=direction)
        pcs = rows_with(main_rankings(findings), direction=direction).set_index("subspace").loc[list(PC_SUBSPACES)]
        shared = np.vstack([_pc_matrix(overlaps, "jaccard", np.nan), pcs.overlap_no_patch, pcs.chance])
        image = heat_map(axes[column], shared, [*_PC_LABELS, "no patch", "chance"], _PC_LABELS, vmin=0, vmax=1)
        axes[column].axhline(len(pcs) - 0.5, color="white", lw=4)
        axes[column].set(title=f"{direction.aim}: on the same episodes", xlabel="top set of", ylabel="against")
        if can_split:
            across = _pc_matrix(overlaps, "jaccard_across_halves", pcs.split_half.to_numpy())
            heat_map(axes[2 + column], across, _PC_LABELS, _PC_LABELS, vmin=0, vmax=1)
            axes[2 + column].set(title=f"{direction.aim}: across halves", xlabel="on one half", ylabel="on the other")
    figure.colorbar(image, ax=axes, label="Jaccard overlap")
    return figure


COST_MAPS = Plot(
    name="pc-neuron-ablation-matrix",
    title="Ablation cost by PC and neuron",
    caption="Red neurons hurt the patch when zeroed and blue ones help it. A row that looks like the no-patch row says "
    "little about its PC; the lower maps, on the same scale, show what is left when that row is subtracted.",
    table=MATRIX.within(FOLDER),
    draw=draw_cost_maps,
)
OVERLAPS = Plot(
    name="pc-overlaps",
    title="Overlap of the PCs' top sets",
    caption="On the same episodes, as pre-registered, a bright no-patch row means that the sets belong to the "
    "recipient and not to the PCs. Across halves of the episodes, the diagonal is a PC against itself: two PCs that "
    "overlap as much as that cannot be told apart.",
    table=PC_OVERLAPS,
    draw=draw_overlaps,
)
