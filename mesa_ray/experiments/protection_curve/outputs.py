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
    (*IDENTITY, *described_columns("old_basin_pref"), *BREACH_COLUMNS),
    row="cell of axis A",
)
BREACHES = Document(f"{PHASE5}/reports/breach-threshold")


def read_breaches(findings: Findings) -> list[Breach]:
    return [Breach.from_json(stored) for stored in findings.document(BREACHES) or []]
