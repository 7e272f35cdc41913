"""The patch stage: which pair sets a folder's results are about, and running what they lack."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from mesa_ray.errors import UserError
from mesa_ray.output import say
from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.experiment import PATCH, Experiment
from mesa_ray.pipeline.keys import KeyColumns
from mesa_ray.pipeline.pair_sets import Origin, PairSet, pair_set_folder
from mesa_ray.pipeline.pairing import CANDIDATES
from mesa_ray.pipeline.pairs import MeasurementJob, Pairs
from mesa_ray.pipeline.tables import PAIR_TABLES
from mesa_ray.pipeline.worker import PolicySource
from mesa_ray.policy.network import Policy
from mesa_ray.report.text import some_of
from mesa_ray.store import names
from mesa_ray.store.earlier import shelve
from mesa_ray.store.formats import Json, read_table
from mesa_ray.store.outputs import as_files, present_files
from mesa_ray.store.results import Results, fingerprint, sha256
from mesa_ray.store.versions import job_versions
from mesa_ray.study.pairs import brought_pair_set, choose_pair_sets
from mesa_ray.study.registry import Registry
from mesa_ray.study.session import Session
from mesa_ray.study.study import Study
from mesa_ray.study.tasks import Task

PLAN_KEY = "plan/phase6"
UNSETTLED = "unsettled"  # in place of a plan's inputs, so that the next patch stage chooses again


@dataclass
class Plan:
    """What the last patch stage that ran to its end chose."""

    pair_sets: list[PairSet] = field(default_factory=list)
    owners: dict[str, str] = field(default_factory=dict)  # the study that asked for each set
    policies: dict[str, str] = field(default_factory=dict)  # the weights that it chose among, by slug

    @classmethod
    def read(cls, results: Results) -> "Plan":
        record = results.record(PLAN_KEY)
        if not record or not record.about:
            return cls()
        stored = record.about
        return cls([PairSet.from_json(pair_set) for pair_set in stored["cases"]], stored["owners"], stored["policies"])

    def publish(self, results: Results, inputs: str, candidates: pd.DataFrame, catalogue: Catalogue) -> None:
        stored: Json = {
            "cases": [pair_set.to_json() for pair_set in self.pair_sets],
            "owners": self.owners,
            "policies": self.policies,
        }
        # Not only the evaluated ones: a repair publishes this before it evaluates them again.
        contents = KeyColumns.of(catalogue.trained).add_to({CANDIDATES: candidates})
        files = as_files(contents)
        # Only the study can choose the pairs again, so `report` needs a copy to bring back a deleted table.
        stored["copies"] = {name: results.keep(data, ".copy") for name, data in files.items()}
        results.publish(PLAN_KEY, inputs, files, stored)


def restore_candidates(results: Results) -> None:
    """Brings back whichever of the table's files were deleted, if the plan has a sound copy."""
    record = results.record(PLAN_KEY)
    if not record or record.inputs is None:
        return
    for name, copy in record.about.get("copies", {}).items():
        if results.is_vacant(name) and results.exists(copy):
            data = results.read(copy)
            if sha256(data) == record.hashes.get(name):
                results.restore(record, name, data)


def read_candidates(results: Results) -> pd.DataFrame:
    try:
        return read_table(results, f"{CANDIDATES.path}.parquet").reindex(columns=CANDIDATES.columns)
    except UserError:  # The next patch stage writes it again.
        return CANDIDATES.empty()


def _plan_inputs(study: Study, catalogue: Catalogue) -> str:
    settings = study.file.phase6
    members = [member for pair in study.named_pairs.values() for member in pair]
    return fingerprint(
        settings.model_dump(),
        "pairs" in settings.model_fields_set,
        [member.digest() if isinstance(member, Policy) else member.run.slug for member in members],
        catalogue.evaluated_weights,
        catalogue.trained_weights,
        *job_versions("pairing", "evaluation"),
    )


def is_current(results: Results, study: Study, catalogue: Catalogue) -> bool:
    return results.current(PLAN_KEY, _plan_inputs(study, catalogue)) is not None


def shelve_pair_sets(results: Results, registry: Registry, set_names: Sequence[str], reason: str) -> None:
    if set_names:
        say(f"Phase 6's tables for {some_of(set_names)} move to {results.shown(names.EARLIER)}: {reason}.")
    for name in set_names:
        if record := results.record(f"{PAIR_TABLES}/{name}"):
            folder = pair_set_folder(name)
            presumed = present_files(results, [output.within(folder) for output in registry.stage_outputs(PATCH)])
            shelve(results, record, reason, presumed, within=f"{folder}/")


