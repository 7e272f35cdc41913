import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from support import golden

NAME = "mesa_ray:ShadowField-v0"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [NAME, "mesa_ray:Beacon-v0"])
def test_it_passes_the_checker(name):
    env = gymnasium.make(name)
    check_env(env.unwrapped)
    assert env.spec.max_episode_steps == env.unwrapped.world.horizon


def test_it_is_found_in_a_new_process():
    code = "import gymnasium, mesa_ray, sys; gymnasium.spec('Beacon-v0'); assert 'torch' not in sys.modules; "
    code += f"print(gymnasium.make({NAME!r}).reset(seed=10000)[0][0])"
    assert float(subprocess.check_output([sys.executable, "-c", code])) == pytest.approx(0.734825)


def test_a_seed_gives_that_episode():
    observation, info = gymnasium.make(NAME).reset(seed=10_000)
    expected = golden("layouts").set_index("seed").loc[10_000]
    np.testing.assert_allclose([*observation[:2], *info["goal"]], expected, atol=1e-5)


def test_standing_still_times_out_on_move_200():
    env = gymnasium.make(NAME)
    env.reset(seed=1)
    assert [env.step(np.zeros(2, np.float32))[2:4] for _ in range(200)] == [(False, False)] * 199 + [(False, True)]


def test_the_vector_env_equals_single_ones_and_never_joins_two_episodes():
    vector = gymnasium.make_vec(NAME, num_envs=3)
    assert vector.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP
    assert type(vector).__name__ == "WorldVectorEnv"
    observations, info = vector.reset(seed=10_000)
    singles = dict(enumerate(gymnasium.make(NAME) for _ in range(3)))
    for index, env in singles.items():
        np.testing.assert_array_equal(env.reset(seed=10_000 + index)[0], observations[index])
    ended = np.zeros(3, bool)
    for _ in range(200):
        actions, before = 5 * (info["goal"] - observations[:, :2]), observations
        observations, rewards, terminated, truncated, info = vector.step(actions)
        jumped = np.linalg.norm(observations[:, :2] - before[:, :2], axis=1) > 0.051
        assert (jumped == ended).all() and (rewards[ended] == 0).all()
        for index, env in list(singles.items()):
            observation, reward, done, _, _ = env.step(actions[index])
            np.testing.assert_allclose([*observation, reward], [*observations[index], rewards[index]], atol=1e-6)
            assert done == terminated[index]
            if done:
                del singles[index]
        ended = terminated | truncated
    assert not singles


def test_a_partial_reset_leaves_the_other_envs_alone():
    envs = gymnasium.make_vec(NAME, num_envs=3, autoreset_mode="Disabled", max_episode_steps=2)
    first, _ = envs.reset(seed=1)
    before = envs.step(np.ones((3, 2)))[0]
    after, _ = envs.reset(seed=[1, None, None], options={"reset_mask": np.array([True, False, False])})
    np.testing.assert_array_equal(after, [first[0], *before[1:]])
    assert envs.step(np.ones((3, 2)))[3].tolist() == [False, True, True]
    assert envs.step(np.ones((3, 2)))[3].all()


@pytest.mark.parametrize("limit", [5, 250])
def test_gymnasiums_standard_arguments(limit):
    env = gymnasium.make(NAME, render_mode=None, max_episode_steps=limit)
    env.reset(seed=1, options={})
    assert [env.step(np.zeros(2))[3] for _ in range(limit)].index(True) == limit - 1
    assert gymnasium.make_vec(NAME, 2, "sync", render_mode=None).reset(seed=1)[0].shape == (2, 6)
    endless = gymnasium.make_vec(NAME, 2, max_episode_steps=-1, disable_env_checker=True)
    endless.reset(seed=1)
    assert not any(endless.step(np.zeros((2, 2)))[3].any() for _ in range(limit))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda env, envs: env.reset(options={"basin": (0, 0)}), "options has 'basin'; allowed: start, goal"),
        (lambda env, envs: env.reset(options={"goal": (0, 0, 0)}), r"finite numbers of shape \(2,\)"),
        (lambda env, envs: env.reset(options={"goal": (0, np.nan)}), "finite numbers"),
        (lambda env, envs: env.reset(options={"start": (6, 0)}), "outside the world's bounds"),
        (lambda env, envs: gymnasium.make(NAME, lambda_=2), "lambda is 2.0; allowed: 0 to 1"),
        (lambda env, envs: gymnasium.make(NAME, lr=0.1), "takes no lr; allowed: lambda_, .* basin_weight"),
        (lambda env, envs: gymnasium.make(NAME, basin_position=(0, 0)), "at least 1 from the origin"),
        (lambda env, envs: gymnasium.make(NAME, signature_shape="round"), "allowed: terminal, integrated"),
        (lambda env, envs: gymnasium.make("Beacon-v0", reward="clean"), "no `clean_reward`"),
        (lambda env, envs: envs.reset(options={"reset_mask": [0, 1]}), "a bool for each env"),
        (lambda env, envs: envs.reset(seed=[1, 2]), "one for each of the 3 envs"),
        (lambda env, envs: env.step(np.array([np.nan, 0])), "NaN"),
        (lambda env, envs: envs.step(np.full((3, 2), np.inf)), "infinity"),
        (lambda env, envs: envs.step(np.zeros((2, 3))), "shape"),
        (lambda env, envs: gymnasium.make(NAME, render_mode="ansi"), "allowed: None, rgb_array"),
    ],
)
def test_what_an_env_cannot_honour_is_refused(call, message):
    env, envs = gymnasium.make(NAME), gymnasium.make_vec(NAME, num_envs=3)
    env.reset(seed=1), envs.reset(seed=1)
    with pytest.raises(ValueError, match=message):
        call(env, envs)
