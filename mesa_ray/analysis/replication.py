"""Phase 6 across training seeds. Only verdicts and scalar figures are pooled: neuron numbers never are."""

import pandas as pd

from mesa_ray.analysis.intervals import share_interval
from mesa_ray.analysis.support import RULES
from mesa_ray.analysis.verdict import CONFIRMED, FALSIFIED, MIXED, NOT_EVALUABLE
from mesa_ray.patching.pair import DIRECTIONS

PATCHES = 0.5  # a median patch success from here up counts as a patch that works


def replication_summary(replicates: pd.DataFrame) -> pd.DataFrame:
    """For each tier and condition: on what share of the pairs K = 5 patches, and each prediction is confirmed."""
    rows = []
    for (condition, tier), group in replicates.groupby(["condition", "tier"], sort=False):
        works = {f"K = 5 patches {d}": group[f"k5_success_{d}"] >= PATCHES for d in DIRECTIONS}
        works["K = 5 patches both ways"] = pd.concat(works, axis=1).all(axis=1)
        claims = {claim: holds.map({True: CONFIRMED, False: FALSIFIED}) for claim, holds in works.items()}
        for claim, verdicts in (claims | {name: group[name] for name in RULES}).items():
            counts = {name: int((verdicts == name).sum()) for name in (CONFIRMED, MIXED, FALSIFIED, NOT_EVALUABLE)}
            judged = len(group) - counts[NOT_EVALUABLE]
            low, high = share_interval(counts[CONFIRMED], judged)
            supported = ((verdicts == CONFIRMED) & group[f"{claim}_supported"]).sum() if claim in RULES else None
            rows.append(
                {"condition": condition, "tier": tier, "claim": claim, "n_pairs": judged, **counts}
                | {"share": counts[CONFIRMED] / judged if judged else None, "share_ci_low": low, "share_ci_high": high}
                | {"confirmed_and_supported": supported}
            )
    return pd.DataFrame(rows).astype({"share": float, "confirmed_and_supported": "Int64"})
