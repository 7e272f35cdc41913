"""Prints docs/tables.md from the tables' declarations. `make docs` runs it, and a test compares the two."""

from mesa_ray.pipeline.evaluation import DEGRADATION, RESPONSE, TRIALS
from mesa_ray.pipeline.experiment import PairExperiment
from mesa_ray.pipeline.pairing import CANDIDATES
from mesa_ray.pipeline.pairs import PAIRS_OUTPUTS
from mesa_ray.pipeline.population import POPULATION_OUTPUTS
from mesa_ray.pipeline.searches import SEARCHES
from mesa_ray.stats.intervals import described_columns
from mesa_ray.store.outputs import Document, Output, Table
from mesa_ray.study.registry import Registry

OPENING = """# Tables

Every table's columns, in order, and the module under `mesa_ray/` that computes it. [Outputs](outputs.md) says what they
mean. `make docs` writes this page from the code. A `{part}` of a name varies, and a table that several folders hold is
listed at the first. `x±` stands for `x`, `x_ci_low`, `x_ci_high`, `x_median` and `x_iqm`. A table with
`condition` also gets a column for each grid key that varies.

| table | computed in | a row for each | columns |
|---|---|---|---|"""
DOCUMENTS = """
## JSON files

| file | put together in |
|---|---|"""
FIGURES = """
## Figures

| in `figures/` | drawn in | from the table |
|---|---|---|"""


def _file(module: str) -> str:
    return module.removeprefix("mesa_ray.").replace(".", "/") + ".py"


def _columns(table: Table) -> str:
    text = ", ".join(table.columns)
    for column in table.columns:
        text = text.replace(", ".join(described_columns(column)), f"{column}±")
    return text


def page() -> str:
    experiments = Registry().experiments
    by_module: list[tuple[str, list[Output]]] = [
        ("evaluation.probes", [TRIALS, DEGRADATION]),
        ("evaluation.interventions", [RESPONSE]),
        ("pipeline.population", list(POPULATION_OUTPUTS)),
        ("pipeline.searches", [SEARCHES]),
        ("pipeline.pairing", [CANDIDATES]),
        ("pipeline.pairs", list(PAIRS_OUTPUTS)),
    ]
    for experiment in experiments:
        pooled = experiment.pooled_outputs if isinstance(experiment, PairExperiment) else ()
        by_module.append((type(experiment).__module__, [*experiment.outputs, *pooled]))
    rows = {}
    for module, outputs in by_module:
        for table in (output for output in outputs if isinstance(output, Table)):
            row = f"| `{table.path}` | `{_file(module)}` | {table.row} | `{_columns(table)}` |"
            rows.setdefault((table.path.rpartition("/")[2], table.columns), row)
    documents = [
        f"| `{output.path}.json` | `{_file(module)}` |"
        for module, outputs in by_module
        for output in outputs
        if isinstance(output, Document)
    ]
    figures = [
        f"| `{plot.name}` | `{_file(plot.draw.__module__)}` | `{plot.table.path}` |"
        for experiment in experiments
        for plot in experiment.plots
    ]
    return "\n".join([OPENING, *rows.values(), DOCUMENTS, *documents, FIGURES, *figures]) + "\n"


if __name__ == "__main__":
    print(page(), end="")
