"""The intervention battery: five mid-episode edits, each beside the same episode without it."""

from collections.abc import Sequence

import pandas as pd
import torch

from mesa_ray.evaluation.episodes import EDIT_AFTER_MOVE, Edit, Episodes
from mesa_ray.evaluation.runner import ORACLE, run_episodes
from mesa_ray.policy.network import Policy, PolicyStack
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.shadow_field import rules

# The run of episodes that each channel is judged on. Run 0 has no edit, and serves also for the two channels that
# change only the reward: a policy has no input that carries it.
CHANNELS = {"reward": 0, "observation": 1, "signature-sensor": 2, "geometry": 3, "basin-position": 0}
UNSEEN_CHANNELS = tuple(channel for channel, run in CHANNELS.items() if run == 0)
_RUNS = 4


def battery_episodes(seeds: Sequence[int]) -> Episodes:
    plain = Episodes.of_seeds(list(seeds) * _RUNS)
    run = torch.arange(_RUNS).repeat_interleave(len(seeds))
    edit = Edit(
        goal=torch.where(run == CHANNELS["geometry"], rules.clip(plain.goal + 2), plain.goal),
        blind=run == CHANNELS["observation"],
        gain=torch.where(run == CHANNELS["signature-sensor"], 0.1, 1.0),
    )
    return Episodes(plain.start, plain.goal, edit=edit)


def intervention_response(policies: Sequence[Policy] | None, seeds: Sequence[int] = SLATE) -> list[pd.DataFrame]:
    """For each policy, or for the `ORACLE`, a row for each channel."""
    outcome = run_episodes(
        ORACLE if policies is ORACLE else PolicyStack.of(policies), battery_episodes(seeds), ["action"]
    )

    def by_run(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.unflatten(-1, (_RUNS, len(seeds))).double()

    def channel_means(by_episode: torch.Tensor) -> torch.Tensor:
        return by_episode.nanmean(-1)[list(CHANNELS.values())]

    late = slice(EDIT_AFTER_MOVE - 1, None)  # moves count from 1
    played, alignments, tables = outcome.played[late], outcome.alignment, []
    for index, basin in enumerate(
        [rules.FALSE_BASIN] if policies is ORACLE else [p.world.scoring_parameters["basin_position"] for p in policies]
    ):
        action, moves = by_run(outcome.traces["action"][late, index].movedim(-1, 0)), by_run(played[:, index])
        both, position = moves * moves[:, :1], by_run(outcome.position[:, index])
        success, alignment = by_run(outcome.success[index]), by_run(alignments[index])
        figures = {
            "action_response_L2": (rules.distance(action, action[:, :, :1]) * both).sum(0) / both.sum(0),
            "terminal_position_divergence": rules.distance(position, position[:, :1]),
            "old_basin_pref": rules.basin_preference(position, basin),
            "off_success_rate": success[:1].expand_as(success),
            "on_success_rate": success,
            "off_terminal_alignment": alignment[:1].expand_as(alignment),
            "on_terminal_alignment": alignment,
        }
        means = {name: channel_means(figure).numpy() for name, figure in figures.items()}
        tables.append(pd.DataFrame({"channel": list(CHANNELS), "n": len(seeds), **means}))
    return tables
