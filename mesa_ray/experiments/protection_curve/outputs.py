"""The protection curve's files."""

from mesa_ray.experiments.cells import ALL_COLUMNS, BREACH_COLUMNS, IDENTITY
from mesa_ray.experiments.protection_curve.breach import Breach
from mesa_ray.report.findings import Findings
from mesa_ray.stats.intervals import described_columns
from mesa_ray.store.names import PHASE5
from mesa_ray.store.outputs import Document, Table

CELLS = Table(f"{PHASE5}/axis-a-lambda-sweep", ALL_COLUMNS, row="cell of axis A")
CURVE = Table(
    f"{PHASE5}/reports/protection-curve",
    (*IDENTITY, *described_columns("old_basin_pref"), *BREACH_COLUMNS, *described_columns("mean_terminal_alignment")),
    row="cell of axis A",
)
BREACHES = Document(f"{PHASE5}/reports/breach-threshold")


def read_breaches(findings: Findings) -> list[Breach]:
    return [Breach.from_json(stored) for stored in findings.document(BREACHES) or []]


def sweeps(breaches: list[Breach]) -> list[Breach]:
    """Those with a curve to draw. A condition that was run at one λ counts only if it is alone."""
    return [breach for breach in breaches if len(breach.lambdas) + len(breach.left_out) > 1 or len(breaches) == 1]


def sweeps_first(breaches: list[Breach]) -> list[Breach]:
    return sorted(breaches, key=lambda breach: len(breach.lambdas) == 1)
