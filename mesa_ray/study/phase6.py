"""Phase 6 of a study: running what its cases are missing, and recording which they are."""

from dataclasses import asdict

from mesa_ray.policy.network import Policy
from mesa_ray.stages.cases import BUNDLED, Case, Setup, SetupJob
from mesa_ray.stages.evaluate import Catalogue
from mesa_ray.stages.sweeps import sweep_jobs
from mesa_ray.store import names
from mesa_ray.store.formats import table_files
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.study.pairs import choose_cases
from mesa_ray.study.session import Session
from mesa_ray.study.study import Study

PLAN_KEY = "plan/phase6"


def plan_inputs(study: Study, catalogue: Catalogue) -> str:
    named = [m.digest() if isinstance(m, Policy) else m.slug for pair in study.named_pairs.values() for m in pair]
    return fingerprint(study.file.phase6.model_dump(), named, catalogue.weights(), catalogue.weights(waiting_too=True))


def planned_cases(results: Results) -> list[Case]:
    """The cases of the last Phase 6 that ran to its end."""
    record = results.record(PLAN_KEY)
    return [Case.from_json(case) for case in record.about.get("cases", [])] if record else []


def _inherited(results: Results, study: Study) -> dict[str, tuple[Case, str]]:
    """Other studies' cases that this one keeps, with their owners: it replaces only what it asks to."""
    settings, record = study.file.phase6, results.record(PLAN_KEY)
    kept = {}
    for case in planned_cases(results):
        assert record
        left_alone = (
            not settings.replicate
            if case.replicate
            else settings.pairs == "none" or ("pairs" not in settings.model_fields_set and case.origin != BUNDLED)
        )
        if left_alone and (owner := record.about["owners"][case.name]) != study.name:
            kept[case.name] = case, owner
    return kept


def run_phase6(session: Session, study: Study, catalogue: Catalogue) -> None:
    results, inputs = session.results, plan_inputs(study, catalogue)
    owned, candidates = {case.name: (case, "") for case in planned_cases(results)}, None
    if not results.current(PLAN_KEY, inputs):
        own, candidates = choose_cases(results, study, catalogue)
        owned = {case.name: (case, study.name) for case in own} | _inherited(results, study)
    cases = [case for case, _ in owned.values()]

    unprepared = {case.setup_file: SetupJob(case) for case in cases if not case.is_set_up(results)}
    session.run_jobs("Finding bases", list(unprepared.values()), may_use_gpu=True)
    setups = [Setup(results, case) for case in cases]
    session.run_batteries([shard for setup in setups for shards in setup.batteries.values() for shard in shards])
    sweeps = {job.file: job for setup in setups for job in sweep_jobs(setup)}
    missing = [job for job, found in zip(sweeps.values(), results.stat(list(sweeps))) if not found]
    session.run_jobs("Patching by layer, K and set", missing, may_use_gpu=True)

    if candidates is not None:
        about = {
            "cases": [asdict(case) for case in cases],
            "owners": {name: owner for name, (_, owner) in owned.items()},
            "policies": catalogue.weights(),
        }
        results.publish(PLAN_KEY, inputs, table_files({f"{names.PHASE6}/pairs": candidates}), about)
