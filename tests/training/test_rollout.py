import pytest
import torch
from support import tiny_settings

from mesa_ray.training import rollout
from mesa_ray.training.draws import Draws
from mesa_ray.training.learners import Learners, parts
from mesa_ray.training.objectives import TERMINAL, THRESHOLD, Objective
from mesa_ray.training.ppo import Trainer
from mesa_ray.training.task_rewards import CLEAN
from mesa_ray.worlds.shadow_field.layouts import layouts
from mesa_ray.worlds.shadow_field.world import FieldState, ShadowField


def test_advantages_worked_by_hand_stop_at_an_episodes_end():
    reward, value, ended = torch.tensor([1.0, 2, 3]), torch.tensor([1.0, 4, 2, 8]), torch.tensor([False, True, False])
    found = rollout.advantages(reward, value, ended, envs=1, gamma=0.5, gae_lambda=0.5)
    assert found.tolist() == [(1 + 2 - 1) + 0.25 * (2 - 4), 2 - 4, 3 + 4 - 2]


@pytest.mark.parametrize(("bootstrap", "at_timeout"), [(False, 0), (True, 0.5 * 7)])
def test_what_a_timeout_is_worth(bootstrap, at_timeout):
    """No reward, and a critic that always says 7."""
    protocol = {"bootstrap_timeouts": bootstrap, "signature_threshold": 1.0, "gamma": 0.5, "gae_lambda": 0.0}
    settings = tiny_settings(batch_envs=1, rollout_length=256, **protocol)
    trainer = Trainer(settings, [Objective(0, THRESHOLD)], [0])
    head = parts(trainer.learners.params, settings).critic[-1]
    head.weight.zero_(), head.bias.fill_(7)
    targets = trainer._collect(Draws(settings, [0], "cpu").for_update(1), trainer._regimes.for_update(1)).target[0]
    assert targets[198:201].tolist() == [0.5 * 7, at_timeout, 0.5 * 7]


@pytest.mark.parametrize(
    ("stop", "ended", "timed_out"), [(True, [1, 1, 1, 0], [0, 0, 1, 0]), (False, [0, 1, 1, 0], [0, 1, 1, 0])]
)
def test_endings_and_restarts(stop, ended, timed_out):
    at_goal = torch.zeros(2, 1, 4)
    state = FieldState(at_goal, at_goal, streak=torch.tensor([[9.0, 9, 0, 0]]))
    envs = rollout.Envs(state, clock=torch.tensor([[50.0, 199, 199, 50]]))
    statistics = Learners.zeros(tiny_settings(), 1).statistics
    restart = FieldState(at_goal + 3, at_goal + 3, streak=torch.zeros(1, 4))
    envs, statistics, _, move = rollout.step(envs, statistics, at_goal, at_goal, restart, ShadowField(), stop)
    assert move.ended[0].tolist() == ended and move.timed_out[0].tolist() == timed_out
    assert (move.state.position == 0).all()
    assert envs.state.position[0, 0].tolist() == [3 * e for e in ended]
    assert (envs.clock[move.ended] == 0).all() and (envs.state.streak[move.ended] == 0).all()
    assert statistics.mean[0].item() == pytest.approx(3 * sum(ended) / 4, abs=1e-3)


def test_running_statistics_equal_those_of_all_the_samples():
    batches, statistics = 3 + 2 * torch.randn(5, 6, 1, 40), Learners.zeros(tiny_settings(), 1).statistics
    for batch in batches:
        statistics = statistics.including(batch)
    variance, mean = torch.var_mean(torch.cat(list(batches), -1).double(), -1, correction=0, keepdim=True)
    torch.testing.assert_close([statistics.mean, statistics.variance], [mean, variance], atol=1e-4, rtol=0)


def stacked(states):
    """[window, start or goal, 2, P, E]"""
    return torch.stack([torch.stack([state.position, state.goal]) for state in states])


def test_pinned_layouts_repeat_and_fresh_ones_follow_the_seed():
    pinned = Draws(tiny_settings(), [4], "cpu").for_update(1)
    assert all(torch.equal(window[:, :, 0], layouts(range(20_000, 20_008))) for window in stacked(pinned.restarts))
    draws = Draws(tiny_settings(layouts="fresh"), [4, 9, 4], "cpu")
    first, second = draws.for_update(1), draws.for_update(2)
    assert torch.equal(stacked(first.restarts)[..., 0, :], stacked(first.restarts)[..., 2, :])
    starts = stacked([*first.restarts, *second.restarts, draws.first_state()])[:, 0, 0, :2]
    assert len(starts.unique()) == starts.numel()
    assert torch.equal(first.noise[:, :1], pinned.noise)


@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        (Objective(0), [1, 0.1353]),
        (Objective(0, TERMINAL), [0, 0.1353]),
        (Objective(0, THRESHOLD), [1, 0]),
        (Objective(1, task=CLEAN), [0, -3]),
        (Objective(0.25), [0.75 + 0.25 * (-0.1 + 4 * 0.0111), 0.75 * 0.1353 + 0.25 * (-3 - 0.1 + 4)]),
    ],
)
def test_rewards_worked_by_hand(objective, expected):
    settings = tiny_settings(basin_position=(3.0, 0.0), basin_weight=4.0, basin_width=1.0, action_cost=0.1)
    position, action = torch.tensor([[0.0, 3], [0, 0]]), torch.tensor([[1.0, 1], [0, 0]])
    state = FieldState(position, goal=torch.zeros(2, 2), streak=torch.zeros(2))
    found = objective.reward(state, action, torch.tensor([False, True]), settings)
    assert found.tolist() == pytest.approx(expected, abs=1e-4)
