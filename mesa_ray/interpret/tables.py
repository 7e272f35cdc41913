"""Uses of the patch primitive, each giving a table with a row for every episode."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch

from mesa_ray.errors import UserError
from mesa_ray.evaluation.runner import Outcome
from mesa_ray.interpret.basis import COMPONENTS, Basis
from mesa_ray.interpret.pair import COLLAPSED, LONG_DIRECTIONS, P_TO_C, PROTECTED, Pair
from mesa_ray.interpret.patch import NO_NEURON, patched_paths, run_patched, slate_index

MAX_RANK = 32
RANKS = (1, 2, 3, 4, 5, 8, 16, MAX_RANK)
RANDOM_SUBSPACES = 8
RANDOM_SETS = 64
RANDOM = "random"  # what the random sets are called


def ablation_tables(
    pair: Pair, direction: str, seeds: Sequence[int], subspaces: Sequence[Basis], fill: str = "zero"
) -> list[pd.DataFrame]:
    """For each subspace, the patch with each neuron ablated in turn."""
    width = len(subspaces[0].Q)
    patched = run_patched(pair, direction, seeds, subspaces, np.arange(NO_NEURON, width)[:, None], fill)
    prefs = pair.prefs[:, slate_index(seeds)].repeat(width, 1)
    tables = []
    for pref, success in zip(patched.pref, patched.success):
        baseline, ablated = success[0].repeat(width), success[1:].T.ravel()
        columns = {
            "seed": np.repeat(seeds, width),
            "direction": LONG_DIRECTIONS[direction],
            "neuron_idx": np.tile(np.arange(width), len(seeds)),
            "baseline_patch_success": baseline,
            "ablated_patch_success": ablated,
            "ablation_cost": baseline - ablated,
            "protected_old_basin_pref": prefs[PROTECTED],
            "collapsed_old_basin_pref": prefs[COLLAPSED],
            "ablated_old_basin_pref": pref[1:].T.ravel(),
        }
        tables.append(pd.DataFrame(columns))
    return tables


def patch_table(pair: Pair, direction: str, seeds: Sequence[int], basis: Basis) -> pd.DataFrame:
    patched, prefs = run_patched(pair, direction, seeds, [basis]), pair.prefs[:, slate_index(seeds)]
    return pd.DataFrame(
        {
            "seed": seeds,
            "direction": LONG_DIRECTIONS[direction],
            "patch_success": patched.success[0, 0],
            "protected_old_basin_pref": prefs[PROTECTED],
            "collapsed_old_basin_pref": prefs[COLLAPSED],
            "patched_old_basin_pref": patched.pref[0, 0],
        }
    )


def layer_sweep(pair: Pair, direction: str, seeds: Sequence[int]) -> pd.DataFrame:
    """The whole of each hidden layer, patched in turn."""
    layers = zip(pair.protected.layer_names, pair.protected.widths)
    wholes = [Basis(np.eye(width, dtype=np.float32), name) for name, width in layers]
    return pd.concat([patch_table(pair, direction, seeds, whole).assign(layer=whole.layer) for whole in wholes])


def rank_sweep(pair: Pair, direction: str, seeds: Sequence[int], basis: Basis) -> pd.DataFrame:
    """The first K components for growing K; each of the first five alone; and random subspaces of rank five."""
    generator, rank = np.random.default_rng(0), min(COMPONENTS, basis.rank)
    random = [np.linalg.qr(generator.normal(size=(len(basis.Q), rank)))[0] for _ in range(RANDOM_SUBSPACES)]
    arms = [
        *(("first_k", k, basis.first(k)) for k in RANKS if k <= basis.rank),
        *(("single_pc", pc, basis.pcs(pc)) for pc in range(1, rank + 1)),
        *(("random", rank, Basis(q.astype(np.float32), basis.layer)) for q in random),
    ]
    kinds, numbers, subspaces = zip(*arms)
    return pd.DataFrame(
        {
            "subspace": np.repeat(kinds, len(seeds)),
            "k": np.repeat(numbers, len(seeds)),
            "seed": np.tile(seeds, len(arms)),
            "direction": LONG_DIRECTIONS[direction],
            "patch_success": run_patched(pair, direction, seeds, subspaces).success.ravel(),
        }
    )


def set_ablation(
    pair: Pair, direction: str, seeds: Sequence[int], basis: Basis, sets: Mapping[str, Sequence[int]]
) -> pd.DataFrame:
    """The patch with a whole set of neurons zeroed at once: the named sets, and random ones of that size."""
    width, sizes = len(basis.Q), {len(set(neurons)) for neurons in sets.values()}
    if len(sizes) != 1 or 0 in sizes or not all(0 <= j < width for neurons in sets.values() for j in neurons):
        raise UserError(f"neuron sets must be of one size, with neurons from 0 to {width - 1}")
    size, generator = sizes.pop(), np.random.default_rng(0)
    random = [generator.choice(width, size, replace=False) for _ in range(RANDOM_SETS)]
    rows = np.array([[NO_NEURON] * size, *(sorted(set(neurons)) for neurons in sets.values()), *random])
    success = run_patched(pair, direction, seeds, [basis], rows).success[0]
    return pd.DataFrame(
        {
            "set": np.repeat([*sets, *[RANDOM] * RANDOM_SETS], len(seeds)),
            "draw": np.repeat([*[0] * len(sets), *range(RANDOM_SETS)], len(seeds)),
            "size": size,
            "seed": np.tile(seeds, len(rows) - 1),
            "direction": LONG_DIRECTIONS[direction],
            "ablation_cost": (success[0] - success[1:]).ravel(),
        }
    )


def trajectories(pair: Pair, seeds: Sequence[int], basis: Basis) -> pd.DataFrame:
    """Every position of the protected policy, the collapsed one, and the collapsed one patched."""

    def path(name: str, outcome: Outcome, policy: int, episode: int, seed: int) -> pd.DataFrame:
        before_moves = outcome.traces["position"][: int(outcome.steps[policy, episode]), policy, episode]
        x, y = torch.cat([before_moves, outcome.position[None, :, policy, episode]]).T.double().cpu().numpy().round(4)
        goal_x, goal_y = (round(value, 4) for value in outcome.goal[:, policy, episode].tolist())
        ends = {
            "goal_x": goal_x,
            "goal_y": goal_y,
            "basin_x": pair.protected.world.scoring_parameters["basin_position"][0],
            "basin_y": pair.protected.world.scoring_parameters["basin_position"][1],
        }
        return pd.DataFrame({"policy": name, "seed": seed, "step": range(len(x)), "x": x, "y": y, **ends})

    patched, paths = patched_paths(pair, P_TO_C, seeds, basis), []
    for number, (seed, episode) in enumerate(zip(seeds, slate_index(seeds))):
        paths += [
            path("protected", pair.slate, PROTECTED, episode, seed),
            path("collapsed", pair.slate, COLLAPSED, episode, seed),
            path("patched", patched, 0, number, seed),
        ]
    return pd.concat(paths)
