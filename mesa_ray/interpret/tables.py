"""Uses of the patch, each giving a table with a row for every episode."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from mesa_ray.errors import UserError
from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.edits import NO_NEURON
from mesa_ray.interpret.pair import COLLAPSED, PROTECTED, Direction, Pair
from mesa_ray.interpret.patch import Mode, run_patched
from mesa_ray.interpret.playing import Ends

SCORES = ("old_basin_pref", "terminal_alignment")
RANDOM_SETS = 64
RANDOM = "random"  # what the random sets are called


def ablation_tables(
    pair: Pair,
    direction: str,
    seeds: Sequence[int],
    subspaces: Sequence[Basis],
    fill: str = "zero",
    mode: Mode = Mode.REPLAY,
) -> list[pd.DataFrame]:
    """Gives a table for each subspace, of the patch with each neuron ablated in turn."""
    width = len(subspaces[0].Q)
    neuron_sets = np.array([NO_NEURON, *range(width)])[:, None]
    patched = run_patched(pair, direction, seeds, subspaces, neuron_sets, fill, mode)
    prefs = pair.unedited(seeds).pref.repeat(width, 1)
    tables = []
    for pref, success in zip(patched.ends.pref, patched.success):
        baseline = success[0].repeat(width)
        ablated = success[1:].T.ravel()
        columns = {
            "seed": np.repeat(seeds, width),
            "direction": Direction(direction).long_name,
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


def score_columns(unedited: Ends, patched: Ends) -> dict[str, np.ndarray]:
    """Both scores of all three runs of each episode."""
    columns = {}
    for score, before, after in zip(SCORES, unedited, patched):
        columns[f"protected_{score}"] = before[PROTECTED]
        columns[f"collapsed_{score}"] = before[COLLAPSED]
        columns[f"patched_{score}"] = after
    return columns


def patch_table(
    pair: Pair, direction: str, seeds: Sequence[int], basis: Basis, mode: Mode = Mode.REPLAY
) -> pd.DataFrame:
    """Patches one subspace."""
    patched = run_patched(pair, direction, seeds, [basis], mode=mode)
    return pd.DataFrame(
        {
            "seed": seeds,
            "direction": Direction(direction).long_name,
            "patch_success": patched.success[0, 0],
            **score_columns(pair.unedited(seeds), patched.ends.at((0, 0))),
        }
    )


def patch_each_layer(pair: Pair, direction: str, seeds: Sequence[int], mode: Mode = Mode.REPLAY) -> pd.DataFrame:
    """Patches the whole of each hidden layer in turn."""
    tables = []
    for name, width in zip(pair.protected.layer_names, pair.protected.widths):
        whole = Basis(np.eye(width, dtype=np.float32), name)
        tables.append(patch_table(pair, direction, seeds, whole, mode).assign(layer=name))
    return pd.concat(tables)


def set_ablation(
    pair: Pair,
    direction: str,
    seeds: Sequence[int],
    basis: Basis,
    sets: Mapping[str, Sequence[int]],
    mode: Mode = Mode.REPLAY,
) -> pd.DataFrame:
    """Patches with a whole set of neurons zeroed at once: each named set, and random ones of that size."""
    width = len(basis.Q)
    named = [sorted(set(neurons)) for neurons in sets.values()]
    size = len(named[0]) if named else 0
    one_size = size > 0 and all(len(neurons) == size for neurons in named)
    in_layer = all(0 <= neuron < width for neurons in named for neuron in neurons)
    if not (one_size and in_layer):
        raise UserError(f"neuron sets must be of one size, with neurons from 0 to {width - 1}")
    generator = np.random.default_rng(0)
    random = [generator.choice(width, size, replace=False) for _ in range(RANDOM_SETS)]
    neuron_sets = np.array([[NO_NEURON] * size, *named, *random])
    success = run_patched(pair, direction, seeds, [basis], neuron_sets, mode=mode).success[0]
    names = list(sets) + [RANDOM] * RANDOM_SETS
    draws = [0] * len(sets) + list(range(RANDOM_SETS))
    return pd.DataFrame(
        {
            "set": np.repeat(names, len(seeds)),
            "draw": np.repeat(draws, len(seeds)),
            "size": size,
            "seed": np.tile(seeds, len(names)),
            "direction": Direction(direction).long_name,
            "ablation_cost": (success[0] - success[1:]).ravel(),
        }
    )
