"""A case's tree of Phase 6 tables, from its shards; and the summary over the cases of a replication."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mesa_ray.analysis.axis_u import MAIN
from mesa_ray.analysis.controls import PC_SUBSPACES, WHOLE_BASIS, Arm, Batteries
from mesa_ray.analysis.costs import Costs
from mesa_ray.analysis.replication import replication_summary
from mesa_ray.analysis.support import verdict_tables
from mesa_ray.analysis.sweeps import set_summary, success_summary
from mesa_ray.interpret.basis import COMPONENTS
from mesa_ray.interpret.pair import COLLAPSED, PROTECTED
from mesa_ray.stages.ablation_files import (
    axis_t_files,
    axis_u_files,
    battery_files,
    origin,
    provenance,
    summarised,
    within,
)
from mesa_ray.stages.batteries import read_battery
from mesa_ray.stages.cases import BUNDLED, HEADLINE, Case, Setup
from mesa_ray.stages.sweeps import LAYERS, PATHS, RANKS, SETS, sweep_jobs
from mesa_ray.store import names
from mesa_ray.store.earlier import shelve, summary_files
from mesa_ray.store.formats import Files, plain, read_table, table_files
from mesa_ray.store.results import Record, Results, fingerprint
from mesa_ray.store.versions import source_digest
from mesa_ray.worlds.seeds import SLATE

CASES, REPLICATION_KEY = "tables/phase6", "tables/replication"


@dataclass(frozen=True)
class CaseTables:
    case: Case
    code: str = field(default_factory=source_digest)

    @property
    def key(self) -> str:
        return f"{CASES}/{self.case.name}"

    @property
    def inputs(self) -> str:
        return fingerprint(self.code, self.case)

    def publish(self, results: Results) -> None:
        case, setup = self.case, Setup(results, self.case)
        files, tables, findings = Files(), _unedited_tables(setup), dict[str, Any]()
        if not setup.problem:
            measured = {arm: read_battery(results, shards) for arm, shards in setup.batteries.items()}
            batteries = Batteries(
                {arm: Costs.of(table) for arm, table in measured.items()},
                setup.seeds,
                {role: setup.contrasting(role) for role in case.pairs},
            )
            files = _seed_tree(setup, measured, batteries)
            sweeps = _sweep_tables(setup)
            tables |= _control_tables(batteries, sweeps[RANKS]) | sweeps
            findings = {"width": len(setup.bases[MAIN].Q)} | _findings(tables)
        summary = origin(case.origin == BUNDLED) | {
            **asdict(case),
            "problem": setup.problem,
            "seeds": setup.seeds,
            "layer": setup.bases[MAIN].layer,
            "width": len(setup.bases[MAIN].Q),
            "variance_share": setup.bases[MAIN].at_most(COMPONENTS).variance_share,
        }
        files |= within(names.CONTROLS, summarised(table_files(tables), summary))
        results.publish(
            self.key, self.inputs, {case.folder + name: data for name, data in files.items()}, plain(findings)
        )


def shelve_case(results: Results, record: Record, reason: str) -> None:
    case_name = record.key.rpartition("/")[2]
    prefix = "" if case_name == HEADLINE else f"{names.REPLICATION}/{case_name}/"
    folders = [f"{prefix}{folder}" for folder in (names.BASES, names.PHASE6, names.CONTROLS, *names.BATTERIES.values())]
    folders += [f"{prefix}{folder}-own-basis" for folder in names.BATTERIES.values()]
    presumed = [name for name in summary_files(results, folders) if not name.startswith(f"{names.PHASE6}/pairs.")]
    shelve(results, record, reason, presumed, within=prefix)


def _unedited_tables(setup: Setup) -> dict[str, pd.DataFrame]:
    episodes = [
        pd.DataFrame(
            {"pair": role, "seed": SLATE, "protected_old_basin_pref": prefs[PROTECTED]}
            | {"collapsed_old_basin_pref": prefs[COLLAPSED], "gap": setup.gaps[role]}
            | {"has_gap": np.isin(SLATE, setup.contrasting(role)), "chosen": np.isin(SLATE, setup.seeds)}
        )
        for role, prefs in setup.prefs.items()
    ]
    correlations = [(role, *item) for role, pair in setup.measured.items() for item in pair["correlations"].items()]
    return {
        "episodes": pd.concat(episodes),
        "weight-correlation": pd.DataFrame(correlations, columns=["pair", "layer", "correlation"]),
    }


def _seed_tree(setup: Setup, measured: dict[Arm, pd.DataFrame], batteries: Batteries) -> Files:
    """The published study's files, and Axis T for the other pairs and bases."""
    case = setup.case
    files = within(names.BASES, summarised({}, origin(case.origin == BUNDLED)))
    chosen = {arm: table[table.seed.isin(setup.seeds)] for arm, table in measured.items()}
    for role, basis_role in dict.fromkeys(arm[:2] for arm in chosen):
        basis = setup.bases[basis_role].at_most(COMPONENTS)
        about = provenance(role, case.pairs[role], basis, setup.gaps[role], setup.seeds, case.min_gap)
        suffix = "" if basis_role == MAIN else "-own-basis"
        files[f"{names.BASES}/{basis.file_name(basis_role)}"] = basis.to_bytes()
        files |= within(
            names.BATTERIES[role] + suffix, battery_files(chosen[Arm(role, basis_role, WHOLE_BASIS)], about)
        )
        if by_pc := {
            pc: chosen[arm] for name, pc in PC_SUBSPACES.items() if (arm := Arm(role, basis_role, name)) in chosen
        }:
            files |= within(
                names.AXIS_T + ("" if role == MAIN else f"-{role.lower()}{suffix}"), axis_t_files(by_pc, about)
            )
    by_pair = {role: batteries.chosen[Arm(role, MAIN, WHOLE_BASIS)] for role in case.pairs}
    sources = {"tables": {role: f"{case.folder}{names.BATTERIES[role]}/ablation-table.csv" for role in case.pairs}}
    for threshold, folder in names.AXIS_U.items():
        files |= within(folder, axis_u_files(by_pair, threshold, case.origin == BUNDLED, sources))
    return files


