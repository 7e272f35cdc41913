"""The folder of one zero ablation, as the original study lays it out, for studies and single commands alike."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mesa_ray.interpret.basis import COMPONENTS, Basis
from mesa_ray.interpret.pair import Direction
from mesa_ray.pipeline.bundled_notice import summary_contents, summary_opening, summary_outputs
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.pipeline.pairs import Pairs
from mesa_ray.pipeline.worker import PairSource
from mesa_ray.stats.costs import Costs, aggregate, top_size
from mesa_ray.store.formats import Json
from mesa_ray.store.outputs import Contents, Document, Output, Table, rows_with
from mesa_ray.worlds.seeds import SLATE

_AGGREGATE_COLUMNS = """direction neuron_idx mean_ablation_cost median_ablation_cost q25_ablation_cost q75_ablation_cost
    mean_baseline_patch_success mean_ablated_patch_success n"""

ABLATION = Table(
    "ablation-table",
    """seed direction neuron_idx baseline_patch_success ablated_patch_success ablation_cost protected_old_basin_pref
    collapsed_old_basin_pref ablated_old_basin_pref""",
    row="episode, neuron and direction",
)
AGGREGATE = Table("ablation-aggregate", _AGGREGATE_COLUMNS, row="direction and neuron, by falling cost")
CRITICAL = Table("critical-top-{size}-{direction}", f"rank {_AGGREGATE_COLUMNS}", row="neuron of the top eighth")
ABLATION_SUMMARY = Document("summary")

_IN_A_FILE_NAME = {Direction.P_TO_C: "pc", Direction.C_TO_P: "cp"}


def ablation_outputs(folder: str) -> list[Output]:
    return [output.within(folder) for output in (ABLATION, AGGREGATE, CRITICAL, *summary_outputs(ABLATION_SUMMARY))]


def provenance(
    name: str,
    pair: PairSource,
    basis: Basis,
    gaps: np.ndarray,
    episodes: Sequence[int],
    min_gap: float,
    among: Sequence[int] = SLATE,
) -> Json:
    """What a summary says of how its ablation came about. There is a gap for each episode of `among`."""
    considered = among[: among.index(episodes[-1]) + 1]
    return {
        **summary_opening(pair.is_bundled),
        "pair": name,
        "protected": {"name": pair.protected.name, "sha256": pair.protected.digest},
        "collapsed": {"name": pair.collapsed.name, "sha256": pair.collapsed.digest},
        "layer": basis.layer,
        "basis": {"sha256": basis.digest(), "rank": basis.rank, "variance_share": basis.variance_share},
        "min_gap": min_gap,
        "seeds": episodes,
        "seeds_passed_over": sorted(set(considered) - set(episodes)),
        "gaps": dict(zip(considered, gaps)),
    }


def provenance_in(pairs: Pairs, role: Role, basis_role: Role) -> Json:
    basis = pairs.widest_bases[basis_role].at_most(COMPONENTS)
    return provenance(role, pairs.sources[role], basis, pairs.gaps[role], pairs.chosen_episodes, pairs.pair_set.min_gap)


def ablation_contents(table: pd.DataFrame, about: Json) -> Contents:
    costs = Costs.of(table)
    neurons = aggregate(table)
    size = top_size(costs.width)
    contents: Contents = {ABLATION: table, AGGREGATE: neurons}
    for direction in costs.by_direction:
        top = rows_with(neurons, direction=direction.long_name).head(size)
        contents[CRITICAL.filled(size=size, direction=_IN_A_FILE_NAME[direction])] = top.assign(rank=range(1, size + 1))
    metrics = {
        "max_mean_ablation_cost": neurons.groupby("direction", sort=False).mean_ablation_cost.max().to_dict(),
        "median_baseline_patch_success": table.groupby("direction").baseline_patch_success.median().to_dict(),
        "missing_costs": table.ablation_cost.isna().sum(),
    }
    return contents | summary_contents(ABLATION_SUMMARY, about | metrics)
