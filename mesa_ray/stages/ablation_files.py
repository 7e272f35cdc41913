"""The folders of a zero-ablation battery, of Axis T and of Axis U, for studies and single commands alike."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mesa_ray.analysis.axis_t import axis_t_reports
from mesa_ray.analysis.axis_u import axis_u_reports
from mesa_ray.analysis.costs import Costs, aggregate, top_size
from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.pair import Direction
from mesa_ray.policy.bundled import NOTICE
from mesa_ray.stages.workbench import PairSource
from mesa_ray.store.formats import Files, json_bytes, table_files
from mesa_ray.store.results import FORMAT_VERSION
from mesa_ray.worlds.seeds import SLATE

BUNDLED_README = "ABOUT-THESE-POLICIES.txt"
_FILE_DIRECTIONS: dict[str, str] = {Direction.P_TO_C: "pc", Direction.C_TO_P: "cp"}

Provenance = dict[str, Any]


def within(folder: str, files: Files) -> Files:
    return {f"{folder}/{name}": data for name, data in files.items()}


def origin(bundled: bool) -> Provenance:
    return {"format_version": FORMAT_VERSION, "bundled_policies": bundled} | ({"notice": NOTICE} if bundled else {})


def provenance(
    name: str, pair: PairSource, basis: Basis, gaps: np.ndarray, seeds: Sequence[int], min_gap: float
) -> Provenance:
    return origin(pair.protected.file is None) | {
        "pair": name,
        "protected": {"name": pair.protected.name, "sha256": pair.protected.digest},
        "collapsed": {"name": pair.collapsed.name, "sha256": pair.collapsed.digest},
        "layer": basis.layer,
        "basis": {"sha256": basis.digest(), "rank": basis.rank, "variance_share": basis.variance_share},
        "min_gap": min_gap,
        "seeds": seeds,
        "seeds_passed_over": [seed for seed in SLATE if seed < max(seeds) and seed not in seeds],
        "gaps": {seed: gap for seed, gap in zip(SLATE, gaps) if seed <= max(seeds)},
    }


def summarised(files: Files, summary: Mapping[str, Any], name: str = "summary.json") -> Files:
    """A folder of tables says in plain sight when it is about the bundled policies."""
    notice = {BUNDLED_README: f"{NOTICE}\n".encode()} if summary.get("bundled_policies") else {}
    return files | {name: json_bytes(summary)} | notice


def battery_files(table: pd.DataFrame, about: Provenance) -> Files:
    costs, neurons = Costs.of(table), aggregate(table)
    tables, size = {"ablation-table": table, "ablation-aggregate": neurons}, top_size(costs.width)
    for direction in costs.by_direction:
        top = neurons[neurons.direction == Direction(direction).long_name].head(size)
        tables[f"critical-top-{size}-{_FILE_DIRECTIONS[direction]}"] = top.assign(rank=range(1, size + 1))[
            ["rank", *top]
        ]
    by_direction = neurons.groupby("direction", sort=False)
    figures = {
        "max_mean_ablation_cost": by_direction.mean_ablation_cost.max().to_dict(),
        "median_baseline_patch_success": table.groupby("direction").baseline_patch_success.median().to_dict(),
        "missing_costs": table.ablation_cost.isna().sum(),
    }
    return summarised(table_files(tables), about | figures)


def axis_t_files(by_pc: Mapping[int, pd.DataFrame], about: Provenance) -> Files:
    tables, summary = axis_t_reports({pc: Costs.of(table) for pc, table in by_pc.items()})
    files = within("reports", summarised(table_files(tables), about | summary, "pc-partition-summary.json"))
    for pc, table in by_pc.items():
        files |= within(f"pc{pc}", battery_files(table, about | {"pc": pc}))
    return files


def axis_u_files(by_pair: Mapping[str, Costs], threshold: float, bundled: bool, about: Provenance) -> Files:
    tables, summary = axis_u_reports(by_pair, threshold)
    return summarised(table_files(tables), origin(bundled) | about | summary)
