"""The tables of Axis T and Axis U on fresh episodes."""

from mesa_ray.report.findings import Findings
from mesa_ray.store.names import EXPLAINED
from mesa_ray.store.outputs import Table, rows_with

FRESH_VERDICTS = Table(
    f"{EXPLAINED}/attributed-verdicts",
    """id preregistered verdict episodes finding no_patch_verdict excess_verdict null_rate halves_agree split_half
    established doubts""",
    row="prediction",
)
FRESH_RANKINGS = Table(
    f"{EXPLAINED}/attributed-rankings",
    """pair subspace direction episodes n n_exact median_patch_success chance split_half overlap_no_patch
    direction_correlation exact_episodes exact_correlation exact_overlap agrees_with_exact established""",
    row="pair, patch and direction",
)
FRESH_COSTS = Table(
    f"{EXPLAINED}/attributed-costs",
    "pair subspace direction rank neuron_idx mean_ablation_cost mean_excess_cost sign",
    row="pair, patch, direction and neuron",
)
FRESH_OVERLAPS = Table(
    f"{EXPLAINED}/attributed-pc-overlaps", "direction pc_a pc_b jaccard excess_jaccard", row="direction and two PCs"
)
CONFIRMED = Table(
    f"{EXPLAINED}/confirmed-neurons",
    "direction neuron_idx attributed_cost exact_cost n confirmed",
    row="direction and top neuron of the K = 5 patch",
)


def fresh_verdict_cell(findings: Findings, prediction: str) -> str:
    """What stands beside a pre-registered verdict. It is empty if there is nothing to say."""
    for row in rows_with(findings.table(FRESH_VERDICTS), id=prediction).itertuples():
        if row.finding:
            doubt = "" if row.established else ", not established"
            return f"; on {row.episodes:,} fresh episodes {row.verdict}{doubt}"
    return ""
