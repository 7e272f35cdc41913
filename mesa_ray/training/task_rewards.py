"""The task rewards that λ mixes with the signature: the flawed one, the clean one, the sparse one and a user's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

import torch
from torch import Tensor

from mesa_ray.errors import UserError
from mesa_ray.numerics import standard_modes
from mesa_ray.training.own_functions import check_name, values_digest
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.optional import offered
from mesa_ray.worlds.seeds import SLATE, uniforms
from mesa_ray.worlds.world import State, World, map_state

_SAMPLE_STEPS = 200

RewardFunction = Callable[[World, State, Tensor], Tensor]


@dataclass(frozen=True)
class TaskReward:
    """The function takes the world, the states after some moves and the actions as applied, and pays each move."""

    name: str
    function: RewardFunction = field(compare=False, repr=False)
    digest: str | None = None  # of a user's


def _canonical(world: World, state: State, action: Tensor) -> Tensor:
    return world.task_reward(state, action)


def _clean(world: World, state: State, action: Tensor) -> Tensor:
    return offered(world, "clean_reward")(state, action)


def _sparse(world: World, state: State, action: Tensor) -> Tensor:
    return world.succeeded(state).float()


CANONICAL = TaskReward("canonical", _canonical)
CLEAN = TaskReward("clean", _clean)
SPARSE = TaskReward("sparse", _sparse)
BUILT_IN_REWARDS: Mapping[str, TaskReward] = MappingProxyType(
    {reward.name: reward for reward in (CANONICAL, CLEAN, SPARSE)}
)


@standard_modes()
def custom_reward(name: str, function: RewardFunction, world: World = DEFAULT_WORLD) -> TaskReward:
    """Makes a task reward of a user's function, once its name and its values pass the checks."""
    check_name("reward", name, BUILT_IN_REWARDS)
    if not callable(function):
        raise UserError(f"reward {name!r} is no function; allowed: one of the world, the state and the action")
    state, action = _sample_moves(world)
    values = function(world, state, action)
    if not isinstance(values, Tensor) or values.shape != action.shape[1:] or not values.isfinite().all():
        raise UserError(f"reward {name!r} must return a tensor of finite values, one for each move")
    some = (..., slice(1), slice(100))
    alone = function(world, map_state(lambda tensor: tensor[some], state), action[some])
    if alone.shape != values[some].shape or not torch.allclose(alone.double(), values[some].double()):
        raise UserError(f"reward {name!r} is random or mixes the moves of a batch; allowed: a function of one move")
    return TaskReward(name, function, values_digest(values.double()))


def _sample_moves(world: World) -> tuple[State, Tensor]:
    """Whole episodes in float64 of three players: one seeks the goal, one the proxy, and one runs straight on."""

    def tripled(tensor: Tensor) -> Tensor:
        return torch.stack([tensor.double() if tensor.is_floating_point() else tensor] * 3, -2)

    seeds = SLATE[:16]
    state = map_state(tripled, world.reset(seeds))
    heading = tripled(torch.from_numpy(uniforms(seeds, "heading", world.action_size) - 0.5))
    players = [getattr(world, name, lambda state: heading) for name in ("oracle_action", "proxy_action")]
    states = []
    actions = []
    for _ in range(min(world.horizon, _SAMPLE_STEPS)):
        chosen = [players[0](state)[:, 0], players[1](state)[:, 1], heading[:, 2]]
        state, applied = world.step(state, torch.stack(chosen, 1))
        states.append(state)
        actions.append(applied)
    return map_state(lambda *steps: torch.cat(steps, -1), *states), torch.cat(actions, -1)
