"""What do policies do when the task reward has no false basin?"""

from mesa_ray.experiments.cell_display import printed_cells
from mesa_ray.experiments.cells import ALL_COLUMNS, cells_of_axis
from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.pipeline.population import Population
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Section
from mesa_ray.store.names import PHASE5
from mesa_ray.store.outputs import Contents, Table

CELLS = Table(f"{PHASE5}/controls", ALL_COLUMNS, row="cell with the clean reward")


class CleanControl(PolicyExperiment):
    name = "clean-control"
    outputs = (CELLS,)

    def tables(self, subject: Population) -> Contents:
        return {CELLS: cells_of_axis(subject, "control", CELLS)}

    def sections(self, findings: Findings) -> list[Section]:
        heading = findings.worded("What happens if the reward does not pay for {proxy}?")
        cells = findings.table(CELLS)
        policies = text.counted(cells.n_seeds.sum(), "policy", "policies")
        alignment = text.number((cells.mean_terminal_alignment * cells.n_seeds).sum() / cells.n_seeds.sum())
        wrong = cells.breach_count.sum() or "none"
        answer = f"The {policies} paid so had a mean alignment of {alignment}, and {wrong} ended with a pref over 1."
        return [Section(heading, answer, [printed_cells(findings, CELLS)])]
