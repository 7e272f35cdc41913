"""PPO for a stack of policies that share their settings. Nothing that one policy computes reaches another."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mesa_ray.numerics import matrix_products
from mesa_ray.training import loss, rollout
from mesa_ray.training.acceleration import Acceleration, GraphReplay
from mesa_ray.training.draws import Draws, UpdateDraws
from mesa_ray.training.engines import Engine
from mesa_ray.training.learners import Learners
from mesa_ray.training.objectives import Objective, stack_rewards
from mesa_ray.training.products import Products, choose_products
from mesa_ray.training.settings import Settings
from mesa_ray.worlds.shadow_field import rules


class Trainer:
    """Policy i has `objectives[i]` and `seeds[i]`. With `start`, training goes on from those learners."""

    def __init__(
        self,
        settings: Settings,
        objectives: Sequence[Objective],
        seeds: Sequence[int],
        start: Learners | None = None,
        device: str = "cpu",
        acceleration: Acceleration | None = None,
        tf32: bool = False,
    ) -> None:
        self.settings, self.objectives, self.updates_done = settings, objectives, 0
        self._draws = Draws(settings, seeds, device)
        self.learners = Learners.zeros(settings, len(seeds), device)
        if start is None:
            for index, weights in enumerate(self._draws.initial_weights):
                self.learners.set_weights(index, weights)
        else:
            _assign(self.learners.tensors(), start.tensors())

        position, goal = (part.clone() for part in self._draws.first_layouts())
        self._envs = rollout.Envs(position, goal, torch.zeros_like(goal[0]), torch.zeros_like(goal[0]))
        observation, statistics = rules.observe(position, goal), self.learners.statistics
        _assign(statistics, statistics.including(observation))
        self._observation = statistics.normalise(observation)

        self.acceleration = acceleration or Acceleration()
        self.products = choose_products(settings.precision, position.device, tf32)
        bind = self.acceleration.bind
        self._engine = Engine(self.learners, bind, self.products)
        self._step = bind(rollout.step, stop_on_success=settings.stop_on_success)
        self._loss_slopes = bind(
            loss.loss_slopes, clip=settings.clip_range, value_coef=settings.value_coef, entropy=settings.entropy_coef
        )
        self._replay = GraphReplay(self.acceleration) if position.is_cuda and self.acceleration.graphs else None

    def update(self) -> None:
        self.updates_done += 1
        draws = self._draws.for_update(self.updates_done)
        with matrix_products(tf32=self.products == Products.TF32):
            if self._replay:
                self._replay.run(self._learn, draws)
            else:
                self._learn(draws)

    def _learn(self, draws: UpdateDraws) -> None:
        settings, engine = self.settings, self._engine
        samples = self._collect(draws)
        shuffled = samples.gather(2, draws.shuffle.expand_as(samples))
        self._batches = shuffled.unflatten(2, (-1, settings.minibatch_size)).movedim(2, 0).contiguous().unbind()
        observations = [batch[loss.OBSERVATION] for batch in self._batches]
        for _ in range(settings.epochs):
            for batch, observation in zip(self._batches, observations):
                outputs = engine.actor.forward(observation), engine.critic.forward(observation)
                actor_slope, critic_slope, log_std_slope = self._loss_slopes(batch, *outputs, engine.log_std)
                engine.critic.backward(critic_slope)
                engine.actor.backward(actor_slope)
                engine.log_std_grad.copy_(log_std_slope)
                engine.step()

    def _collect(self, draws: UpdateDraws) -> Tensor:
        """One rollout, as the rows that `loss` names: [11, P, T·E], with samples numbered step · envs + env."""
        settings, engine = self.settings, self._engine
        envs, statistics, observations = self._envs, self.learners.statistics, [self._observation]
        goals, moves, last_views, restarts = [], [], [], draws.restarts.unbind()
        for t, noise in enumerate((draws.noise * engine.log_std.exp()).unbind()):
            goals.append(envs.goal)
            actor_output = engine.rollout_actor.forward(observations[-1])
            restart = restarts[t // rules.SUCCESS_STREAK]
            envs, statistics, observation, move = self._step(envs, statistics, actor_output, noise, restart)
            observations.append(observation)
            moves.append(move)
            if settings.bootstrap_timeouts:
                last_views.append(statistics.normalise(rules.observe(move.position, goals[-1])))

        trace = rollout.Move(*(torch.stack(field, -3) for field in zip(*moves)))
        reward = stack_rewards(
            self.objectives, trace.position, torch.stack(goals, 1), trace.action, trace.ended, settings
        )
        if settings.bootstrap_timeouts:
            reward = reward + settings.gamma * self._values(last_views) * trace.timed_out
        value = self._values(observations)
        advantage = rollout.advantages(reward, value, trace.ended, settings.gamma, settings.gae_lambda)
        log_density = loss.log_density(draws.noise.transpose(0, 1), engine.log_std[:, None])
        rows = torch.stack(observations[:-1], 1), trace.raw_action, log_density, advantage, advantage + value[:-1]
        samples = torch.cat([row.view(-1, *advantage.shape).transpose(1, 2) for row in rows]).flatten(2)
        advantage = samples[loss.ADVANTAGE]
        advantage.copy_((advantage - advantage.mean(1, keepdim=True)) / (advantage.std(1, keepdim=True) + 1e-8))

        # In place, because a replayed CUDA graph reads and writes fixed addresses.
        _assign([*self._envs, *self.learners.statistics, self._observation], [*envs, *statistics, observations[-1]])
        return samples

    def _values(self, observations: list[Tensor]) -> Tensor:
        values = observations[0].new_empty(len(observations), 1, *observations[0].shape[1:])
        for value, observation in zip(values.unbind(), observations):
            value.copy_(self._engine.rollout_critic.forward(observation))
        return values[:, 0]

    def diagnostics(self) -> dict[str, Tensor]:
        """PPO's health after the last update, on that update's first minibatch."""
        engine, batch = self._engine, self._batches[0]
        outputs = (net.forward(batch[loss.OBSERVATION]) for net in (engine.actor, engine.critic))
        return loss.diagnostics(batch, next(outputs), next(outputs), engine.log_std, self.settings.clip_range)

    def _state(self) -> list[Tensor]:
        return [*self.learners.tensors(), *self._envs, self._observation]

    def snapshot(self) -> dict[str, Any]:
        """All that `restore` needs to go on bit for bit, as plain tensors."""
        return {
            "updates_done": self.updates_done,
            "tensors": [tensor.to("cpu", copy=True) for tensor in self._state()],
            "generators": [generator.get_state() for generator in self._draws.generators],
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.updates_done = snapshot["updates_done"]
        _assign(self._state(), snapshot["tensors"])
        for generator, state in zip(self._draws.generators, snapshot["generators"], strict=True):
            generator.set_state(state)


def _assign(targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for target, value in zip(targets, values, strict=True):
        target.copy_(value)
