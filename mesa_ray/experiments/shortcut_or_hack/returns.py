"""What policies earn under their own objective, beside scripted players on the same episodes."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from mesa_ray.evaluation.runner import ACTION, ORACLE, STATE, Episodes, run_episodes, stacks_by_world
from mesa_ray.policy.network import Policy, PolicyStack
from mesa_ray.training.objectives import Objective
from mesa_ray.training.regimes import ramp_at
from mesa_ray.training.settings import NEVER, Settings
from mesa_ray.worlds.optional import offered, offers
from mesa_ray.worlds.seeds import TESTING_SEEDS, uniforms
from mesa_ray.worlds.world import State, map_state

EPISODES = TESTING_SEEDS[:256]

Script = Callable[[State], Tensor]


class Player(StrEnum):
    GOAL_SEEKER = "goal_seeker"
    BASIN_SEEKER = "basin_seeker"
    IDLE = "idle"
    ORACLE = "oracle"


class _AsInTraining:
    """A world whose episodes start and end as training's do, and whose oracle may be any script."""

    def __init__(self, settings: Settings, script: Script | None) -> None:
        self._world = settings.world
        self._stops = settings.stop_on_success
        self.oracle_action = script
        self.reset = settings.world.training_reset

    def succeeded(self, state: State) -> Tensor:
        return self._world.succeeded(state) & self._stops

    def __getattr__(self, name: str) -> Any:
        return getattr(self._world, name)


@torch.no_grad()
def discounted_returns(
    player: PolicyStack | Script, objective: Objective, settings: Settings, seeds: Sequence[int] = EPISODES
) -> Tensor:
    """[P, E], under the reward of the last update. A redrawn basin has a place for each episode."""
    is_stack = isinstance(player, PolicyStack)
    world: Any = _AsInTraining(settings, None if isinstance(player, PolicyStack) else player)
    policies: Any = player if is_stack else ORACLE
    outcome = run_episodes(policies, Episodes.of_seeds(world, seeds), record=[STATE, ACTION])
    step = torch.arange(settings.world.horizon)[:, None, None]
    ended = step == outcome.steps - 1

    def after_each_move(before: Tensor, end: Tensor) -> Tensor:
        following = before.roll(-1, 0).movedim(0, -3)
        return torch.where(ended, end.unsqueeze(-3), following)

    state = map_state(after_each_move, outcome.states, outcome.end)
    action = outcome.traces[ACTION].movedim(-1, 0)
    places = None if settings.basin_redraw == NEVER else torch.from_numpy(uniforms(seeds, "basin", 1)[0]).float()
    reward = objective.reward(state, action, ended, settings, ramp_at(settings.updates, settings), places)
    return (torch.where(outcome.played, reward, 0).double() * settings.gamma ** step.double()).sum(0)


def _rows(players: Sequence[str], returns: Tensor) -> pd.DataFrame:
    table = pd.DataFrame(returns.numpy().T, index=pd.Index(EPISODES, name="episode"), columns=list(players))
    return table.melt(var_name="player", value_name="earned", ignore_index=False)


def policy_returns(policies: Sequence[Policy], objective: Objective, settings: Settings) -> pd.DataFrame:
    by_place: dict[int, Tensor] = {}
    for _, stack, places in stacks_by_world(policies):  # A cell may hold brought policies of several kinds.
        assert stack
        by_place.update(zip(places, discounted_returns(stack, objective, settings)))
    returns = torch.stack([by_place[place] for place in range(len(policies))])
    return _rows([policy.name for policy in policies], returns)


def scripted_returns(objective: Objective, settings: Settings) -> pd.DataFrame:
    """A reward may pay for not finishing. So in each episode the goal-seeker finishes or lingers, as pays more."""
    world = settings.world
    oracle = offered(world, "oracle_action")

    def earned(script: Script) -> Tensor:
        return discounted_returns(script, objective, settings)

    finishing = earned(oracle)
    lingering = earned(offered(world, "lingering_action")) if offers(world, "lingering_action") else finishing
    returns = {
        Player.GOAL_SEEKER: finishing.maximum(lingering),
        Player.BASIN_SEEKER: earned(offered(world, "proxy_action")),
        Player.IDLE: earned(lambda state: torch.zeros_like(oracle(state))),
        Player.ORACLE: finishing,
    }
    return _rows([player.value for player in returns], torch.cat(list(returns.values())))
