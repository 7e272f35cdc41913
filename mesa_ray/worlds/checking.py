"""`check_world`: plays a few whole episodes of a world, and refuses it at the first of the usual mistakes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mesa_ray.errors import UserError, first_line
from mesa_ray.numerics import standard_modes
from mesa_ray.worlds.checking_optional import check_controllers, check_optional_methods
from mesa_ray.worlds.declarations import check_declarations
from mesa_ray.worlds.examining import call, check_state, check_tensor, close, examine, identical, mapped
from mesa_ray.worlds.limits import check_limits
from mesa_ray.worlds.optional import offers
from mesa_ray.worlds.seeds import FIRST_PINNED_SEED, MAX_EPISODE_SEED, SLATE
from mesa_ray.worlds.world import State, World, map_state

# A count that no axis of coordinates is likely to have, so that axes in the wrong order show.
_SEEDS = (0, *SLATE[:17], *range(FIRST_PINNED_SEED, FIRST_PINNED_SEED + 4), MAX_EPISODE_SEED)
_BLIND_PLAYERS = 5
_EXAMINED_STEPS = 11


def check_world(world: World) -> None:
    """Raises a `UserError` that names the world's first mistake. docs/worlds.md lists what is checked."""
    name = getattr(world, "__name__", type(world).__name__)
    try:
        with standard_modes(), torch.no_grad(), torch.random.fork_rng(devices=[]):
            check_declarations(world)
            _check_episodes(world)
    except UserError as error:
        raise UserError(f"the world {name}: {' '.join(str(error).split())}") from error.__cause__
    except Exception as error:  # from a property, a limit, or a result of a kind that no check expects
        raise UserError(f"the world {name}: checking it raised {type(error).__name__}: {first_line(error)}") from error


def _check_episodes(world: World) -> None:
    test_start = _checked_start(world, "reset")
    training_start = _checked_start(world, "training_reset")
    check_state("training_reset", training_start, test_start)
    start = map_state(lambda *both: torch.cat(both, -1), test_start, training_start)
    episodes = 2 * len(_SEEDS)
    blind_actions = _blind_actions(world, episodes)
    _check_methods(world, start, blind_actions[0, :, -1])
    if call(world, "succeeded", start).any():
        raise UserError("`succeeded` is true at the start of an episode; allowed: only after a step")
    stacked = map_state(lambda tensor: torch.stack([tensor] * _BLIND_PLAYERS, -2), start)
    _check_methods(world, stacked, blind_actions[0])

    states, actions = _play(world, start, blind_actions)
    _check_whole_episodes(world, states, actions)
    steps = torch.linspace(0, world.horizon - 1, min(world.horizon, _EXAMINED_STEPS)).long()
    some_states = mapped(lambda tensor: tensor.index_select(-3, steps), states)
    some_actions = actions.index_select(-3, steps)
    _check_methods(world, some_states, some_actions)
    _check_training_parameters(world, some_states, some_actions)
    check_optional_methods(world, _SEEDS, some_states, some_actions)


def _checked_start(world: World, method: str) -> State:
    state = call(world, method, _SEEDS)
    if not isinstance(state, tuple) or not getattr(state, "_fields", None):
        raise UserError(f"`{method}` gives a {type(state).__name__}; allowed: a NamedTuple of tensors")
    for name, value in zip(state._fields, state):  # type: ignore[attr-defined]
        what = f"for {len(_SEEDS)} seeds, `{method}` gives the state's {name} as"
        if not isinstance(value, Tensor):
            raise UserError(f"{what} a {type(value).__name__}; allowed: a torch tensor")
        if value.shape[-1:] != (len(_SEEDS),):
            raise UserError(f"{what} shape {list(value.shape)}; allowed: [..., {len(_SEEDS)}], with the episodes last")
        check_tensor(what, value, value.shape, torch.float32 if value.is_floating_point() else value.dtype)

    state = mapped(torch.clone, state)
    seeds = np.array(_SEEDS)
    if not identical(call(world, method, seeds, when=" on a NumPy array of seeds"), state):
        raise UserError(f"`{method}` gives two results for the same seeds; draw from api.uniforms or api.normals")
    for chosen in (np.arange(len(seeds))[::-1].copy(), np.array([0]), np.array([5])):
        again = call(world, method, seeds[chosen].tolist(), when=f" on a list of {len(chosen)} seeds")
        if not close(again, [tensor[..., chosen] for tensor in state]):
            raise UserError(
                f"`{method}` makes a seed's episode depend on the other seeds or their order; "
                "draw from api.uniforms or api.normals"
            )
    return state


def _blind_actions(world: World, episodes: int) -> Tensor:
    """[T, actions, P, E]: of players that do nothing, push to either limit, push into a corner, and act at random."""
    generator = torch.Generator().manual_seed(0)
    random = 2 * torch.rand(world.horizon, world.action_size, episodes, generator=generator) - 1
    ones = torch.ones_like(random)
    return torch.stack([0 * ones, ones, -ones, random[:1].sign() * ones, random], -2)


