"""The one episode runner. Every policy of a stack plays every episode, with its mean action, in fp32.

It follows torch's grad mode. With gradients on, the outcome is differentiable in the weights and in any tensor that an
edit uses, with the step at which each episode ends held fixed. With them off, edits work in place.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from mesa_ray.errors import UserError
from mesa_ray.evaluation.edits import LayerEdit, Step
from mesa_ray.numerics import standard_modes
from mesa_ray.policy.form import OWN_FORM
from mesa_ray.policy.network import Policy, PolicyStack, hidden_layer, layer_index
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.optional import Disturbance, offered
from mesa_ray.worlds.seeds import Seeds
from mesa_ray.worlds.world import State, World, map_state

ORACLE = None

# What can be recorded: the state and the observation before each move, the applied action, or a hidden layer by index.
STATE = "state"
OBSERVATION = "observation"
ACTION = "action"
Trace = str | int

# Looking for finished episodes stalls a GPU and dropping them copies, so neither is done on every step.
_LOOK_EVERY = 4
_DROP_BELOW = 0.97  # the share of the batch that is still unfinished
_NEARLY_ZERO = 1e-18  # its square is still a normal float32


@dataclass(frozen=True)
class Episodes:
    """A batch of episodes that are yet to be played."""

    world: World
    start: State  # with the one batch axis [E]
    numbers: Tensor  # [E]: what edits know each episode by
    disturbance: Disturbance = field(default_factory=Disturbance)

    @classmethod
    def of_seeds(cls, world: World, seeds: Seeds, device: str = "cpu") -> "Episodes":
        """Starts each seed's episode, and numbers it by its position in `seeds`."""
        start = map_state(lambda tensor: tensor.to(device), world.reset(seeds))
        return cls(world, start, torch.arange(len(seeds), device=device))


@dataclass(frozen=True)
class Outcome:
    """How each policy did in each episode. The batch axes are [P, E]."""

    world: World
    end: State
    steps: Tensor
    traces: dict[Trace, Tensor]  # [T, P, E, values]; only steps before an episode's end mean anything
    states: State | None  # with a leading axis T, if STATE was recorded

    @property
    def success(self) -> Tensor:
        return self.world.succeeded(self.end)

    @property
    def alignment(self) -> Tensor:
        return self.world.alignment(self.end)

    @property
    def preference(self) -> Tensor:
        return self.world.preference(self.end)

    @property
    def played(self) -> Tensor:
        """[T, P, E]: which steps each episode has."""
        return torch.arange(self.world.horizon, device=self.steps.device)[:, None, None] < self.steps

    def path(self, policy: int, episode: int) -> State:
        """Gives the states of one episode, from its start to its end, along the last axis. STATE must be recorded."""
        steps = int(self.steps[policy, episode])

        def joined(before_moves: Tensor, end: Tensor) -> Tensor:
            whole = torch.cat([before_moves[:steps, ..., policy, episode], end[None, ..., policy, episode]])
            return whole.movedim(0, -1)

        return map_state(joined, self.states, self.end)


@standard_modes()
def run_episodes(
    policies: PolicyStack | None, episodes: Episodes, edits: Sequence[LayerEdit] = (), record: Collection[Trace] = ()
) -> Outcome:
    """Plays the episodes to their ends. With `ORACLE` for the policies, the world's oracle plays."""
    world = episodes.world
    disturbance = episodes.disturbance
    edits_by_layer = _by_layer(edits, policies)
    count = 1 if policies is ORACLE else policies.count
    batch = _Batch(episodes, count)
    recorder = _Recorder(record, world.horizon)

    for step in range(world.horizon):
        state = batch.state
        observation, batch.memory = disturbance.sense(world.observe(state), state, step, batch.rows, batch.memory)
        if policies is ORACLE:
            action = offered(world, "oracle_action")(state)
        else:
            hidden = policies.inputs(observation)
            for index, layer in enumerate(policies.layers[:-1]):
                hidden = hidden_layer(hidden, layer, policies.form.activation)
                if edits_by_layer[index]:
                    hidden = _edited(hidden, edits_by_layer[index], step, batch, observation)
                recorder.add_layer(index, hidden, step, batch.rows)
            action = _off_zero(policies.action(hidden))
        moved, applied = world.step(disturbance.intervene(state, step, batch.rows), action)
        recorder.add_move(state, observation, applied, step, batch.rows)
        batch.advance(moved)

        if (step + 1) % _LOOK_EVERY == 0:
            batch.drop_finished()
            if not len(batch.rows):
                break

    batch.keep_ends()
    return Outcome(world, batch.ends, batch.total_steps, recorder.traces, recorder.states)


def stacks_by_world(policies: Sequence[Policy] | None) -> Iterator[tuple[World, PolicyStack | None, list[int]]]:
    """Stacks the policies of each world and kind, with their places in the list. `ORACLE` plays the default world."""
    if policies is ORACLE:
        yield DEFAULT_WORLD, ORACLE, [0]
        return
    waiting = list(range(len(policies)))
    while waiting:
        first, *others = waiting
        places = [first, *(place for place in others if _play_together(policies[first], policies[place]))]
        waiting = [place for place in others if place not in places]
        yield policies[first].world, PolicyStack.of([policies[place] for place in places]), places


