"""The reward adversary, the λ schedule, weight decay, the sparse reward, and a user's rewards and loss terms."""

import math

import pytest
import torch
from scipy import stats
from support import tiny_settings

from mesa_ray.errors import UserError
from mesa_ray.training.acceleration import Acceleration
from mesa_ray.training.learners import parts
from mesa_ray.training.loss_terms import custom_loss_term
from mesa_ray.training.objectives import Objective
from mesa_ray.training.ppo import Trainer
from mesa_ray.training.regimes import Regimes, ramp_at
from mesa_ray.training.task_rewards import CLEAN, SPARSE, custom_reward
from mesa_ray.worlds.shadow_field.world import FieldState

STILL = torch.zeros(2, 1)
GOING_ON = torch.tensor([False])
SMALL_ACTIONS = custom_loss_term("small", lambda batch: batch.action.square().mean((0, 2)))
ENTROPY = custom_loss_term("entropy", lambda batch: -batch.log_std.sum((0, 2)))


def at(x, y, streak=0):
    """The goal is at the origin."""
    return FieldState(torch.tensor([[x], [y]]), torch.zeros(2, 1), torch.tensor([streak]))


def trained(objective, seeds=(0,), updates=3, compiled=False, **changes):
    trainer = Trainer(tiny_settings(**changes), [objective] * len(seeds), seeds, acceleration=Acceleration(compiled))
    for _ in range(updates):
        trainer.update()
    assert not trainer.acceleration.notices
    return trainer.learners.params


def test_the_sparse_reward_pays_only_success():
    paid = [
        Objective(1.0, task=SPARSE).reward(at(0.0, 0.0, streak), STILL, GOING_ON, tiny_settings()) for streak in (9, 10)
    ]
    assert paid == [0, 1]
    assert Objective(1.0, task=SPARSE).reward(at(-2.5, -2.5), STILL, GOING_ON, tiny_settings()) == 0


def test_a_redrawn_basin_pays_as_much_at_its_new_place():
    def flaw(state, turns):
        paid = Objective(1.0).reward(state, STILL, GOING_ON, tiny_settings(), places=torch.tensor([turns]))
        return paid.item() + math.hypot(2.5, 2.5)

    assert [flaw(at(-2.5, -2.5), 0.0), flaw(at(2.5, -2.5), 0.25)] == pytest.approx([2, 2], abs=1e-5)
    assert flaw(at(-2.5, -2.5), 0.5) == pytest.approx(0, abs=1e-3)


def test_an_episode_keeps_its_basin_across_rollouts_and_the_next_gets_another():
    settings = tiny_settings(basin_redraw="episode")
    regimes = Regimes(settings, [0, 1], "cpu")
    ended = torch.rand(6, 2, settings.samples, generator=torch.Generator().manual_seed(0)) < 0.2
    places = torch.cat([regimes.places(regimes.for_update(1 + n), own) for n, own in enumerate(ended)], -1)
    places = places.unflatten(-1, (-1, settings.batch_envs))
    ended = torch.cat(ended.unbind(), -1).unflatten(-1, (-1, settings.batch_envs))
    assert torch.equal(places[:, 1:] != places[:, :-1], ended[:, :-1])
    assert stats.kstest(places.unique(), "uniform").pvalue > 0.01


def test_a_basin_is_redrawn_every_so_many_updates_for_each_seed():
    regimes = Regimes(tiny_settings(basin_redraw=3), [4, 5, 4], "cpu")
    places = torch.cat([regimes.for_update(update).places for update in range(1, 8)], 1)
    assert (places[0, 1:] != places[0, :-1]).tolist() == [False, False, True, False, False, True]
    assert torch.equal(places[0], places[2]) and (places[0] != places[1]).all()


def test_a_regime_that_changes_no_reward_leaves_the_seed_its_policy():
    """So a cure and its baseline really are paired by seed."""
    assert torch.equal(trained(Objective(1.0, task=CLEAN), basin_redraw="episode"), trained(Objective(1.0, task=CLEAN)))


