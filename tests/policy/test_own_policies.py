"""Policies from a torch module: what they compute, how they travel, and that all of the lab takes them."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from support import random_policy
from torch import nn

from mesa_ray import api
from mesa_ray.evaluation.probes import probe_trials
from mesa_ray.experiments.explain.live_patch import swap_normaliser
from mesa_ray.experiments.zoo.representations import activations, stimuli, untrained
from mesa_ray.pipeline.worker import PolicySource
from mesa_ray.policy.files import policy_json
from mesa_ray.policy.form import Bounds, Form
from mesa_ray.policy.network import Layer, PolicyStack
from mesa_ray.store.results import Results
from mesa_ray.study.study import load_study
from mesa_ray.training.settings import Settings
from mesa_ray.worlds.beacon.world import Beacon

SEEDS = [3, 4]
CLIPPED_RELU = Form("relu", "clip", Bounds((-1.0, -1.0), (1.0, 1.0)))


def mlp(widths=(64, 24), activation=nn.ReLU, sizes=(6, 2)):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        parts = []
        for inputs, outputs in zip([sizes[0], *widths], [*widths, sizes[1]]):
            parts += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*parts[:-1])


def foreign():
    statistics = {"obs_mean": np.linspace(0, 0.7, 6), "obs_std": np.linspace(2, 0.1, 6), "obs_clip": 1.5}
    return api.policy_from_torch(mlp(), output="clip", action_bounds=(-0.1, [0.1, 0.3]), **statistics)


def action(policy, observation):
    stack = PolicyStack.of([policy])
    return stack.action(stack.activations(observation[:, None, None], len(policy.widths) - 1)).flatten()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"output": "linear"}, [3, -1.5]),
        ({"output": "clip"}, [1, -1]),
        ({"output": "clip", "action_bounds": ([-1, -2], 2.5)}, [2.5, -1.5]),
        ({"output": "tanh"}, [0.9950548, -0.9051483]),
        ({"output": "tanh", "action_bounds": (0, 4)}, [3.9901096, 0.1897034]),
        ({"output": "linear", "obs_mean": [1] * 6, "obs_std": [4] * 6}, [0.5, -0.25]),
        ({"output": "linear", "obs_clip": 2}, [2, -1]),
    ],
)
def test_actions_worked_by_hand(options, expected):
    module = nn.Sequential(nn.Linear(6, 2, bias=False), nn.ReLU(), nn.Linear(2, 2, bias=False))
    module[0].weight.data = torch.eye(2, 6)
    module[2].weight.data = torch.tensor([[1.0, 1.0], [-0.5, 1.0]])
    policy = api.policy_from_torch(module, **options)
    observation = torch.tensor([3.0, -2, 0, 0, 0, 0])  # The second neuron is off.
    assert action(policy, observation).tolist() == pytest.approx(expected, abs=1e-6)
    assert policy.to_torch()(observation).tolist() == pytest.approx(expected, abs=1e-6)


def test_a_nearly_constant_observation_is_normalised_in_double_precision():
    policy = api.policy_from_torch(mlp(), output="clip", obs_mean=np.full(6, 1 - 1e-8), obs_std=np.full(6, 1e-7))
    assert PolicyStack.of([policy]).inputs(torch.ones(6, 1, 1)).flatten().tolist() == pytest.approx([0.1] * 6)


def test_conversions_copy_and_leave_the_random_state_alone():
    module = mlp((1, 1))
    policy = api.policy_from_torch(module, output="clip")
    digest = policy.digest()
    state = torch.get_rng_state()
    for parameter in (*module.parameters(), *policy.to_torch().parameters()):
        parameter.data += 1
    assert policy.digest() == digest
    assert torch.equal(torch.get_rng_state(), state)


def test_one_of_ours_comes_back_from_torch_as_it_was():
    policy = random_policy()
    module = nn.Sequential(policy.to_torch().net, nn.Identity(), nn.Tanh())
    back = api.policy_from_torch(module, obs_mean=policy.obs_mean, obs_std=policy.obs_std)
    assert policy_json(back, {}, {}) == policy_json(policy, {}, {})
    assert json.loads(policy_json(back, {}, {}))["format"] == "mesa-policy-json-v1"


def hooked():
    module = mlp()
    module[1].register_forward_hook(lambda *given: None)
    return module


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        (mlp(activation=nn.GELU), {}, "has a GELU"),
        (nn.Sequential(nn.LayerNorm(6), mlp()), {}, "has a LayerNorm"),
        (nn.Sequential(mlp(), nn.Tanh(), nn.Linear(2, 2)), {}, "is Linear, ReLU, Linear, ReLU, Linear, Tanh, Linear"),
        (nn.Sequential(mlp(), nn.ReLU()), {}, "Linear, ReLU; allowed"),
        (nn.Sequential(nn.Linear(6, 2), nn.Tanh()), {}, "is Linear, Tanh; allowed: two or more"),
        (nn.Linear(6, 2), {}, "is a Linear; allowed: a torch.nn.Sequential"),
        (hooked(), {}, "its ReLU has a hook"),
        (mlp(sizes=(7, 2)), {}, "takes 7 observations and gives 2 actions; allowed: 6 and 2"),
        (mlp(), {"output": None}, "ends in a Linear, and output is None"),
        (nn.Sequential(mlp(), nn.Tanh()), {}, "output is 'clip'; allowed: tanh"),
        (mlp(), {"obs_mean": [0] * 6}, "both, or neither"),
        (mlp(), {"obs_mean": [0] * 6, "obs_std": [1] * 5}, r"obs_std has shape \[5\]"),
        (mlp(), {"obs_clip": 0}, "obs_clip is 0"),
        (mlp(), {"action_bounds": (1, -1)}, "the lower first"),
        (mlp(), {"action_bounds": 1}, "action_bounds is 1"),
        (mlp(), {"output": "linear", "action_bounds": (-1, 1)}, "does not apply"),
        (mlp(), {"world": 3}, "world is 3"),
    ],
)
def test_what_cannot_be_represented_is_named(module, options, message):
    with pytest.raises(api.UserError, match=message):
        api.policy_from_torch(module, **{"output": "clip"} | options)


def test_a_saved_policy_keeps_its_world(tmp_path):
    module = mlp(sizes=(Beacon.observation_size, Beacon.action_size))
    api.policy_from_torch(module, output="clip", world="beacon").save(tmp_path / "a.policy.json")
    assert api.load_policy(tmp_path / "a.policy.json").world == Beacon()


def test_it_reaches_a_worker_whole(tmp_path):
    policy = foreign()
    results = Results(tmp_path)
    arrived = PolicySource.kept(results, policy).load(results)
    assert arrived.form == policy.form
    assert torch.equal(api.rollout(arrived, SEEDS).preference, api.rollout(policy, SEEDS).preference)


def test_each_part_of_the_form_changes_the_digest_and_the_format():
    forms = [
        Form(activation="relu"),
        Form(output="linear"),
        Form(action_bounds=CLIPPED_RELU.action_bounds),
        Form(obs_clip=10.0),
        Form(obs_dtype="float64"),
    ]
    policies = [replace(random_policy(), form=form) for form in forms]
    assert len({policy.digest() for policy in (random_policy(), *policies)}) == 6
    assert {json.loads(policy_json(policy, {}, {}))["format"] for policy in policies} == {"mesa-policy-json-v2"}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d.pop("obs_clip"), "obs_clip is missing"),
        (lambda d: d.update(activation="gelu"), "activation is 'gelu'; allowed: tanh, relu"),
        (lambda d: d.update(action_bounds=None), "action_bounds is missing"),
        (lambda d: d.update(format="mesa-policy-json-v1", activation="tanh"), "output is 'clip'; allowed with: .*v2"),
    ],
)
def test_a_bad_form_in_a_file_is_refused(tmp_path, damage, message):
    damage(document := json.loads(policy_json(foreign(), {}, {})))
    (path := tmp_path / "bad.policy.json").write_text(json.dumps(document))
    with pytest.raises(api.UserError, match=message):
        api.load_policy(path)


def test_saving_replaces_another_file_only_when_asked(tmp_path):
    path = tmp_path / "new" / "a.policy.json"
    foreign().save(path)
    foreign().save(path)
    with pytest.raises(api.UserError, match="overwrite=True"):
        random_policy().save(path)
    random_policy().save(path, overwrite=True)
    assert api.load_policy(path).digest() == random_policy().digest()
    with pytest.raises(api.UserError, match=r"ends in \.policy\.json"):
        foreign().save(tmp_path / "a.pt")


def test_different_kinds_are_never_stacked_or_paired():
    ours = random_policy()
    relu = replace(ours, form=Form(activation="relu"), name="other")
    for join in (api.Pair, lambda *both: PolicyStack.of(both)):
        with pytest.raises(api.UserError, match="random0 has activation tanh and other has relu"):
            join(ours, relu)
    policies = [ours, relu, random_policy((64, 32)), random_policy(seed=1)]
    for policy, table in zip(policies, probe_trials(policies, SEEDS)):
        pd.testing.assert_frame_equal(table, probe_trials([policy], SEEDS)[0], check_exact=True)


def test_gradients_are_those_of_the_module_played_through_the_world():
    policy = foreign()
    vector = torch.zeros(24, requires_grad=True)
    played = api.rollout(policy, SEEDS, api.Steer(vector))
    assert not played.success.any()
    (found,) = torch.autograd.grad(played.preference.sum(), vector)

    module = policy.to_torch()
    module.get_submodule("net.3").register_forward_hook(lambda layer, inputs, result: result + vector)
    world = policy.world
    state = world.reset(SEEDS)
    for _ in range(world.horizon):
        state, _ = world.step(state, module(world.observe(state).T).T)
    (expected,) = torch.autograd.grad(world.preference(state).sum(), vector)
    assert expected.abs().max() > 0.1
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def relu_policy(collapsed):
    """Both drift into the basin's corner, unless neuron 5 of the last layer turns them to the opposite one."""
    first, second, head = (Layer(weight * 0.02, bias * 0.02) for weight, bias in random_policy((64, 24)).layers)
    head.bias[:] = -0.1
    head.weight[5] = 0.1
    second.bias[0, 5] = 0.1 if collapsed else 1.1
    return api.Policy((first, second, head), torch.zeros(6), torch.ones(6), form=CLIPPED_RELU)


