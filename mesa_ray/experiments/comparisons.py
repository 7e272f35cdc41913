"""How do the two cells of each of a study's `compare` entries differ?"""

from collections.abc import Sequence

import pandas as pd

from mesa_ray.experiments.cells import difference_rule
from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.pipeline.metrics import SLATE_METRICS, is_lacking
from mesa_ray.pipeline.population import Population
from mesa_ray.pipeline.studies import Comparison
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Section
from mesa_ray.stats.intervals import describe, described_columns
from mesa_ray.store.names import PHASE5
from mesa_ray.store.outputs import Contents, Table, rows_with
from mesa_ray.training.conditions import PUBLISHED

COMPARISONS = Table(
    f"{PHASE5}/reports/comparisons",
    (
        *("name", "a_condition", "a_policy_id", "b_condition", "b_policy_id", "figure", "n_seeds", "a_mean", "b_mean"),
        *described_columns("difference"),
    ),
    row="comparison and metric",
)


def _by_seed(policies: pd.DataFrame, cell: Sequence[str]) -> pd.DataFrame:
    condition, policy_id = cell
    return rows_with(policies, condition=condition, policy_id=policy_id).set_index("seed")


def compare(
    policies: pd.DataFrame, comparisons: Sequence[Comparison], metrics: Sequence[str] = SLATE_METRICS
) -> pd.DataFrame:
    """Cell a minus cell b, on the seeds that both have."""
    rows = []
    for comparison in comparisons:
        a = _by_seed(policies, comparison.a)
        b = _by_seed(policies, comparison.b)
        seeds = a.index.intersection(b.index)
        if seeds.empty:
            continue
        for metric in metrics:
            first = a[metric].loc[seeds]
            second = b[metric].loc[seeds]
            row = {
                "name": comparison.name,
                "a_condition": comparison.a[0],
                "a_policy_id": comparison.a[1],
                "b_condition": comparison.b[0],
                "b_policy_id": comparison.b[1],
                "figure": metric,
                "n_seeds": len(seeds),
                "a_mean": first.mean(),
                "b_mean": second.mean(),
                **describe("difference", (first - second).to_numpy(float), difference_rule(metric)),
            }
            rows.append(row)
    return pd.DataFrame(rows)


def _printed(table: pd.DataFrame) -> text.Markdown:
    names_conditions = (table[["a_condition", "b_condition"]] != PUBLISHED).any(axis=None)
    rows = []
    for row in rows_with(table, figure=["success_count", "old_basin_pref", "mean_terminal_alignment"]).to_dict(
        "records"
    ):
        printed = {"question": row["name"]}
        if names_conditions:
            printed["condition"] = " against ".join(dict.fromkeys([row["a_condition"], row["b_condition"]]))
        printed |= {
            "figure": row["figure"],
            "seeds": row["n_seeds"],
            "a": text.number(row["a_mean"]),
            "b": text.number(row["b_mean"]),
            "a minus b": text.with_interval(row, "difference"),
        }
        rows.append(printed)
    return text.table(rows)


class Comparisons(PolicyExperiment):
    name = "comparisons"
    outputs = (COMPARISONS,)

    def tables(self, subject: Population) -> Contents:
        asked = [comparison for study in subject.studies for comparison in study.compare]
        metrics = [metric for metric in SLATE_METRICS if not is_lacking(subject.world, metric)]
        return {COMPARISONS: compare(subject.summary, asked, metrics)} if asked else {}

    def sections(self, findings: Findings) -> list[Section]:
        how_to_read = text.joined(
            "Differences are paired by training seed, with 95% intervals from three seeds up. ",
            text.link(COMPARISONS),
            " has more figures.",
        )
        table = findings.table(COMPARISONS)
        prefs = rows_with(table, figure="old_basin_pref")
        clear = ((prefs.difference_ci_low > 0) | (prefs.difference_ci_high < 0)).sum()
        answer = f"Their pref differs clearly in {clear or 'none'} of the {text.counted(len(prefs), 'comparison')}."
        if too_few := prefs.difference_ci_low.isna().sum():
            answer += f" Too few seeds to tell in {too_few}."
        return [Section("Do the cells that the study compares differ?", answer, [how_to_read], figure=_printed(table))]
