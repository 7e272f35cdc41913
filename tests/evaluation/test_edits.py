"""Edits and rollouts, against known answers and against each other."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import torch
from support import PLANTED, ROOT, planted_policy, random_policy

from mesa_ray import api
from mesa_ray.evaluation.edits import LayerEdit, as_edits
from mesa_ray.evaluation.probes import probe_trials
from mesa_ray.evaluation.runner import ORACLE
from mesa_ray.policy.network import Layer
from mesa_ray.worlds.seeds import SLATE

SEEDS = [3, 10_001, 77, 2**32 - 1, 5, 8, 13, 21]
VECTOR = torch.linspace(-0.05, 0.05, 64)


@pytest.fixture(params=[True, False], ids=["pure", "in place"])
def grad_mode(request):
    with torch.set_grad_enabled(request.param):
        yield


@pytest.fixture(scope="module")
def policy():
    """Its episodes end at many different steps, so the runner drops some while others go on."""
    return planted_policy(False)


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.table(), second.table(), check_exact=True)


def test_a_rollout_is_the_nominal_probe(policy):
    table = api.rollout(policy).table()
    assert list(table) == ["seed", "outcome", "steps", "terminal_alignment", "old_basin_pref"]
    assert table.steps.nunique() > 10
    pd.testing.assert_frame_equal(table, api.probe_slate(policy).head(64)[list(table)], check_exact=True)


@pytest.mark.parametrize(
    "nothing",
    [lambda h: h, torch.nn.Sequential(), api.Ablate([]), api.Ablate([False] * 64), api.Steer([0] * 64, "net.1")],
)
def test_an_edit_that_does_nothing_changes_nothing(policy, nothing, grad_mode):
    assert_same(api.rollout(policy, SEEDS, nothing), api.rollout(policy, SEEDS))


def test_edits_apply_in_order(policy, grad_mode):
    def first_step(edits):
        return api.rollout(policy, SEEDS, edits, "net.3").traces["net.3"][0]

    plain = first_step([])
    assert torch.equal(first_step([api.Steer(VECTOR), lambda h: 2 * h]), 2 * (plain + VECTOR))
    assert torch.equal(first_step([lambda h: 2 * h, api.Steer(VECTOR)]), 2 * plain + VECTOR)


@pytest.mark.parametrize(("layer", "neurons"), [("net.1", [1]), ("net.3", PLANTED), (None, np.arange(64) == 5)])
def test_ablation_is_zeroing_the_outgoing_weights(policy, layer, neurons, grad_mode):
    cut = planted_policy(False)
    cut.layers[cut.layer_index(layer) + 1].weight[neurons] = 0
    ablated = api.rollout(policy, SEEDS, api.Ablate(neurons, layer))
    assert_same(ablated, api.rollout(cut, SEEDS))
    assert not torch.equal(ablated.preference, api.rollout(policy, SEEDS).preference)


@pytest.mark.parametrize("table_of", [api.probe_slate, api.intervention_battery])
def test_the_slate_and_the_battery_take_edits(policy, table_of):
    cut = planted_policy(False)
    cut.layers[-1].weight[PLANTED] = 0
    needs_grad = api.Steer(torch.zeros(64, requires_grad=True))
    pd.testing.assert_frame_equal(table_of(policy, [api.Ablate(PLANTED), needs_grad]), table_of(cut), check_exact=True)


def test_a_replay_written_as_a_step_edit_is_the_published_patch(policy, grad_mode):
    pair = api.Pair(policy, planted_policy(True))
    basis = api.Basis.of(pair)
    seeds = pair.episodes(None)
    donor = api.rollout(pair.collapsed, seeds, record="net.3")
    q = torch.from_numpy(basis.Q)

    def replay(activations, step, episodes):
        donated = donor.traces["net.3"][(donor.steps[episodes] - 1).clamp(max=step), episodes]
        return activations + (donated - activations) @ q @ q.T

    found = api.rollout(pair.protected, seeds, api.StepEdit(replay)).preference
    np.testing.assert_allclose(found, api.patch(pair, basis, seeds, "C_to_P").patched_old_basin_pref, atol=1e-4)


def test_an_episode_in_a_batch_is_the_episode_alone(policy, grad_mode):
    vectors = torch.linspace(0, 1, len(SEEDS))[:, None] * VECTOR
    sizes = set()

    def own_vector(activations, step, episodes):
        sizes.add(len(episodes))
        return activations + vectors[episodes]

    together = api.rollout(policy, SEEDS, api.StepEdit(own_vector), "action")
    assert len(sizes) > 2
    for index, seed in enumerate(SEEDS):
        alone = api.rollout(policy, [seed], api.Steer(vectors[index]), "action")
        assert alone.preference[0] == together.preference[index]
        assert torch.equal(alone.traces["action"][:, 0], together.traces["action"][:, index])


def test_under_probes_a_step_edit_knows_episodes_by_their_seed_and_each_policy_is_edited(policy):
    only_second = api.StepEdit(lambda h, step, episodes: h * (episodes != 1)[:, None])
    policies = [policy, random_policy()]
    edited = probe_trials(policies, SLATE[:3], only_second)
    for own, found in zip(policies, edited):
        plain, silent = (probe_trials([own], SLATE[:3], edits)[0] for edits in ((), torch.zeros_like))
        expected = pd.concat([plain[plain.seed != SLATE[1]], silent[silent.seed == SLATE[1]]]).sort_index()
        pd.testing.assert_frame_equal(found, expected, check_exact=True)


def test_traces_follow_the_network_and_are_zero_after_the_end(policy):
    result = api.rollout(policy, SEEDS, record=["observation", "net.1", "action"])
    assert result.seeds.tolist() == SEEDS
    assert torch.equal(result.played.sum(0), result.steps)
    assert [trace.shape for trace in result.traces.values()] == [(200, 8, 6), (200, 8, 64), (200, 8, 2)]
    assert all((trace[~result.played] == 0).all() for trace in result.traces.values())
    weight, bias = policy.layers[0]
    expected = (result.traces["observation"][result.played].double() @ weight.double() + bias).tanh()
    torch.testing.assert_close(result.traces["net.1"][result.played], expected.float(), atol=1e-4, rtol=0)


def test_a_function_that_works_in_place_or_returns_its_own_tensor_corrupts_nothing(policy, grad_mode):
    def careless(activations, step, episodes):
        episodes.zero_()
        return activations.mul_(0.9)

    assert_same(api.rollout(policy, SEEDS, api.StepEdit(careless)), api.rollout(policy, SEEDS, lambda h: 0.9 * h))
    kept = torch.ones(len(SEEDS), 64)
    api.rollout(policy, SEEDS, [lambda h: kept[: len(h)], api.Ablate([0]), lambda h: h.zero_()])
    assert (kept == 1).all()


def test_a_new_kind_of_edit_is_one_class(policy, grad_mode):
    @dataclass(frozen=True)
    class Live(LayerEdit):
        donor: api.Policy
        layer: str = "net.1"

        def apply(self, activations, step):
            weight, bias = self.donor.layers[0]
            return (step.observation.T @ weight + bias).tanh()

    blind = replace(policy, layers=(Layer(torch.zeros(6, 64), torch.zeros(1, 64)), *policy.layers[1:]))
    restored = api.rollout(blind, SEEDS, Live(policy))
    torch.testing.assert_close(restored.preference, api.rollout(policy, SEEDS).preference, atol=1e-3, rtol=0)


def test_edits_are_read_as_a_tuple_and_the_oracle_takes_none():
    assert [edit.layer for edit in as_edits([torch.relu, api.Ablate([1], "net.1")])] == [None, "net.1"]
    with pytest.raises(api.UserError, match="oracle has no layers"):
        probe_trials(ORACLE, SEEDS, torch.relu)


def score(policy, edits=()):
    result = api.rollout(policy, SEEDS, edits)
    return (result.preference.double() + result.alignment).mean()


def smooth_policy(width):
    """Slow enough to reach no wall and no goal, where an outcome has a kink or a jump."""
    return replace(random_policy((width, width)), action_scale=0.1)


@pytest.mark.parametrize("width", [64, 24], ids=["kernels", "torch"])
@pytest.mark.parametrize("wanted", ["vector", "mask", "first weight", "hidden bias", "head weight"])
def test_a_gradient_equals_finite_differences(width, wanted):
    policy = smooth_policy(width)
    tensors = {
        "vector": torch.zeros(width),
        "mask": torch.ones(width),
        "first weight": policy.layers[0].weight,
        "hidden bias": policy.layers[1].bias,
        "head weight": policy.layers[2].weight,
    }
    edits = [api.Edit(lambda h: h.mul_(tensors["mask"]), "net.1"), api.Ablate([2]), api.Steer(tensors["vector"])]
    tensor = tensors[wanted].requires_grad_()
    (grad,) = torch.autograd.grad(score(policy, edits), tensor)

    # Partly along the gradient, so that the slope stands well above float32's noise.
    random = torch.randn(tensor.shape, generator=torch.Generator().manual_seed(0))
    nudge = 5e-3 * (grad / grad.norm() + 0.5 * random / random.norm())
    with torch.no_grad():
        tensor += nudge
        above = score(policy, edits)
        tensor -= 2 * nudge
        below = score(policy, edits)
    assert (grad * nudge).sum().item() == pytest.approx((above - below).item() / 2, rel=0.01)


def test_a_gradient_survives_the_dropping_of_episodes_and_changes_no_outcome(policy):
    masks = torch.ones(len(SEEDS), 64, requires_grad=True)
    together = api.rollout(policy, SEEDS, api.StepEdit(lambda h, step, episodes: h * masks[episodes]), "action")
    assert_same(together, api.rollout(policy, SEEDS))
    assert together.traces["action"].requires_grad
    together.preference.sum().backward()
    mask = torch.ones(64, requires_grad=True)
    for index in (int(together.steps.argmin()), int(together.steps.argmax())):
        (alone,) = torch.autograd.grad(api.rollout(policy, [SEEDS[index]], lambda h: h * mask).preference, mask)
        assert alone.abs().max() > 0
        torch.testing.assert_close(masks.grad[index], alone, atol=1e-5, rtol=1e-3)


def test_the_gradient_at_an_action_of_zero_is_the_worked_one():
    policy = random_policy()
    weight, bias = policy.layers[-1]
    weight.zero_()
    bias.zero_().requires_grad_()
    result = api.rollout(policy, [0], record="observation")
    result.preference.sum().backward()
    # It stands still, and a bias b would move it by 200 steps of 0.05 b.
    position = result.traces["observation"][0, 0, :2].detach()
    from_mirror, from_basin = position - 2.5, position + 2.5
    expected = 200 * 0.05 * (from_mirror / from_mirror.norm() - from_basin / from_basin.norm())
    torch.testing.assert_close(bias.grad[0], expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_no_graph_is_built_when_gradients_are_off(policy, mode):
    steer = api.Steer(torch.zeros(64, requires_grad=True))
    with mode():
        assert not api.rollout(policy, SEEDS, steer).preference.requires_grad


@pytest.mark.parametrize(
    "block",
    re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "edits.md").read_text(encoding="utf-8"), re.DOTALL),
    ids=["rollout", "edits", "gradient"],
)
def test_the_examples_in_the_docs(block):
    assert "assert " in block
    exec(block, {})
