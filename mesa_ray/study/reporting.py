"""The last stages: tables from what is on disk, and the notes and the page from the tables."""

from collections.abc import Collection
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
from mesa_ray.study.terminal import progress, say
from mesa_ray.training.cells import PRETRAIN

REPORT_KEY, ZOO_PLAN_KEY = "report/page", "plan/zoo"
_PLANS = {"patch": PLAN_KEY, "zoo": ZOO_PLAN_KEY}


def studies(results: Results) -> list[dict[str, Any]]:
    return [record.about for record in results.records("study")]


def retire_outdated_plans(results: Results, catalogue: Catalogue, about_to_run: Collection[str] = ()) -> None:
    """A stage's results go once a policy that it used has other weights or is gone."""
    for stage, key in _PLANS.items():
        if (plan := results.record(key)) and not plan.about.get("policies", {}).items() <= catalogue.weights(
            waiting_too=True
        ).items():
            results.retire(plan)
            if stage not in about_to_run:
                say(
                    f"A policy has changed since the {stage} stage ran, so that stage's tables are withdrawn until it "
                    "runs again."
                )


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
    elif outdated := results.record(ZooTables.key):
        results.retire(outdated)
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


def write_report(results: Results, catalogue: Catalogue, force: bool = False) -> list[str]:
    """Gives the lines that sum the report up."""
    records = [record for record in (*results.records("tables"), results.record(PLAN_KEY)) if record and record.inputs]
    titles = [study["name"] for study in studies(results)]
    plans = {stage: results.record(key) for stage, key in _PLANS.items()}
    behind = {
        stage: len(catalogue.weights().keys() - plan.about.get("policies", {})) for stage, plan in plans.items() if plan
    }
    inputs = fingerprint(mesa_ray.__version__, titles, behind, [(record.key, record.inputs) for record in records])
    if force or not (report := results.current(REPORT_KEY, inputs)):
        from mesa_ray.report.build import build_report
        from mesa_ray.report.findings import Findings

        with progress("Writing the report", 1):
            findings = Findings(
                results, {name for record in records for name in record.files}, " + ".join(titles), behind
            )
            files, headlines = build_report(findings)
            report = results.publish(REPORT_KEY, inputs, files, {"headlines": headlines})
    return report.about["headlines"]
