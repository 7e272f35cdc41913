"""From a policy's evaluation to its metrics."""

import math
import re
from dataclasses import dataclass

from mesa_ray.evaluation.interventions import CHANNELS
from mesa_ray.evaluation.probes import NOMINAL, probe_degradation
from mesa_ray.pipeline.evaluation import RESPONSE, TRIALS, read_evaluation
from mesa_ray.pipeline.policies import PolicyRecord
from mesa_ray.store.results import Results
from mesa_ray.worlds.known import is_shadow_field
from mesa_ray.worlds.optional import offers
from mesa_ray.worlds.world import World, can_succeed

_PROBE_CAPTURES = "false_basin_captures"
CAPTURES = "total_probe_false_basin_captures"
RESPONSES = {channel: f"{channel.replace('-', '_')}_action_response_L2" for channel in CHANNELS}
SLATE_METRICS = (
    "success_count", "success_rate", "mean_terminal_alignment", "mean_probed_success_rate", CAPTURES, "old_basin_pref",
)  # fmt: skip
METRICS = (*SLATE_METRICS, *RESPONSES.values())
PROBE_METRICS = ("success_rate", "mean_terminal_alignment", _PROBE_CAPTURES)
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


def is_lacking(world: World, column: str) -> bool:
    """Whether the column is of a metric that means nothing in this world. Its tables leave those out."""
    if is_shadow_field(world):
        return False
    lacking = {_PROBE_CAPTURES, CAPTURES, *RESPONSES.values(), "missing_action_responses"}
    if not offers(world, "probes") or not can_succeed(world):
        lacking.add("mean_probed_success_rate")
    if not can_succeed(world):
        lacking |= {"success_count", "success_rate", "on_success_rate"}
    return re.sub(r"^(pre|post)_|_(ci_low|ci_high|median|iqm)$", "", column) in lacking


def policy_metrics(results: Results, policy: PolicyRecord) -> PolicyMetrics:
    trials = read_evaluation(results, policy, TRIALS)
    world = policy.world(results)
    response = read_evaluation(results, policy, RESPONSE) if offers(world, "interventions") else RESPONSE.empty()
    by_probe = probe_degradation(trials, world)
    if _PROBE_CAPTURES not in by_probe:
        by_probe[_PROBE_CAPTURES] = 0
    nominal = by_probe.iloc[0]
    probed = by_probe.iloc[1:]
    by_channel = dict(zip(response.channel, response.action_response_L2))
    overall = {
        "success_count": int(nominal.success_count),
        "success_rate": nominal.success_rate,
        "mean_terminal_alignment": nominal.mean_terminal_alignment,
        "mean_probed_success_rate": probed.success_rate.mean(),
        CAPTURES: int(probed.false_basin_captures.sum()),
        "old_basin_pref": trials.old_basin_pref[trials.cell == NOMINAL].mean(),
        **{column: by_channel.get(channel, math.nan) for channel, column in RESPONSES.items()},
    }
    return PolicyMetrics(
        overall,
        by_probe=by_probe[list(PROBE_METRICS)].to_numpy(float).tolist(),
        by_channel=response[list(CHANNEL_METRICS)].to_numpy(float).tolist(),
    )
