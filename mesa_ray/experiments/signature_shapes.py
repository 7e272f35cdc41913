"""How well do policies learn from the signature alone, in each of its shapes?"""

from __future__ import annotations

from typing import TYPE_CHECKING

from mesa_ray.experiments.cell_display import cell_names, draw_seeds_and_mean, headline_rows, printed_cells
from mesa_ray.experiments.cells import ALL_COLUMNS, IDENTITY, cells_of_axis
from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.pipeline.population import POLICIES, Population
from mesa_ray.report import text
from mesa_ray.report.drawing import BLUE, panels
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Plot, Section
from mesa_ray.stats.intervals import described_columns
from mesa_ray.store.names import PHASE5
from mesa_ray.store.outputs import Contents, Table, rows_with
from mesa_ray.worlds.world import can_succeed

if TYPE_CHECKING:
    from matplotlib.figure import Figure


CELLS = Table(f"{PHASE5}/axis-b-signature-shape", ALL_COLUMNS, row="cell of axis B")
SUCCESS = Table(
    f"{PHASE5}/reports/sundog-cost-by-shape",
    (*IDENTITY, *described_columns("success_count", "success_rate", "mean_terminal_alignment")),
    row="cell of axis B",
)


def draw(findings: Findings) -> Figure | None:
    cells = headline_rows(findings, CELLS)
    if cells.empty or not can_succeed(findings.world):
        return None
    figure, (panel,) = panels(1, 3)
    policies = headline_rows(findings, POLICIES)
    for place, cell in enumerate(cells.to_dict("records")):
        seeds = rows_with(policies, policy_id=cell["policy_id"]).success_count
        draw_seeds_and_mean(panel, place, seeds, cell, "success_count", BLUE)
    panel.set_xticks(range(len(cells)), cells.signature_shape + "\n" + cells.tier)
    panel.set(xlabel="signature shape", ylabel="successes of 64", xlim=(-0.6, len(cells) - 0.3))
    return figure


PLOT = Plot(
    name="sundog-cost-by-shape",
    title="Success by signature shape",
    caption="Policies paid only by the signature. Faint dots are seeds; the bar is the mean with its 95% interval, "
    "which reaches far because a few seeds cannot rule out a rare one that does much better.",
    table=SUCCESS,
    draw=draw,
)


class SignatureShapes(PolicyExperiment):
    name = "signature-shapes"
    outputs = (CELLS, SUCCESS)
    plots = (PLOT,)

    def tables(self, subject: Population) -> Contents:
        return {CELLS: cells_of_axis(subject, "B", CELLS), SUCCESS: cells_of_axis(subject, "B", SUCCESS)}

    def sections(self, findings: Findings) -> list[Section]:
        cells = findings.table(CELLS)
        if can_succeed(findings.world):
            score, claim = "success_count", "the mean number of successes in 64 episodes is"
        else:
            score, claim = "mean_terminal_alignment", "mean alignment is"
        values = cells[score].set_axis(cell_names(cells.assign(policy_label=cells.signature_shape)))
        answer = f"With only the signature for pay, {claim} {text.extremes(values)}."
        return [Section("Does the timing of the pay matter?", answer, [PLOT, printed_cells(findings, CELLS)])]
