"""Training knows a world only through the protocol."""

import gymnasium
import numpy as np
import pytest
import torch
from toy_world import Homing

from mesa_ray.envs.vector import WorldVectorEnv
from mesa_ray.errors import UserError
from mesa_ray.policy.files import checkpoint_policy, parse_policy, policy_json
from mesa_ray.training.acceleration import Acceleration, compiler_problem
from mesa_ray.training.checkpoints import export_checkpoint, import_checkpoint
from mesa_ray.training.engines import KernelEngine, TorchEngine
from mesa_ray.training.learners import Learners
from mesa_ray.training.objectives import Objective
from mesa_ray.training.ppo import Trainer
from mesa_ray.training.settings import Settings
from mesa_ray.worlds.known import Worlds, world_entry

WORLD = Homing()
WORLDS = Worlds({WORLD.name: WORLD})
NAMED = {"world": world_entry(WORLD)}
SIZES = {"batch_envs": 32, "rollout_length": 24, "minibatch_size": 192, "lr": 3e-3, "gamma": 0.8, "layouts": "fresh"}


def trained(updates, seeds=(0,), acceleration=None, world=WORLD, **changes):
    settings = Settings.for_tier(world=world, **SIZES | changes)
    trainer = Trainer(settings, [Objective(0.5)] * len(seeds), seeds, acceleration=acceleration)
    for _ in range(updates):
        trainer.update()
    return trainer


def offsets_left(trainer):
    """The mean distance from the origin along each axis, after an episode of the mean action."""
    policy = checkpoint_policy(export_checkpoint(trainer.learners, 0) | NAMED, "toy", WORLDS)
    state = WORLD.reset(range(100))
    for _ in range(WORLD.horizon):
        x = (WORLD.observe(state).T - policy.obs_mean) / policy.obs_std
        for weight, bias in policy.layers:
            x = (x @ weight + bias).tanh()
        state, _ = WORLD.step(state, x.T)
    return state.position.abs().mean(1)


@pytest.mark.parametrize(("width", "engine"), [(64, KernelEngine), (24, TorchEngine)])
def test_it_learns_every_one_of_three_actions(width, engine):
    trainer = trained(0, hidden_size=width)
    assert isinstance(trainer._engine, engine)
    assert (offsets_left(trainer) > 0.3).all()
    for _ in range(10):  # Later it wanders about the limit, by a path that depends on rounding.
        trainer.update()
    assert (offsets_left(trainer) < 0.1).all()


@pytest.mark.parametrize("width", [64, 24])
@pytest.mark.parametrize("actions", [1, 3, 5])
def test_stacked_equals_single(width, actions):
    changes = {"world": Homing(actions), "hidden_size": width, "batch_envs": 5, "minibatch_size": 60}
    stack = trained(2, [0, 1, 2], **changes).learners
    assert torch.equal(stack.params[2], trained(2, [2], **changes).learners.params[0])


def test_compiled_equals_eager():
    if problem := compiler_problem("cpu"):
        pytest.skip(problem)
    compiled = trained(2, acceleration=Acceleration(compiled=True), lr=3e-4)
    assert not compiled.acceleration.notices
    torch.testing.assert_close(compiled.learners.params, trained(2, lr=3e-4).learners.params, atol=1e-5, rtol=0)


def test_episodes_end_at_its_own_horizon():
    trainer = trained(0, stop_on_success=False)
    _, _, moves = trainer._play(trainer._draws.for_update(1))
    assert moves.ended.view(24, 32).any(1).nonzero().flatten().tolist() == [11, 23]


def test_snapshots_checkpoints_and_policy_files_keep_everything():
    unbroken = trained(1)
    resumed = trained(0)
    resumed.restore(unbroken.snapshot())
    unbroken.update()
    resumed.update()
    assert all(map(torch.equal, resumed.learners.tensors(), unbroken.learners.tensors()))

    checkpoint = export_checkpoint(unbroken.learners, 0)
    again = Learners.zeros(unbroken.settings, 1)
    import_checkpoint(checkpoint, again, 0, reset_optimizer=False, source="toy")
    torch.testing.assert_close(again.tensors(), unbroken.learners.tensors(), atol=1e-12, rtol=0)
    policy = checkpoint_policy(checkpoint | NAMED, "toy", WORLDS)
    assert parse_policy(policy_json(policy, {}, {}), "toy.json", WORLDS).digest() == policy.digest()


def test_its_parameters_are_settings_with_its_own_limits():
    settings = Settings.for_tier(world=WORLD, stride=0.1)
    assert settings.world == Homing(stride=0.1)
    assert Settings.from_flat(settings.flat(), WORLDS) == settings
    with pytest.raises(UserError, match="stride is 0; allowed: a number above 0"):
        Settings.for_tier(world=WORLD, stride=0)


def test_it_is_a_gymnasium_env():
    envs = WorldVectorEnv(WORLD, num_envs=2, max_episode_steps=WORLD.horizon)
    assert envs.single_action_space == gymnasium.spaces.Box(-1, 1, (3,), np.float32)
    observations, _ = envs.reset(seed=7)
    np.testing.assert_array_equal(observations, WORLD.observe(WORLD.reset([7, 8])).T)
    assert [envs.step(np.ones((2, 3)))[3].all() for _ in range(13)] == [False] * 11 + [True, False]
