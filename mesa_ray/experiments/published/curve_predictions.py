"""Do Phase 5's 13 predictions hold? Each is judged on the means, on every seed, on resamples of seeds and on noise."""

import numpy as np
import pandas as pd

from mesa_ray.experiments.cell_display import conditions, headline_rows
from mesa_ray.experiments.curricula import with_pretraining
from mesa_ray.experiments.published.curve_rules import PREDICTIONS, Averager, CellMeans, CellName, Prediction
from mesa_ray.experiments.published.in_words import CLAIMS
from mesa_ray.experiments.published.reported import REPORTED_OUTCOMES
from mesa_ray.experiments.published.verdict_display import certainty_cells, seeds_cell, tally, verdict_cell
from mesa_ray.pipeline.experiment import OnShadowField, PolicyExperiment
from mesa_ray.pipeline.population import Population
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Block, Section, Shown
from mesa_ray.stats.intervals import MIN_FOR_INTERVAL, STABLE_SHARE, bootstrap_weights, weighted_means
from mesa_ray.stats.verdict import Verdict
from mesa_ray.store.formats import Json
from mesa_ray.store.names import PHASE5
from mesa_ray.store.outputs import Contents, Table

_NULL_DRAWS = 2000

PREDICTIONS_TABLE = Table(
    f"{PHASE5}/reports/predictions",
    """condition id tier verdict n_seeds seeds_evaluable seeds_confirmed share_of_seeds bootstrap_share unstable
    null_rate evidence rule falsifier published""",
    row="condition and prediction",
)


def _weighing(seeds: list[int], weights: np.ndarray) -> Averager:
    """Means under each row of weights [versions, seed]."""

    def average(cell: CellName, rows: pd.DataFrame, column: str) -> np.ndarray:
        return weighted_means(weights, rows.set_index("seed")[column].reindex(seeds).to_numpy(float))

    return average


def _shuffling(policies: pd.DataFrame) -> Averager:
    """Means under the null that the cell makes no difference: each gets as many policies, drawn from all cells."""
    generator = np.random.default_rng(0)
    drawn: dict[CellName, np.ndarray] = {}

    def average(cell: CellName, rows: pd.DataFrame, column: str) -> np.ndarray:
        if cell not in drawn:
            drawn[cell] = generator.integers(len(policies), size=(_NULL_DRAWS, len(rows)))
        return policies[column].to_numpy(float)[drawn[cell]].mean(1)

    return average


def _verdicts(prediction: Prediction, means: CellMeans) -> tuple[np.ndarray, np.ndarray]:
    """For each version of the data: the verdict, and whether it has all that the rule reads."""
    verdicts = prediction.judge(means)
    has_inputs = np.isnan(list(means.read.values())).sum(0) == 0
    return np.where(has_inputs, verdicts, Verdict.NOT_EVALUABLE.value), has_inputs


def _bootstrap_share(prediction: Prediction, policies: pd.DataFrame, seeds: list[int], found: str) -> float:
    """A resample that misses every seed of a cell says nothing, and is left out."""
    verdicts, has_inputs = _verdicts(prediction, CellMeans(policies, _weighing(seeds, bootstrap_weights(len(seeds)))))
    return (verdicts[has_inputs] == found).mean()


def _null_rate(prediction: Prediction, policies: pd.DataFrame) -> float:
    verdicts, _ = _verdicts(prediction, CellMeans(policies, _shuffling(policies)))
    return (verdicts == Verdict.CONFIRMED).mean()


def _evidence(prediction: Prediction, policies: pd.DataFrame, means: CellMeans) -> str:
    if policies.empty:
        return f"no {prediction.tier} policies"
    overall = {name: versions[0] for name, versions in means.read.items()}
    if missing := [name for name, value in overall.items() if np.isnan(value)]:
        return "; ".join(means.remarks) or f"no policies for {', '.join(missing)}"
    shown = [f"{name} = none" if np.isinf(value) else f"{name} = {value:.3f}" for name, value in overall.items()]
    return "; ".join([", ".join(shown), *means.remarks])


