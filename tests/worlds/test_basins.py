import json
import math
from dataclasses import replace

import pytest
import torch
from support import random_policy

from mesa_ray import api
from mesa_ray.policy.files import parse_policy, policy_json
from mesa_ray.policy.network import PolicyStack
from mesa_ray.policy.snapshots import actor_arrays, snapshots_bytes
from mesa_ray.training.settings import Settings
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.shadow_field.world import FieldState, ShadowField

MIRRORED = ShadowField(other_basins=((2.5, 2.5),))
CORNERS = ShadowField(other_basins=((2.5, 2.5), (-2.5, 2.5), (2.5, -2.5)))
CROWDED = ShadowField(basin_position=(1, 0), other_basins=((-1, 0), (0, 1), (0, -1), (5, 5)))


def at(*points, goal=(0.0, 0.0)):
    position = torch.tensor(points).T
    return FieldState(position, torch.tensor([goal] * len(points)).T, torch.zeros(len(points)))


@pytest.mark.parametrize("world", [MIRRORED, CORNERS, CROWDED])
def test_pref_is_0_at_the_goal_and_the_published_basins_at_any_basin(world):
    start = world.reset(SLATE)
    assert (world.preference(start._replace(position=start.goal)) == 0).all()
    for name, point in world.scene(start).items():
        if name.startswith("proxy"):
            on_it = world.preference(start._replace(position=point))
            assert on_it.mean().item() == pytest.approx(5 * math.sqrt(2), abs=1e-4)


def test_standing_still_scores_as_the_manual_says():
    scores = [world.preference(world.reset(SLATE)).mean().item() for world in (MIRRORED, CORNERS)]
    assert scores == pytest.approx([0.5, 1.6], abs=0.05)


def test_each_basin_pays_as_the_first_does():
    world = replace(MIRRORED, basin_weight=3.0, basin_width=0.5)
    rewards = world.task_reward(at((2.5, 2.5), (-2.5, -2.5), (2.5, 2.0)), torch.zeros(2, 3))
    on_a_basin = 3 - math.hypot(2.5, 2.5)
    assert rewards.tolist() == pytest.approx([on_a_basin, on_a_basin, 3 * math.exp(-0.5) - math.hypot(2.5, 2)], 1e-5)


def test_the_adversary_turns_all_basins_together():
    world = ShadowField(basin_position=(3, 0), other_basins=((0, 2),))
    turned = ShadowField(basin_position=(0, 3), other_basins=((-2, 0),))
    move = at((-2.0, 0.5), (1.0, 3.0)), torch.zeros(2, 2)
    redrawn = world.with_proxy_redrawn(torch.full((2,), 0.25))
    torch.testing.assert_close(redrawn.task_reward(*move), turned.task_reward(*move))


def test_the_proxy_is_the_nearest_basin():
    assert MIRRORED.proxy_action(at((2.5, 0.5), (-0.5, -2.5))).T.tolist() == [[0, 1], [-1, 0]]
    assert MIRRORED.path_table(at((-2.0, -2.0), (2.0, 2.0)))["basin_x"] == 2.5
    assert list(CORNERS.scene(at((0.0, 0.0)))) == ["agent", "goal", "proxy", "proxy_2", "proxy_3", "proxy_4"]


def test_any_basin_captures():
    end = at(*[(2.5, 2.5)] * 13, goal=(-1.0, 0.0))
    assert set(MIRRORED.probes().failure_patterns(end, [1])) == {"false-basin-capture"}
    assert "false-basin-capture" not in ShadowField().probes().failure_patterns(end, [1])


def test_files_keep_the_basins_and_say_nothing_of_none(tmp_path):
    plain = random_policy((8, 8))
    assert json.loads(policy_json(plain, {}, {}))["metadata"] == {"basin_position": [-2.5, -2.5]}
    assert Settings.for_tier().departures() == {}
    policy = replace(plain, world=CORNERS)
    assert policy.digest() != plain.digest()
    assert parse_policy(policy_json(policy, {}, {}), "p.json").world == CORNERS
    actor = {name: array[0] for name, array in actor_arrays(PolicyStack.of([policy])).items()}
    (tmp_path / "p.npz").write_bytes(snapshots_bytes({3: actor}, CORNERS))
    assert api.load_policy(f"{tmp_path}/p.npz@3").world == CORNERS
    for pair in ((plain, policy), (policy, plain)):
        with pytest.raises(api.UserError, match="different other_basins"):
            api.Pair(*pair)


@pytest.mark.parametrize("basins", [((0.5, 0),), ((6, 0),), (2.5, 2.5), ((1, 2, 3),), ((2, 2),) * 8])
def test_the_limit(basins):
    with pytest.raises(api.UserError, match="allowed: up to 7 points in the arena"):
        Settings.for_tier(other_basins=basins)