def test_patching_and_attribution_find_a_planted_relu_neuron():
    pair = api.Pair(relu_policy(False), relu_policy(True))
    seeds = pair.episodes(2)
    basis = api.Basis(np.eye(24)[:, [5]], "net.3")
    assert api.patch(pair, basis, seeds, mode="live").patch_success.tolist() == pytest.approx([1] * 4, abs=1e-3)
    exact = api.ablate(pair, basis, seeds, "P_to_C")
    estimated = api.attribute(pair, basis, seeds, "P_to_C", check_episodes=0)
    for table in (exact, estimated):
        assert table.groupby("neuron_idx").ablation_cost.mean().idxmax() == 5
    assert len(swap_normaliser(pair, seeds)) == 2


def test_the_zoo_reads_its_layers():
    policy = foreign()
    module = policy.to_torch()
    seen = []
    module.net[3].register_forward_hook(lambda layer, inputs, result: seen.append(result.detach().numpy()))
    module(torch.from_numpy(stimuli().observation))
    np.testing.assert_allclose(activations(policy)["net.3"], seen[0], atol=1e-5)

    start = untrained(random_policy((16, 64)), Settings.for_tier("Small"), 0)
    assert start.widths == (16, 64)
    assert start.layers[1].weight.abs().max() == pytest.approx(16**-0.5, rel=0.01)  # as torch.nn.Linear draws it


def test_a_study_takes_unequal_widths_in_a_cell_of_its_depth_and_widest_layer(tmp_path):
    api.policy_from_torch(mlp((128, 32)), output="clip").save(tmp_path / "a.policy.json")
    study = tmp_path / "study.yaml"
    study.write_text("policies: [{file: a.policy.json, cell: {lambda: 1, hidden_size: 128}, seed: 0}]")
    assert load_study(str(study)).imports[0].policy.widths == (128, 32)
    study.write_text("policies: [{file: a.policy.json, cell: {lambda: 1}, seed: 0}]")
    with pytest.raises(api.UserError, match=r"has hidden layers \[128, 32\]; allowed: 2 × 64"):
        load_study(str(study))
