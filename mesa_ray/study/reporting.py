"""The last stages: tables from what is on disk, and the notes and the page from the tables."""

from typing import Any

from mesa_ray.output import say
from mesa_ray.stages.evaluate import Catalogue
from mesa_ray.stages.phase5_tables import KEY as PHASE5_KEY
from mesa_ray.stages.phase5_tables import Phase5Tables
from mesa_ray.stages.phase6_tables import CASES, CaseTables, ReplicationTables
from mesa_ray.stages.zoo import ZooTables
from mesa_ray.store import names
from mesa_ray.store.earlier import shelve, summary_files
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.store.versions import source_digest
from mesa_ray.study import zoo
from mesa_ray.study.history import studies
from mesa_ray.study.phase6 import PLAN_KEY, Plan, complete_cases, shelve_cases
from mesa_ray.study.session import Session
from mesa_ray.study.terminal import progress
from mesa_ray.training.cells import PRETRAIN

REPORT_KEY = "report/page"
_PLANS = {"patch": PLAN_KEY, "zoo": zoo.PLAN_KEY}


def _withdraw(results: Results, key: str, folder: str) -> None:
    if record := results.record(key):
        say(f"The tables in {folder} move to {results.shown(names.EARLIER)}: none of their policies is left.")
        shelve(results, record, "none of their policies is left", summary_files(results, [folder]))


def write_tables(session: Session, catalogue: Catalogue, force: bool = False) -> None:
    results, cases = session.results, Plan.read(session.results).cases

    def stale(key: str, inputs: str) -> bool:
        return force or not results.current(key, inputs)

    by_case = [CaseTables(case) for case in cases]
    tabled = {record.key.removeprefix(f"{CASES}/") for record in results.records(CASES)}
    shelve_cases(
        results, sorted(tabled - {case.name for case in cases}), "no study in this folder asks for these pairs"
    )
    others: list[Any] = [tables for tables in by_case if stale(tables.key, tables.inputs)]
    complete_cases(session, [tables.case for tables in others])

    zoo_jobs = zoo.planned_jobs(results, catalogue)
    zoo_tables = ZooTables([job.files for job in zoo_jobs])
    if not zoo_jobs:
        _withdraw(results, zoo_tables.key, names.ZOO)
    elif stale(zoo_tables.key, zoo_tables.inputs):
        zoo.complete(session, zoo_jobs)
        others.append(zoo_tables)

    phase5: Phase5Tables | None = None
    if any(policy["axis"] != PRETRAIN for policy in catalogue.evaluated):
        phase5 = Phase5Tables(catalogue, studies(results))
        phase5 = phase5 if stale(PHASE5_KEY, phase5.inputs) else None
    else:
        _withdraw(results, PHASE5_KEY, names.PHASE5)

    if phase5 or others:
        cluster = session.cluster
        from mesa_ray.distributed import tables

        session.release_actors()
        with progress("Writing tables", 1):
            tables.write_tables(cluster, results, session.token, phase5, others)
    replication = ReplicationTables([case for case in cases if case.replicate])
    if stale(replication.key, replication.inputs):
        replication.publish(results)


def write_report(results: Results, catalogue: Catalogue, force: bool = False) -> list[str]:
    """Gives the lines that sum the report up."""
    records = [record for record in (*results.records("tables"), results.record(PLAN_KEY)) if record and record.inputs]
    titles = [study["name"] for study in studies(results)]
    behind = {
        stage: len(catalogue.weights().items() - plan.about.get("policies", {}).items())
        for stage, key in _PLANS.items()
        if (plan := results.record(key))
    }
    contents = [(name, file["sha256"]) for record in records for name, file in record.files.items()]
    inputs = fingerprint(source_digest(), titles, behind, contents)
    if force or not (report := results.current(REPORT_KEY, inputs)):
        from mesa_ray.report.build import build_report
        from mesa_ray.report.findings import Findings

        with progress("Writing the report", 1):
            findings = Findings(results, {name for name, _ in contents}, " + ".join(titles), behind)
            files, headlines = build_report(findings)
            report = results.publish(REPORT_KEY, inputs, files, {"headlines": headlines})
    return report.about["headlines"]
