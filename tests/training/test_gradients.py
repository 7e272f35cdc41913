"""Both engines, with the loss and Adam, against a textbook PPO in plain autograd and torch.optim."""

import pytest
import torch
from support import tiny_settings
from toy_world import Homing

from mesa_ray.training.acceleration import Acceleration
from mesa_ray.training.engines import KernelEngine, TorchEngine, make_engine
from mesa_ray.training.learners import Learners, parts
from mesa_ray.training.loss import PpoLoss
from mesa_ray.training.products import Products
from mesa_ray.training.rollout import Samples
from mesa_ray.worlds.default import DEFAULT_WORLD


def textbook_loss(weights, observation, raw, old_density, advantage, target):
    log_std, *rest = weights

    def mlp(layers):
        x = observation.T
        for weight, bias in zip(layers[:-2:2], layers[1:-2:2]):
            x = torch.nn.functional.linear(x, weight, bias).tanh()
        return torch.nn.functional.linear(x, *layers[-2:])

    normal = torch.distributions.Normal(mlp(rest[: len(rest) // 2]).tanh(), log_std.exp())
    constant = len(raw) / 2 * torch.tensor(2 * torch.pi).log()  # left out of the stored density
    ratio = (normal.log_prob(raw.T).sum(1) + constant - old_density).exp()
    assert 0.2 < ((ratio - 1).abs() > 0.2).float().mean() < 0.98  # Both sides of the clip are exercised.
    surrogate = torch.minimum(advantage * ratio, advantage * ratio.clamp(0.8, 1.2)).mean()
    value_error = (mlp(rest[len(rest) // 2 :])[:, 0] - target).square().mean()
    return -surrogate + 0.5 * 0.5 * value_error - 0.01 * normal.entropy().sum(1).mean()


@pytest.mark.parametrize(
    ("width", "depth", "batch_size", "world", "kind"),
    [
        (64, 2, 128, DEFAULT_WORLD, KernelEngine),
        (128, 3, 75, DEFAULT_WORLD, KernelEngine),
        (64, 1, 150, DEFAULT_WORLD, KernelEngine),
        (24, 2, 75, DEFAULT_WORLD, TorchEngine),
        (64, 2, 75, Homing(action_size=1), KernelEngine),
        (64, 2, 75, Homing(action_size=3), KernelEngine),
        (128, 1, 75, Homing(action_size=4), KernelEngine),
        (24, 2, 75, Homing(action_size=3), TorchEngine),
    ],
)
def test_three_steps_equal_autograd_and_adam(width, depth, batch_size, world, kind):
    torch.manual_seed(0)
    settings = tiny_settings(
        hidden_size=width, depth=depth, batch_envs=batch_size, minibatch_size=batch_size, lr=1e-3, world=world
    )
    learners, references = Learners.zeros(settings, 2), []
    for index in range(2):
        weights = [torch.randn(view.shape) / 8 for view in parts(learners.params, settings).of_policy(index)]
        learners.set_weights(index, weights)
        references.append((weights := [w.requires_grad_() for w in weights], torch.optim.Adam(weights, lr=1e-3)))
    engine = make_engine(learners, PpoLoss(0.2, 0.5, 0.01), Acceleration(), Products.FP32)
    assert isinstance(engine, kind)

    for _ in range(3):
        rows = torch.randn(world.observation_size + world.action_size + 3, 2, batch_size)
        samples = Samples(*rows[:-3].split([world.observation_size, world.action_size]), *rows[-3:])
        samples.raw_action.mul_(0.3)
        samples.log_density.mul_(0.3)
        samples.target[1] += 30  # One policy's gradient is clipped far more than the other's.
        engine.backward(samples)
        engine.step()
        for index, (weights, adam) in enumerate(references):
            adam.zero_grad()
            textbook_loss(weights, *(field[..., index, :] for field in samples)).backward()
            torch.testing.assert_close(
                list(engine.grads.of_policy(index)), [w.grad for w in weights], atol=2e-5, rtol=1e-4
            )
            torch.nn.utils.clip_grad_norm_(weights, 0.5)
            adam.step()
            torch.testing.assert_close(
                list(parts(learners.params, settings).of_policy(index)), weights, atol=2e-5, rtol=0
            )
