"""The hand-written slopes, backward passes and Adam, against autograd and torch.optim."""

from functools import partial

import pytest
import torch
from support import tiny_settings

from mesa_ray.training import loss
from mesa_ray.training.engines import Engine, KernelMlp, TorchMlp
from mesa_ray.training.learners import Learners, parts
from mesa_ray.training.products import Products
from mesa_ray.training.rollout import Samples


def textbook_loss(weights, batch):
    log_std, *rest = weights
    observation, raw, (old_density, advantage, target) = batch[:6].T, batch[6:8].T, batch[8:]

    def mlp(layers):
        x = observation
        for weight, bias in zip(layers[:-2:2], layers[1:-2:2]):
            x = torch.nn.functional.linear(x, weight, bias).tanh()
        return torch.nn.functional.linear(x, *layers[-2:])

    normal = torch.distributions.Normal(mlp(rest[: len(rest) // 2]).tanh(), log_std.exp())
    constant = torch.tensor(2 * torch.pi).log()  # left out of the stored density
    ratio = (normal.log_prob(raw).sum(1) + constant - old_density).exp()
    assert 0.2 < ((ratio - 1).abs() > 0.2).float().mean() < 0.98  # Both sides of the clip are exercised.
    surrogate = torch.minimum(advantage * ratio, advantage * ratio.clamp(0.8, 1.2)).mean()
    value_error = (mlp(rest[len(rest) // 2 :])[:, 0] - target).square().mean()
    return -surrogate + 0.5 * 0.5 * value_error - 0.01 * normal.entropy().sum(1).mean()


@pytest.mark.parametrize(
    ("width", "depth", "batch_size", "kind"),
    [(64, 2, 128, KernelMlp), (128, 3, 75, KernelMlp), (64, 1, 150, KernelMlp), (24, 2, 75, TorchMlp)],
)
def test_three_steps_equal_autograd_and_adam(width, depth, batch_size, kind):
    torch.manual_seed(0)
    settings = tiny_settings(hidden_size=width, depth=depth, batch_envs=batch_size, minibatch_size=batch_size, lr=1e-3)
    learners, references = Learners.zeros(settings, 2), []
    for index in range(2):
        weights = [torch.randn(view.shape) / 8 for view in parts(learners.params, settings).of_policy(index)]
        learners.set_weights(index, weights)
        references.append((weights := [w.requires_grad_() for w in weights], torch.optim.Adam(weights, lr=1e-3)))
    engine = Engine(learners, partial, Products.FP32)
    assert isinstance(engine.actor, kind)

    for _ in range(3):
        batch = torch.randn(11, 2, batch_size)
        batch[6:8] *= 0.3
        batch[8] *= 0.3
        batch[10, 1] += 30  # One policy's gradient is clipped far more than the other's.
        outputs = engine.actor.forward(batch[:6]), engine.critic.forward(batch[:6])
        actor, critic, log_std = loss.loss_slopes(
            Samples(batch[:6], batch[6:8], *batch[8:]), *outputs, engine.log_std, 0.2, 0.5, 0.01
        )
        engine.actor.backward(actor)
        engine.critic.backward(critic)
        engine.log_std_grad.copy_(log_std)
        engine.step()
        for index, (weights, adam) in enumerate(references):
            adam.zero_grad()
            textbook_loss(weights, batch[:, index]).backward()
            torch.testing.assert_close(
                list(engine.grads.of_policy(index)), [w.grad for w in weights], atol=2e-5, rtol=1e-4
            )
            torch.nn.utils.clip_grad_norm_(weights, 0.5)
            adam.step()
            torch.testing.assert_close(
                list(parts(learners.params, settings).of_policy(index)), weights, atol=2e-5, rtol=0
            )
