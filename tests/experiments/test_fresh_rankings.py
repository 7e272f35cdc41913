"""EE1 to EE4 on fresh episodes, from costs with a known answer and from noise."""

import numpy as np
import pandas as pd
from support import lit

from mesa_ray import api
from mesa_ray.experiments.attribution.jobs import attribute_episodes, exploded, measure_stability, round_sizes
from mesa_ray.experiments.attribution.tables import Attributions, keyed_costs
from mesa_ray.interpret.pair import Direction
from mesa_ray.pipeline.pair_sets import Role

SUBSPACES = ["none", "k5", "pc1", "pc2", "pc3", "pc4", "pc5"]


def episodes(strength, count=64, seed=0, success=0.9):
    """Each patch has an eighth of its own. The K = 5 one has two, which the two directions oppose in."""
    generator = np.random.default_rng(seed)
    rows = []
    for place, subspace in enumerate(SUBSPACES):
        for direction in Direction:
            means = lit(range(8 * place, 8 * place + 8), 1 + place, 64)
            if subspace == "k5":
                means = (means - lit(range(56, 64), 2, 64)) * (1 if direction == Direction.P_TO_C else -1)
            for episode in range(count):
                costs = strength * means + generator.normal(0, 0.01, 64)
                rows.append((subspace, direction.value, episode, success, costs, False))
    return pd.DataFrame(rows, columns=["subspace", "direction", "seed", "patch_success", "costs", "is_exact"])


def verdicts(fresh, exact, checked):
    costs = (keyed_costs({Role.MAIN: rows}) for rows in (exact, checked))
    return Attributions({Role.MAIN: fresh}, *costs).verdicts().set_index("id")


def test_a_known_answer_is_established():
    few = episodes(0.1, 8)
    found = verdicts(episodes(0.1), few, few)
    assert found.verdict.tolist() == found.preregistered.tolist() == [*["confirmed"] * 3, "not_evaluable"]
    assert found.established.tolist() == [True, True, True, False]
    assert found.finding["EE3"] == "8 and 8 neurons are opposed; the two directions' costs correlate by -1.00"


def test_noise_a_poor_agreement_and_a_broken_patch_establish_nothing():
    few = episodes(0.1, 8)
    for found, doubt in (
        (verdicts(episodes(0), few, few), "top sets overlap by only"),
        (verdicts(episodes(0.1), few, episodes(0, 8, seed=1)), "agrees poorly with exact ablation"),
        (verdicts(episodes(0.1, success=0.1), few, few), "the replayed patch does not work"),
    ):
        assert not found.established.any() and found.doubts.head(3).str.contains(doubt).all()


def test_an_exploding_episode_is_ablated_exactly(cliff, cliff_basis):
    seeds = [*range(4096, 4128), 4941]
    rows = attribute_episodes(cliff, Direction.P_TO_C, seeds, cliff_basis, ["pc1"], 1.0)
    exact = api.ablate(cliff, cliff_basis.pcs(1), [4941], "P_to_C").ablation_cost
    assert sorted(rows.seed) == seeds and rows.seed[rows.is_exact].tolist() == [4941]
    np.testing.assert_allclose(rows.costs[rows.is_exact].item(), exact, atol=1e-6)
    assert exploded(np.random.default_rng(0).normal(size=(256, 64))) == []


def test_episodes_are_added_only_while_the_rankings_are_unstable(cliff, cliff_basis):
    assert round_sizes(128) == [1024, 2048, 4096] and round_sizes(1024) == [4096]
    for strength, rows in ((0.1, 0), (0, 2)):
        earlier = measure_stability([episodes(strength)])
        assert len(attribute_episodes(cliff, Direction.P_TO_C, [1, 2], cliff_basis, ["k5"], 1.0, earlier)) == rows
