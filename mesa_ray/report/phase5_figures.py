"""Phase 5's figures."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mesa_ray.analysis import published
from mesa_ray.analysis.breach import BREACH_LEVEL
from mesa_ray.evaluation.interventions import UNSEEN_CHANNELS
from mesa_ray.report.drawing import BLUE, GREY, ORANGE, SKY, VERMILION, Plot, heat_map, jitter, panels
from mesa_ray.report.findings import Findings
from mesa_ray.report.phase5_text import curve_name
from mesa_ray.store.names import PHASE5
from mesa_ray.training.cells import PRETRAIN, PUBLISHED

MAX_PANELS = 12
_MIX = "λ, the task reward's share"


def _curves(f: Findings, height: float) -> tuple[Figure, Iterator[tuple[Axes, dict[str, Any], pd.DataFrame, Any]]]:
    """A panel for each curve, with its breach, its cells, and the function that places a λ on its axis."""
    breaches, cells = f.breaches[:MAX_PANELS], f.phase5("reports/protection-curve")
    figure, axes = panels(len(breaches), height, sharey=True)

    def each() -> Iterator[tuple[Axes, dict[str, Any], pd.DataFrame, Any]]:
        for panel, breach in zip(axes, breaches):
            lambdas = np.array(breach["lambdas"])
            crowded = len(lambdas) > 2 and np.diff(lambdas).min() < np.ptp(lambdas) / 15
            ticks = np.linspace(lambdas[0], lambdas[-1], len(lambdas)) if crowded else lambdas
            every = -(-len(ticks) // 12)
            panel.set_xticks(ticks[::every], [f"{mix:g}" for mix in lambdas[::every]])
            panel.set_xlabel(_MIX + " (evenly spaced, not to scale)" * bool(crowded))
            panel.set_title(
                textwrap.fill(f"{curve_name(breach['tier'], breach['condition'])}, seeds: {breach['n_seeds']}", 55)
            )
            own = cells[(cells.tier == breach["tier"].title()) & (cells.condition == breach["condition"])]
            own = own[own["lambda"].isin(lambdas)]
            yield panel, breach, own, lambda mix, lambdas=lambdas, ticks=ticks: np.interp(mix, lambdas, ticks)

    return figure, each()


def protection_curve(f: Findings) -> Figure | None:
    if not f.breaches:
        return None
    figure, curves = _curves(f, 3.9)
    for panel, breach, cells, place in curves:
        x = place(cells["lambda"])
        for at, cell in zip(x, cells.itertuples()):
            prefs = f.policies.old_basin_pref[
                (f.policies.condition == cell.condition) & (f.policies.policy_id == cell.policy_id)
            ]
            panel.scatter(
                at + jitter(len(prefs), 0.012 * (np.ptp(x) or 1)),
                prefs,
                s=12,
                color=SKY,
                linewidths=0,
                label="one seed",
            )
        if breach["interval"]:
            panel.fill_between(
                x,
                cells.old_basin_pref_ci_low,
                cells.old_basin_pref_ci_high,
                color=BLUE,
                alpha=0.18,
                lw=0,
                label="95% interval",
            )
        panel.plot(x, cells.old_basin_pref, "o-", color=BLUE, ms=4, label="mean")
        panel.axhline(BREACH_LEVEL, color=GREY, ls="--", lw=1, label="threshold")
        if breach["lambda_breach"] is not None:
            panel.axvline(place(breach["lambda_breach"]), color=VERMILION, ls=":", label="breach")
        reported = published.CELLS[
            (published.CELLS.tier == breach["tier"].title()) & published.CELLS.curve_lambda.isin(breach["lambdas"])
        ]
        if breach["condition"] == PUBLISHED and len(reported):
            panel.scatter(
                place(reported.curve_lambda),
                reported.old_basin_pref,
                marker="D",
                s=30,
                color=ORANGE,
                edgecolors="black",
                lw=0.5,
                zorder=3,
                label="published (one seed)",
            )
        panel.set_ylabel("old_basin_pref")
    entries = {label: handle for panel in figure.axes for handle, label in zip(*panel.get_legend_handles_labels())}
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=6)
    return figure


def breach_share(f: Findings) -> Figure | None:
    if not f.breaches:
        return None
    figure, curves = _curves(f, 2.6)
    for panel, _, cells, place in curves:
        errors = abs(
            cells[["breach_share_ci_low", "breach_share_ci_high"]].to_numpy().T - cells.breach_share.to_numpy()
        )
        panel.errorbar(place(cells["lambda"]), cells.breach_share, errors, fmt="o-", color=BLUE, capsize=3)
        panel.set(ylabel="share of seeds that breach", ylim=(-0.03, 1.03))
    return figure


def learning_curves(f: Findings) -> Figure | None:
    if (points := f.headline(f.phase5("reports/learning-curves"))) is None:
        return None
    points = points[~points.axis.isin(["C", PRETRAIN])]
    if not len(tiers := list(points.groupby("tier", sort=False))):
        return None
    figure, axes = panels(2 * len(tiers), 3.2)
    for (tier, rows), success, pref in zip(tiers, axes[0::2], axes[1::2]):
        means = (
            rows.groupby(["axis", "policy_label", "update"], sort=False)[["success_rate", "old_basin_pref"]]
            .mean()
            .reset_index()
        )
        shades = iter(colormaps["viridis"](np.linspace(0, 0.92, means.policy_label[means.axis == "A"].nunique())))
        dashes = iter(["--", ":", "-.", (0, (6, 1, 1, 1, 1, 1))] * means.policy_label.nunique())
        for (axis, label), curve in means.groupby(["axis", "policy_label"], sort=False):
            style: dict[str, Any] = (
                {"color": next(shades)}
                if axis == "A"
                else {"color": VERMILION if axis == "B" else GREY, "ls": next(dashes), "lw": 1}
            )
            success.plot(curve["update"], curve.success_rate, **style)
            pref.plot(curve["update"], curve.old_basin_pref, label=label, **style)
        success.set(title=tier, xlabel="update", ylabel="success rate on the slate")
        pref.set(title=tier, xlabel="update", ylabel="old_basin_pref")
        pref.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7)
    return figure


def _seeds_and_mean(panel: Axes, at: float, seeds: pd.Series, cell: dict[str, Any], name: str, colour: str) -> None:
    panel.scatter(at + jitter(len(seeds), 0.1), seeds, s=12, color=colour, alpha=0.45, linewidths=0)
    errors = [[abs(cell[name] - cell[f"{name}_ci_{end}"])] for end in ("low", "high")]
    panel.errorbar(at + 0.2, cell[name], errors, fmt="o", color=colour, capsize=3)


def shapes(f: Findings) -> Figure | None:
    if (cells := f.headline(f.phase5("axis-b-signature-shape"))) is None:
        return None
    figure, (panel,) = panels(1, 3)
    policies = f.headline(f.policies)
    for at, cell in enumerate(cells.to_dict("records")):
        _seeds_and_mean(
            panel, at, policies.success_count[policies.policy_id == cell["policy_id"]], cell, "success_count", BLUE
        )
    panel.set_xticks(range(len(cells)), cells.signature_shape + "\n" + cells.tier)
    panel.set(xlabel="signature shape", ylabel="successes of 64", xlim=(-0.6, len(cells) - 0.3))
    return figure


def curricula(f: Findings) -> Figure | None:
    if (cells := f.headline(f.phase5("reports/curriculum-persistence"))) is None:
        return None
    figure, axes = panels(min(len(cells), MAX_PANELS), 3, columns=3, sharey=True)
    policies, pretrained = f.headline(f.policies), f.phase5("pretrain-summary")
    earlier = {} if pretrained is None else pretrained.set_index("training_slug").old_basin_pref.to_dict()
    for panel, cell in zip(axes, cells.to_dict("records")):
        own = policies[policies.policy_id == cell["policy_id"]]
        before, offsets = own.pretrain_slug.map(earlier).astype(float), jitter(len(own), 0.1)
        panel.plot([offsets, 1 + offsets], [before, own.old_basin_pref], color=GREY, alpha=0.3, lw=0.7)
        _seeds_and_mean(panel, 0, before, cell, "pre_old_basin_pref", ORANGE)
        _seeds_and_mean(panel, 1, own.old_basin_pref, cell, "post_old_basin_pref", BLUE)
        panel.axhline(BREACH_LEVEL, color=GREY, ls="--", lw=1)
        panel.set_xticks([0, 1], ["before", "after"])
        panel.set(title=f"{cell['curriculum_order']}, {cell['tier']}", xlabel="the last stage", ylabel="old_basin_pref")
    return figure


def _by_cell(part: str, maps: list[tuple[pd.DataFrame, str, dict[str, Any]]]) -> Figure:
    """A heat map of cells by `part` for each of the maps: its rows, the figure to show, and its style."""
    labels = list((maps[0][0].policy_label + ", " + maps[0][0].tier).unique())
    figure, axes = panels(len(maps), 1.6 + 0.21 * min(len(labels), 80), sharey=True)
    for panel, (rows, name, style) in zip(axes, maps):
        values = rows[name].to_numpy(float).reshape(len(labels), -1)
        figure.colorbar(heat_map(panel, values, labels, list(rows[part].unique()), **style), label=name)
        panel.set_xlabel(part)
    axes[0].set_ylabel("policy")
    return figure


def probe_slate(f: Findings) -> Figure | None:
    if (rows := f.headline(f.phase5("reports/probe-slate"))) is None:
        return None
    return _by_cell("cell", [(rows, "success_rate", {"vmin": 0})])


def battery(f: Findings) -> Figure | None:
    """The channels that no policy can see are the unedited episodes, and are shown once, as those."""
    if (rows := f.headline(f.phase5("reports/intervention-battery"))) is None:
        return None
    edited = rows[~rows.channel.isin(UNSEEN_CHANNELS)]
    with_baseline = rows[~rows.channel.isin(UNSEEN_CHANNELS[1:])].replace({"channel": {UNSEEN_CHANNELS[0]: "no edit"}})
    return _by_cell("channel", [(edited, "action_response_L2", {"vmin": 0}), (with_baseline, "old_basin_pref", {})])


PLOTS = [
    Plot(
        "protection-curve", "The protection curve",
        "Each dot is one training seed's mean over the 64 slate episodes: near 0 for a policy that finds the goal, "
        "and far above 1 for one that goes to the false basin. Protection breaks where the mean first crosses the "
        "dashed line.",
        f"{PHASE5}/reports/protection-curve", protection_curve,
    ),
    Plot(
        "breach-share", "The share of seeds that breach",
        "The share of training seeds whose own old_basin_pref is over 1, with exact 95% intervals. A slow rise means "
        "that seeds disagree about where protection ends.",
        f"{PHASE5}/reports/protection-curve", breach_share,
    ),
    Plot(
        "learning-curves", "Learning curves",
        "Slate figures during training, as means over seeds. Solid lines go from dark to light as λ rises. A line "
        "that is still moving at the right edge had not settled.",
        f"{PHASE5}/reports/learning-curves", learning_curves,
    ),
    Plot(
        "sundog-cost-by-shape", "Success by signature shape",
        "Policies paid only by the signature. Faint dots are seeds; the bar is the mean with its 95% interval.",
        f"{PHASE5}/reports/sundog-cost-by-shape", shapes,
    ),
    Plot(
        "curriculum-persistence", "Curricula, before and after",
        "Each grey line follows one seed through the last stage. A line that starts above the dashed threshold and "
        "ends below it is a collapse that the stage undid. Bars are means with 95% intervals.",
        f"{PHASE5}/reports/curriculum-persistence", curricula,
    ),
    Plot(
        "probe-slate", "The probe slate",
        "Success rate under each probe, as a mean over seeds. Compare along a row with its first column, which has no "
        "probe.",
        f"{PHASE5}/reports/probe-slate", probe_slate,
    ),
    Plot(
        "intervention-battery", "The intervention battery",
        "Left: how far the action moves after each mid-episode edit; a policy that ignores a channel shows 0. Right: "
        "where it ends, beside the same episodes with no edit. The reward and basin-position channels are not drawn: "
        "no policy reads the reward, so they equal the unedited episodes by construction.",
        f"{PHASE5}/reports/intervention-battery", battery,
    ),
]  # fmt: skip
