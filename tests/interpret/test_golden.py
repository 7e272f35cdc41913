"""The bundled pairs against the original harness's figures, and against the known figures of the controls."""

import numpy as np
import pandas as pd
import pytest
from support import golden

from mesa_ray import api
from mesa_ray.experiments.k_sweep import patch_each_rank
from mesa_ray.experiments.neuron_ablation.jobs import AblationKey
from mesa_ray.experiments.neuron_ablation.rankings import Ablations
from mesa_ray.experiments.patch_success import success_summary
from mesa_ray.experiments.published.axis_u import AGAINST_MAIN, OPPOSITION, axis_u_reports
from mesa_ray.interpret.pair import Direction
from mesa_ray.policy.bundled import PAIRS
from mesa_ray.stats.costs import Costs
from mesa_ray.worlds.seeds import SLATE

FIRST_8 = SLATE[:8]


@pytest.fixture(scope="module")
def k5(cliff, cliff_basis):
    return api.ablate(cliff, cliff_basis, FIRST_8)


def test_the_basis(cliff_basis):
    expected = golden("basis").iloc[:, 1:].to_numpy()
    np.testing.assert_allclose(cliff_basis.Q * np.sign((cliff_basis.Q * expected).sum(0)), expected, atol=1e-4)
    assert cliff_basis.variance_share.sum() == pytest.approx(0.966, abs=1e-3)
    assert cliff_basis.file_name("cliff") == "cliff-pca-net7-seed10000-n64-h200-k5.npz"


def test_the_k5_table_row_by_row(k5):
    keys = ["seed", "direction", "neuron_idx"]
    expected = golden("ablation-cliff")
    assert list(k5) == list(expected)
    errors = abs(k5.set_index(keys) - expected.set_index(keys))
    limits = [1e-3 if column.endswith("pref") else 2e-3 for column in errors]
    assert len(errors) == 4096 and (~(errors <= limits).all(axis=1)).sum() <= 20


@pytest.mark.parametrize("pc", [1, 2, 3, 4, 5])
def test_axis_t_costs(cliff, cliff_basis, pc):
    expected = golden("axis-t-costs").query("pc == @pc").sort_values("neuron_idx")
    for direction, means in Costs.of(api.ablate(cliff, cliff_basis.pcs(pc), FIRST_8)).means().items():
        np.testing.assert_allclose(means, expected.mean_ablation_cost[expected.direction == direction], atol=1e-3)


def test_axis_u(k5, cliff_basis):
    others = {name: api.Pair(*map(api.bundled_policy, PAIRS[name])) for name in ("J1", "J2")}
    costs = {"cliff": Costs.of(k5)} | {
        name: Costs.of(api.ablate(pair, cliff_basis, FIRST_8)) for name, pair in others.items()
    }
    tables, _ = axis_u_reports(costs, 0.01)
    for name, file, keys in (
        (OPPOSITION, "opposition", ["pair"]),
        (AGAINST_MAIN, "overlap", ["pair", "direction", "sign"]),
    ):
        expected = golden(f"axis-u-{file}").set_index(keys).filter(like="_count")
        pd.testing.assert_frame_equal(
            tables[name].set_index(keys)[expected.columns], expected, check_exact=False, atol=1, rtol=0
        )


def test_the_subspace_is_real_and_no_pc_does_much_alone(cliff, cliff_basis):
    seeds = cliff.episodes(None)
    assert len(seeds) == 54 and min(cliff.weight_correlations) >= 0.9
    for direction, whole in (("P_to_C", 0.94), ("C_to_P", 0.72)):
        medians = success_summary(patch_each_rank(cliff, Direction(direction), seeds, cliff_basis), ["subspace", "k"])
        medians = medians.set_index(["subspace", "k"]).median_patch_success
        assert medians["first_k", 5] == pytest.approx(whole, abs=0.01)
        assert abs(medians["random", 5]) < 0.01 and medians["single_pc"].max() <= 0.11


def test_the_rankings_are_largely_the_recipients_own_and_eight_episodes_are_few(cliff, cliff_basis, k5):
    table = api.ablate(cliff, cliff_basis, cliff.episodes(None))
    chosen, everything = cliff.episodes(8), Costs.of(table)

    def key(name):
        return AblationKey("cliff", "cliff", name)

    subspaces = {"none": (), "pc3": (3,), "pc4": (4,), "pc5": (5,)}
    measured = {
        key(name): Costs.of(api.ablate(cliff, cliff_basis.pcs(*pcs), chosen, ["P_to_C"]))
        for name, pcs in subspaces.items()
    }
    overlaps = Ablations(measured, chosen).rankings.query("measure == 'zero' and subspace != 'none'").overlap_no_patch
    assert (overlaps.min(), overlaps.max()) == pytest.approx((0.73, 0.88), abs=0.1)

    # Only figures that compare a battery with itself are read here, so it needs no no-patch battery beside it.
    rows = Ablations({key("none"): everything}, chosen, {"cliff": everything.seeds}).rankings.query("episodes == 'all'")
    assert rows.overlap_chosen_episodes.iloc[0] == pytest.approx(0.33, abs=0.02)
    assert rows.split_half_alternate.tolist() == pytest.approx([0.12, 0.49], abs=0.02)
    assert rows.chance.iloc[0] == pytest.approx(0.068, abs=1e-3)

    # The published rule's episodes are not all among those with a gap.
    both = Costs.of(pd.concat([k5, table[~table.seed.isin(FIRST_8)]]))
    published = Ablations({key("none"): both}, FIRST_8, {"cliff": everything.seeds}).rankings
    published = published[published.direction == "P_to_C"].set_index("episodes")
    assert published.largest_episode_share["chosen"] == pytest.approx(0.48, abs=0.02)
    assert published.n["all"] == 54 and published.overlap_chosen_episodes["all"] == pytest.approx(0.016, abs=0.02)
