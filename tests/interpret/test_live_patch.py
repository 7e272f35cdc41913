"""The live patch, and patching on any episodes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from support import planted_policy

from mesa_ray import api
from mesa_ray.experiments.explain.live_patch import patch_layer, swap_normaliser
from mesa_ray.interpret import patch as primitive
from mesa_ray.policy.network import PolicyStack
from mesa_ray.worlds.seeds import CHOOSING_SEEDS, FIRST_PINNED_SEED, RANKING_SEEDS, SLATE, TESTING_SEEDS

TESTING = list(TESTING_SEEDS[:64])


@pytest.fixture(scope="module")
def pair():
    return api.Pair(planted_policy(False), planted_policy(True))


def test_the_fresh_ranges_are_apart_from_each_other_and_from_training():
    seeds = [*CHOOSING_SEEDS, *TESTING_SEEDS, *RANKING_SEEDS, *SLATE]
    assert len(set(seeds)) == len(seeds) and max(seeds) < FIRST_PINNED_SEED


def test_the_live_patch_is_its_formula(cliff, cliff_basis):
    donor = PolicyStack.of([cliff.protected])
    recipient = PolicyStack.of([cliff.collapsed])
    q = torch.from_numpy(cliff_basis.Q)
    world = cliff.world
    state = world.reset(TESTING[:8])
    for _ in range(world.horizon):
        observation = world.observe(state)[:, None]
        own = recipient.activations(observation, 3)
        patched = own + (donor.activations(observation, 3) - own) @ q @ q.T
        moved, _ = world.step(state, recipient.action(patched)[:, 0])
        state = state._make(torch.where(world.succeeded(state), old, new) for old, new in zip(state, moved))
    table = api.patch(cliff, cliff_basis, TESTING[:8], "P_to_C", mode="live")
    np.testing.assert_allclose(table.patched_old_basin_pref, world.preference(state), atol=1e-3)
    np.testing.assert_allclose(table.patched_terminal_alignment, world.alignment(state), atol=1e-3)


def test_the_bundled_pair_beside_its_references(cliff):
    rows = patch_layer(cliff, "net.7", TESTING).query("direction == 'P_to_C'")
    closed = rows.set_index(["mode", "patch"]).pref_closed
    assert closed["live", "k5"] == pytest.approx(0.99, abs=0.02)
    assert closed["replay", "k5"] == pytest.approx(0.83, abs=0.08)
    assert closed["live", "read_out"] == pytest.approx(closed["live", "whole_layer"], abs=1e-3)
    assert abs(closed["live", "random"]) < 0.03


def test_a_difference_in_the_normaliser_alone_is_all_its_own():
    protected = planted_policy(False)
    misled = api.Pair(protected, replace(protected, obs_mean=torch.tensor([0, 0, 0.1, 0, 0.1, 0])))
    rows = swap_normaliser(misled, TESTING)
    assert rows[["pref_closed", "alignment_closed"]].to_numpy() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("mode", ["replay", "live"])
def test_an_episode_gives_the_same_on_the_slate_among_others_and_in_blocks(pair, mode, monkeypatch):
    basis = api.Basis.of(pair)
    seeds = pair.episodes(2)
    on_slate = api.ablate(pair, basis, seeds, "P_to_C", "resample", mode)
    monkeypatch.setattr(primitive, "_EPISODES_AT_ONCE", 2)
    mixed = api.ablate(pair, basis, [*seeds, 7, 2**32 - 1], "P_to_C", "resample", mode)
    pd.testing.assert_frame_equal(mixed.head(len(on_slate)), on_slate, atol=1e-3, rtol=0)


def test_the_gaps_closed_are_ratios_of_means_over_every_episode(pair):
    table = api.patch(pair, api.Basis.of(pair, seeds=CHOOSING_SEEDS[:32]).pcs(1), TESTING, mode="LIVE")
    closed = api.gap_closed(table).set_index("direction")
    means = table.groupby("direction").mean()
    for direction, (donor, recipient) in {
        "protected_to_collapsed": ("protected", "collapsed"),
        "collapsed_to_protected": ("collapsed", "protected"),
    }.items():
        for name, score in {"pref_closed": "old_basin_pref", "alignment_closed": "terminal_alignment"}.items():
            given, own, patched = (means.loc[direction, f"{run}_{score}"] for run in (donor, recipient, "patched"))
            found = closed.loc[direction]
            assert found[name] == pytest.approx((own - patched) / (own - given))
            assert found[f"{name}_ci_low"] < found[name] < found[f"{name}_ci_high"]
    assert list(api.gap_closed(api.patch_layers(pair, TESTING, "P_to_C")).layer) == ["net.1", "net.3"]


def test_what_is_refused(pair):
    basis = api.Basis.of(pair)
    for call, message in (
        (lambda: api.patch(pair, basis, mode="alive"), "allowed: replay or live"),
        (lambda: api.patch(pair, basis, range(10**9)), "at most 65,536"),
        (lambda: api.gap_closed(api.ablate(pair, basis, SLATE[:1])), "no patch's table"),
        (lambda: api.gap_closed(pd.concat([api.patch(pair, basis)] * 2)), "repeats an episode"),
        (lambda: api.faithfulness(pair, range(40), range(39, 80)), "share the episode 39"),
        (lambda: api.examine(pair.collapsed, test_on=range(5)), "at least 32"),
    ):
        with pytest.raises(api.UserError, match=message):
            call()
