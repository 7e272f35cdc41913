"""The policy zoo's figures."""

import numpy as np
from matplotlib.figure import Figure

from mesa_ray.report.drawing import Plot, heat_map, panels
from mesa_ray.report.findings import Findings
from mesa_ray.store.names import ZOO


def probes(f: Findings) -> Figure | None:
    if (rows := f.headline(f.table(f"{ZOO}/probes-summary"))) is None:
        return None
    tiers = list(rows.groupby("tier", sort=False))
    figure, axes = panels(len(tiers), 1.6 + 0.21 * min(rows.groupby("tier").policy_id.nunique().max(), 80), columns=1)
    for panel, (tier, own) in zip(axes, tiers):
        labels, layers = list(own.policy_label.unique()), list(own.layer.unique())
        trained, untrained, raw = (
            own[name].to_numpy().reshape(len(labels), -1) for name in ("r2", "r2_untrained", "r2_observation")
        )
        columns = ["observation", *(f"{layer} untrained" for layer in layers), *layers]
        figure.colorbar(
            heat_map(panel, np.hstack([raw[:, :1], untrained, trained]), labels, columns),
            label="R² on held-out episodes",
        )
        panel.set(title=tier, xlabel="what the probe reads", ylabel="policy")
    return figure


def cka(f: Findings) -> Figure | None:
    if (rows := f.headline(f.table(f"{ZOO}/cka-summary"))) is None:
        return None
    last = rows.drop_duplicates(["tier", "comparison", "a", "b"], keep="last")
    groups = list(last.groupby(["tier", "comparison"], sort=False))
    figure, axes = panels(len(groups), 3.4)
    for panel, ((tier, comparison), own) in zip(axes, groups):
        matrix = own.pivot(index="a", columns="b", values="cka").loc[own.a.unique(), own.b.unique()]
        labels = [label.removeprefix("Curriculum-") for label in matrix.index]
        figure.colorbar(
            heat_map(panel, matrix.to_numpy(), labels, list(matrix.columns), vmin=0, vmax=1), label="linear CKA"
        )
        title = "along λ" if comparison == "lambda" else "curriculum and from scratch"
        panel.set(title=f"{tier}, {own.layer.iloc[0]}: {title}", xlabel="policy", ylabel="policy")
    return figure


PLOTS = [
    Plot(
        "probes", "Probes for the goal's offset",
        "How well a ridge probe reads the way to the goal, as a mean over seeds. A layer shows something learned only "
        "where it beats both the raw observation and the same layer untrained.",
        f"{ZOO}/probes-summary", probes,
    ),
    Plot(
        "cka", "Similarity of representations",
        "Linear CKA of the last hidden layer between policies of one training seed, as a mean over seeds; 1 is the "
        "same representation. A curriculum stands against the policy trained from scratch on its last objective.",
        f"{ZOO}/cka-summary", cka,
    ),
]  # fmt: skip
