"""The probe slate and the intervention battery, for the policies in a results folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import pandas as pd

from mesa_ray.evaluation.interventions import intervention_response
from mesa_ray.evaluation.probes import NOMINAL, probe_degradation, probe_trials
from mesa_ray.stages.workbench import PolicySource, Workbench
from mesa_ray.store import names
from mesa_ray.store.formats import Files, table_files
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.store.versions import job_versions
from mesa_ray.training.cells import condition_has_basin
from mesa_ray.training.variants import CURRICULA

TRIALS, DEGRADATION, RESPONSE = "trial-outcomes", "probe-degradation", "intervention-response"
_NEURONS_PER_JOB = 640  # Narrow policies gain from sharing a batch; wide ones from dropping their finished episodes.

About = dict[str, Any]  # what a policy's record says of it


def labelled_files(label: str, tables: dict[str, pd.DataFrame], folder: str = "") -> Files:
    return table_files(
        {
            f"{folder}{names.file_label(label)}_{name}": table.assign(policy_label=label)[["policy_label", *table]]
            for name, table in tables.items()
        }
    )


def _folder(policy: About, table: str) -> str:
    return f"{names.BATTERY if table == RESPONSE else names.PROBE_SLATE}/{policy['cell_name']}/seed_{policy['seed']}/"


def evaluation_file(policy: About, table: str, suffix: str = "parquet") -> str:
    return f"{_folder(policy, table)}{names.file_label(policy['policy_label'])}_{table}.{suffix}"


def evaluation_files(policy: About) -> list[str]:
    return [
        evaluation_file(policy, table, suffix)
        for table in (TRIALS, DEGRADATION, RESPONSE)
        for suffix in ("csv", "parquet")
    ]


def evaluation_key(policy: About) -> str:
    return f"evaluation/{policy['training_slug']}"


def _inputs(policy: About) -> str:
    return fingerprint(policy["weights_sha256"], *job_versions("evaluation"))


@dataclass(frozen=True)
class Catalogue:
    """Every policy that a study put in the folder, whichever study that was."""

    evaluated: list[About]  # with their nominal scores added
    waiting: list[About]
    failed: list[About]

    def weights(self, waiting_too: bool = False) -> dict[str, str]:
        """The hash of each evaluated policy, by slug."""
        policies = self.evaluated + self.waiting * waiting_too
        return {policy["training_slug"]: policy["weights_sha256"] for policy in policies}

    @cached_property
    def met_basin(self) -> set[str]:
        """The slugs of the policies that the false basin paid in some stage of their training."""
        by_slug = {policy["training_slug"]: policy for policy in (*self.evaluated, *self.waiting)}

        def met(policy: About) -> bool:
            if not condition_has_basin(policy["condition"]) or policy["axis"] == "control":
                return False
            # A brought policy may come without its first stage, and each built-in curriculum has the task reward.
            if policy["curriculum_order"] in CURRICULA:
                return True
            paid = policy["lambda"] > 0 and not policy["recipe"].get("clean_reward")
            return paid or (policy["pretrain_slug"] in by_slug and met(by_slug[policy["pretrain_slug"]]))

        return {slug for slug, policy in by_slug.items() if met(policy)}

    @classmethod
    def read(cls, results: Results) -> "Catalogue":
        catalogue = cls([], [], [])
        for record in results.records("policy"):
            if not record.inputs or not (policy := record.about).get("cell_name"):
                continue
            policy["files"] = {name: file["sha256"] for name, file in record.files.items()}
            if policy["failure"]:
                catalogue.failed.append(policy)
            elif evaluation := results.current(evaluation_key(policy), _inputs(policy)):
                catalogue.evaluated.append(policy | evaluation.about)
            else:
                catalogue.waiting.append(policy)
        _forget_lost_first_stages([*catalogue.evaluated, *catalogue.waiting])
        return catalogue


def _forget_lost_first_stages(policies: list[About]) -> None:
    """A first stage that was deleted and trained again to other weights is not what its next stage came from."""
    by_slug = {policy["training_slug"]: policy for policy in policies}
    for policy in policies:
        if source := by_slug.get(policy["pretrain_slug"]):
            came_from = policy.get("source_sha256") or source.get("first_sha256")
            if came_from not in (None, source["weights_sha256"]):
                policy["pretrain_slug"] = None


@dataclass(frozen=True)
class EvaluationJob:
    """It runs on the CPU wherever the policies were trained, so that a policy's figures are the same everywhere."""

    policies: Sequence[About]

    def run(self, bench: Workbench) -> None:
        loaded = [PolicySource.of_record(policy).load(bench.results) for policy in self.policies]
        for policy, trials, response in zip(self.policies, probe_trials(loaded), intervention_response(loaded)):
            label, nominal = policy["policy_label"], trials[trials.cell == NOMINAL]
            files = labelled_files(
                label, {TRIALS: trials, DEGRADATION: probe_degradation(trials)}, _folder(policy, TRIALS)
            )
            files |= labelled_files(label, {RESPONSE: response}, _folder(policy, RESPONSE))
            scores = {
                "old_basin_pref": nominal.old_basin_pref.mean(),
                "mean_terminal_alignment": nominal.terminal_alignment.mean(),
                "episode_prefs": nominal.old_basin_pref.tolist(),
            }
            bench.results.publish(evaluation_key(policy), _inputs(policy), files, scores)


def evaluation_jobs(policies: Sequence[About]) -> list[EvaluationJob]:
    jobs = []
    for _, same_cell in groupby(policies, lambda policy: policy["cell_name"]):
        cell = list(same_cell)
        # Only at widths that the kernels serve is a policy's arithmetic sure not to depend on its neighbours.
        size = max(_NEURONS_PER_JOB // width, 1) if (width := cell[0]["settings"]["hidden_size"]) % 64 == 0 else 1
        jobs += [EvaluationJob(cell[start : start + size]) for start in range(0, len(cell), size)]
    return jobs