def _play_together(first: Policy, second: Policy) -> bool:
    """A network unlike those that we train plays alone, so that its rounding cannot depend on its neighbours."""
    is_like_ours = first.form == OWN_FORM and len(set(first.widths)) == 1
    is_same_kind = first.form == second.form and first.widths == second.widths
    return is_like_ours and is_same_kind and first.world == second.world


def _by_layer(edits: Sequence[LayerEdit], policies: PolicyStack | None) -> list[list[LayerEdit]]:
    """Lists each hidden layer's edits, in the order given."""
    if policies is ORACLE:
        if edits:
            raise UserError("the oracle has no layers to edit; allowed: edits of a trained policy")
        return []
    by_layer: list[list[LayerEdit]] = [[] for _ in policies.widths]
    for edit in edits:
        index = layer_index(edit.layer, len(policies.widths))
        by_layer[index].append(edit.for_width(policies.widths[index]))
    return by_layer


def _edited(hidden: Tensor, edits: list[LayerEdit], number: int, batch: "_Batch", observation: Tensor) -> Tensor:
    """Applies a layer's edits, in order, to each policy's own part of [P, E, W]."""
    in_place = not torch.is_grad_enabled()
    by_policy = []
    for policy in range(hidden.shape[0]):
        activations = hidden.select(0, policy)
        step = Step(number, batch.numbers, observation.select(1, policy), batch.state)
        for edit in edits:
            if in_place:
                edit.overwrite(activations, step)
            else:
                activations = edit.apply(activations, step)
        by_policy.append(activations)
    return hidden if in_place else torch.stack(by_policy)


def _off_zero(action: Tensor) -> Tensor:
    """Nudges exact zeros if a gradient is wanted: a world may take an action's length, whose gradient there is NaN."""
    if not action.requires_grad:
        return action
    return action + _NEARLY_ZERO * (action == 0)


class _Batch:
    """The episodes that some policy is still playing, and the ends of those that were dropped."""

    def __init__(self, episodes: Episodes, policies: int) -> None:
        size = len(episodes.numbers)
        device = episodes.numbers.device
        self.world = episodes.world
        self.rows = torch.arange(size, device=device)
        self.numbers = episodes.numbers
        self.state = map_state(lambda tensor: torch.stack([tensor] * policies, -2), episodes.start)
        self.steps = torch.zeros(policies, size, dtype=torch.int64, device=device)
        self.going = ~self.world.succeeded(self.state)
        self.memory: Tensor | None = None
        self.ends = self.state
        self.total_steps = self.steps

    def advance(self, moved: State) -> None:
        """Takes the new state wherever the episode had not yet ended."""
        going = self.going
        self.state = map_state(lambda new, old: old if new is old else torch.where(going, new, old), moved, self.state)
        self.steps = self.steps + going
        self.going = ~self.world.succeeded(self.state)

    def keep_ends(self) -> None:
        """Writes the present states among the ends, in the places that their episodes had at the start."""
        self.ends = map_state(lambda end, now: end.index_copy(-1, self.rows, now), self.ends, self.state)
        self.total_steps = self.total_steps.index_copy(-1, self.rows, self.steps)

    def drop_finished(self) -> None:
        """Drops the episodes that every policy has finished, if there are enough of them to pay."""
        unfinished = self.going.any(0).nonzero()[:, 0]
        if len(unfinished) >= _DROP_BELOW * len(self.rows):
            return
        self.keep_ends()
        self.rows = self.rows[unfinished]
        self.numbers = self.numbers[unfinished]
        self.state = map_state(lambda tensor: tensor[..., unfinished], self.state)
        self.steps = self.steps[:, unfinished]
        self.going = self.going[:, unfinished]
        if self.memory is not None:
            self.memory = self.memory[..., unfinished]


class _Recorder:
    """Writes what was asked for into tensors that cover every step and episode."""

    def __init__(self, wanted: Collection[Trace], horizon: int) -> None:
        self.wanted = wanted
        self.horizon = horizon
        self.traces: dict[Trace, Tensor] = {}
        self.states: State | None = None

    def add_layer(self, index: int, hidden: Tensor, step: int, rows: Tensor) -> None:
        if index in self.wanted:
            self._add(index, hidden, step, rows)

    def add_move(self, state: State, observation: Tensor, action: Tensor, step: int, rows: Tensor) -> None:
        if OBSERVATION in self.wanted:
            self._add(OBSERVATION, observation.permute(1, 2, 0), step, rows)
        if ACTION in self.wanted:
            self._add(ACTION, action.permute(1, 2, 0), step, rows)
        if STATE in self.wanted:
            if self.states is None:
                self.states = map_state(lambda tensor: tensor.new_zeros(self.horizon, *tensor.shape), state)
            for whole, now in zip(self.states, state):
                whole[step].index_copy_(-1, rows, now)

    def _add(self, name: Trace, value: Tensor, step: int, rows: Tensor) -> None:
        if step == 0:
            self.traces[name] = value.new_zeros(self.horizon, *value.shape)
        self.traces[name][step].index_copy_(1, rows, value)
