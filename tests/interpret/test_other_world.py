"""A world with other sizes, another state and another horizon goes through the runner and a patch."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
import pytest
import torch
from support import planted_policy

from mesa_ray import api
from mesa_ray.evaluation.edits import Step
from mesa_ray.evaluation.runner import ACTION, STATE, Episodes, run_episodes
from mesa_ray.evaluation.scores import slate_scores
from mesa_ray.interpret.edits import NO_NEURON, Blend, FillNeurons, Patch, ReplayedDonor, Scale
from mesa_ray.policy.network import Layer, PolicyStack
from mesa_ray.worlds.shadow_field.world import ShadowField
from mesa_ray.worlds.world import World

DRIVER = 7  # the one neuron that moves anything


class Carts(NamedTuple):
    places: torch.Tensor  # [3, ...]
    finish: torch.Tensor


@dataclass(frozen=True)
class Track(World):
    """Three carts start at 0. The first should pass a finish line of 2 to 5, and the proxy is to go backwards."""

    horizon: int = 11

    name: ClassVar = "track"
    observation_size: ClassVar = 4
    action_size: ClassVar = 3
    scoring_parameters: ClassVar = {}

    def reset(self, seeds):
        return Carts(torch.zeros(3, len(seeds)), torch.tensor([2.0 + seed % 4 for seed in seeds]))

    def observe(self, state):
        return torch.cat([state.places, state.finish[None]])

    def step(self, state, action):
        return state._replace(places=state.places + action), action

    def succeeded(self, state):
        return state.places[0] > state.finish - 0.1

    def alignment(self, state):
        return (state.places[0] / state.finish).clamp(0, 1)

    def preference(self, state):
        return -state.places[0]


def driver(speed, width=10):
    """Moves the first cart at that speed."""
    generator = torch.Generator().manual_seed(0)
    hidden = Layer(torch.randn(4, width, generator=generator), torch.zeros(1, width))
    head = Layer(torch.zeros(width, 3), torch.zeros(1, 3))
    hidden.weight[:, DRIVER] = 0
    hidden.bias[0, DRIVER] = np.arctanh(np.arctanh(speed))
    head.weight[DRIVER, 0] = 1
    return api.Policy((hidden, head), torch.zeros(4), torch.ones(4), world=Track())


@pytest.mark.parametrize("width", [10, 64])
def test_a_rollout_and_its_gradient(width):
    vector = torch.zeros(width, requires_grad=True)
    result = api.rollout(driver(0.5, width), range(4), api.Steer(vector), ["observation", "action"])
    assert result.steps.tolist() == [4, 6, 8, 10] and result.success.all()
    assert [trace.shape for trace in result.traces.values()] == [(11, 4, 4), (11, 4, 3)]
    torch.testing.assert_close(result.preference, -torch.tensor([2.0, 3, 4, 5]))
    result.preference.sum().backward()
    # Each of the 28 steps moves by the tanh of the driver, whose slope is 1 - 0.5².
    torch.testing.assert_close(vector.grad, -28 * 0.75 * (torch.arange(width) == DRIVER))


def test_scores():
    scores = slate_scores(PolicyStack.of([driver(0.5), driver(-0.5)]), Track())
    assert scores["success_rate"].tolist() == [1, 0]
    assert scores["old_basin_pref"].tolist() == pytest.approx([-3.5, 5.5], abs=1e-5)


@pytest.mark.parametrize("fill", ["zero", "mean", "resample"])
def test_a_patch_and_ablation_find_the_driver(fill):
    pair = api.Pair(driver(0.5), driver(-0.5))
    basis = api.Basis(np.eye(10)[:, [DRIVER]])
    np.testing.assert_allclose(api.patch(pair, basis).patch_success, 1, atol=1e-5)
    costs = api.ablate(pair, basis, fill=fill).groupby("neuron_idx").ablation_cost.mean()
    assert costs[DRIVER] > 0.3 and (costs.drop(DRIVER) == 0).all()
    assert api.Basis.of(pair, components=2).file_name("toy", pair.world).endswith("-h11-k2.npz")


def test_what_the_world_lacks_is_refused_by_name():
    with pytest.raises(api.UserError, match="track has no `probes`"):
        api.probe_slate(driver(0.5))
    with pytest.raises(api.UserError, match="track has no `interventions`"):
        api.intervention_battery(driver(0.5))


def test_a_pair_must_share_its_world():
    policy = planted_policy(False)
    with pytest.raises(api.UserError, match="different worlds"):
        api.Pair(policy, replace(policy, world=Track()))
    with pytest.raises(api.UserError, match="different basin_position"):
        api.Pair(policy, replace(policy, world=ShadowField(basin_position=(1.0, 1.0))))


def patching_edits(device="cpu"):
    torch.manual_seed(0)
    own = torch.tensor([1, 0, 1], device=device)
    neurons = torch.tensor([[NO_NEURON], [0], [DRIVER]], device=device)
    basis, target, components, fill = (torch.randn(s, device=device) for s in [(10, 2), (3, 2, 2), (3, 2), (3, 2, 10)])
    return [
        Patch(None, basis, ReplayedDonor(target, own)),
        Patch(None, basis, ReplayedDonor(target, own), components),
        FillNeurons(None, neurons, fill, own),
        FillNeurons(None, neurons, fill[0, 0], own),
        Blend(None, lambda step: fill[0, 0], fill[:, 1] > 0),
        Scale(None, fill[:, 1]),
    ]


@pytest.mark.parametrize(
    "edit", patching_edits(), ids=["patch", "some components", "resample", "constant", "blend", "scale"]
)
def test_an_edit_is_pure_and_gives_the_same_in_place(edit):
    activations = torch.randn(2, 10)
    before = activations.clone()
    step = Step(1, torch.tensor([0, 2]), torch.zeros(4, 2))
    edited = edit.apply(activations, step)
    assert torch.equal(activations, before) and not torch.equal(edited, before)
    edit.overwrite(activations, step)
    assert torch.equal(activations, edited)


@pytest.mark.parametrize("gradients", [True, False])
def test_every_tensor_stays_on_the_device(gradients):
    # The meta device has no values, so these episodes end before the runner first looks for finished ones.
    episodes = Episodes.of_seeds(Track(horizon=3), range(3), "meta")
    edits = [*patching_edits("meta"), api.Ablate([1]), api.Steer(np.ones(10))]
    with torch.set_grad_enabled(gradients):
        outcome = run_episodes(PolicyStack.of([driver(0.5)], "meta"), episodes, edits, [0, ACTION, STATE])
    tensors = [outcome.preference, outcome.played, *outcome.traces.values(), *outcome.states]
    assert all(tensor.is_meta for tensor in tensors)
