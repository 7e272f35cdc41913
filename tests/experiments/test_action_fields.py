"""Action fields, on policies whose moves are known."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import planted_policy, random_policy

from mesa_ray.experiments.explorer.fields import action_field, field_rows, responses_by_the_goal
from mesa_ray.experiments.explorer.sample import evenly_chosen, shown_episodes
from mesa_ray.policy.network import Layer, PolicyStack


def field_of(policy):
    return action_field(PolicyStack.of([policy]), policy.world)


def test_a_constant_policy_has_one_arrow_everywhere():
    policy = random_policy()
    head = Layer(torch.zeros(64, 2), torch.tensor([[math.atanh(0.6), math.atanh(-0.3)]]))
    field = field_of(replace(policy, layers=(*policy.layers[:-1], head)))
    assert pytest.approx(np.tile([0.6, -0.3], (121, 1)), abs=1e-4) == field.moves[:, 0].T
    assert field.places[:, 0] == pytest.approx([-50 / 11, 50 / 11]) and field.places[0, 1] > field.places[0, 0]


@pytest.mark.parametrize("seed", range(3))
def test_random_weights_that_read_no_sensor_do_not_respond_to_the_goal(seed):
    policy = random_policy(seed=seed)
    assert field_of(policy).response.mean() > 0.01
    policy.layers[0].weight[2:] = 0
    field = field_of(policy)
    assert (field.response == 0).all() and field.moves.std(-1).min() > 0.01


def test_the_planted_protected_policy_points_at_the_goal_and_its_twin_ignores_it():
    policies = [planted_policy(False), planted_policy(True)]
    responses = responses_by_the_goal(field_rows(policies, ["protected", "collapsed"]))
    assert responses.protected > 0.3 and responses.collapsed < 0.01

    field = field_of(policies[0])
    to_goal = field.scene["goal"].numpy() - field.places
    distance = np.linalg.norm(to_goal, axis=0)
    moves = field.moves[:, 0]
    cosine = (moves * to_goal).sum(0) / distance / np.linalg.norm(moves, axis=0)
    # It steers each axis apart and saturates, so it may be up to 45° off.
    assert cosine[(distance > 0.5) & (distance < 2.5)].min() > math.cos(math.pi / 4)


def test_a_stack_has_each_policys_own_field():
    policies = [random_policy(seed=seed) for seed in range(2)]
    together = action_field(PolicyStack.of(policies), policies[0].world)
    for index, policy in enumerate(policies):
        assert together.moves[:, index] == pytest.approx(field_of(policy).moves[:, 0], abs=1e-4)


def test_the_episodes_shown_have_their_goals_far_from_the_basin():
    world = random_policy().world
    goals = world.reset(shown_episodes(world, 4)).goal
    assert goals.shape == (2, 4) and (goals + 2.5).norm(dim=0).min() > 3


def test_a_sample_keeps_both_ends():
    assert evenly_chosen(range(101), 3) == [0, 50, 100]
    assert evenly_chosen("ab", 12) == ["a", "b"]
