"""Phase 6's figures, of the headline pairs. They are drawn only when those have ablations."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from mesa_ray.analysis.axis_u import THRESHOLD
from mesa_ray.analysis.controls import PC_SUBSPACES
from mesa_ray.interpret.pair import Direction
from mesa_ray.report.drawing import BLUE, DIRECTION_STYLE, GREEN, GREY, ORANGE, VERMILION, Plot, heat_map, panels
from mesa_ray.report.findings import Findings
from mesa_ray.store.names import AXIS_T, AXIS_U, CONTROLS
from mesa_ray.worlds.shadow_field.rules import FIELD_WIDTH, WALL

_PC_LABELS = [name.upper() for name in PC_SUBSPACES]
_SET_CENTRES = {"mean": "random", "median": "random_median"}  # with the start of the random sets' columns


def trajectories(f: Findings) -> Figure:
    paths = f.control("trajectories")
    figure, axes = panels(3, 4.1, columns=3, sharey=True)
    styles = {
        "protected": ("Protected", BLUE),
        "collapsed": ("Collapsed", VERMILION),
        "patched": ("Collapsed, then patched", GREEN),
    }
    basin, reach = (paths.basin_x.iloc[0], paths.basin_y.iloc[0]), min(paths[["x", "y"]].abs().max().max() + 0.5, WALL)
    for panel, (policy, (title, colour)) in zip(axes, styles.items()):
        for radius in (1, 2 / 3, 1 / 3):
            panel.add_patch(Circle(basin, radius * FIELD_WIDTH, color=ORANGE, alpha=0.18, lw=0))
        panel.plot(*basin, "X", color=ORANGE, mec="black", mew=0.5, ms=9, label="false basin")
        for _, path in paths[paths.policy == policy].groupby("seed"):
            panel.plot(path.x, path.y, color=colour, lw=1.3)
            panel.plot(path.x.iloc[0], path.y.iloc[0], "o", mfc="white", mec=GREY, ms=4, label="start")
            panel.plot(path.goal_x.iloc[0], path.goal_y.iloc[0], "*", color="black", ms=9, label="goal")
            panel.plot(
                path.x.iloc[-1], path.y.iloc[-1], "o", color=colour, mec="white", mew=0.5, ms=5, label="end", zorder=3
            )
        panel.set(
            title=title,
            xlabel="x₀",
            xlim=(-max(reach, 4.3), max(reach, 4.3)),
            ylim=(-max(reach, 4.3), max(reach, 4.3)),
            aspect="equal",
        )
        panel.spines[["top", "right"]].set_visible(True)
    axes[0].set_ylabel("x₁")
    entries = dict(zip(*reversed(axes[0].get_legend_handles_labels())))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=4)
    return figure


def _success(rows_by_direction: dict, x: str, label: str) -> Figure:
    figure, axes = panels(len(rows_by_direction), 2.9, columns=3, sharey=True)
    for panel, (pair, rows) in zip(axes, rows_by_direction.items()):
        for direction, own in rows.groupby("direction", sort=False):
            line = own[own.subspace == "first_k"] if "subspace" in own else own
            places, style = line[x].astype(str), DIRECTION_STYLE[direction]
            panel.plot(places, line.median_patch_success, label=direction, ms=4, **style)
            panel.fill_between(
                places, line.q25_patch_success, line.q75_patch_success, color=style["color"], alpha=0.15, lw=0
            )
            if "subspace" in own:
                random = own[own.subspace == "random"]
                panel.plot(
                    random.k.astype(str), random.median_patch_success, "x", color="black", label="random subspace"
                )
        for level in (0, 1):
            panel.axhline(level, color=GREY, lw=0.6, ls="--")
        panel.set(title=pair, xlabel=label)
    axes[0].set_ylabel("patch success")
    entries = dict(zip(*reversed(axes[0].get_legend_handles_labels())))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=3)
    return figure


def layers(f: Findings) -> Figure:
    return _success(dict(list(f.control("layer-patch").groupby("pair", sort=False))), "layer", "layer patched whole")


def ranks(f: Findings) -> Figure:
    return _success(dict(list(f.control("k-sweep").groupby("pair", sort=False))), "k", "K, the components patched")


def cost_maps(f: Findings) -> Figure:
    costs = f.control("excess-costs")
    costs = costs[(costs.pair == "cliff") & costs.subspace.isin(list(PC_SUBSPACES))]
    figure, axes = panels(4, 2.5)
    for direction, raw_panel, excess_panel in zip(Direction, axes[:2], axes[2:]):
        own = costs[costs.direction == direction].pivot(index="subspace", columns="neuron_idx")
        unpatched = own.mean_no_patch_cost.to_numpy(float)[0]
        raw, order = (
            np.vstack([own.mean_ablation_cost.to_numpy(float), unpatched]),
            np.argsort(-unpatched, kind="stable"),
        )
        limit = float(np.nanquantile(abs(raw), 0.99)) or 1
        for panel, values, title in (
            (raw_panel, raw, "cost"),
            (excess_panel, own.mean_excess_cost.to_numpy(float), "cost in excess of no patch"),
        ):
            image = panel.imshow(
                values[:, order], aspect="auto", cmap="RdBu_r", norm=CenteredNorm(0, limit), interpolation="nearest"
            )
            panel.set_yticks(range(len(values)), [*_PC_LABELS, "no patch"][: len(values)])
            panel.set(title=f"{direction}: {title}", xlabel="neurons, by falling cost with no patch", ylabel="patch")
            figure.colorbar(image, label="mean ablation cost", extend="both")
    return figure


def _pc_matrix(pairs: pd.DataFrame, column: str, diagonal: Any) -> np.ndarray:
    matrix = np.diag(np.broadcast_to(diagonal, len(PC_SUBSPACES)))
    matrix[pairs.pc_a - 1, pairs.pc_b - 1] = matrix[pairs.pc_b - 1, pairs.pc_a - 1] = pairs[column]
    return matrix


def overlaps(f: Findings) -> Figure:
    can_split = len(f.case["seeds"]) > 1
    figure, axes = panels(4 if can_split else 2, 3.1)
    pairs = f.control("pc-overlaps").query("pair == 'cliff' and measure == 'zero'")
    for column, direction in enumerate(tuple(Direction)):
        own = pairs[pairs.direction == direction]
        pcs = f.rankings()[f.rankings().direction == direction].set_index("subspace").loc[list(PC_SUBSPACES)]
        shared = np.vstack([_pc_matrix(own, "jaccard", np.nan), pcs.overlap_no_patch, pcs.chance])
        image = heat_map(axes[column], shared, [*_PC_LABELS, "no patch", "chance"], _PC_LABELS, vmin=0, vmax=1)
        axes[column].axhline(len(pcs) - 0.5, color="white", lw=4)
        axes[column].set(title=f"{direction}: on the same episodes", xlabel="top set of", ylabel="against")
        if can_split:
            across = _pc_matrix(own, "jaccard_across_halves", pcs.split_half.to_numpy())
            heat_map(axes[2 + column], across, _PC_LABELS, _PC_LABELS, vmin=0, vmax=1)
            axes[2 + column].set(title=f"{direction}: across halves", xlabel="on one half", ylabel="on the other")
    figure.colorbar(image, ax=axes, label="Jaccard overlap")
    return figure


def signed_effects(f: Findings) -> Figure:
    pairs = list(f.table(f"{AXIS_U[THRESHOLD]}/signed-neuron-effects").groupby("pair", sort=False))
    figure, axes = panels(len(pairs), 3.4, columns=3)
    for panel, (pair, rows) in zip(axes, pairs):
        x, y = (
            rows.mean_ablation_cost[rows.direction == direction].to_numpy()
            for direction in (Direction.P_TO_C, Direction.C_TO_P)
        )
        opposed = (np.minimum(abs(x), abs(y)) >= THRESHOLD) & (x * y < 0)
        for span in (panel.axhspan, panel.axvspan):
            span(-THRESHOLD, THRESHOLD, color=GREY, alpha=0.15, lw=0)
        panel.scatter(x[~opposed], y[~opposed], s=9, color=BLUE, linewidths=0, label="other neurons")
        panel.scatter(x[opposed], y[opposed], s=14, color=VERMILION, marker="^", linewidths=0, label="opposed neurons")
        panel.set(title=pair, xlabel=f"mean cost in {Direction.P_TO_C}", ylabel=f"mean cost in {Direction.C_TO_P}")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def sets(f: Findings) -> Figure:
    rows = f.control("set-ablation")
    figure, axes = panels(4, 2.3, sharey="row")
    for panel, ((centre, random), direction) in zip(axes, product(_SET_CENTRES.items(), tuple(Direction))):
        own = rows[(rows.direction == direction) & (rows.set_from == rows.pair)]
        carried = rows[(rows.direction == direction) & (rows.set_from != rows.pair)]
        span = own[f"{random}_q05"], own[f"{random}_q95"]
        panel.vlines(own.pair, *span, color=GREY, alpha=0.35, lw=12, label="random sets, 5% to 95%")
        panel.plot(own.pair, own[f"{centre}_cost"], "o", color=BLUE, label="the pair's own top set")
        if len(carried):
            style: dict[str, Any] = {"color": ORANGE, "ms": 5, "label": "the cliff pair's top set"}
            panel.plot(carried.pair, carried[f"{centre}_cost"], "D", **style)
        panel.axhline(0, color=GREY, lw=0.6)
        panel.set(
            title=direction, xlabel="pair", ylabel=f"{centre} cost of zeroing the set", xlim=(-0.5, len(own) - 0.5)
        )
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


PLOTS = [
    Plot(
        "trajectories", "Where the policies go",
        "The same episodes three times; each has its own goal. The right panel is the collapsed policy with five "
        "directions of one hidden layer taken from the protected one. The patch works where a path ends near its star.",
        f"{CONTROLS}/trajectories", trajectories,
    ),
    Plot(
        "layer-patch", "Patch success by layer",
        "The median and quartiles over the episodes with a gap. At 1 the recipient ends where the donor does, at 0 "
        "where it would have anyway, and below 0 further from the donor.",
        f"{CONTROLS}/layer-patch", layers,
    ),
    Plot(
        "k-sweep", "Patch success by K",
        "The first K components of the main pair's basis, with the median and quartiles over the episodes with a gap. "
        "The subspace is special as far as its line stands above the crosses, which are random subspaces.",
        f"{CONTROLS}/k-sweep", ranks,
    ),
    Plot(
        "pc-neuron-ablation-matrix", "Ablation cost by PC and neuron",
        "Red neurons hurt the patch when zeroed and blue ones help it. A row that looks like the no-patch row says "
        "little about its PC; the lower maps, on the same scale, show what is left when that row is subtracted.",
        f"{AXIS_T}/reports/pc-neuron-ablation-matrix", cost_maps,
    ),
    Plot(
        "pc-overlaps", "Overlap of the PCs' top sets",
        "On the same episodes, as pre-registered, a bright no-patch row means that the sets belong to the recipient "
        "and not to the PCs. Across halves of the episodes, the diagonal is a PC against itself: two PCs that overlap "
        "as much as that cannot be told apart.",
        f"{CONTROLS}/pc-overlaps", overlaps,
    ),
    Plot(
        "signed-neuron-effects", "Signed effects in the two directions",
        "Each mark is a neuron under the K = 5 patch; the grey bands are neutral. Those at the upper left and lower "
        "right help one direction and hurt the other.",
        f"{AXIS_U[THRESHOLD]}/signed-neuron-effects", signed_effects,
    ),
    Plot(
        "set-ablation", "Zeroing whole sets",
        "The K = 5 patch with the top eighth of the neurons zeroed at once, on the mean and on the median episode. "
        "A set matters if it stands above the grey range of random sets in both rows, and the "
        "cliff pair's set transfers if it does so in another pair.",
        f"{CONTROLS}/set-ablation", sets,
    ),
]  # fmt: skip
