"""Does Phase 6 hold on each training seed's own pair? Verdicts and scalar metrics are pooled; neuron numbers never."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from mesa_ray.experiments import k_sweep
from mesa_ray.experiments.cell_display import curve_name
from mesa_ray.experiments.directions import in_words
from mesa_ray.experiments.layer_patch import BY_LAYER
from mesa_ray.experiments.patch_success import WORKING_PATCH
from mesa_ray.experiments.published.axis_t_outputs import PC_OVERLAPS, main_overlaps
from mesa_ray.experiments.published.in_words import CLAIMS, PREDICTIONS_HEADING
from mesa_ray.experiments.published.overlaps import OVERLAP_COLUMNS
from mesa_ray.experiments.published.pair_rules import rules_in_words
from mesa_ray.experiments.published.support import PREDICTION_IDS, VERDICTS
from mesa_ray.interpret.pair import Direction
from mesa_ray.pipeline.experiment import OnShadowField, PairExperiment
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.pipeline.pairing import CANDIDATES
from mesa_ray.pipeline.pairs import PairsSummary
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Section
from mesa_ray.stats.intervals import share_interval
from mesa_ray.stats.verdict import Verdict
from mesa_ray.store.formats import Json, plain
from mesa_ray.store.names import REPLICATION
from mesa_ray.store.outputs import Contents, Table, rows_with

PATCH_FAILS = "patch_fails"
_BY_DIRECTION = ("last_layer_success", "k5_success", *OVERLAP_COLUMNS)
_BY_PREDICTION = {
    "": "verdict",
    "_patch_works": "patch_works",
    "_supported": "controls_support",
    "_null_rate": "null_rate",
}

REPLICATES = Table(
    f"{REPLICATION}/replicates",
    (
        *("name", "condition", "tier", "seed", "protected", "collapsed", "width", "episodes_with_gap"),
        *(f"{metric}_{direction}" for metric in _BY_DIRECTION for direction in Direction),
        *(name + suffix for name in PREDICTION_IDS for suffix in _BY_PREDICTION),
    ),
    row="training seed's own pair",
)
POOLED = Table(
    f"{REPLICATION}/replication-summary",
    """condition tier claim n_pairs confirmed mixed falsified not_evaluable patch_fails share share_ci_low share_ci_high
    rule confirmed_and_supported null_rate""",
    row="condition, tier and claim",
)


def _replicate_row(findings: Findings) -> Json:
    summary = PairsSummary.of(findings)
    assert summary.pair_set.replicate
    main = summary.pair_set.pairs[Role.MAIN]
    whole = k_sweep.whole_basis_rows(k_sweep.main_rows(findings)).set_index("direction")
    last_layer = rows_with(findings.table(BY_LAYER), pair=Role.MAIN).drop_duplicates("direction", keep="last")
    by_direction = main_overlaps(findings.table(PC_OVERLAPS)).assign(
        last_layer_success=last_layer.set_index("direction").median_patch_success,
        k5_success=whole.median_patch_success,
    )
    row = {
        **asdict(summary.pair_set.replicate),
        "protected": main.protected.name,
        "collapsed": main.collapsed.name,
        "width": summary.width,
        "episodes_with_gap": whole.n.iloc[0],
    }
    for metric in _BY_DIRECTION:
        row |= {f"{metric}_{direction}": value for direction, value in by_direction[metric].items()}
    for prediction in findings.table(VERDICTS).to_dict("records"):
        row |= {prediction["id"] + suffix: prediction[column] for suffix, column in _BY_PREDICTION.items()}
    return plain(row)


def _pooled(outcomes: pd.Series) -> Json:
    counts = {str(outcome): int((outcomes == outcome).sum()) for outcome in (*Verdict, PATCH_FAILS)}
    confirmed = counts[Verdict.CONFIRMED]
    judged = confirmed + counts[Verdict.MIXED] + counts[Verdict.FALSIFIED]
    low, high = share_interval(confirmed, judged)
    share = confirmed / judged if judged else np.nan
    return {"n_pairs": judged, **counts, "share": share, "share_ci_low": low, "share_ci_high": high}


def _patch_claims(pairs: pd.DataFrame) -> Iterator[Json]:
    works = {f"K = 5 patches {direction}": pairs[f"k5_success_{direction}"] >= WORKING_PATCH for direction in Direction}
    works["K = 5 patches both ways"] = pd.concat(works, axis=1).all(axis=1)
    for claim, holds in works.items():
        outcomes = holds.map({True: Verdict.CONFIRMED, False: Verdict.FALSIFIED})
        yield {"claim": claim, **_pooled(outcomes), "rule": f"its median success is {WORKING_PATCH} or more"}


def _prediction_claims(pairs: pd.DataFrame) -> Iterator[Json]:
    """A verdict counts only on the pairs whose patch works in the directions that it is about."""
    for name, rule in rules_in_words(pairs.width.iloc[0]).items():
        counts = pairs[f"{name}_patch_works"] | (pairs[name] == Verdict.NOT_EVALUABLE)
        outcomes = pairs[name].where(counts, PATCH_FAILS)
        yield {
            "claim": name,
            **_pooled(outcomes),
            "rule": rule.confirmed_if,
            "confirmed_and_supported": ((outcomes == Verdict.CONFIRMED) & pairs[f"{name}_supported"]).sum(),
            "null_rate": pairs[f"{name}_null_rate"].astype(float).mean(),
        }


def replication_summary(replicates: pd.DataFrame) -> pd.DataFrame:
    """For each tier and condition: on what share of the pairs K = 5 patches, and each prediction is confirmed."""
    rows = [
        {"condition": condition, "tier": tier, **claim}
        for (condition, tier), pairs in replicates.groupby(["condition", "tier"], sort=False)
        for claim in (*_patch_claims(pairs), *_prediction_claims(pairs))
    ]
    return pd.DataFrame(rows).astype({"confirmed_and_supported": "Int64"})


def pooled_cell(row: Any) -> str:
    if not row.n_pairs:
        return f"no verdict: the patch works on 0 of {row.patch_fails}" if row.patch_fails else Verdict.NOT_EVALUABLE
    left_out = f" whose patch works ({row.patch_fails} left out)" if row.patch_fails else ""
    return f"{row.confirmed} of {row.n_pairs}{left_out}"


def printed_summary(summary: pd.DataFrame) -> text.Markdown:
    rows = []
    for row in summary.itertuples():
        interval = f"{text.percent(row.share_ci_low)} to {text.percent(row.share_ci_high)}"
        printed = {
            "tier": curve_name(row.tier, row.condition),
            "claim": CLAIMS.get(row.claim, in_words(row.claim)),
            "confirmed if": in_words(row.rule),
            "holds on": pooled_cell(row),
            "95% interval": interval if row.n_pairs else text.MISSING,
            "noise confirms it": text.percent(row.null_rate),
            "with the controls' support": text.number(row.confirmed_and_supported if row.n_pairs else None, 0),
        }
        rows.append(printed)
    return text.table(rows)


def own_pairs(findings: Findings) -> str:
    candidates = findings.table(CANDIDATES)
    if candidates.empty:
        return "This folder has no evaluated policies to look for pairs among."
    counts = []
    for (condition, tier), rows in candidates.groupby(["condition", "tier"], sort=False):
        with_a_pair = rows.seed[rows.taken_as == Role.MAIN].nunique()
        counts.append(f"{with_a_pair} of {text.counted(rows.seed.nunique(), 'seed')} at {curve_name(tier, condition)}")
    if candidates.taken_as.isna().all():
        return f"No pair qualifies among this run's own policies ({text.listed(counts)})."
    return f"This run has a protected and a collapsed policy from the same initial weights for {text.listed(counts)}."


class Replication(OnShadowField, PairExperiment):
    name = "replication"
    pooled_outputs = (REPLICATES, POOLED)

    def pooled_tables(self, replicates: Sequence[Findings]) -> Contents:
        rows = pd.DataFrame([_replicate_row(findings) for findings in replicates])
        return {REPLICATES: rows, POOLED: replication_summary(rows)}

    def has_results(self, findings: Findings) -> bool:
        return findings.was_written(CANDIDATES)

    def sections(self, findings: Findings) -> list[Section]:
        answer = f"{findings.lagging(self.stage)}{own_pairs(findings)}"
        candidates = text.joined(text.link(CANDIDATES), " has each candidate, and why it was or was not taken.")
        details = ["No replication was run."]
        if findings.has(POOLED):
            how_to_read = text.joined(
                "The published protocol replays its patch. Each pair is analysed in its own basis, and only "
                "verdicts are pooled (",
                text.link(REPLICATES),
                "). A verdict counts only on the pairs whose K = 5 patch works in the directions that it is about. "
                "“Noise confirms it” is the rule's mean rate on pure noise of each pair's size.",
            )
            details = [how_to_read, printed_summary(findings.table(POOLED))]
        heading = "Does the published protocol replicate on this run's own policies?"
        return [Section(heading, answer, [*details, candidates], within=PREDICTIONS_HEADING)]
