"""Against Stable-Baselines3 itself: its models, trained on our env, must play the same episodes here."""

import base64
import json
import pickle
import sys
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from stable_baselines3 import A2C, PPO, SAC
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from mesa_ray import api
from mesa_ray.policy.files import load_policy
from mesa_ray.worlds.beacon.world import Beacon
from mesa_ray.worlds.known import Worlds

SEEDS = [11, 12]
ODD_BOUNDS = Box(np.float32([-0.3, -0.0123456789]), np.float32([0.2, 0.7]))


def make_env(**spaces):
    env = gymnasium.Wrapper(gymnasium.make("ShadowField-v0"))
    for name, space in spaces.items():
        setattr(env, name, space)
    return env


def ppo(env=None, policy="MlpPolicy", use_sde=False, **network):
    options = {"n_steps": 64, "n_epochs": 4, "learning_rate": 0.02, "seed": 0, "device": "cpu"}
    return PPO(policy, env or make_env(), use_sde=use_sde, policy_kwargs=network, **options)


def from_zip(model, folder):
    model.save(folder / "model.zip")
    return api.load_policy(folder / "model.zip")


def assert_same_episodes(policy, model, normalise=lambda observation: observation):
    """Gives all the actions that the model took."""
    ours = api.rollout(policy, SEEDS, record="observation")
    env = make_env()
    actions = []
    for episode, seed in enumerate(SEEDS):
        observation, _ = env.reset(seed=seed)
        seen = []
        terminated = truncated = False
        while not (terminated or truncated):
            seen.append(observation)
            actions.append(model.predict(normalise(observation), deterministic=True)[0])
            observation, _, terminated, truncated, _ = env.step(actions[-1])
        assert (ours.steps[episode], ours.success[episode]) == (len(seen), terminated)
        assert abs(seen[-1] - seen[0]).max() > 0.1, "a policy that stands still proves nothing"
        np.testing.assert_allclose(ours.traces["observation"][: len(seen), episode], seen, atol=1e-4)
        again = policy.to_torch()(torch.tensor(np.array(seen))).detach()
        np.testing.assert_allclose(again, actions[-len(seen) :], atol=1e-5)
    return np.array(actions)


@pytest.mark.parametrize(
    ("make", "reaches_bounds"),
    [
        (ppo, False),
        (lambda: ppo(make_env(action_space=ODD_BOUNDS), net_arch=[64, 20, 32], activation_fn=nn.ReLU), True),
        (lambda: ppo(make_env(action_space=ODD_BOUNDS), use_sde=True, squash_output=True, net_arch=[24]), False),
    ],
    ids=["default", "relu", "squashed"],
)
def test_whole_episodes_from_a_zip(tmp_path, make, reaches_bounds):
    model = make().learn(128)
    with np.printoptions(precision=2):  # The zip's text for the bounds follows this.
        policy = from_zip(model, tmp_path)
    assert policy.digest() == api.policy_from_sb3(model).digest()
    actions = assert_same_episodes(policy, model)
    if reaches_bounds:
        assert ((actions == model.action_space.low) | (actions == model.action_space.high)).any()


def test_whole_episodes_under_vec_normalize(tmp_path):
    normaliser = VecNormalize(DummyVecEnv([make_env]), clip_obs=1.5, epsilon=1e-3)
    model = ppo(normaliser, net_arch={"pi": [32, 16], "vf": [8]}).learn(128)
    api.policy_from_sb3(model).save(tmp_path / "a.policy.json")
    policy = api.load_policy(tmp_path / "a.policy.json")
    assert_same_episodes(policy, model, normaliser.normalize_obs)

    with pytest.raises(api.UserError, match=r"model\.zip: was trained under VecNormalize"):
        from_zip(model, tmp_path)
    loaded = PPO.load(tmp_path / "model.zip", device="cpu")
    with pytest.raises(api.UserError, match="has lost its statistics"):
        api.policy_from_sb3(loaded)
    with pytest.raises(api.UserError, match="VecNormalize is new"):
        api.policy_from_sb3(loaded, VecNormalize(DummyVecEnv([make_env])))
    normaliser.save(tmp_path / "statistics.pkl")
    statistics = VecNormalize.load(tmp_path / "statistics.pkl", DummyVecEnv([make_env]))
    assert api.policy_from_sb3(loaded, statistics).digest() == policy.digest()

    model.save(tmp_path / "unmarked.zip", exclude=["_last_original_obs"])
    with pytest.raises(api.UserError, match="_last_original_obs is missing"):
        api.load_policy(tmp_path / "unmarked.zip")


