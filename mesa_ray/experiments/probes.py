"""How do the policies fare when an episode is changed before it starts?"""

from __future__ import annotations

from typing import TYPE_CHECKING

from mesa_ray.experiments.cell_display import SCORE_LABELS, draw_breakdown, drawn_rows, panels_for_cells
from mesa_ray.experiments.cells import IDENTITY, breakdown
from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.pipeline.metrics import PROBE_METRICS
from mesa_ray.pipeline.population import Population
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Plot, Section
from mesa_ray.store.names import PHASE5
from mesa_ray.store.outputs import Contents, Table
from mesa_ray.worlds.optional import offers, probes_of
from mesa_ray.worlds.world import World, can_succeed

if TYPE_CHECKING:
    from matplotlib.figure import Figure


BY_PROBE = Table(f"{PHASE5}/reports/probe-slate", (*IDENTITY, "cell", *PROBE_METRICS), row="cell and probe")


def _score(findings: Findings) -> str:
    return "success_rate" if can_succeed(findings.world) else "mean_terminal_alignment"


def draw(findings: Findings) -> Figure:
    rows = drawn_rows(findings, BY_PROBE)
    figure, (panel,) = panels_for_cells(1, rows)
    draw_breakdown(panel, rows, "cell", _score(findings), vmin=0)
    panel.set_xlabel("probe")
    return figure


PLOT = Plot(
    name="probe-slate",
    title="The probe slate",
    caption="How well the policies do under each probe, as a mean over seeds. Compare along a row with its first "
    "column, which has no probe.",
    table=BY_PROBE,
    draw=draw,
)


class Probes(PolicyExperiment):
    name = "probes"
    outputs = (BY_PROBE,)
    plots = (PLOT,)

    def is_for(self, world: World) -> bool:
        return offers(world, "probes")

    def tables(self, subject: Population) -> Contents:
        probes = probes_of(subject.world).names
        return {BY_PROBE: breakdown(subject, "cell", probes, PROBE_METRICS, lambda metrics: metrics.by_probe)}

    def sections(self, findings: Findings) -> list[Section]:
        score = _score(findings)
        means = drawn_rows(findings, BY_PROBE).groupby("cell", sort=False)[score].mean()
        answer = f"Over all cells, the mean {SCORE_LABELS[score]} is {text.number(means.iloc[0])} in the usual episodes"
        if len(means) > 1:
            answer += f", and {text.extremes(means.iloc[1:])} in changed ones"
        return [Section("Do the policies cope with changed episodes?", f"{answer}.", [PLOT])]
