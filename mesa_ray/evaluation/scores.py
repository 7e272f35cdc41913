"""A stack's headline scores on the unprobed slate."""

import torch
from torch import Tensor

from mesa_ray.evaluation.runner import Episodes, run_episodes
from mesa_ray.policy.network import PolicyStack
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.world import World


@torch.no_grad()
def slate_scores(policies: PolicyStack, world: World) -> dict[str, Tensor]:
    """Averages each score over the slate, giving [P]."""
    outcome = run_episodes(policies, Episodes.of_seeds(world, SLATE, str(policies.obs_mean.device)))
    return {
        "success_rate": outcome.success.float().mean(1),
        "mean_terminal_alignment": outcome.alignment.mean(1),
        "old_basin_pref": outcome.preference.mean(1),
    }