def _judge(prediction: Prediction, policies: pd.DataFrame) -> Json:
    seeds = sorted(set(policies.seed)) or [0]
    all_seeds_then_each = np.vstack([np.ones(len(seeds)), np.eye(len(seeds))])
    means = CellMeans(policies, _weighing(seeds, all_seeds_then_each))
    verdicts, has_inputs = _verdicts(prediction, means)
    overall = verdicts[0]
    by_seed = verdicts[1:]
    confirms = by_seed[by_seed != Verdict.NOT_EVALUABLE] == Verdict.CONFIRMED

    share = np.nan
    null_rate = np.nan
    if overall != Verdict.NOT_EVALUABLE:
        if min(map(len, means.seeds.values())) >= MIN_FOR_INTERVAL:
            seeds_read = sorted(set().union(*means.seeds.values()))
            share = _bootstrap_share(prediction, policies, seeds_read, overall)
        if policies.policy_id.nunique() > 1:
            null_rate = _null_rate(prediction, policies)
    return {
        "verdict": str(overall),
        "n_seeds": int(has_inputs[1:].sum()),
        "seeds_evaluable": len(confirms),
        "seeds_confirmed": int(confirms.sum()),
        "share_of_seeds": confirms.mean() if len(confirms) else np.nan,
        "bootstrap_share": share,
        "unstable": bool(share < STABLE_SHARE),
        "null_rate": null_rate,
        "evidence": _evidence(prediction, policies, means),
    }


def prediction_table(policies: pd.DataFrame) -> pd.DataFrame:
    """`policies` needs `pre_old_basin_pref`, for the curricula."""
    return pd.DataFrame(
        {
            "condition": condition,
            "id": name,
            "tier": prediction.tier,
            **_judge(prediction, rows[rows.tier == prediction.tier]),
            "rule": prediction.rule,
            "falsifier": prediction.falsifier,
            "published": str(REPORTED_OUTCOMES[name]),
        }
        for condition, rows in policies.groupby("condition", sort=False)
        for name, prediction in PREDICTIONS.items()
    )


def by_condition(findings: Findings) -> list[Block]:
    """What follows a table of the headline condition's verdicts, if there are other conditions."""
    if len(conditions(findings)) < 2:
        return []
    groups = findings.table(PREDICTIONS_TABLE).groupby("condition", sort=False)
    return [
        f"That table is for the condition “{conditions(findings)[0]}”. Under each condition:",
        text.table([{"condition": condition, "verdicts": tally(rows)} for condition, rows in groups]),
    ]


class CurvePredictions(OnShadowField, PolicyExperiment):
    name = "curve-predictions"
    outputs = (PREDICTIONS_TABLE,)

    def tables(self, subject: Population) -> Contents:
        return {PREDICTIONS_TABLE: prediction_table(with_pretraining(subject.summary, subject.pretrain_summary))}

    def sections(self, findings: Findings) -> list[Section]:
        """The page has these among all 17."""
        predictions = headline_rows(findings, PREDICTIONS_TABLE)
        rows = [
            {
                "id": row["id"],
                "prediction": CLAIMS[row["id"]],
                "confirmed if": row["rule"],
                "published": row["published"],
                "this run": verdict_cell(row),
                "seeds on which it holds": seeds_cell(row),
                **certainty_cells(row),
                "figures": row["evidence"],
            }
            for row in predictions.to_dict("records")
        ]
        how_to_read = text.joined(
            "A verdict is on the means over seeds, and unstable if under 80% of bootstrap "
            "resamples give it. “Noise confirms it” is how often the rule would hold if the cell made no difference. "
            "Success is out of 64 (",
            text.link(PREDICTIONS_TABLE),
            ").",
        )
        details = [text.table(rows), how_to_read, *by_condition(findings)]
        return [Section("Did the 13 predictions about training hold?", tally(predictions), details, Shown.IN_THE_NOTE)]
