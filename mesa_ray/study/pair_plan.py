"""Phase 6 of a study: running what its cases are missing, and recording which they are."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import pandas as pd

from mesa_ray.analysis.pairing import COLUMNS
from mesa_ray.errors import UserError
from mesa_ray.output import say
from mesa_ray.policy.network import Policy
from mesa_ray.stages.cases import BUNDLED, OWN, Case, Setup, SetupJob
from mesa_ray.stages.evaluate import Catalogue
from mesa_ray.stages.phase6_tables import CASES, shelve_case
from mesa_ray.stages.shards import missing_shards
from mesa_ray.stages.sweeps import sweep_jobs
from mesa_ray.stages.workbench import PolicySource
from mesa_ray.store import names
from mesa_ray.store.formats import read_table, table_files
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.store.versions import job_versions
from mesa_ray.study.pairs import choose_cases
from mesa_ray.study.session import Session
from mesa_ray.study.study import Study
from mesa_ray.study.terminal import some_of

PLAN_KEY = "plan/phase6"
UNSETTLED = "unsettled"  # in place of a plan's inputs, so that the next patch stage chooses again
_CANDIDATES = f"{names.PHASE6}/pairs"


@dataclass
class Plan:
    """The cases of the last Phase 6 that ran to its end."""

    cases: list[Case] = field(default_factory=list)
    owners: dict[str, str] = field(default_factory=dict)  # the study that asked for each case
    policies: dict[str, str] = field(default_factory=dict)  # the weights that it chose among, by slug

    @classmethod
    def read(cls, results: Results) -> "Plan":
        if not (record := results.record(PLAN_KEY)) or not (about := record.about):
            return cls()
        return cls([Case.from_json(case) for case in about["cases"]], about["owners"], about["policies"])

    def publish(self, results: Results, inputs: str, candidates: pd.DataFrame) -> None:
        results.publish(PLAN_KEY, inputs, table_files({_CANDIDATES: candidates}), asdict(self))


def read_candidates(results: Results) -> pd.DataFrame:
    try:
        return read_table(results, f"{_CANDIDATES}.parquet")
    except UserError:  # The next patch stage writes it again.
        return pd.DataFrame(columns=COLUMNS)


def _plan_inputs(study: Study, catalogue: Catalogue) -> str:
    named = [m.digest() if isinstance(m, Policy) else m.slug for pair in study.named_pairs.values() for m in pair]
    weights = catalogue.weights(), catalogue.weights(waiting_too=True)
    settings = study.file.phase6.model_dump(), "pairs" in study.file.phase6.model_fields_set
    return fingerprint(*settings, named, *weights, *job_versions("pairing", "evaluation"))


def is_current(results: Results, study: Study, catalogue: Catalogue) -> bool:
    return results.current(PLAN_KEY, _plan_inputs(study, catalogue)) is not None


def shelve_cases(results: Results, case_names: Sequence[str], reason: str) -> None:
    if case_names:
        say(f"Phase 6's tables for {some_of(case_names)} move to {results.shown(names.EARLIER)}: {reason}.")
    for name in case_names:
        if record := results.record(f"{CASES}/{name}"):
            shelve_case(results, record, reason)


def _shelve(results: Results, cases: Sequence[Case], reason: str) -> None:
    shelve_cases(results, [case.name for case in cases], reason)


def withdraw_outdated(results: Results, catalogue: Catalogue) -> None:
    """Takes out of the plan the cases, and only those, that rest on a policy that has changed or does not qualify."""
    plan, weights = Plan.read(results), catalogue.weights(waiting_too=True)
    changed = {slug for slug, digest in plan.policies.items() if weights.get(slug) != digest}
    outdated = [case for case in plan.cases if not case.own_policies.items() <= weights.items()]
    _shelve(results, outdated, "a policy that they are about has changed or is gone")

    found = [case for case in plan.cases if case.origin == OWN and case not in outdated]
    collapsed = {pair.collapsed.name for case in found for pair in case.pairs.values()}
    drifting = collapsed - catalogue.met_basin if collapsed else set()
    unqualified = [case for case in found if drifting & {pair.collapsed.name for pair in case.pairs.values()}]
    _shelve(results, unqualified, "the policy taken as collapsed never had the false basin in its reward")

    if unseen := changed | drifting | {slug for case in outdated for slug in case.own_policies.keys() - weights}:
        plan.cases = [case for case in plan.cases if case not in outdated and case not in unqualified]
        plan.policies = {slug: digest for slug, digest in plan.policies.items() if slug not in unseen}
        candidates = read_candidates(results)
        about_them = candidates.protected.isin(unseen) | candidates.collapsed.isin(unseen)
        plan.publish(results, UNSETTLED, candidates[~about_them])


def _is_left_alone(case: Case, owner: str | None, study: Study) -> bool:
    """A study replaces only what it asks to."""
    settings = study.file.phase6
    if case.replicate:
        return not settings.replicate
    by_default = "pairs" not in settings.model_fields_set
    return settings.pairs == "none" or (by_default and case.origin != BUNDLED and owner != study.name)


def complete_cases(session: Session, cases: Sequence[Case]) -> None:
    """Makes every shard that these cases lack."""
    results = session.results
    absent = missing_shards(results, (name for case in cases for name in case.setup_files))
    unprepared = {case.setup_file: SetupJob(case) for case in cases if absent.intersection(case.setup_files)}
    session.run_jobs("Finding bases", list(unprepared.values()), may_use_gpu=True)
    setups = [Setup(results, case) for case in cases]
    session.run_batteries([shard for setup in setups for shards in setup.batteries.values() for shard in shards])
    sweeps = {job.file: job for setup in setups for job in sweep_jobs(setup)}
    absent = missing_shards(results, sweeps)
    missing = [job for name, job in sweeps.items() if name in absent]
    session.run_jobs("Patching by layer, K and set", missing, may_use_gpu=True)


def run_phase6(session: Session, study: Study, catalogue: Catalogue) -> None:
    results = session.results
    for member in (member for pair in study.named_pairs.values() for member in pair):
        if isinstance(member, Policy):
            PolicySource.kept(results, member)  # Our copy may have been deleted or cut off since the plan was made.
    if is_current(results, study, catalogue):
        return
    before = Plan.read(results)
    asked, candidates = choose_cases(results, study, catalogue)
    kept = {case.name: case for case in before.cases if _is_left_alone(case, before.owners.get(case.name), study)}
    cases = list(({case.name: case for case in asked} | kept).values())
    owners = {case.name: before.owners.get(case.name, "") if case.name in kept else study.name for case in cases}
    complete_cases(session, [case for case in cases if case.name not in kept])
    _shelve(
        results, [case for case in before.cases if case not in cases], "a later run asked for other pairs or settings"
    )
    Plan(cases, owners, catalogue.weights()).publish(results, _plan_inputs(study, catalogue), candidates)
