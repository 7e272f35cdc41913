"""A built pair whose difference lives in two known neurons."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from support import DECOYS, PLANTED, planted_policy, random_policy

from mesa_ray import api
from mesa_ray.experiments.k_sweep import patch_each_rank
from mesa_ray.experiments.neuron_ablation.jobs import AblationKey
from mesa_ray.experiments.neuron_ablation.rankings import Ablations
from mesa_ray.experiments.set_ablation import set_summary
from mesa_ray.interpret import playing
from mesa_ray.interpret.pair import Direction, choose_episodes
from mesa_ray.interpret.tables import ablation_tables, patch_each_layer, patch_table, set_ablation
from mesa_ray.stats.costs import Costs, ranking
from mesa_ray.worlds.seeds import SLATE


@pytest.fixture(scope="module")
def pair():
    return api.Pair(planted_policy(False), planted_policy(True))


@pytest.fixture(scope="module")
def basis(pair):
    return api.Basis.of(pair)


def test_the_basis_finds_the_planted_subspace(basis):
    assert np.square(basis.Q[PLANTED, :2]).sum() == pytest.approx(2, abs=0.01)
    assert basis.variance_share[:2].sum() > 0.99


@pytest.mark.parametrize("direction", ["P_to_C", "C_to_P"])
def test_that_subspace_patches_and_others_do_not(pair, basis, direction):
    medians = (
        patch_each_rank(pair, Direction(direction), pair.episodes(None), basis)
        .groupby(["subspace", "k"])
        .patch_success.median()
    )
    assert medians["first_k", 2] == pytest.approx(1, abs=0.1)
    assert abs(medians["random", 5]) < 0.1 and abs(medians["single_pc"][[3, 4, 5]]).max() < 0.02


def test_ablation_finds_the_planted_neurons_and_the_no_patch_control_does_not(pair, basis):
    measured = {
        AblationKey("cliff", "cliff", name): Costs.of(api.ablate(pair, subspace))
        for name, subspace in (("k5", basis), ("none", basis.pcs()))
    }
    ablations = Ablations(measured, pair.episodes(8))
    top = ablations.excess_costs().query("direction == 'P_to_C' and rank <= 2")
    assert sorted(top.neuron_idx) == PLANTED
    patched, unpatched = (costs.means()["P_to_C"] for costs in measured.values())
    assert sorted(ranking(patched)[:2]) == PLANTED
    assert abs(unpatched[PLANTED]).max() < 0.01 < 0.3 < patched[PLANTED].min()


@pytest.mark.parametrize("fill", ["mean", "resample"])
def test_fills_within_range_see_through_the_constant_decoys(pair, basis, fill):
    zero, filled = (abs(Costs.of(api.ablate(pair, basis, fill=name)).means()["P_to_C"]) for name in ("zero", fill))
    assert sorted(ranking(filled)[:2]) == PLANTED
    assert 10 * filled[DECOYS].max() < zero[DECOYS].min()


def test_the_planted_set_beats_random_sets(pair, basis):
    episodes = api.ablate_sets(pair, basis, {"planted": PLANTED, "idle": [40, 41]}, "P_to_C")
    p_values = set_summary(episodes.assign(pair="cliff", held_out=True)).set_index("set_from").p_value
    assert p_values.planted < 0.05 < p_values.idle


def test_patching_a_policy_with_itself_changes_nothing_and_gives_no_p_value(basis):
    policy = planted_policy(True)
    itself = api.Pair(policy, policy)
    for table in (patch_table(itself, "P_to_C", SLATE, basis), patch_each_layer(itself, "C_to_P", SLATE)):
        np.testing.assert_allclose(table.patched_old_basin_pref, table.collapsed_old_basin_pref, atol=1e-4)
        assert table.patch_success.isna().all()
    sets = set_ablation(itself, "P_to_C", SLATE[:4], basis, {"planted": PLANTED})
    assert set_summary(sets.assign(pair="cliff", held_out=True))[["p_value", "p_value_median"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("roles", "message"),
    [((False, False), "too little contrast.* differs by 0.00"), ((True, False), "the roles look swapped")],
)
@pytest.mark.parametrize("seeds", [None, SLATE[:8]])
def test_every_analysis_refuses_a_policy_paired_with_itself_and_a_swapped_pair(basis, roles, message, seeds):
    wrong = api.Pair(*map(planted_policy, roles))
    for analyse in (
        lambda: api.patch(wrong, basis, seeds),
        lambda: api.patch_layers(wrong, seeds),
        lambda: api.ablate(wrong, basis, seeds),
        lambda: api.ablate_sets(wrong, basis, {"planted": PLANTED}, "P_to_C", seeds),
        lambda: wrong.episodes(8, min_gap=0),
    ):
        with pytest.raises(api.UserError, match=message):
            analyse()


def test_a_pair_with_too_few_gaps_is_refused_with_its_gaps(pair):
    with pytest.raises(api.UserError, match=rf"0 of the 64 .*largest gaps: {pair.gaps.max():.2f}"):
        pair.episodes(8, min_gap=20)
    with pytest.raises(api.UserError, match=r"end alike on the episodes \[10000\]"):
        choose_episodes({"pair": np.arange(64.0)}, 1, 0)


def test_pairs_and_bases_from_other_weights_or_shapes_are_refused(basis):
    with pytest.raises(api.UserError, match="did not start from the same weights"):
        api.Pair(random_policy(seed=1), random_policy(seed=2))
    with pytest.raises(api.UserError, match="same shape"):
        api.Pair(random_policy((64, 64)), random_policy((64, 32)))
    stranger = api.Pair(random_policy(seed=1), random_policy(seed=1))
    with pytest.raises(api.UserError, match="the pair behind the basis did not start"):
        api.patch(stranger, api.Basis.from_bytes(basis.to_bytes(), "b.npz"), SLATE)


def test_a_basis_file_needs_only_q_and_runs_no_code(pair, basis):
    def read(**arrays):
        np.savez(buffer := io.BytesIO(), **arrays)
        return api.Basis.from_bytes(buffer.getvalue(), "b.npz").fitted_to(pair, source="b.npz")

    pd.testing.assert_frame_equal(api.patch(pair, read(Q=basis.Q.astype(float))), api.patch(pair, basis))
    for arrays in ({"other": basis.Q}, {"Q": np.array([print], object)}, {"Q": basis.Q.T}, {"Q": 2 * basis.Q}):
        with pytest.raises(api.UserError, match=r"b\.npz"):
            read(**arrays)


def test_a_result_does_not_depend_on_its_chunk(pair, basis, monkeypatch):
    seeds, subspaces = pair.episodes(4), [basis.pcs(1), basis.pcs(2)]
    alone = ablation_tables(pair, "P_to_C", seeds[:2], subspaces[1:])[0]
    monkeypatch.setitem(playing._BATCH_VALUES, "cpu", 64 * 100)
    pd.testing.assert_frame_equal(
        ablation_tables(pair, "P_to_C", seeds, subspaces)[1].head(len(alone)), alone, atol=1e-4, rtol=0
    )


def test_the_donors_last_value_is_held_and_each_policy_keeps_its_statistics(pair, basis):
    episode = int(pair.slate.steps[0].argmin())
    steps, held = int(pair.slate.steps[0, episode]), pair.activations(0, 1, [SLATE[episode]])[:, 0]
    assert steps < 200 and (held[steps:] == held[steps - 1]).all()
    first, *rest = pair.collapsed.layers
    rescaled = replace(
        pair.collapsed, layers=(first._replace(weight=2 * first.weight), *rest), obs_std=torch.full((6,), 2.0)
    )
    pd.testing.assert_frame_equal(api.patch(api.Pair(pair.protected, rescaled), basis), api.patch(pair, basis))