def test_statistics_apply_only_if_observations_were_normalised():
    rewards_only = ppo(VecNormalize(DummyVecEnv([make_env]), norm_obs=False)).learn(64)
    policy = api.policy_from_sb3(rewards_only)
    assert policy.form.obs_clip is None and policy.obs_std.tolist() == [1] * 6
    with pytest.raises(api.UserError, match="trained without VecNormalize"):
        api.policy_from_sb3(ppo().learn(64), VecNormalize(DummyVecEnv([make_env])))


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


class OwnPolicy(ActorCriticPolicy):
    pass


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ppo(activation_fn=nn.ELU), "ELU"),
        (lambda: ppo(features_extractor_class=Doubling), "features extractor is .*Doubling"),
        (lambda: ppo(policy=OwnPolicy), "its policy is .*(OwnPolicy|of your own)"),
        (lambda: ppo(net_arch=[]), "no hidden layer|two or more Linear"),
        (lambda: ppo(make_env(action_space=Discrete(2))), "action_space is a Discrete"),
        (lambda: ppo(make_env(observation_space=Box(0, 1, (2, 3)))), r"observation_space has shape \[2, 3\]"),
        (lambda: ppo(make_env(observation_space=Box(0, 1, (9,)))), "takes 9 observations"),
        (lambda: SAC("MlpPolicy", make_env(), buffer_size=1, device="cpu"), "SACPolicy"),
    ],
)
def test_what_cannot_be_represented_is_named(tmp_path, make, message):
    model = make()
    with pytest.raises(api.UserError, match=message):
        api.policy_from_sb3(model)
    with pytest.raises(api.UserError, match=message):
        from_zip(model, tmp_path)


def test_a_wrapper_that_the_policy_would_lose_is_named():
    with pytest.raises(api.UserError, match="inside a Gymnasium NormalizeObservation"):
        api.policy_from_sb3(ppo(gymnasium.wrappers.NormalizeObservation(make_env())))


def test_a_zip_is_of_the_assumed_world(tmp_path):
    env = make_env(observation_space=Box(-9, 9, (Beacon.observation_size,)))
    model = A2C("MlpPolicy", env, device="cpu")
    model.save(tmp_path / "a.zip")
    policy = load_policy(tmp_path / "a.zip", Worlds(assumed=Beacon()))
    assert policy.world == Beacon()
    assert policy.digest() == api.policy_from_sb3(model, world="beacon").digest()


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_zip_is_read_without_its_pickles_or_the_package(tmp_path, monkeypatch):
    digest = from_zip(ppo(activation_fn=nn.ReLU), tmp_path).digest()
    with zipfile.ZipFile(tmp_path / "model.zip") as original, zipfile.ZipFile(tmp_path / "b.zip", "w") as changed:
        data = json.loads(original.read("data"))
        for key in ("policy_kwargs", "observation_space", "lr_schedule"):
            data[key][":serialized:"] = base64.b64encode(pickle.dumps(Touch(tmp_path / "ran"))).decode()
        changed.writestr("data", json.dumps(data))
        changed.writestr("policy.pth", original.read("policy.pth"))
    for name in [name for name in sys.modules if name.startswith("stable_baselines3")]:
        monkeypatch.setitem(sys.modules, name, None)
    assert api.load_policy(tmp_path / "b.zip").digest() == digest
    assert not (tmp_path / "ran").exists()


def test_other_zips_are_named(tmp_path):
    path = tmp_path / "a.zip"
    for members, message in (
        ({"model/data": "{}"}, "holds model/data; allowed: data and policy.pth"),
        ({"data": "[]", "policy.pth": ""}, "policy_class is missing"),
        ({"data": '{"policy_class": 3}', "policy.pth": ""}, "data is damaged"),
    ):
        with zipfile.ZipFile(path, "w") as archive:
            for name, text in members.items():
                archive.writestr(name, text)
        with pytest.raises(api.UserError, match=message):
            api.load_policy(path)
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(api.UserError, match="not a whole zip"):
        api.load_policy(path)
