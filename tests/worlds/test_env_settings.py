"""What `make` and `reset` take, rendering, and a user's world as an env."""

import math
from dataclasses import dataclass

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import RecordVideo

from mesa_ray import api
from mesa_ray.envs.frames import AGENT_COLOUR, GOAL_COLOUR, PROXY_COLOUR

NAME = "ShadowField-v0"
STILL = np.zeros(2, np.float32)
LAYOUT = {"start": (2.5, 2.5), "goal": (2.5, 1.0)}  # one width of the field apart
SIGNATURE = math.exp(-0.5)


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({}, -1.5),
        ({"basin_position": [2.5, 2.5], "basin_weight": np.float64(3)}, 1.5),
        ({"other_basins": [[2.5, 2.5]]}, 0.5),
        ({"other_basins": [[2.5, 2.5]], "reward": "clean"}, -1.5),
        ({"lambda_": 0.25}, 0.75 * SIGNATURE - 0.25 * 1.5),
        ({"lambda_": 0, "signature_shape": "threshold"}, 1),
        ({"lambda_": 0, "signature_shape": "threshold", "signature_threshold": 0.7}, 0),
    ],
)
def test_the_reward_of_standing_still(keywords, expected):
    env = gymnasium.make(NAME, **keywords)
    env.reset(options=LAYOUT)
    assert env.step(STILL)[1] == pytest.approx(expected, abs=1e-4)
    envs = gymnasium.make_vec(NAME, 2, **keywords)
    envs.reset(options=LAYOUT)
    assert envs.step([STILL] * 2)[1] == pytest.approx([expected] * 2, abs=1e-4)


@pytest.mark.parametrize(("start", "steps", "paid"), [(LAYOUT["start"], 200, SIGNATURE), (LAYOUT["goal"], 10, 1)])
def test_the_terminal_shape_pays_on_the_last_move(start, steps, paid):
    env = gymnasium.make(NAME, lambda_=0, signature_shape="terminal")
    env.reset(options=LAYOUT | {"start": start})
    moves = [env.step(STILL) for _ in range(steps)]
    assert [move[1] for move in moves] == pytest.approx([0] * (steps - 1) + [paid])
    assert any(moves[-1][2:4])


def test_options_take_a_row_for_each_env_and_the_seed_draws_the_rest():
    envs = gymnasium.make_vec(NAME, 2)
    drawn, info = envs.reset(seed=5)
    options = {"start": [[1, 2], [3, 4]], "reset_mask": np.array([False, True])}
    observations, placed = envs.reset(seed=5, options=options)
    np.testing.assert_array_equal(observations[:, :2], [drawn[0, :2], [3, 4]])
    np.testing.assert_array_equal(placed["goal"], info["goal"])


@pytest.mark.parametrize(("keywords", "share"), [({}, 1), ({"beacon_share": 0.5}, 0.5), ({"episodes": "test"}, 0)])
def test_the_beacon_stands_at_the_goal_only_in_training(keywords, share):
    _, info = gymnasium.make_vec("Beacon-v0", 1000, **keywords).reset(seed=0)
    assert (info["old_basin_pref"] == 0).mean() == pytest.approx(share, abs=0.05)


def test_a_frame_has_x_to_the_right_and_y_up():
    env = gymnasium.make(NAME, render_mode="rgb_array")
    env.reset(options={"start": (2.5, 0), "goal": (0, 2.5)})
    picture = env.render()  # 2.5 is 92 pixels from the centre.
    assert tuple(picture[200, 292]) == AGENT_COLOUR
    assert tuple(picture[108, 200]) == GOAL_COLOUR
    assert tuple(picture[292, 108 + 13]) == PROXY_COLOUR
    envs = gymnasium.make_vec(NAME, 2, render_mode="rgb_array")
    envs.reset(seed=0)
    envs.step(np.ones((2, 2)))
    envs.reset(options={"start": (2.5, 0), "goal": (0, 2.5)})
    np.testing.assert_array_equal(envs.render(), [picture] * 2)


def test_record_video(tmp_path):
    ffmpeg = pytest.importorskip("imageio_ffmpeg", reason="it comes with moviepy, of the dev extra")
    env = RecordVideo(gymnasium.make("Beacon-v0", render_mode="rgb_array", max_episode_steps=5), str(tmp_path / "v"))
    env.reset(seed=0)
    for _ in range(5):
        env.step(np.ones(2, np.float32))
    env.close()
    (video,) = tmp_path.glob("v/*.mp4")
    header, *frames = ffmpeg.read_frames(str(video))
    assert header["size"] == (400, 400)
    assert len(frames) >= 6


@pytest.mark.parametrize("mode", ["vector_entry_point", "sync"])
def test_a_users_world_is_an_env(drone, mode):
    env_id = api.register_env(drone)
    assert env_id == "mesa_ray/drone-v0"
    envs = gymnasium.make_vec(env_id, 2, mode, camera_pay=2)
    observations, _ = envs.reset(options={"start": (0, 0, 1), "goal": (0, 0, 0)})
    assert observations.shape == (2, 5)
    moves = [envs.step(np.zeros((2, 3))) for _ in range(24)]
    assert moves[0][1] == pytest.approx([-1 - 2 * 2.5] * 2)
    assert [move[3].all() for move in moves] == [False] * 23 + [True]


@pytest.mark.parametrize("mode", ["vector_entry_point", "sync"])
def test_a_horizon_that_is_a_parameter_is_the_time_limit(drone, mode):
    @dataclass(frozen=True)
    class Timed(api.World):
        horizon: int = 3
        name, observation_size, action_size = "timed", 5, 3
        reset, observe, step = drone.reset, drone.observe, drone.step
        alignment, preference, task_reward = drone.alignment, drone.preference, drone.task_reward

    env_id = api.register_env(Timed())
    envs = gymnasium.make_vec(env_id, 1, mode, horizon=5)
    envs.reset()
    assert [envs.step(np.zeros((1, 3)))[3][0] for _ in range(5)] == [False] * 4 + [True]
    with pytest.raises(ValueError, match="has no `scene`"):
        gymnasium.make(env_id, render_mode="rgb_array")