def _whole_basis(by_rank: pd.DataFrame) -> pd.DataFrame:
    return by_rank.query(f"subspace == 'first_k' and k == {COMPONENTS}")


def _control_tables(batteries: Batteries, by_rank: pd.DataFrame) -> dict[str, pd.DataFrame]:
    success = _whole_basis(by_rank).set_index(["pair", "direction"]).median_patch_success
    verdicts, checks = verdict_tables(batteries, success.to_dict())
    return {
        "verdicts": verdicts,
        "control-checks": checks,
        "rankings": batteries.rankings,
        "pc-overlaps": batteries.pc_overlaps,
        "sign-overlaps": batteries.sign_overlaps,
        "excess-costs": batteries.excess_costs(),
    }


def _sweep_tables(setup: Setup) -> dict[str, pd.DataFrame]:
    def episodes(kind: str) -> pd.DataFrame:
        return pd.concat([read_table(setup.results, job.file) for job in sweep_jobs(setup) if job.kind == kind])

    return {
        LAYERS: success_summary(episodes(LAYERS), ["pair", "layer"]),
        RANKS: success_summary(episodes(RANKS), ["pair", "subspace", "k"]),
        SETS: set_summary(episodes(SETS)),
        PATHS: episodes(PATHS),
    }


def _findings(tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
    """A case's row in the table of replicates."""
    whole = _whole_basis(tables[RANKS]).query(f"pair == {MAIN!r}")
    overlaps = tables["pc-overlaps"].query(f"pair == {MAIN!r} and measure == 'zero'").groupby("direction", sort=False)
    last_layer = tables[LAYERS].query(f"pair == {MAIN!r}").drop_duplicates("direction", keep="last")
    findings = {"episodes_with_gap": whole.n.iloc[0]}
    findings |= {f"last_layer_success_{row.direction}": row.median_patch_success for row in last_layer.itertuples()}
    findings |= {f"k5_success_{row.direction}": row.median_patch_success for row in whole.itertuples()}
    for name in ("jaccard", "chance", "jaccard_across_halves", "ceiling"):
        findings |= {f"{name}_{direction}": value for direction, value in overlaps[name].mean().items()}
    for row in tables["verdicts"].itertuples():
        findings[row.id] = row.verdict
        findings[f"{row.id}_patch_works"] = row.patch_works
        findings[f"{row.id}_supported"] = row.controls_support
        findings[f"{row.id}_null_rate"] = row.null_rate
    return findings


@dataclass(frozen=True)
class ReplicationTables:
    """Needs the cases' own tables."""

    cases: list[Case]
    key = REPLICATION_KEY

    @property
    def inputs(self) -> str:
        return fingerprint(source_digest(), self.cases)

    def publish(self, results: Results) -> None:
        rows = []
        for case in self.cases:
            if (record := results.record(CaseTables(case).key)) and record.about:
                main = case.pairs[MAIN]
                rows.append(
                    case.replicate | {"protected": main.protected.name, "collapsed": main.collapsed.name} | record.about
                )
        replicates = pd.DataFrame(rows)
        tables = {"replicates": replicates, "replication-summary": replication_summary(replicates)} if rows else {}
        results.publish(self.key, self.inputs, within(names.REPLICATION, table_files(tables)))
