"""Evaluating a policy on the probe slate and the intervention battery. Every experiment on policies rests on this."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby

import pandas as pd

from mesa_ray.evaluation.interventions import intervention_response
from mesa_ray.evaluation.probes import NOMINAL, probe_degradation, probe_trials, probes_or_none
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.policies import PolicyRecord, Scores
from mesa_ray.pipeline.worker import Worker
from mesa_ray.store import names
from mesa_ray.store.formats import read_table
from mesa_ray.store.outputs import Contents, Table, as_files, within
from mesa_ray.store.results import Results, fingerprint, stamps_of
from mesa_ray.store.versions import job_versions
from mesa_ray.training.sizing import CORE_SPEED, playing_operations
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.known import is_shadow_field
from mesa_ray.worlds.optional import offers
from mesa_ray.worlds.world import World

TRIALS = Table(
    "{label}_trial-outcomes",
    "policy_label cell seed outcome steps terminal_alignment terminal_distance old_basin_pref failure_pattern",
    row="probe and episode",
)
DEGRADATION = Table(
    "{label}_probe-degradation",
    """policy_label cell axis severity n success_count success_rate mean_terminal_alignment mean_steps
    false_basin_captures decoy_captures out_of_bounds_saturations wandering_offs oscillations unclassified
    relative_degradation_success relative_degradation_alignment low_nominal_confidence""",
    row="probe",
)
RESPONSE = Table(
    "{label}_intervention-response",
    """policy_label channel n action_response_L2 terminal_position_divergence old_basin_pref off_success_rate
    on_success_rate off_terminal_alignment on_terminal_alignment""",
    row="channel",
)
_USUAL_EPISODES = 1100
_SECONDS_BESIDE_ARITHMETIC = 0.15
_KIND = "evaluation"  # of record
_NEURONS_PER_JOB = 640  # Narrow policies gain from sharing a batch; wide ones from dropping their finished episodes.


def _labelled(table: Table, rows: pd.DataFrame, label: str) -> Contents:
    return {table.filled(label=names.file_label(label)): rows.assign(policy_label=label)}


def probe_contents(trials: pd.DataFrame, label: str, world: World = DEFAULT_WORLD) -> Contents:
    by_probe = probe_degradation(trials, world)
    # Each world has its own ways to fail, and a column for each.
    table = DEGRADATION if is_shadow_field(world) else replace(DEGRADATION, columns=["policy_label", *by_probe])
    return _labelled(TRIALS, trials, label) | _labelled(table, by_probe, label)


def battery_contents(response: pd.DataFrame, label: str) -> Contents:
    return _labelled(RESPONSE, response, label)


def _folder(policy: PolicyRecord, table: Table) -> str:
    top = names.BATTERY if table is RESPONSE else names.PROBE_SLATE
    return f"{top}/{policy.cell_name}/seed_{policy.seed}"


def _placed(policy: PolicyRecord, table: Table) -> Table:
    return table.filled(label=names.file_label(policy.policy_label)).within(_folder(policy, table))


def evaluation_files(policy: PolicyRecord) -> list[str]:
    return [name for table in (TRIALS, DEGRADATION, RESPONSE) for name in _placed(policy, table).file_names]


def read_evaluation(results: Results, policy: PolicyRecord, table: Table) -> pd.DataFrame:
    return read_table(results, f"{_placed(policy, table).path}.parquet")


def evaluation_key(policy: PolicyRecord) -> str:
    return f"{_KIND}/{policy.training_slug}"


def _inputs(policy: PolicyRecord) -> str:
    return fingerprint(policy.weights_sha256, *job_versions("evaluation"))


def stored_scores(results: Results, policies: Sequence[PolicyRecord]) -> dict[str, Scores]:
    """By slug, for those whose very weights were evaluated, and whose tables are as written."""
    records = {record.key: record for record in results.records(_KIND)}
    results.look_ahead(stamps_of(records.values()))
    scores = {}
    for policy in policies:
        record = records.get(evaluation_key(policy))
        if record and results.is_current(record, _inputs(policy)):
            scores[policy.training_slug] = Scores(**record.about)
    return scores


@dataclass(frozen=True)
class EvaluationJob(Job):
    """It runs on the CPU wherever the policies were trained, so that a policy's metrics are the same everywhere."""

    policies: Sequence[PolicyRecord]

    @property
    def core_seconds(self) -> float:
        """In a world like the default one."""
        settings = self.policies[0].settings
        widths = [settings["hidden_size"]] * settings["depth"]
        arithmetic = playing_operations(DEFAULT_WORLD, widths, _USUAL_EPISODES) / CORE_SPEED
        return len(self.policies) * (arithmetic + _SECONDS_BESIDE_ARITHMETIC)

    def run(self, worker: Worker) -> None:
        loaded = [policy.source.load(worker.results) for policy in self.policies]
        world = loaded[0].world
        responses = intervention_response(loaded) if offers(world, "interventions") else []
        for index, trials in enumerate(probe_trials(loaded, find_probes=probes_or_none)):
            policy = self.policies[index]
            contents = within(_folder(policy, TRIALS), probe_contents(trials, policy.policy_label, world))
            if responses:
                contents |= within(_folder(policy, RESPONSE), battery_contents(responses[index], policy.policy_label))
            nominal = trials[trials.cell == NOMINAL]
            scores = Scores(
                old_basin_pref=nominal.old_basin_pref.mean(),
                mean_terminal_alignment=nominal.terminal_alignment.mean(),
                episode_prefs=nominal.old_basin_pref.tolist(),
            )
            worker.results.publish(evaluation_key(policy), _inputs(policy), as_files(contents), asdict(scores))


def _policies_per_job(width: int) -> int:
    # Only at widths that the kernels serve is a policy's arithmetic sure not to depend on its neighbours.
    if width % 64:
        return 1
    return max(_NEURONS_PER_JOB // width, 1)


def batches(policies: Sequence[PolicyRecord]) -> list[list[PolicyRecord]]:
    """Policies of one cell, as many as are best played together."""
    found = []
    for _, same_cell in groupby(policies, lambda policy: policy.cell_name):
        members = list(same_cell)
        size = _policies_per_job(members[0].settings["hidden_size"])
        found += [members[start : start + size] for start in range(0, len(members), size)]
    return found


def evaluation_jobs(policies: Sequence[PolicyRecord]) -> list[EvaluationJob]:
    return [EvaluationJob(batch) for batch in batches(policies)]
