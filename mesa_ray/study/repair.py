"""Mending a results folder whose records are empty or cut off, from the results that they described.

Only what cannot be computed again is rebuilt here. Any other work with a damaged record counts as not done.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import pandas as pd

from mesa_ray.errors import UserError
from mesa_ray.output import say
from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.imports import import_inputs
from mesa_ray.pipeline.pair_sets import PairSet
from mesa_ray.pipeline.pairs import SUMMARY
from mesa_ray.pipeline.policies import PolicyRecord, policy_key
from mesa_ray.pipeline.policy_files import adopt_policy, restore_policy_files
from mesa_ray.pipeline.population import CURVE_COLUMNS, LEARNING_CURVES, MANIFEST
from mesa_ray.pipeline.runs import Run
from mesa_ray.pipeline.searches import SEARCH_PLAN, SEARCHES, publish_searches, searches_in
from mesa_ray.pipeline.studies import StudyRecord, study_key
from mesa_ray.report.text import some_of
from mesa_ray.store import names
from mesa_ray.store.formats import Json, plain, read_table
from mesa_ray.store.outputs import present_files
from mesa_ray.store.results import SET_ASIDE_SUFFIX, Record, Results, fingerprint, sha256, stamps_of
from mesa_ray.study import pair_plan, policy_plan
from mesa_ray.study.registry import Registry
from mesa_ray.training.conditions import condition_suffix

_MANIFEST_LISTS = ("policies", "pretrain_policies", "not_evaluated", "failed")
_NOTHING_DEPENDS_ON = (f"{names.EARLIER}/", "study/", "plugin/", "world/")


def _document(results: Results, name: str) -> Json:
    try:
        return json.loads(results.read(name))
    except (UserError, ValueError):
        return {}


class _Manifest:
    """What the last tables say of each policy and study, by the key of its record."""

    def __init__(self, results: Results) -> None:
        self._results = results
        document = _document(results, f"{MANIFEST.path}.json")
        listed = [PolicyRecord.from_json(entry) for part in _MANIFEST_LISTS for entry in document.get(part, [])]
        self.policies = {policy_key(policy.training_slug): policy for policy in listed}
        self.studies = {study_key(study["name"]): StudyRecord.from_json(study) for study in document.get("studies", [])}

    @cached_property
    def _curves(self) -> dict[tuple, pd.DataFrame]:
        try:
            points = read_table(self._results, f"{LEARNING_CURVES.path}.parquet")
        except UserError:
            return {}
        return {
            key: rows.reindex(columns=CURVE_COLUMNS) for key, rows in points.groupby(["condition", "policy_id", "seed"])
        }

    def curve(self, policy: PolicyRecord) -> list[dict[str, float]]:
        points = self._curves.get((policy.condition, policy.policy_id, policy.seed))
        return [] if points is None else plain(points.to_dict("records"))


def _adopt_from_manifest(results: Results, key: str, manifest: _Manifest) -> bool:
    """Gives whether it lists this policy as it is on disk."""
    if key not in manifest.policies:
        return False
    listed = manifest.policies[key]
    hashes = listed.files or {}
    name = listed.policy_file
    if name in hashes and results.exists(name) and sha256(results.read(name)) != hashes[name]:
        return False
    cell_name = listed.policy_id + condition_suffix(listed.condition)
    policy = replace(listed, files=None, cell_name=cell_name, history=manifest.curve(listed))
    if policy.origin == "imported":
        inputs = import_inputs(policy.weights_sha256, policy.pretrain_slug is not None)
    else:
        inputs = fingerprint(policy.recipe)
    results.adopt(key, inputs, hashes, policy.to_json())
    return True


def _tabled_pair_sets(results: Results) -> list[PairSet]:
    pair_sets = []
    for name in present_files(results, [SUMMARY, SUMMARY.within(f"{names.REPLICATION}/{{replicate}}")]):
        if document := _document(results, name):
            named = PairSet.from_json(document)
            # The summary names the layer even where the study left it to the default.
            by_default = replace(named, layer=None)
            was_default = results.exists(by_default.measurement_shard) and not results.exists(named.measurement_shard)
            pair_sets.append(by_default if was_default else named)
    return pair_sets


def damaged_records(results: Results) -> list[str]:
    return [record.key for record in results.records() if record.damaged]


def repair(results: Results, registry: Registry, runs: Sequence[Run] = ()) -> None:
    """`runs` are those of the study about to run, which can vouch for policies that no table lists yet."""
    if damaged := damaged_records(results):
        say(
            f"Making the records of {some_of(damaged)} again, as they are empty or cut off. A file that then comes "
            f"out otherwise is kept beside its replacement, ending in {SET_ASIDE_SUFFIX}."
        )
        _rebuild_policies_and_studies(results, damaged, {run.key: run for run in runs})
        _rebuild_plans(results, registry, damaged)
    policies = results.records("policy")
    results.look_ahead({name: stamp for name, stamp in stamps_of(policies).items() if name.endswith(".policy.json")})
    for record in policies:
        restore_policy_files(results, record)
    pair_plan.restore_candidates(results)


def _rebuild_policies_and_studies(results: Results, damaged: Sequence[str], runs: dict[str, Run]) -> None:
    manifest = _Manifest(results)
    for key in damaged:
        if key in manifest.studies:
            manifest.studies[key].publish(results)
        elif key.startswith(_NOTHING_DEPENDS_ON):
            results.retire(Record(key, None))
        elif not _adopt_from_manifest(results, key, manifest) and key in runs:
            adopt_policy(results, runs[key])


def _rebuild_plans(results: Results, registry: Registry, damaged: Sequence[str]) -> None:
    catalogue = Catalogue.read(results)
    weights = catalogue.trained_weights
    if SEARCH_PLAN in damaged:
        publish_searches(results, searches_in(_document(results, f"{SEARCHES.path}.json")))
    for stage in registry.optional_stages:
        if policy_plan.plan_key(stage) in damaged:
            policy_plan.publish_plan(results, stage, weights)
    if pair_plan.PLAN_KEY in damaged:
        plan = pair_plan.Plan(_tabled_pair_sets(results), {}, weights)
        plan.publish(results, pair_plan.UNSETTLED, pair_plan.read_candidates(results), catalogue)
