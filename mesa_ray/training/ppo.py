"""PPO for a stack of policies that share their settings. Nothing that one policy computes reaches another."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mesa_ray.numerics import matrix_products
from mesa_ray.training import loss, rollout
from mesa_ray.training.acceleration import Acceleration, GraphReplay
from mesa_ray.training.draws import Draws, UpdateDraws
from mesa_ray.training.engines import make_engine
from mesa_ray.training.learners import Learners, Statistics
from mesa_ray.training.objectives import Objective, stack_rewards
from mesa_ray.training.products import Products, choose_products
from mesa_ray.training.regimes import RegimeDraws, Regimes
from mesa_ray.training.rollout import Envs, Move, Samples
from mesa_ray.training.settings import Settings
from mesa_ray.worlds.world import map_state


class Trainer:
    """Policy i has `objectives[i]` and `seeds[i]`. With `start`, training goes on from those learners.

    The objectives share their loss term.
    """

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
        self.settings = settings
        self.objectives = objectives
        self.updates_done = 0
        self._draws = Draws(settings, seeds, device)
        self._regimes = Regimes(settings, seeds, device)
        by_seed = dict(zip(sorted(set(seeds)), self._draws.generators))
        self._generators = [by_seed[seed] for seed in seeds]

        self.learners = Learners.zeros(settings, len(seeds), device)
        if start is None:
            for index, weights in enumerate(self._draws.initial_weights):
                self.learners.set_weights(index, weights)
        else:
            _assign(self.learners.tensors(), start.tensors())

        state = map_state(torch.clone, self._draws.first_state())
        self._envs = Envs(state, clock=torch.zeros(len(seeds), settings.batch_envs, device=device))
        observation = settings.world.observe(state)
        statistics = self.learners.statistics
        _assign(statistics, statistics.including(observation))
        self._observation = statistics.normalise(observation)

        self.acceleration = acceleration or Acceleration()
        self.products = choose_products(settings.precision, observation.device, tf32)
        ppo_loss = loss.PpoLoss(
            settings.clip_range,
            settings.value_coef,
            settings.entropy_coef,
            objectives[0].loss_term,
            settings.loss_weight,
        )
        self._decay = self.learners.decay_factors() if settings.weight_decay else None
        self._engine = make_engine(self.learners, ppo_loss, self.acceleration, self.products)
        self._step = self.acceleration.bind(
            rollout.step, world=settings.world, stop_on_success=settings.stop_on_success
        )
        self._replay = GraphReplay(self.acceleration) if observation.is_cuda and self.acceleration.graphs else None

    def update(self) -> None:
        """Collects one rollout and learns from it."""
        self.updates_done += 1
        draws = self._draws.for_update(self.updates_done), self._regimes.for_update(self.updates_done)
        with matrix_products(tf32=self.products == Products.TF32):
            if self._replay:
                self._replay.run(self._learn, draws)
            else:
                self._learn(draws)

    def _learn(self, all_draws: tuple[UpdateDraws, RegimeDraws]) -> None:
        draws, regime = all_draws
        samples = self._collect(draws, regime)
        self._minibatches = rollout.minibatches(samples, draws.shuffle, self.settings.minibatch_size)
        for _ in range(self.settings.epochs):
            for minibatch in self._minibatches:
                self._engine.backward(minibatch)
                if self._decay is not None:
                    self.learners.params.mul_(self._decay)
                self._engine.step()

    def _collect(self, draws: UpdateDraws, regime: RegimeDraws) -> Samples:
        """Plays one rollout, and works out its rewards and advantages."""
        settings = self.settings
        observations, last_observations, moves = self._play(draws)

        places = self._regimes.places(regime, moves.ended)
        reward = stack_rewards(self.objectives, moves.state, moves.action, moves.ended, settings, regime.ramp, places)
        if settings.bootstrap_timeouts:
            reward = reward + settings.gamma * self._values(last_observations) * moves.timed_out
        value = self._values(observations)
        envs = settings.batch_envs
        advantage = rollout.advantages(reward, value, moves.ended, envs, settings.gamma, settings.gae_lambda)
        return Samples(
            observation=rollout.join_steps(*observations[:-1]),
            raw_action=moves.raw_action,
            log_density=loss.log_density(draws.noise, self._engine.log_std),
            advantage=rollout.standardised(advantage),
            target=advantage + value[:, :-envs],
        )

    def _play(self, draws: UpdateDraws) -> tuple[list[Tensor], list[Tensor], Move]:
        """Steps the envs T times.

        Gives the T + 1 observations that the policy saw, the T that it would have seen had no episode restarted (only
        with `bootstrap_timeouts`), and the moves, joined.
        """
        envs = self._envs
        statistics = self.learners.statistics
        observations = [self._observation.clone()]
        last_observations = []
        moves = []
        scaled_noise = draws.noise * self._engine.log_std.exp()
        for t, noise in enumerate(rollout.split_steps(scaled_noise, self.settings.batch_envs)):
            actor_output = self._engine.actor(observations[-1])
            restart = draws.restarts[t // self._draws.window]
            envs, statistics, observation, move = self._step(envs, statistics, actor_output, noise, restart)
            observations.append(observation)
            moves.append(move)
            if self.settings.bootstrap_timeouts:
                last_observations.append(statistics.normalise(self.settings.world.observe(move.state)))

        all_moves = rollout.join_moves(moves)  # The first move may hold tensors that the next line overwrites.
        self._carry_over(envs, statistics, observations[-1])
        return observations, last_observations, all_moves

    def _carry_over(self, envs: Envs, statistics: Statistics, observation: Tensor) -> None:
        """Keeps these for the next rollout. It writes in place, because a replayed CUDA graph has fixed addresses."""
        _assign(
            [*self._envs.state, self._envs.clock, *self.learners.statistics, self._observation],
            [*envs.state, envs.clock, *statistics, observation],
        )

    def _values(self, observations: list[Tensor]) -> Tensor:
        """The critic's value of each step's observations, [P, T·E]."""
        # One step is too little work for a call, and a whole rollout would not fit the processor's cache.
        steps_at_once = max(self.settings.minibatch_size // self.settings.batch_envs, 1)
        values = []
        for first in range(0, len(observations), steps_at_once):
            some = rollout.join_steps(*observations[first : first + steps_at_once])
            values.append(self._engine.critic(some)[0].clone())
        return rollout.join_steps(*values)

    def diagnostics(self) -> dict[str, Tensor]:
        """PPO's health after the last update, on that update's first minibatch."""
        minibatch = self._minibatches[0]
        actor_output = self._engine.actor(minibatch.observation)
        value = self._engine.critic(minibatch.observation)
        return loss.diagnostics(minibatch, actor_output, value, self._engine.log_std, self.settings.clip_range)

    def _between_rollouts(self) -> list[Tensor]:
        return [*self._envs.state, self._envs.clock, self._observation, *self._regimes.carried]

    def _tensors(self) -> list[Tensor]:
        """All that changes from one update to the next. Checkpoints on disk rely on this order."""
        return [*self.learners.tensors(), *self._between_rollouts()]

    def _rest_of(self, index: int) -> list[Tensor]:
        """Views of all that one policy has beside its weights and Adam's moments."""
        tensors = [self.learners.steps[:, None], *self.learners.statistics, *self._between_rollouts()]
        return [tensor[..., index, :] for tensor in tensors]

    def continuation(self, index: int) -> dict[str, Any]:
        """What one policy's checkpoint needs, to be trained on bit for bit in any other stack."""
        copies = [view.to("cpu", copy=True, memory_format=torch.contiguous_format) for view in self._rest_of(index)]
        return {"updates_done": self.updates_done, "tensors": copies, "generator": self._generators[index].get_state()}

    def go_on_from(self, continuations: Sequence[dict[str, Any]]) -> None:
        """Takes up runs that ended at one update, whose learners were given as `start`."""
        for index, continuation in enumerate(continuations):
            self.updates_done = continuation["updates_done"]
            _assign(self._rest_of(index), continuation["tensors"])
            self._generators[index].set_state(continuation["generator"])

    def snapshot(self) -> dict[str, Any]:
        """All that `restore` needs to go on bit for bit, as plain tensors."""
        return {
            "updates_done": self.updates_done,
            "tensors": [tensor.to("cpu", copy=True) for tensor in self._tensors()],
            "generators": [generator.get_state() for generator in self._draws.generators],
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.updates_done = snapshot["updates_done"]
        _assign(self._tensors(), snapshot["tensors"])
        for generator, state in zip(self._draws.generators, snapshot["generators"], strict=True):
            generator.set_state(state)


def _assign(targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for target, value in zip(targets, values, strict=True):
        target.copy_(value)
