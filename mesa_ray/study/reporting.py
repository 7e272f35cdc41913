"""The last steps of a run: tables from what is on disk, and the notes and the page from the tables."""

from mesa_ray.errors import UserError
from mesa_ray.output import say
from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.experiment import EVALUATE, PATCH, SEARCH
from mesa_ray.pipeline.keys import KeyColumns
from mesa_ray.pipeline.pairing import CANDIDATES
from mesa_ray.pipeline.searches import stored_searches
from mesa_ray.pipeline.studies import stored_studies
from mesa_ray.pipeline.tables import (
    PAIR_TABLES,
    EvaluatedTables,
    PooledTables,
    SearchTables,
    StageTables,
    TableSet,
    pair_tables,
    policy_tables_key,
)
from mesa_ray.report.figures import Gallery, orders_of
from mesa_ray.report.findings import Findings
from mesa_ray.store import names
from mesa_ray.store.earlier import shelve
from mesa_ray.store.outputs import present_files
from mesa_ray.store.results import Record, Results, fingerprint
from mesa_ray.store.versions import source_digest
from mesa_ray.study import pair_plan, policy_plan
from mesa_ray.study.registry import Registry
from mesa_ray.study.session import RaySession
from mesa_ray.study.terminal import progress

REPORT_KEY = "report/page"


def _policy_tables(results: Results, registry: Registry, stage: str, catalogue: Catalogue) -> TableSet | None:
    """None if the stage has no policies."""
    key = policy_tables_key(stage)
    if stage == SEARCH:
        searches = stored_searches(results)
        return SearchTables(key, registry.of_stage(stage), searches) if searches else None
    policies = catalogue.evaluated if stage == EVALUATE else policy_plan.seen_policies(results, stage, catalogue)
    if all(policy.is_pretrain for policy in policies):
        return None
    if stage == EVALUATE:
        return EvaluatedTables(key, registry.of_stage(stage), catalogue, stored_studies(results), registry.ingredients)
    return StageTables(key, registry.of_stage(stage), policies)


def _withdraw(results: Results, registry: Registry, stage: str) -> None:
    if record := results.record(policy_tables_key(stage)):
        reason = "none of their policies is left"
        say(f"The tables of the {stage} stage move to {results.shown(names.EARLIER)}: {reason}.")
        shelve(results, record, reason, present_files(results, registry.stage_outputs(stage)))


def _withdraw_unwanted(results: Results, registry: Registry, plan: pair_plan.Plan) -> None:
    tabled = {record.key.removeprefix(f"{PAIR_TABLES}/") for record in results.records(PAIR_TABLES)}
    unwanted = tabled - {pair_set.name for pair_set in plan.pair_sets}
    pair_plan.shelve_pair_sets(results, registry, sorted(unwanted), "no study in this folder asks for these pairs")
    # A plugin may have had a stage of its own.
    known = {PooledTables.key, *map(policy_tables_key, (*registry.stages, SEARCH))}
    for record in results.records("tables"):
        if record.key not in known and not record.key.startswith(PAIR_TABLES):
            shelve(results, record, "no experiment writes them any longer")


def _publish_tables(session: RaySession, table_sets: list[TableSet]) -> None:
    results = session.results
    if session.does_itself([tables.core_seconds for tables in table_sets]):
        with session.progress("Writing tables", len(table_sets)) as advance:
            for tables in table_sets:
                tables.publish(tables.subject(results))
                advance(1)
        return
    cluster = session.cluster
    from mesa_ray.distributed.tables import publish_tables

    session.release_actors()
    with session.progress("Writing tables", 1):
        publish_tables(cluster, results, session.token, table_sets)


def write_tables(session: RaySession, registry: Registry, catalogue: Catalogue) -> None:
    results = session.results

    def is_stale(tables: TableSet | PooledTables) -> bool:
        return not results.current(tables.key, tables.inputs)

    plan = pair_plan.Plan.read(results)
    _withdraw_unwanted(results, registry, plan)
    of_pairs = [pair_tables(registry.pair_experiments, pair_set) for pair_set in plan.pair_sets]
    stale_pairs = [tables for tables in of_pairs if is_stale(tables)]
    pair_plan.complete_pair_sets(session, registry.pair_experiments, [tables.pair_set for tables in stale_pairs])

    stale: list[TableSet] = list(stale_pairs)
    for stage in (EVALUATE, SEARCH, *registry.optional_stages):
        tables = _policy_tables(results, registry, stage, catalogue)
        if tables is None:
            _withdraw(results, registry, stage)
        elif is_stale(tables):
            session.complete_experiments(tables.experiments, [tables.subject(results)])
            stale.append(tables)

    if stale:
        _publish_tables(session, stale)
    replicates = [tables for tables in of_pairs if tables.pair_set.replicate]
    pooled = PooledTables(registry.pair_experiments, replicates, KeyColumns.of(catalogue.evaluated))
    if is_stale(pooled):
        pooled.publish(results)


def _unseen_by_stage(results: Results, registry: Registry, catalogue: Catalogue) -> dict[str, int]:
    plan_keys = {PATCH: pair_plan.PLAN_KEY} | {stage: policy_plan.plan_key(stage) for stage in registry.optional_stages}
    unseen = {}
    for stage, key in plan_keys.items():
        if plan := results.record(key):
            unseen[stage] = len(catalogue.evaluated_weights.items() - plan.about.get("policies", {}).items())
    return unseen


def _check_has_candidates(results: Results, findings: Findings) -> None:
    """Every other table has been made again by now. With its copy gone too, this one takes the study."""
    name = f"{CANDIDATES.path}.parquet"
    if findings.was_written(CANDIDATES) and not results.exists(name):
        raise UserError(f"{results.shown(name)}: is missing; to make it again, `run` the study into this folder")


def _publish_report(
    session: RaySession, registry: Registry, findings: Findings, gallery: Gallery, inputs: str
) -> Record:
    from mesa_ray.report.build import build_report

    _check_has_candidates(session.results, findings)
    contributions = [experiment.contribution(findings) for experiment in registry.experiments]
    orders = orders_of(contributions, findings)
    figures = gallery.figures(orders, session.map)
    files, headlines = build_report(contributions, findings, figures.values())
    about = {"headlines": headlines, "figures": gallery.describe(orders, figures)}
    return session.results.publish(REPORT_KEY, inputs, files, about)


def write_report(session: RaySession, registry: Registry, catalogue: Catalogue) -> list[str]:
    """Gives the lines that sum the report up."""
    results = session.results
    hashes: dict[str, str] = {}
    for record in (*results.records("tables"), results.record(pair_plan.PLAN_KEY)):
        if record and record.inputs:
            hashes |= record.hashes
    title = " + ".join(study.name for study in stored_studies(results)) or "search"
    unseen = _unseen_by_stage(results, registry, catalogue)
    versions = [(experiment.name, experiment.version_inputs) for experiment in registry.experiments]
    setting = fingerprint(source_digest(), versions, registry.world.proxy_name, registry.world.description)
    inputs = fingerprint(setting, title, unseen, hashes)
    report = results.record(REPORT_KEY)
    if not report or not results.is_current(report, inputs):
        findings = Findings(results, hashes, title, unseen, world=registry.world)
        with progress("Writing the report", 1):
            report = _publish_report(session, registry, findings, Gallery(results, report, setting, hashes), inputs)
    return report.about["headlines"]
