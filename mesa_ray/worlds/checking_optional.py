"""The part of `check_world` for what a world may offer beyond `World`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mesa_ray.errors import UserError
from mesa_ray.worlds.examining import blaming, call, check_state, check_tensor, examine, mapped
from mesa_ray.worlds.optional import NOMINAL, Disturbance, observation_bounds, offers
from mesa_ray.worlds.world import State, World

_FEW_SEEDS = 3


def check_controllers(world: World, state: State, action: Tensor) -> None:
    def actions(method: str, result: Any, state: State) -> None:
        check_tensor(f"`{method}` gives", result, action.shape)

    for method in ("oracle_action", "proxy_action"):
        if offers(world, method):
            examine(world, method, [state], action.shape[1:], actions)


def check_optional_methods(world: World, seeds: Sequence[int], states: State, actions: Tensor) -> None:
    """The states and the actions that led to them are [..., T, P, E]."""
    batch = actions.shape[1:]
    if offers(world, "with_goal_of"):
        others = mapped(lambda tensor: tensor.flip(-1), states)
        examine(world, "with_goal_of", [states, others], batch, check_state)
    _check_reset_options(world, states)
    if offers(world, "observation_bounds"):
        _check_observation_bounds(world, states)
    if offers(world, "scene"):
        _check_scene(world, states, batch)
    if offers(world, "with_proxy_redrawn"):
        places = torch.linspace(0, 1, batch.numel()).reshape(batch)
        redrawn = call(world, "with_proxy_redrawn", places)
        with blaming("with_proxy_redrawn(places).task_reward"):
            reward = redrawn.task_reward(states, actions)
        check_tensor("`with_proxy_redrawn(places).task_reward` gives", reward, batch)
    if offers(world, "path_table"):
        _check_path_table(world, mapped(lambda tensor: tensor[..., -1, 0], states), steps=batch[0])
    if offers(world, "probes"):
        _check_probes(world, seeds[:_FEW_SEEDS])
    if offers(world, "interventions"):
        _check_interventions(world, seeds[:_FEW_SEEDS])


def _check_reset_options(world: World, state: State) -> None:
    options = world.reset_options
    if not isinstance(options, Mapping) or not all(field in state._fields for field in options.values()):
        allowed = f"a dict from an option's name to a field of the state ({', '.join(state._fields)})"
        raise UserError(f"reset_options is {options!r}; allowed: {allowed}")


def _check_observation_bounds(world: World, states: State) -> None:
    with blaming("observation_bounds"):
        bounds = np.array(observation_bounds(world), np.float32)
    if bounds.shape != (2, world.observation_size):
        raise UserError(f"`observation_bounds` must give two lists of {world.observation_size} numbers")
    observations = world.observe(states).flatten(1).T.numpy()
    inside = ((bounds[0] <= observations) & (observations <= bounds[1])).all(0)
    if not inside.all():
        raise UserError(f"`observe` gives an entry {inside.argmin()} that is outside `observation_bounds`")


def _check_scene(world: World, states: State, batch: Sequence[int]) -> None:
    def points(method: str, result: Any, state: State) -> None:
        if not isinstance(result, Mapping) or "agent" not in result:
            raise UserError("`scene` gives no point called agent; allowed: a dict of points by name")
        for name, point in result.items():
            if name not in ("agent", "goal") and not str(name).startswith("proxy"):
                raise UserError(f"`scene` has {name!r}; allowed: agent, goal, and names that start with proxy")
            check_tensor(f"`scene` gives {name} as", point, (2, *batch))

    examine(world, "scene", [states], batch, points)


def _check_path_table(world: World, path: State, steps: int) -> None:
    table = call(world, "path_table", path)
    if not isinstance(table, Mapping):
        raise UserError(f"`path_table` gives a {type(table).__name__}; allowed: a dict of columns")
    for name, column in table.items():
        if tuple(np.shape(column)) not in ((), (steps,)):
            raise UserError(f"`path_table` gives {name} the shape {list(np.shape(column))}; allowed: [] or [{steps}]")


def _check_probes(world: World, seeds: Sequence[int]) -> None:
    probes = call(world, "probes")
    with blaming("probes"):
        names = list(probes.names)
        patterns = dict(probes.patterns)
    if names[:1] != [NOMINAL] or not all("-" in name for name in names[1:]):
        raise UserError(f"the probes' names are {names}; allowed: {NOMINAL}, and then names of the form axis-severity")
    state = _checked_episodes(world, "probes", probes, seeds, runs=len(names))
    end = mapped(lambda tensor: tensor[..., 0, :], state)
    with blaming("probes().goal_distance"):
        distance = probes.goal_distance(end)
    check_tensor("`probes().goal_distance` gives", distance, [len(names) * len(seeds)])
    with blaming("probes().failure_patterns"):
        found = np.asarray(probes.failure_patterns(end, seeds))
    if found.shape != distance.shape or not set(found.tolist()) <= patterns.keys():
        raise UserError(f"`probes().failure_patterns` must give each episode one of {', '.join(patterns)}")


def _check_interventions(world: World, seeds: Sequence[int]) -> None:
    interventions = call(world, "interventions")
    with blaming("interventions"):
        runs = max(interventions.channels.values()) + 1
        first = interventions.first_compared_step
    if not 0 <= first < world.horizon:
        raise UserError(f"the interventions' first_compared_step is {first}; allowed: 0 to {world.horizon - 1}")
    state = _checked_episodes(world, "interventions", interventions, seeds, runs)
    end = mapped(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor, state)
    with blaming("interventions().divergence"):
        divergence = interventions.divergence(end, end)
    check_tensor("`interventions().divergence` gives", divergence, (2, runs * len(seeds)), torch.float64)


def _checked_episodes(world: World, method: str, offer: Any, seeds: Sequence[int], runs: int) -> State:
    """Disturbs the episodes on every step while two policies stand still. Gives their last state, [..., 2, E]."""
    what = f"{method}().episodes"
    with blaming(what):
        start, disturbance = offer.episodes(seeds)
    check_state(what, start, world.reset(list(seeds) * runs))
    if not isinstance(disturbance, Disturbance):
        raise UserError(f"`{what}` gives a {type(disturbance).__name__}; allowed: a state and an api.Disturbance")
    state = mapped(lambda tensor: torch.stack([tensor] * 2, -2), start)
    observation = world.observe(state)
    rows = torch.arange(runs * len(seeds))
    memory = None
    for step in range(world.horizon):
        with blaming(f"{type(disturbance).__name__}.sense", f" on step {step + 1}"):
            sensed, memory = disturbance.sense(observation, state, step, rows, memory)
        check_tensor(f"`{type(disturbance).__name__}.sense` gives", sensed, observation.shape)
        changed = call(disturbance, "intervene", state, step, rows, when=f" on step {step + 1}")
        if changed is not state:
            check_state("intervene", changed, state)
    return state
