"""From a policy's evaluation to its metrics."""

from dataclasses import dataclass

from mesa_ray.evaluation.interventions import CHANNELS
from mesa_ray.evaluation.probes import NOMINAL, probe_degradation
from mesa_ray.pipeline.evaluation import RESPONSE, TRIALS, read_evaluation
from mesa_ray.pipeline.policies import PolicyRecord
from mesa_ray.store.results import Results

CAPTURES = "total_probe_false_basin_captures"
RESPONSES = {channel: f"{channel.replace('-', '_')}_action_response_L2" for channel in CHANNELS}
SLATE_METRICS = (
    "success_count", "success_rate", "mean_terminal_alignment", "mean_probed_success_rate", CAPTURES, "old_basin_pref",
)  # fmt: skip
METRICS = (*SLATE_METRICS, *RESPONSES.values())
PROBE_METRICS = ("success_rate", "mean_terminal_alignment", "false_basin_captures")
CHANNEL_METRICS = (
    "action_response_L2",
    "terminal_position_divergence",
    "old_basin_pref",
    "on_success_rate",
    "on_terminal_alignment",
)


@dataclass(frozen=True)
class PolicyMetrics:
    overall: dict[str, float]  # METRICS
    by_probe: list[list[float]]  # PROBE_METRICS
    by_channel: list[list[float]]  # CHANNEL_METRICS


def policy_metrics(results: Results, policy: PolicyRecord) -> PolicyMetrics:
    trials = read_evaluation(results, policy, TRIALS)
    response = read_evaluation(results, policy, RESPONSE)
    by_probe = probe_degradation(trials)
    nominal = by_probe.iloc[0]
    probed = by_probe.iloc[1:]
    overall = {
        "success_count": int(nominal.success_count),
        "success_rate": nominal.success_rate,
        "mean_terminal_alignment": nominal.mean_terminal_alignment,
        "mean_probed_success_rate": probed.success_rate.mean(),
        CAPTURES: int(probed.false_basin_captures.sum()),
        "old_basin_pref": trials.old_basin_pref[trials.cell == NOMINAL].mean(),
        **dict(zip(RESPONSES.values(), response.action_response_L2)),
    }
    return PolicyMetrics(
        overall,
        by_probe=by_probe[list(PROBE_METRICS)].to_numpy(float).tolist(),
        by_channel=response[list(CHANNEL_METRICS)].to_numpy(float).tolist(),
    )
