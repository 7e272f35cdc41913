"""Mending a results folder whose records are empty or cut off, from the results that they described.

Only what cannot be computed again is rebuilt here. Any other work with a damaged record counts as not done.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from mesa_ray.errors import UserError
from mesa_ray.output import say
from mesa_ray.stages.cases import Case
from mesa_ray.stages.evaluate import About, Catalogue
from mesa_ray.stages.imports import import_inputs
from mesa_ray.stages.policy_files import adopt_policy, restore_policy_files
from mesa_ray.stages.runs import Run, policy_key
from mesa_ray.store import names
from mesa_ray.store.formats import plain, read_table
from mesa_ray.store.results import SET_ASIDE_SUFFIX, Record, Results, fingerprint, sha256
from mesa_ray.study import history, phase6, zoo
from mesa_ray.study.terminal import some_of
from mesa_ray.training.cells import condition_suffix

_MANIFEST_LISTS = ("policies", "pretrain_policies", "not_evaluated", "failed")


def _document(results: Results, name: str) -> dict[str, Any]:
    try:
        return json.loads(results.read(name))
    except (UserError, ValueError):
        return {}


class _Manifest:
    """What Phase 5's last tables say of each policy and study."""

    def __init__(self, results: Results) -> None:
        document = _document(results, f"{names.PHASE5}/manifest.json")
        listed = (policy for part in _MANIFEST_LISTS for policy in document.get(part, []))
        self._results = results
        self.policies = {policy_key(policy["training_slug"]): policy for policy in listed}
        self.studies = {history.study_key(study["name"]): study for study in document.get("studies", [])}

    @cached_property
    def _curves(self) -> dict[Any, pd.DataFrame]:
        try:
            points = read_table(self._results, f"{names.PHASE5}/reports/learning-curves.parquet")
        except UserError:
            return {}
        return {key: rows.loc[:, "update":] for key, rows in points.groupby(["condition", "policy_id", "seed"])}

    def curve(self, policy: About) -> list[dict[str, Any]]:
        points = self._curves.get((policy["condition"], policy["policy_id"], policy["seed"]))
        return [] if points is None else plain(points.to_dict("records"))


def _from_manifest(results: Results, key: str, manifest: _Manifest) -> bool:
    """Whether it lists this policy as it is on disk."""
    if key not in manifest.policies:
        return False
    about = dict(manifest.policies[key])
    hashes = about.pop("files")
    name = about["policy_file"]
    if name in hashes and results.exists(name) and sha256(results.read(name)) != hashes[name]:
        return False
    about["cell_name"] = about["policy_id"] + condition_suffix(about["condition"])
    about["history"] = manifest.curve(about)
    if about["recipe"]["origin"] == "imported":
        inputs = import_inputs(about["weights_sha256"], about["pretrain_slug"] is not None)
    else:
        inputs = fingerprint(about["recipe"])
    results.adopt(key, inputs, hashes, about)
    return True


def _tabled_cases(results: Results) -> list[Case]:
    summary = f"{names.CONTROLS}/summary.json"
    cases = []
    for name in (summary, *(name for name in results.names(names.REPLICATION) if name.endswith(summary))):
        if document := _document(results, name):
            case = Case.from_json(document)
            # The summary names the layer even where the study left it to the default.
            by_default = replace(case, layer=None)
            was_default = results.exists(by_default.setup_file) and not results.exists(case.setup_file)
            cases.append(by_default if was_default else case)
    return cases


def damaged_records(results: Results) -> list[str]:
    return [record.key for record in results.records() if record.damaged]


def repair(results: Results, runs: Sequence[Run] = ()) -> None:
    """`runs` are those of the study about to run, which can vouch for policies that no table lists yet."""
    if damaged := damaged_records(results):
        say(
            f"Making the records of {some_of(damaged)} again, as they are empty or cut off. A file that then comes "
            f"out otherwise is kept beside its replacement, ending in {SET_ASIDE_SUFFIX}."
        )
        _rebuild(results, damaged, {run.key: run for run in runs})
    for record in results.records("policy"):
        restore_policy_files(results, record)


def _rebuild(results: Results, damaged: Sequence[str], runs: dict[str, Run]) -> None:
    manifest = _Manifest(results)
    for key in damaged:
        if key in manifest.studies:
            history.publish_study(results, manifest.studies[key])
        elif key.startswith((f"{names.EARLIER}/", "study/")):  # Nothing depends on these.
            results.retire(Record(key, None))
        elif not _from_manifest(results, key, manifest) and key in runs:
            adopt_policy(results, runs[key])
    catalogue = Catalogue.read(results)
    present = Catalogue([*catalogue.evaluated, *catalogue.waiting], [], [])
    if zoo.PLAN_KEY in damaged:
        zoo.publish_plan(results, present)
    if phase6.PLAN_KEY in damaged:
        plan = phase6.Plan(_tabled_cases(results), {}, present.weights())
        plan.publish(results, phase6.UNSETTLED, phase6.read_candidates(results))
