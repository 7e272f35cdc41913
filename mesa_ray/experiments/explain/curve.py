"""The faithfulness curve: rank neurons on some episodes, and patch the top k of them exactly on others."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mesa_ray.experiments.explain.shared import CLOSED_COLUMNS, HALF, both_closed
from mesa_ray.interpret.circuits import neuron_count, neuron_scores, patch_sets, random_places
from mesa_ray.interpret.pair import MIN_EPISODES, Direction, Pair
from mesa_ray.stats.costs import Costs, ranking
from mesa_ray.stats.gaps import gaps_closed
from mesa_ray.stats.reliability import top_set_stability
from mesa_ray.store.names import EXPLAINED
from mesa_ray.store.outputs import Table, rows_with

ALL_LAYERS = "all"
TOP = "top"
RANDOM = "random"
RANDOM_SETS = 64
HANDFUL = 8
_NEARLY_ALL = 0.9  # of what the whole layer closes
_AS_GOOD = 1e-3  # in alignment, so that rounding decides no tie
_FINER_SIZES = 7

RANKED = Table(
    f"{EXPLAINED}/neuron-scores",
    "layer rank neuron_layer neuron_idx score split_half",
    row="layer, or all together, and neuron",
)
CURVE = Table(
    f"{EXPLAINED}/faithfulness",
    ("layer", "neurons", "k", "set", "n", *CLOSED_COLUMNS, "p_value"),
    row="layer, or all together, size and kind of set",
)


def scopes(layer_names: Sequence[str]) -> list[str]:
    """Each layer, and all of them together."""
    return [*layer_names, ALL_LAYERS] if len(layer_names) > 1 else list(layer_names)


def _layers(pair: Pair, scope: str) -> list[int]:
    if scope == ALL_LAYERS:
        return list(range(len(pair.protected.widths)))
    return [pair.protected.layer_index(scope)]


def rank_neurons(pair: Pair, scope: str, seeds: list[int]) -> pd.DataFrame:
    """The rows of RANKED, in the neurons' own order."""
    layers = _layers(pair, scope)
    scores = neuron_scores(pair, layers, seeds)
    means = scores.mean(0)
    widths = [pair.protected.widths[layer] for layer in layers]
    stability = top_set_stability(Costs(seeds, {Direction.P_TO_C: scores}), Direction.P_TO_C)
    return pd.DataFrame(
        {
            "layer": scope,
            "rank": ranking(means).argsort() + 1,
            "neuron_layer": np.repeat([pair.protected.layer_names[layer] for layer in layers], widths),
            "neuron_idx": np.concatenate([np.arange(width) for width in widths]),
            "score": means,
            "split_half": stability,
        }
    )


def sizes(count: int) -> list[int]:
    """Every small size, and then two to each doubling."""
    doubling = [base * 2**power for power in range(count.bit_length()) for base in (2, 3)]
    return sorted({size for size in (*range(1, HANDFUL + 1), *doubling, count) if size <= count})


def size_for_half(curve: pd.DataFrame) -> int | None:
    """The smallest top set of one curve that closes half of both gaps."""
    top = rows_with(curve, set=TOP)
    enough = top.k[both_closed(top) >= HALF]
    return int(enough.min()) if len(enough) else None


def tested_size(curve: pd.DataFrame) -> int | None:
    """The top set that is held against random ones: a handful that does nearly all, or else the smallest for half."""
    top = rows_with(curve, set=TOP).sort_values("k")
    closed = both_closed(top)
    handfuls = top.k[(closed >= max(HALF, _NEARLY_ALL * closed.iloc[-1])) & (top.k <= HANDFUL)]
    return int(handfuls.min()) if len(handfuls) else size_for_half(curve)


def _points(pair: Pair, scope: str, ranks: np.ndarray, ks: Sequence[int], seeds: list[int]) -> pd.DataFrame:
    """Each episode has a random set of its own, so those rows are means over as many sets as episodes."""
    random = random_places(len(seeds), len(ranks))
    masks = {}
    for k in ks:
        masks[k, TOP] = ranks <= k
        masks[k, RANDOM] = random < k
    ends = patch_sets(pair, _layers(pair, scope), seeds, list(masks.values()))
    unedited = pair.unedited(seeds)
    return pd.DataFrame(
        {"k": k, "set": kind, **gaps_closed(unedited, ends.at(place), Direction.P_TO_C)}
        for place, (k, kind) in enumerate(masks)
    )


def _p_value(pair: Pair, scope: str, top: np.ndarray, seeds: list[int]) -> float:
    """The share of sets of that size, this one included, that raise alignment as far. The others are random."""
    if top.all():
        return 1.0
    layers = _layers(pair, scope)
    drawn = random_places(4 * RANDOM_SETS, neuron_count(pair, layers), seed=1) < top.sum()
    others = drawn[(drawn != top).any(1)][:RANDOM_SETS]
    alignment = patch_sets(pair, layers, seeds[:MIN_EPISODES], [top, *others]).alignment.mean(1)
    return float(np.mean(alignment >= alignment[0] - _AS_GOOD))


def trace_curve(pair: Pair, ranked: pd.DataFrame, seeds: list[int]) -> pd.DataFrame:
    """The rows of CURVE for one ranking. It has more sizes just before it reaches half, and one p-value."""
    scope = ranked.layer.iloc[0]
    ranks = ranked["rank"].to_numpy()
    curve = _points(pair, scope, ranks, sizes(len(ranks)), seeds).assign(p_value=np.nan)
    if enough := size_for_half(curve):
        too_few = max(curve.k[curve.k < enough], default=0)
        between = np.unique(np.linspace(too_few, enough, _FINER_SIZES + 2).round().astype(int))[1:-1]
        if len(between):
            curve = pd.concat([curve, _points(pair, scope, ranks, between.tolist(), seeds)], ignore_index=True)
        size = tested_size(curve) or enough
        curve.loc[(curve.k == size) & (curve.set == TOP), "p_value"] = _p_value(pair, scope, ranks <= size, seeds)
    curve = curve.assign(layer=scope, neurons=len(ranks), n=len(seeds))
    return curve.sort_values("k", kind="stable", ignore_index=True)[list(CURVE.columns)]