def _names(pair_sets: Sequence[PairSet]) -> list[str]:
    return [pair_set.name for pair_set in pair_sets]


def _drifting(pair_set: PairSet, catalogue: Catalogue) -> set[str]:
    """The slugs of the policies that were taken as collapsed, though the false basin never paid them."""
    if pair_set.origin != Origin.OWN:
        return set()
    collapsed = [catalogue.by_slug[pair.collapsed.name] for pair in pair_set.pairs.values()]
    return {policy.training_slug for policy in collapsed if not catalogue.met_basin(policy)}


def withdraw_outdated(results: Results, registry: Registry, catalogue: Catalogue) -> None:
    """Takes out of the plan the sets, and only those, that rest on a policy that has changed or does not qualify."""
    plan = Plan.read(results)
    weights = catalogue.trained_weights
    unseen = {slug for slug, digest in plan.policies.items() if weights.get(slug) != digest}
    outdated = []
    unqualified = []
    kept = []
    for pair_set in plan.pair_sets:
        if not pair_set.own_policies.items() <= weights.items():
            outdated.append(pair_set)
            unseen |= {slug for slug, digest in pair_set.own_policies.items() if weights.get(slug) != digest}
        elif drifting := _drifting(pair_set, catalogue):
            unqualified.append(pair_set)
            unseen |= drifting
        else:
            kept.append(pair_set)
    shelve_pair_sets(results, registry, _names(outdated), "a policy that they are about has changed or is gone")
    never_paid = "the policy taken as collapsed never had the false basin in its reward"
    shelve_pair_sets(results, registry, _names(unqualified), never_paid)
    if unseen:
        still_seen = {slug: digest for slug, digest in plan.policies.items() if slug not in unseen}
        candidates = read_candidates(results)
        about_them = candidates.protected.isin(unseen) | candidates.collapsed.isin(unseen)
        Plan(kept, plan.owners, still_seen).publish(results, UNSETTLED, candidates[~about_them], catalogue)


def _is_left_alone(pair_set: PairSet, owner: str | None, study: Study) -> bool:
    """A study replaces only what it asks to."""
    settings = study.file.phase6
    if pair_set.replicate:
        return not settings.replicate
    if settings.pairs == "none":
        return True
    asks_for_pairs = "pairs" in settings.model_fields_set
    return not asks_for_pairs and pair_set.origin != Origin.BUNDLED and owner != study.name


def known_before_training(results: Results, study: Study) -> PairSet | None:
    """The headline set that the patch stage will run, if it is not of the study's own policies."""
    if not all(isinstance(member, Policy) for pair in study.named_pairs.values() for member in pair):
        return None
    pair_set = brought_pair_set(results, study, Catalogue([], []))
    before = Plan.read(results)
    for old in before.pair_sets:
        if pair_set and old.name == pair_set.name and _is_left_alone(old, before.owners.get(old.name), study):
            return None
    return pair_set


def complete_pair_sets(session: Session, experiments: Sequence[Experiment], pair_sets: Sequence[PairSet]) -> None:
    """Makes every shard that these sets lack."""
    session.complete([Task(MeasurementJob(pair_set), "Finding bases") for pair_set in pair_sets], may_use_gpu=True)
    session.complete_experiments(experiments, (Pairs(session.results, pair_set) for pair_set in pair_sets))


def run_patch_stage(session: Session, study: Study, catalogue: Catalogue) -> None:
    results = session.results
    for pair in study.named_pairs.values():
        for member in pair:
            if isinstance(member, Policy):
                PolicySource.kept(results, member)  # Our copy may have been deleted or cut off since the plan was made.
    if is_current(results, study, catalogue):
        return
    before = Plan.read(results)
    asked, candidates = choose_pair_sets(results, study, catalogue)
    by_name = {pair_set.name: pair_set for pair_set in asked}
    owners = dict.fromkeys(by_name, study.name)
    left_alone = [old for old in before.pair_sets if _is_left_alone(old, before.owners.get(old.name), study)]
    for pair_set in left_alone:
        by_name[pair_set.name] = pair_set
        owners[pair_set.name] = before.owners.get(pair_set.name, "")
    pair_sets = list(by_name.values())
    complete_pair_sets(session, study.registry.pair_experiments, [new for new in pair_sets if new not in left_alone])
    replaced = [old for old in before.pair_sets if old not in pair_sets]
    shelve_pair_sets(results, study.registry, _names(replaced), "a later run asked for other pairs or settings")
    plan = Plan(pair_sets, owners, catalogue.evaluated_weights)
    plan.publish(results, _plan_inputs(study, catalogue), candidates, catalogue)
