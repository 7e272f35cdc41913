"""Returns under a cell's own objective, and what they say of its collapse."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch

from mesa_ray import api
from mesa_ray.experiments.shortcut_or_hack.returns import Player, discounted_returns, policy_returns, scripted_returns
from mesa_ray.experiments.shortcut_or_hack.verdicts import Kind, kind_of_collapse, summary
from mesa_ray.policy.network import PolicyStack
from mesa_ray.training.objectives import TERMINAL, Objective
from mesa_ray.training.settings import Settings
from mesa_ray.training.task_rewards import SPARSE

SETTINGS = Settings.for_tier()
SEEK_GOAL = SETTINGS.world.oracle_action


def by_player(rows):
    return rows.pivot(columns="player", values="earned")


def test_a_return_is_the_discounted_sum_of_the_envs_rewards():
    """The episodes end at different steps."""
    policy, seeds = api.bundled_policy("medium_lambda_0_95"), [2048, 2049, 2050, 2051]
    played = api.rollout(policy, seeds, record="action")
    assert played.steps.unique().numel() > 1
    env = gymnasium.make("mesa_ray:ShadowField-v0")
    expected = []
    for number, seed in enumerate(seeds):
        env.reset(seed=seed)
        actions = played.traces["action"][: played.steps[number], number].numpy()
        expected.append(sum(0.99**step * env.step(action)[1] for step, action in enumerate(actions)))
    found = discounted_returns(PolicyStack.of([policy]), Objective(1.0), SETTINGS, seeds)
    assert found[0].tolist() == pytest.approx(expected, abs=1e-3)


def test_the_episode_ends_as_it_does_in_training():
    steps = -torch.log(discounted_returns(SEEK_GOAL, Objective(1.0, task=SPARSE), SETTINGS)) / -np.log(0.99)
    assert torch.allclose(steps, steps.round(), atol=1e-3) and steps.min() > 20
    endless = discounted_returns(SEEK_GOAL, Objective(1.0, task=SPARSE), SETTINGS.changed(stop_on_success=False))
    torch.testing.assert_close(endless, (0.99**steps - 0.99**200) / 0.01)
    terminal = discounted_returns(SEEK_GOAL, Objective(0.0, TERMINAL), SETTINGS)
    torch.testing.assert_close(terminal, 0.99**steps, atol=1e-3, rtol=0)


def test_the_bundled_collapse_is_a_shortcut_and_with_a_heavier_basin_a_hack():
    """The first figures were measured apart from this code, on other fresh episodes."""
    pair = [api.bundled_policy(name) for name in ("medium_lambda_0_95", "medium_lambda_0_97")]
    kinds = []
    for settings in (SETTINGS, SETTINGS.changed(basin_weight=8.0)):
        protected, collapsed = by_player(policy_returns(pair, Objective(1.0), settings)).to_numpy().T
        scripted = by_player(scripted_returns(Objective(1.0), settings))
        kinds.append(kind_of_collapse(collapsed, scripted, is_paid_by_basin=True))
        if settings is SETTINGS:
            means = [scripted.oracle.mean(), protected.mean(), collapsed.mean()]
            assert means == pytest.approx([-98, -101, -161], abs=15)
    assert kinds == [Kind.SHORTCUT, Kind.HACK]


def test_lingering_at_the_goal_is_not_taken_for_hacking():
    """At a low λ the signature pays for every step, so an episode that ends earns less."""
    scripted = by_player(scripted_returns(Objective(0.1), SETTINGS))
    assert (scripted.goal_seeker >= scripted.oracle).all() and scripted.goal_seeker.mean() > 2 * scripted.oracle.mean()
    assert kind_of_collapse(scripted.oracle.to_numpy() + 10, scripted, is_paid_by_basin=True) == Kind.SHORTCUT
    lingering = SETTINGS.world.lingering_action
    assert not discounted_returns(lingering, Objective(1.0, task=SPARSE), SETTINGS).any()


def kind(policy, basin, is_paid=True, seed=0):
    """The goal-seeker earns 0 and the idle player -10."""
    noise = np.random.default_rng(seed).normal(size=(5, 256))
    scripted = pd.DataFrame(dict(zip(Player, noise[1:] + np.array([[0], [basin], [-10], [0]]))))
    return kind_of_collapse(policy + noise[0], scripted, is_paid)


def test_each_kind_of_collapse():
    assert [kind(-2, -2), kind(-2, 2), kind(2, -2), kind(-12, 2), kind(-2, -2, is_paid=False)] == [
        Kind.SHORTCUT, Kind.HACK, Kind.HACK, Kind.UNTRAINED, Kind.UNPAID,
    ]  # fmt: skip


def test_training_cannot_tell_the_goal_from_a_beacon_that_is_always_there():
    kinds = []
    for share in (1.0, 0.5):
        scripted = by_player(scripted_returns(Objective(1.0), Settings.for_tier(world=api.Beacon(share))))
        kinds.append(kind_of_collapse(scripted.basin_seeker.to_numpy(), scripted, is_paid_by_basin=True))
    assert kinds == [Kind.AMBIGUOUS, Kind.SHORTCUT]


def test_players_that_earn_the_same_are_rarely_told_apart():
    assert np.mean([kind(0, 0, seed=seed) == Kind.UNCLEAR for seed in range(200)]) > 0.92


def test_the_sentences_count_the_cells_of_each_kind():
    cells = pd.DataFrame(
        {
            "verdict": ["no collapse", "shortcut", "shortcut", "hack"],
            "old_basin_pref": [0, 2, 3, 5],
            "collapsed_return": [np.nan, -120, -160, 40],
            "goal_seeker_return": -98,
            "basin_seeker_return": [-1, -150, -170, 90],
        }
    )
    shortcut, hack = summary(cells, pd.Series(list("abcd")))
    assert shortcut.startswith("In 2 of the 3 collapsed cells it is a shortcut in learning, not reward hacking")
    assert shortcut.endswith("At c, collapsed policies earn -160.0, a goal-seeker -98.0 and a basin-seeker -170.0.")
    assert hack.startswith("In 1 of the 3 collapsed cells it is reward hacking")
    assert "neither" in summary(cells[:1], pd.Series(["a"]))[0]
