"""What `gpu.py` computes about the bundled pair, once on the card and once on a CPU.

Each function gives rows, most often one for each episode. A few episodes end a step apart on any two devices, so nine
rows in ten must agree.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from mesa_ray.interpret.attribution import attribute
from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.circuits import neuron_scores, patch_sets, random_places
from mesa_ray.interpret.edits import NO_NEURON
from mesa_ray.interpret.pair import Direction, Pair
from mesa_ray.interpret.patch import Mode, run_patched
from mesa_ray.policy.bundled import PAIRS, bundled_policy
from mesa_ray.worlds.seeds import TESTING_SEEDS

LAYERS = [2, 3]


@cache
def pair_on(device: str) -> Pair:
    return Pair(*map(bundled_policy, PAIRS["cliff"]), device=device)


@cache
def episodes() -> list[int]:
    return pair_on("cpu").episodes(32, among=TESTING_SEEDS[:64])


@cache
def subspaces() -> list[Basis]:
    basis = Basis.of(pair_on("cpu"))
    return [basis, basis.pcs(1)]


def gaps(pair: Pair) -> np.ndarray:
    return np.concatenate([pair.gaps, pair.gaps_on(episodes())])[:, None]


def basis(pair: Pair) -> np.ndarray:
    return Basis.of(pair).Q.T


def ablation(pair: Pair, fill: str = "zero", mode: Mode = Mode.REPLAY) -> np.ndarray:
    neurons = np.arange(NO_NEURON, 3)[:, None]
    patched = [run_patched(pair, direction, episodes(), subspaces(), neurons, fill, mode) for direction in Direction]
    return np.reshape([each.success for each in patched], (-1, 1))


def attribution(pair: Pair, mode: Mode = Mode.REPLAY, steps: int = 0) -> np.ndarray:
    costs = [attribute(pair, direction, episodes(), subspaces(), mode, steps).costs for direction in Direction]
    return np.reshape(costs, (-1, len(subspaces()[0].Q)))


def circuit_scores(pair: Pair) -> np.ndarray:
    return neuron_scores(pair, LAYERS, episodes())


def circuit_patch(pair: Pair) -> np.ndarray:
    places = random_places(len(episodes()), sum(pair.protected.widths[layer] for layer in LAYERS))
    return patch_sets(pair, LAYERS, episodes(), [places < 32, places < 256]).pref.reshape(-1, 1)


class Comparison(NamedTuple):
    rows: Callable[[Pair], np.ndarray]
    limit: float
    is_relative: bool = False

    def difference(self, device: str) -> float:
        expected = self.rows(pair_on("cpu"))
        errors = abs(self.rows(pair_on(device)) - expected).max(1)
        scale = abs(expected).max(1) if self.is_relative else 1
        return float(np.quantile(errors / scale, 0.9))


# The absolute limits are those of the golden tables. A gradient is held to a share of its episode's largest entry.
COMPARISONS = {
    "gaps": Comparison(gaps, 1e-3),
    "basis": Comparison(basis, 1e-4),
    "live-patch": Comparison(partial(ablation, mode=Mode.LIVE), 2e-3),
    "mean-fill": Comparison(partial(ablation, fill="mean"), 2e-3),
    "resample-fill": Comparison(partial(ablation, fill="resample"), 2e-3),
    "attribution": Comparison(attribution, 0.01, is_relative=True),
    "integrated-live-attribution": Comparison(partial(attribution, mode=Mode.LIVE, steps=2), 0.01, is_relative=True),
    "circuit-scores": Comparison(circuit_scores, 0.01, is_relative=True),
    "circuit-patch": Comparison(circuit_patch, 1e-3),
}
