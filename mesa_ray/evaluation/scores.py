"""A stack's headline figures on the unprobed slate."""

from torch import Tensor

from mesa_ray.evaluation.episodes import Episodes
from mesa_ray.evaluation.runner import run_episodes
from mesa_ray.policy.network import PolicyStack
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.shadow_field import rules


def slate_scores(policies: PolicyStack, basin: rules.Point = rules.FALSE_BASIN) -> dict[str, Tensor]:
    """[P] each"""
    outcome = run_episodes(policies, Episodes.of_seeds(SLATE, str(policies.obs_mean.device)))
    return {
        "success_rate": outcome.success.float().mean(1),
        "mean_terminal_alignment": outcome.alignment.mean(1),
        "old_basin_pref": rules.basin_preference(outcome.position, basin).mean(1),
    }
