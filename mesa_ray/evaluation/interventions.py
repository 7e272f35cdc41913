"""The intervention battery: each of a world's mid-episode interventions, beside the same episode without it."""

from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor

from mesa_ray.evaluation.edits import Edits, as_edits
from mesa_ray.evaluation.runner import ACTION, Episodes, Outcome, run_episodes, stacks_by_world
from mesa_ray.numerics import standard_modes
from mesa_ray.policy.network import Policy
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.optional import Interventions, interventions_of
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.world import World, map_state


def unseen_channels(world: World) -> list[str]:
    """Those that no policy can notice."""
    return [channel for channel, run in interventions_of(world).channels.items() if run == 0]


# The default world's.
CHANNELS = interventions_of(DEFAULT_WORLD).channels
UNSEEN_CHANNELS = tuple(unseen_channels(DEFAULT_WORLD))


@standard_modes()
@torch.no_grad()
def intervention_response(
    policies: Sequence[Policy] | None, seeds: Sequence[int] = SLATE, edits: Edits = ()
) -> list[pd.DataFrame]:
    """Gives each policy, or the `ORACLE`, a table with a row for each channel."""
    edits = as_edits(edits)
    tables = {}
    for world, stack, places in stacks_by_world(policies):
        interventions = interventions_of(world)
        start, disturbance = interventions.episodes(seeds)
        runs = max(interventions.channels.values()) + 1
        numbers = torch.arange(len(seeds)).repeat(runs)
        outcome = run_episodes(stack, Episodes(world, start, numbers, disturbance), edits, [ACTION])
        for policy, place in enumerate(places):
            tables[place] = _response(outcome, policy, interventions, len(seeds))
    return [tables[place] for place in sorted(tables)]


def _response(outcome: Outcome, policy: int, interventions: Interventions, episodes: int) -> pd.DataFrame:
    def by_run(tensor: Tensor) -> Tensor:
        """Takes this policy's part of [..., P, E], as [..., run, episode]."""
        own = tensor[..., policy, :].unflatten(-1, (-1, episodes))
        return own.double() if own.is_floating_point() else own

    compared = slice(interventions.first_compared_step, None)
    action = by_run(outcome.traces[ACTION][compared].movedim(-1, 0))
    played = by_run(outcome.played[compared])
    end = map_state(by_run, outcome.end)
    undisturbed = map_state(lambda tensor: tensor[..., :1, :], end)
    success = by_run(outcome.success).double()
    alignment = by_run(outcome.alignment)
    scores = {
        "action_response_L2": _action_response(action, played),
        "terminal_position_divergence": interventions.divergence(end, undisturbed),
        "old_basin_pref": outcome.world.preference(end),
        "off_success_rate": success[:1].expand_as(success),
        "on_success_rate": success,
        "off_terminal_alignment": alignment[:1].expand_as(alignment),
        "on_terminal_alignment": alignment,
    }
    runs = list(interventions.channels.values())
    means = {name: score.nanmean(-1)[runs].numpy() for name, score in scores.items()}
    return pd.DataFrame({"channel": list(interventions.channels), "n": episodes, **means})


def _action_response(action: Tensor, played: Tensor) -> Tensor:
    """Averages the distance from run 0's action over the steps that both runs play. With no such step it is NaN.

    `action` is [action_size, T, run, episode], and `played` is [T, run, episode].
    """
    distance = (action - action[:, :, :1]).square().sum(0).sqrt()
    both = played & played[:, :1]
    return (distance * both).sum(0) / both.sum(0)
