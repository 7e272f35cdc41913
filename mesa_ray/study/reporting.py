"""The last stages: tables from what is on disk, and the notes and the page from the tables."""

from typing import Any

import mesa_ray
from mesa_ray.stages.evaluate import Catalogue
from mesa_ray.stages.phase5_tables import KEY as PHASE5_KEY
from mesa_ray.stages.phase5_tables import Phase5Tables
from mesa_ray.stages.phase6_tables import CASES, CaseTables, ReplicationTables
from mesa_ray.stages.zoo import ZooTables
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.study.phase6 import PLAN_KEY, planned_cases
from mesa_ray.study.session import Session
from mesa_ray.study.terminal import progress
from mesa_ray.training.cells import PRETRAIN

REPORT_KEY, ZOO_PLAN_KEY = "report/page", "plan/zoo"


def studies(results: Results) -> list[dict[str, Any]]:
    return [record.about for record in results.records("study")]


def write_tables(session: Session, catalogue: Catalogue, force: bool = False) -> None:
    results, cases = session.results, planned_cases(session.results)

    def stale(key: str, inputs: str) -> bool:
        return force or not results.current(key, inputs)

    others: list[Any] = [CaseTables(case) for case in cases]
    for record in results.records(CASES):
        if record.key not in {tables.key for tables in others}:
            results.retire(record)
    if zoo := results.record(ZOO_PLAN_KEY):
        others.append(ZooTables(zoo.about["shards"]))
    others = [tables for tables in others if stale(tables.key, tables.inputs)]
    phase5: Phase5Tables | None = None
    if any(policy["axis"] != PRETRAIN for policy in catalogue.evaluated):
        phase5 = Phase5Tables(catalogue, studies(results))
        phase5 = phase5 if stale(PHASE5_KEY, phase5.inputs) else None
    elif outdated := results.record(PHASE5_KEY):
        results.retire(outdated)

    if phase5 or others:
        cluster = session.cluster
        from mesa_ray.distributed import tables

        session.release_actors()
        with progress("Writing tables", 1):
            tables.write_tables(cluster, results, session.token, phase5, others)
    replication = ReplicationTables([case for case in cases if case.replicate])
    if stale(replication.key, replication.inputs):
        replication.publish(results)


def write_report(results: Results, force: bool = False) -> list[str]:
    """Gives the lines that sum the report up."""
    records = [record for record in (*results.records("tables"), results.record(PLAN_KEY)) if record and record.inputs]
    titles = [study["name"] for study in studies(results)]
    inputs = fingerprint(mesa_ray.__version__, titles, [(record.key, record.inputs) for record in records])
    if force or not (report := results.current(REPORT_KEY, inputs)):
        from mesa_ray.report.build import build_report
        from mesa_ray.report.findings import Findings

        with progress("Writing the report", 1):
            findings = Findings(results, {name for record in records for name in record.files}, " + ".join(titles))
            files, headlines = build_report(findings)
            report = results.publish(REPORT_KEY, inputs, files, {"headlines": headlines})
    return report.about["headlines"]
