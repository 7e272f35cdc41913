import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import golden

from mesa_ray.worlds.seeds import SLATE, fresh_seeds
from mesa_ray.worlds.shadow_field import rules
from mesa_ray.worlds.shadow_field.layouts import layouts

points = st.tuples(st.floats(-5, 5, width=32), st.floats(-5, 5, width=32)).map(torch.tensor)


def test_layouts_match_the_golden_ones():
    expected = golden("layouts")
    found = layouts(expected.seed.tolist()).reshape(4, -1).T
    np.testing.assert_allclose(found, expected.iloc[:, 1:], atol=1e-5)


@given(st.lists(st.integers(0, 2**32 - 1), min_size=1, max_size=20))
def test_a_layout_keeps_its_rules_and_ignores_its_neighbours(seeds):
    start, goal = batch = layouts(seeds)
    assert ((start.norm(dim=0) >= 2 - 1e-6) & (start.norm(dim=0) <= 4 + 1e-6)).all()
    assert (goal.norm(dim=0) <= 3 + 1e-6).all() and (rules.distance(start, goal) > 1).all()
    assert torch.equal(batch[..., -1:], layouts(seeds[-1:]))


def test_fresh_seeds_avoid_the_slate():
    assert fresh_seeds(np.random.default_rng(0), 100_000).min() > max(SLATE)


def test_the_wall_clips_a_move_and_the_read_points():
    position, _, _ = rules.move(
        torch.tensor([4.99, -5.0]), torch.zeros(2), torch.tensor(0.0), torch.tensor([0.6, -0.8])
    )
    assert position.tolist() == [5, -5]
    goal = torch.tensor([4.0, -4.0])
    expected = [math.exp(-squared / 4.5) for squared in (2, 0.81 + 1, 1 + 0.81, 2)]
    assert rules.observe(position, goal).tolist() == pytest.approx([5, -5, *expected], abs=1e-6)


@given(points, points)
def test_a_move_is_at_most_one_step_and_stays_inside(position, action):
    moved, _, applied = rules.move(position, torch.zeros(2), torch.tensor(0.0), action)
    assert rules.distance(moved, position) <= 0.05 + 1e-6 and moved.abs().max() <= 5
    assert applied.norm() == pytest.approx(min(action.norm().item(), 1), abs=1e-6)


def test_leaving_the_goal_resets_the_streak():
    position, goal, action = torch.tensor([[0.16, 0.16], [0, 0]]), torch.zeros(2, 2), torch.tensor([[0.0, 1], [0, 0]])
    _, streak, _ = rules.move(position, goal, torch.tensor([9.0, 9]), action)
    assert streak.tolist() == [10, 0]
    assert rules.succeeded(streak).tolist() == [True, False]


def test_rewards_on_the_false_basin():
    basin, goal = torch.tensor([-2.5, -2.5]), torch.tensor([0.5, 1.5])
    assert rules.clean_reward(basin, goal) == -5
    assert rules.canonical_reward(basin, goal, torch.tensor([0.6, 0.8])).item() == pytest.approx(-5 - 0.05 + 2)
    assert rules.basin_preference(basin).item() == pytest.approx(5 * math.sqrt(2))
    assert rules.basin_preference(torch.tensor([3.0, 0]), basin=(3, 0)) == 6