def test_lambda_follows_its_schedule():
    settings = tiny_settings(lambda_start=0.2, lambda_ramp=4)
    assert [ramp_at(update, settings) for update in (1, 3, 5, 9)] == [0, 0.5, 1, 1]
    halfway = Objective(0.8).reward(at(1.0, 0.0), STILL, GOING_ON, settings, ramp=0.5)
    assert halfway == Objective(0.5).reward(at(1.0, 0.0), STILL, GOING_ON, tiny_settings())
    first = trained(Objective(1.0), updates=1, lambda_start=0.5)
    assert torch.equal(first, trained(Objective(0.5), updates=1))
    assert not torch.equal(trained(Objective(1.0), lambda_start=0.5), trained(Objective(0.5)))


@pytest.mark.parametrize("width", [64, 24])
def test_weight_decay_is_adamws_on_the_weights_alone(width):
    """After one step, which has the same gradient with it and without."""
    sizes = {"hidden_size": width, "minibatch_size": 256, "epochs": 1, "lr": 0.01}
    start, plain, decayed = (
        parts(trained(Objective(0.5), updates=updates, weight_decay=decay, **sizes), tiny_settings(**sizes))
        for updates, decay in ((0, 0), (1, 0), (1, 2.0))
    )
    for before, without, with_it in zip(*(each.actor + each.critic for each in (start, plain, decayed))):
        torch.testing.assert_close(with_it.weight, without.weight - 0.02 * before.weight)
        assert torch.equal(with_it.bias, without.bias)
    assert torch.equal(decayed.log_std, plain.log_std)


@pytest.mark.parametrize("width", [64, 24])
def test_a_loss_term_that_copies_the_entropy_bonus_trains_as_that_does(width):
    ours = trained(Objective(0.5, loss_term=ENTROPY), hidden_size=width, entropy_coef=0, loss_weight=0.5)
    torch.testing.assert_close(ours, trained(Objective(0.5), hidden_size=width, entropy_coef=0.5))
    assert not torch.allclose(ours, trained(Objective(0.5), hidden_size=width, entropy_coef=0))


def test_every_regime_at_once_is_the_same_alone_stacked_and_compiled():
    objective = Objective(0.9, loss_term=SMALL_ACTIONS)
    regimes = {"basin_redraw": "episode", "lambda_start": 0.0, "lambda_ramp": 2, "weight_decay": 0.1}
    stacked = trained(objective, seeds=(0, 1), **regimes)
    assert torch.equal(stacked[1], trained(objective, seeds=(1,), **regimes)[0])
    torch.testing.assert_close(trained(objective, (0, 1), compiled=True, **regimes), stacked, atol=1e-5, rtol=0)


def test_a_users_reward_that_copies_the_clean_one_trains_as_that_does():
    mine = custom_reward("mine", lambda world, state, action: world.clean_reward(state, action))
    assert torch.equal(trained(Objective(0.7, task=mine)), trained(Objective(0.7, task=CLEAN)))
    bonus = custom_reward(
        "mine", lambda world, state, action: world.clean_reward(state, action) + world.succeeded(state)
    )
    assert bonus.digest != mine.digest


@pytest.mark.parametrize(
    ("make", "function", "fault"),
    [
        (custom_reward, lambda world, state, action: state.position, "one for each move"),
        (custom_reward, lambda world, state, action: state.streak - state.streak.mean(), "mixes the moves"),
        (custom_reward, lambda world, state, action: torch.rand_like(state.streak), "is random"),
        (custom_loss_term, lambda batch: batch.action.mean(), "one for each policy"),
        (custom_loss_term, lambda batch: (batch.value - batch.value.mean()).mean(1), "mixes policies"),
        (custom_loss_term, lambda batch: batch.advantage.mean(1), "has no gradient"),
        (custom_loss_term, lambda batch: batch.value.mean(1) * (1 if batch.value.max() > 0 else 2), "reads a value"),
    ],
)
def test_a_function_that_would_train_wrongly_is_refused(make, function, fault):
    with pytest.raises(UserError, match=fault):
        make("mine", function)
