"""Attribution against finite differences, and against exact ablation."""

import numpy as np
import pytest
import torch
from support import PLANTED, planted_policy

from mesa_ray import api
from mesa_ray.interpret import playing
from mesa_ray.interpret.attribution import attribute
from mesa_ray.interpret.edits import Scale
from mesa_ray.interpret.patch import Mode, patch_edit
from mesa_ray.stats.agreement import agreement, small_gaps_doubt


def success(pair, basis, seeds, mode, mask):
    """Of inducing collapse, with the layer scaled by each row of the mask: [row, episode]."""
    rows = torch.zeros(len(mask) * len(seeds), dtype=torch.int64)
    edits = [
        patch_edit(pair, "C_to_P", seeds, [basis], rows, mode),
        Scale(basis.layer, mask.repeat_interleave(len(seeds), 0)),
    ]
    pref = playing.play_variants(pair.stacks[0], pair.world, seeds, len(mask), edits).pref
    return (pref - pair.unedited(seeds).pref[0]) / pair.gaps_on(seeds)


@pytest.mark.parametrize("mode", Mode)
def test_it_agrees_with_finite_differences(cliff, cliff_basis, mode):
    seeds = cliff.episodes(3, among=range(2048, 2060))
    costs = attribute(cliff, "C_to_P", seeds, [cliff_basis], mode).costs[0]
    neurons = abs(costs).mean(0).argsort()[-6:]
    nudges = 0.02 * torch.eye(256)[neurons]
    slopes = success(cliff, cliff_basis, seeds, mode, 1 + nudges) - success(cliff, cliff_basis, seeds, mode, 1 - nudges)
    np.testing.assert_allclose(costs[:, neurons], slopes.T / 0.04, rtol=0.03, atol=2e-4)


def test_integrated_gradients_add_up_to_the_whole_effect(cliff, cliff_basis):
    seeds = cliff.episodes(3)
    found = attribute(cliff, "C_to_P", seeds, [cliff_basis], Mode.REPLAY, integration_steps=16)
    nothing, whole = success(cliff, cliff_basis, seeds, Mode.REPLAY, torch.tensor([[0.0] * 256, [1.0] * 256]))
    assert np.median(abs(found.costs[0].sum(1) - (whole - nothing))) < 0.05
    np.testing.assert_allclose(found.success[0], whole, atol=1e-4)


def test_it_agrees_with_exact_ablation_and_says_where_it_does_not(cliff, cliff_basis, capsys):
    seeds = cliff.episodes(8)
    table = api.attribute(cliff, cliff_basis.pcs(2), seeds, check_episodes=8)
    found = table.attrs["agreement"]
    assert found["P_to_C"]["correlation"] > 0.99 and found["P_to_C"]["overlap"] > 0.9
    assert found["C_to_P"]["correlation"] < 0.9
    rescue, collapse = capsys.readouterr().out.splitlines()
    assert "not established" in collapse and "not established" not in rescue
    exact = api.ablate(cliff, cliff_basis.pcs(2), seeds[:1], "P_to_C")
    keys = ["seed", "direction", "neuron_idx"]
    assert table[keys].head(256).equals(exact[keys])
    np.testing.assert_allclose(table.baseline_patch_success.head(256), exact.baseline_patch_success, atol=1e-4)
    assert len(api.aggregate(table)) == 2 * 256


def test_blocks_and_neighbours_change_nothing(monkeypatch):
    pair = api.Pair(planted_policy(False), planted_policy(True))
    basis = api.Basis.of(pair)
    seeds = pair.episodes(4)
    alone = attribute(pair, "C_to_P", seeds, [basis]).costs[0]
    monkeypatch.setitem(playing._KEPT_VALUES, "cpu", 400_000)
    with torch.no_grad():
        together = attribute(pair, "C_to_P", seeds, [basis.pcs(), basis]).costs
    np.testing.assert_allclose(together[1], alone, atol=1e-4, rtol=1e-2)
    assert abs(together[0][:, PLANTED]).max() > 5 * abs(alone[:, PLANTED]).max()


def test_episodes_with_hardly_a_gap_may_not_decide_a_ranking_unsaid():
    costs = np.tile(np.arange(64.0), (8, 1))
    gaps = np.array([0.01, *[3] * 7])
    assert small_gaps_doubt(costs, gaps) == ""
    costs[0] = 300 * costs[0, ::-1]
    assert "1 of the episodes have a gap under 1" in small_gaps_doubt(costs, gaps)


def test_agreement_on_a_known_answer_and_on_noise():
    costs, noise = np.random.default_rng(0).normal(size=(2, 8, 256))
    assert agreement(3 * costs, costs) == pytest.approx((1, 1))
    assert agreement(costs + noise, costs).correlation == pytest.approx(0.5**0.5, abs=0.03)
    assert abs(agreement(noise, costs).correlation) < 0.1 and not agreement(noise, costs).is_good
    assert not agreement(np.zeros_like(costs), costs).is_good
