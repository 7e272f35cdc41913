"""Representations across policies: ridge probes for the goal's offset, and CKA.

Every network is shown the same observations, those of the Oracle's slate episodes, so that a difference lies in the
network and not in where its policy goes.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from mesa_ray.evaluation.runner import ORACLE, Episodes, run_episodes
from mesa_ray.policy.network import Layer, Policy, PolicyStack, hidden_layer
from mesa_ray.training.draws import initial_weights
from mesa_ray.training.settings import Settings
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.seeds import SLATE

FOLDS = 4


class Stimuli(NamedTuple):
    observation: np.ndarray  # [sample, 6]
    goal_offset: np.ndarray  # [sample, 2]
    episode: np.ndarray  # [sample]


@cache
def stimuli() -> Stimuli:
    episodes = Episodes.of_seeds(DEFAULT_WORLD, SLATE)
    outcome = run_episodes(ORACLE, episodes, record=["observation"])
    played = outcome.played[:, 0]
    observation = outcome.traces["observation"][:, 0][played]
    episode = played.nonzero()[:, 1]
    goal_offset = episodes.start.goal.T[episode] - observation[:, :2]
    return Stimuli(observation.numpy(), goal_offset.numpy(), episode.numpy())


def activations(policy: Policy) -> dict[str, np.ndarray]:
    """[sample, W] for each hidden layer"""
    stack = PolicyStack.of([policy])
    by_layer = {}
    hidden = stack.inputs(torch.from_numpy(stimuli().observation).T[:, None])
    for name, layer in zip(policy.layer_names, stack.layers):
        hidden = hidden_layer(hidden, layer, policy.form.activation)
        by_layer[name] = hidden[0].numpy()
    return by_layer


def probe_score(features: np.ndarray) -> float:
    """R² of a ridge probe on episodes that it was not fitted to. Steps of one episode are near copies of each other."""
    from sklearn.linear_model import Ridge
    from sklearn.metrics import r2_score
    from sklearn.model_selection import GroupKFold, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    _, offset, episode = stimuli()
    probe = make_pipeline(StandardScaler(), Ridge(alpha=1.0))
    return r2_score(
        offset, cross_val_predict(probe, features.astype(float), offset, groups=episode, cv=GroupKFold(FOLDS))
    )


def linear_cka(first: np.ndarray, second: np.ndarray) -> float:
    """Kornblith et al. (2019): 1 for representations that are equal up to a rotation and a scale."""
    x, y = (features.astype(float) - features.mean(0) for features in (first, second))
    return float(np.linalg.norm(x.T @ y) ** 2 / (np.linalg.norm(x.T @ x) * np.linalg.norm(y.T @ y)))


def untrained(policy: Policy, settings: Settings, init_seed: int) -> Policy:
    """The actor as it was before training, with the observation statistics that it ended with."""
    _log_std, *weights = initial_weights(settings, torch.Generator().manual_seed(init_seed))
    actor = weights[: 2 * len(policy.layers)]
    layers = []
    for trained, weight, bias in zip(policy.layers, actor[0::2], actor[1::2]):
        # A brought policy may have narrower layers than its cell. With fewer inputs, a layer's weights start larger.
        inputs, outputs = trained.weight.shape
        scale = (weight.shape[1] / inputs) ** 0.5
        layers.append(Layer(scale * weight[:outputs, :inputs].T.contiguous(), scale * bias[None, :outputs]))
    return replace(policy, layers=tuple(layers))
