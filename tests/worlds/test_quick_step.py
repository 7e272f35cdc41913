"""One env steps on scalars, to the bytes that the world's own tensors give."""

import copy
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy_world import Homing

from mesa_ray.envs.quick_step import quick_step, scalars_of
from mesa_ray.envs.scalar_code import ScalarCode
from mesa_ray.envs.single import WorldEnv
from mesa_ray.envs.task import Task
from mesa_ray.envs.vector import WorldVectorEnv
from mesa_ray.training.autodiff import recorded


def assert_one_plays_as_a_batch(world, steps, **keywords):
    one = WorldEnv(world, **keywords)
    batch = WorldVectorEnv(world, 3, autoreset_mode="Disabled", **keywords)
    one.reset(seed=7)
    batch.reset(seed=7)
    for actions in np.random.default_rng(0).normal(0, 1, (steps, *batch.action_space.shape)):
        observation, reward, terminated, _, info = one.step(actions[0])
        observations, rewards, ends, _, infos = batch.step(actions)
        assert observation.tobytes() == observations[0].tobytes()
        assert (reward, terminated) == (rewards[0], ends[0])
        assert info.keys() == {name for name in infos if not name.startswith("_")}
        for name, value in info.items():
            assert value.tobytes() == infos[name][0].tobytes() and value.shape == infos[name][0].shape


@pytest.mark.parametrize(
    ("world", "keywords"),
    [
        ("shadow_field", {}),
        ("shadow_field", {"lambda_": 0.3, "signature_shape": "terminal", "other_basins": [[2, 2]]}),
        ("shadow_field", {"lambda_": 0.5, "signature_shape": "threshold", "reward": "sparse"}),
        ("beacon", {}),
        (Homing(), {"lambda_": 0.5}),
    ],
)
def test_the_quick_step_equals_the_batch(world, keywords):
    assert quick_step(Task.of_keywords(world, **keywords))
    assert_one_plays_as_a_batch(world, 210, **keywords)


def test_the_example_world_has_one_too(drone):
    assert quick_step(Task.of_keywords(drone))
    assert_one_plays_as_a_batch(drone, 50)


@dataclass(frozen=True)
class PaidInNumpy(Homing):
    def task_reward(self, state, action):
        return torch.from_numpy(np.asarray(state.moves > 9, np.float32))  # Its first steps all pay alike.


@dataclass(frozen=True)
class Branching(Homing):
    def task_reward(self, state, action):
        return state.position[0] if (state.moves > 9).all() else state.position[1]


@dataclass(frozen=True)
class WritesInPlace(Homing):
    def task_reward(self, state, action):
        position = state.position.clone()
        position[0][state.moves > 9] = 5
        return position[0]


@pytest.mark.parametrize("world", [PaidInNumpy(), Branching(), WritesInPlace()])
def test_a_world_that_cannot_be_replayed_steps_on_tensors(world):
    assert quick_step(Task.of_keywords(world)) is None
    assert_one_plays_as_a_batch(world, 12)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_from_where_it_was_and_leaves_the_original_alone(copied):
    env = WorldEnv("shadow_field")
    env.reset(seed=1)
    env.step([1, 0])
    twin = copied(env)
    ahead = [twin.step([0, 1])[0].tolist() for _ in range(3)]
    assert [env.step([0, 1])[0].tolist() for _ in range(3)] == ahead


def every_kind_of_operation(x, y):
    count = (x > 0).sum()
    return [
        (1 - x * 0.1) / (y + 3),
        torch.stack([x.abs().sqrt(), (-y).exp()]).T.clamp(0.3, 1.7).tanh(),
        (x < y) * 2.5 + count,
        ~(x >= 0.1) & (y <= 1) | (count > 1),
        torch.where(x > y, x, y.flip(0)).sin().amax(0, keepdim=True),
        torch.cat([x, (count / 7)[None]]).cumsum(0),
        torch.add(x, y, alpha=0.3),
    ]


EXAMPLES = [torch.ones(3), torch.ones(3)]
CODE = ScalarCode(recorded(EXAMPLES, every_kind_of_operation)[0], EXAMPLES)
THREE = st.lists(st.floats(-4, 4, width=32) | st.sampled_from([0.1, np.inf, np.nan]), min_size=3, max_size=3)


@given(THREE, THREE)
def test_scalar_code_equals_torch(x, y):
    inputs = [torch.tensor(x), torch.tensor(y)]
    with np.errstate(all="ignore"):
        outputs = CODE.function(*scalars_of(inputs))
    for scalars, tensor in zip(outputs, every_kind_of_operation(*inputs), strict=True):
        np.testing.assert_array_equal(np.array(scalars), tensor.numpy().ravel(), strict=True)