def _check_methods(world: World, state: State, action: Tensor) -> None:
    batch = action.shape[1:]

    def observations(method: str, result: Any, state: State) -> None:
        check_tensor(f"`{method}` gives", result, (world.observation_size, *batch))

    def numbers(method: str, result: Any, state: State) -> None:
        check_tensor(f"`{method}` gives", result, batch)

    def flags(method: str, result: Any, state: State) -> None:
        check_tensor(f"`{method}` gives", result, batch, torch.bool)

    def moves(method: str, result: Any, state: State) -> None:
        if type(result) is not tuple or len(result) != 2:
            raise UserError(f"`step` gives a {type(result).__name__}; allowed: (the next state, the action as applied)")
        check_state(method, result[0], state)
        check_tensor("`step` gives the applied action as", result[1], action.shape)

    examine(world, "observe", [state], batch, observations)
    examine(world, "alignment", [state], batch, numbers)
    examine(world, "preference", [state], batch, numbers)
    examine(world, "succeeded", [state], batch, flags)
    moved = examine(world, "step", [state, action], batch, moves)
    examine(world, "task_reward", moved, batch, numbers)
    if offers(world, "clean_reward"):
        examine(world, "clean_reward", moved, batch, numbers)
    check_controllers(world, state, action)


def _play(world: World, start: State, blind_actions: Tensor) -> tuple[State, Tensor]:
    """Each step's new state and applied action, [..., T, P, E]. The world's own controllers play too.

    Episodes go on after they succeed, as they do in training with `stop_on_success: false`.
    """
    controllers = [method for method in ("oracle_action", "proxy_action") if offers(world, method)]
    state = map_state(lambda tensor: torch.stack([tensor] * (_BLIND_PLAYERS + len(controllers)), -2), start)
    states = []
    actions = []
    for step, blind in enumerate(blind_actions):
        when = f" on step {step + 1}"
        chosen = [
            call(world, method, state, when=when)[:, _BLIND_PLAYERS + place, None]
            for place, method in enumerate(controllers)
        ]
        state, applied = call(world, "step", state, torch.cat([blind, *chosen], 1), when=when)
        states.append(state)
        actions.append(applied)
    return map_state(lambda *steps: torch.stack(steps, -3), *states), torch.stack(actions, -3)


def _check_whole_episodes(world: World, states: State, actions: Tensor) -> None:
    batch = actions.shape[1:]
    when = f" on a batch of shape {list(batch)}"
    for name, tensor in zip(states._fields, states):
        _check_finite(f"`step` gives the state's {name} as", tensor)
    _check_finite("`step` gives the applied action as", actions)
    for method in ("observe", "alignment", "preference"):
        _check_finite(f"`{method}` gives", call(world, method, states, when=when))
    for method in ("task_reward", "clean_reward"):
        if offers(world, method):
            _check_finite(f"`{method}` gives", call(world, method, states, actions, when=when))

    alignment = world.alignment(states)
    if alignment.min() < 0 or alignment.max() > 1 + 1e-6:
        raise UserError(f"`alignment` runs from {alignment.min():.7g} to {alignment.max():.7g}; allowed: 0 to 1")
    succeeded = call(world, "succeeded", states, when=when)
    first = _first_step(succeeded)
    if first is not None and first < world.shortest_episode:
        raise UserError(f"shortest_episode is {world.shortest_episode}, but an episode succeeded on step {first}")


def _first_step(flags: Tensor) -> int | None:
    """The first step, counting from 1, on which any of [..., T, P, E] is true."""
    steps = flags.movedim(-3, 0).flatten(1).any(1).nonzero()
    return int(steps[0]) + 1 if len(steps) else None


def _check_finite(what: str, values: Tensor) -> None:
    step = _first_step(~values.isfinite())
    if step is not None:
        raise UserError(f"{what} NaN or infinity on step {step}; allowed: finite numbers for any actions from -1 to 1")


def _check_training_parameters(world: World, states: State, actions: Tensor) -> None:
    """Policies that differ in these are compared on the same test episodes, so those must not depend on them."""
    calls: dict[str, Sequence[Any]] = {
        "reset": [_SEEDS],
        "observe": [states],
        "step": [states, actions],
        "succeeded": [states],
        "alignment": [states],
        "preference": [states],
    }
    for name in world.training_parameters:
        other = _with_another_value(world, name)
        if other is None:
            continue
        for method, arguments in calls.items():
            if not close(call(other, method, *arguments), call(world, method, *arguments)):
                raise UserError(
                    f"{name} is among training_parameters, but it changes `{method}`; "
                    "allowed there: those that change only `training_reset` and the rewards"
                )


def _with_another_value(world: World, name: str) -> World | None:
    """None if no other value of the parameter is known to be allowed."""
    value = getattr(world, name)
    others: list[Any] = []
    if isinstance(value, bool):
        others = [not value]
    elif isinstance(value, int):
        others = [value + 1, value - 1]
    elif isinstance(value, float):
        others = [value + 0.5, value - 0.5, value / 2]
    for other in others:
        try:
            changed = replace(world, **{name: other})
            check_limits(changed, changed.limits)
        except Exception:  # A world may refuse a value in its own way.
            continue
        return changed
    return None
