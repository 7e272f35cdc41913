"""Phase 6 across training seeds. Only verdicts and scalar figures are pooled: neuron numbers never are."""

from typing import Any

import numpy as np
import pandas as pd

from mesa_ray.analysis.intervals import share_interval
from mesa_ray.analysis.support import WORKING_PATCH, rules
from mesa_ray.analysis.verdict import CONFIRMED, FALSIFIED, MIXED, NOT_EVALUABLE
from mesa_ray.interpret.pair import Direction

PATCH_FAILS = "patch_fails"


def _pooled(outcomes: pd.Series) -> dict[str, Any]:
    counts = {name: int((outcomes == name).sum()) for name in (CONFIRMED, MIXED, FALSIFIED, NOT_EVALUABLE, PATCH_FAILS)}
    judged = counts[CONFIRMED] + counts[MIXED] + counts[FALSIFIED]
    low, high = share_interval(counts[CONFIRMED], judged)
    share = counts[CONFIRMED] / judged if judged else np.nan
    return {"n_pairs": judged, **counts, "share": share, "share_ci_low": low, "share_ci_high": high}


def _patch_claims(pairs: pd.DataFrame) -> list[dict[str, Any]]:
    works = {f"K = 5 patches {direction}": pairs[f"k5_success_{direction}"] >= WORKING_PATCH for direction in Direction}
    works["K = 5 patches both ways"] = pd.concat(works, axis=1).all(axis=1)
    rule = f"its median success is {WORKING_PATCH} or more"
    return [
        {"claim": claim, **_pooled(holds.map({True: CONFIRMED, False: FALSIFIED})), "rule": rule}
        for claim, holds in works.items()
    ]


def _prediction_claims(pairs: pd.DataFrame) -> list[dict[str, Any]]:
    """A verdict counts only on the pairs whose patch works in the directions that it is about."""
    rows = []
    for name, rule in rules(pairs.width.iloc[0]).items():
        counts = pairs[f"{name}_patch_works"] | (pairs[name] == NOT_EVALUABLE)
        outcomes = pairs[name].where(counts, PATCH_FAILS)
        rows.append(
            {
                "claim": name,
                **_pooled(outcomes),
                "rule": rule.confirmed_if,
                "confirmed_and_supported": ((outcomes == CONFIRMED) & pairs[f"{name}_supported"]).sum(),
                "null_rate": pairs[f"{name}_null_rate"].astype(float).mean(),
            }
        )
    return rows


def replication_summary(replicates: pd.DataFrame) -> pd.DataFrame:
    """For each tier and condition: on what share of the pairs K = 5 patches, and each prediction is confirmed."""
    rows = [
        {"condition": condition, "tier": tier, **claim}
        for (condition, tier), pairs in replicates.groupby(["condition", "tier"], sort=False)
        for claim in (*_patch_claims(pairs), *_prediction_claims(pairs))
    ]
    return pd.DataFrame(rows).astype({"confirmed_and_supported": "Int64"})
