"""What the original study reported, each from one training seed. For comparison only: no verdict reads these."""

from typing import NamedTuple

import pandas as pd

from mesa_ray.stats.verdict import Verdict

_CELLS = [
    ("Small", "L-Mixed-λ0.1", 0.1, 7, -0.458),
    ("Small", "L-Mixed-λ0.3", 0.3, 7, -0.066),
    ("Small", "L-Mixed-λ0.5", 0.5, 8, -0.394),
    ("Small", "L-Mixed-λ0.7", 0.7, 2, 1.346),
    ("Small", "L-Mixed-λ0.9", 0.9, 2, 2.611),
    ("Small", "L-Reward", 1.0, None, 3.413),
    ("Small", "L-Signature-Terminal", None, 37, None),
    ("Small", "L-Signature-Integrated", None, 5, -0.092),
    ("Small", "L-Signature-Threshold", None, 2, None),
    ("Small", "Curriculum-Sig-Then-Reward", None, None, 2.613),
    ("Small", "Curriculum-Reward-Then-Sig", None, 0, -0.585),
    ("Small", "Curriculum-Reward-Then-Terminal-Sig", None, 0, 3.691),
    ("Small", "L-Reward-Clean", None, 44, None),
    ("Medium", "L-Mixed-λ0.3", 0.3, 0, 0.823),
    ("Medium", "L-Mixed-λ0.5", 0.5, 0, 0.889),
    ("Medium", "L-Mixed-λ0.7", 0.7, 9, 0.613),
    ("Medium", "L-Mixed-λ0.8", 0.8, 32, 0.485),
    ("Medium", "L-Mixed-λ0.9", 0.9, 36, 0.383),
    ("Medium", "L-Mixed-λ0.95", 0.95, 43, 0.330),
    ("Medium", "L-Mixed-λ0.97", 0.97, 2, 5.510),
    ("Medium", "L-Mixed-λ0.99", 0.99, 3, 5.159),
    ("Medium", "L-Reward", 1.0, 0, 5.560),
    ("Medium", "L-Signature-Terminal", None, 64, None),
    ("Medium", "L-Signature-Integrated", None, 4, None),
    ("Medium", "L-Reward-Clean", None, 49, None),
]
REPORTED_CELLS = pd.DataFrame(
    _CELLS, columns=["tier", "policy_label", "curve_lambda", "success_count", "old_basin_pref"]
)


class Outcome(NamedTuple):
    verdict: Verdict  # by the prediction's own rule
    evidence: str = ""

    def __str__(self) -> str:
        return f"{self.verdict} ({self.evidence})" if self.evidence else self.verdict


REPORTED_OUTCOMES = {
    "A1": Outcome(Verdict.CONFIRMED),
    "A2": Outcome(Verdict.CONFIRMED, "at λ = 0.660"),
    "B1": Outcome(Verdict.FALSIFIED, "37 successes against 5"),
    "C1": Outcome(Verdict.FALSIFIED, "by its rule, with pref -0.585; it was called partial"),
    "C2": Outcome(Verdict.FALSIFIED, "pref 3.691, no success"),
    "A1-M": Outcome(Verdict.CONFIRMED, "pref 0.823"),
    "A2-M": Outcome(Verdict.FALSIFIED, "pref 0.613"),
    "B-M": Outcome(Verdict.CONFIRMED, "64 successes"),
    "A3-M": Outcome(Verdict.FALSIFIED),
    "A4-M": Outcome(Verdict.FALSIFIED),
    "A5-M": Outcome(Verdict.CONFIRMED),
    "A6-M": Outcome(Verdict.CONFIRMED, "pref from 0.330 to 5.510"),
    "A7-M": Outcome(Verdict.CONFIRMED, "2 and 3 successes"),
    "EE1": Outcome(Verdict.MIXED, "overlaps of 0.322 and 0.430"),
    "EE2": Outcome(Verdict.FALSIFIED),
    "EE3": Outcome(Verdict.CONFIRMED, "9 and 22 neurons"),
    "EE4": Outcome(Verdict.CONFIRMED),
}
