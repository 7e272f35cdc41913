"""An argument of the Python interface is honoured or refused, never ignored or misread."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import PLANTED, planted_policy

from mesa_ray import api

MASK = np.isin(np.arange(64), PLANTED)
SEEDS = [10_000, 10_001]


@pytest.fixture(scope="module")
def pair():
    return api.Pair(planted_policy(False), planted_policy(True))


@pytest.fixture(scope="module")
def basis(pair):
    return api.Basis.of(pair)


@pytest.mark.parametrize(
    "neurons",
    [MASK, MASK.tolist(), torch.tensor(MASK), pd.Series(PLANTED), torch.tensor(PLANTED), set(PLANTED)],
    ids=type,
)
def test_a_set_of_neurons_in_any_form(pair, basis, neurons):
    found, expected = (api.ablate_sets(pair, basis, {"mine": own}, "P_to_C", SEEDS) for own in (neurons, PLANTED))
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize("direction", ["P_to_C", "protected_to_collapsed", ["p_to_c"]])
def test_one_direction_in_any_form(pair, basis, direction):
    assert api.patch(pair, basis, SEEDS, direction).direction.tolist() == ["protected_to_collapsed"] * 2


def test_seeds_and_a_basis_from_torch(pair, basis):
    as_tensors = api.Basis(torch.tensor(basis.Q, requires_grad=True), basis.layer), torch.tensor(SEEDS)
    pd.testing.assert_frame_equal(api.patch(pair, *as_tensors, "both"), api.patch(pair, basis, SEEDS))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("api.ablate_sets(pair, basis, {'a': MASK[:60]}, 'P_to_C')", "a mask of 60 entries"),
        ("api.ablate_sets(pair, basis, {'a': MASK.astype(int)}, 'P_to_C')", "each once"),
        ("api.ablate_sets(pair, basis, {'a': pd.Series(MASK)}, 'P_to_C')", "a mask over a table's rows"),
        ("api.ablate_sets(pair, basis, {1: [3], '1': [4]}, 'P_to_C')", "sets by name"),
        ("api.ablate_sets(pair, basis, {'a': [1.5]}, 'P_to_C')", "is 1.5; allowed: a whole number"),
        ("api.ablate_sets(pair, basis, {'a': [-1]}, 'P_to_C')", "from 0 to 63"),
        ("api.ablate_sets(pair, basis, {'a': '12'}, 'P_to_C')", "is '12'"),
        ("api.ablate_sets(pair, basis, {'random': [1]}, 'P_to_C')", "none called 'random'"),
        ("api.ablate_sets(pair, basis, [1, 2], 'P_to_C')", "sets by name"),
        ("api.patch(pair, basis, directions='rescue')", "directions is 'rescue'"),
        ("api.patch(pair, basis, directions=[])", "directions is"),
        ("api.patch(pair, basis, directions=['P_to_C', 'both'])", "each once"),
        ("api.patch(pair, basis, 8)", "seeds is 8"),
        ("api.patch(pair, basis, pair.gaps > 1)", "an entry of seeds"),
        ("api.patch(pair, basis.Q)", "an api.Basis"),
        ("api.ablate(pair, basis, fill='Zero')", "fill is 'Zero'"),
        ("api.patch_layers((pair.protected, pair.collapsed))", "an api.Pair"),
        ("api.probe_slate('mine.policy.json')", "api.load_policy"),
        ("api.intervention_battery(None)", "policy is None"),
        ("api.rollout('mine.policy.json')", "api.load_policy"),
        ("api.rollout(pair.protected, 8)", "seeds is 8"),
        ("api.rollout(pair.protected, [])", "one or more"),
        ("api.rollout(pair.protected, [-1])", "an entry of seeds is -1"),
        ("api.rollout(pair.protected, [2**32])", "an entry of seeds"),
        ("api.rollout(pair.protected, record='net.2')", "net.1, net.3, observation, action"),
        ("api.rollout(pair.protected, record=True)", "record is True"),
        ("api.rollout(pair.protected, edits='net.3')", "edits is 'net.3'"),
        ("api.rollout(pair.protected, edits=[3, 17])", "an entry of edits is 3"),
        ("api.rollout(pair.protected, edits=api.Ablate)", "an entry of edits"),
        ("api.rollout(pair.protected, edits={abs, round})", "edits is"),
        ("api.rollout(pair.protected, edits=torch.ones(9, 9))", "edits is"),
        ("api.rollout(pair.protected, edits=api.Edit(abs, 'net.5'))", "no 'net.5'; allowed: net.1, net.3"),
        ("api.rollout(pair.protected, edits=api.Edit(abs, 1))", "has no 1"),
        ("api.rollout(pair.protected, edits=lambda h: h[0])", "of shape .64. on cpu; allowed"),
        ("api.rollout(pair.protected, edits=lambda h: h.double())", "a float64 tensor"),
        ("api.rollout(pair.protected, edits=lambda h: h.numpy())", "type ndarray"),
        ("api.rollout(pair.protected, edits=lambda h: None)", "returned None"),
        ("api.rollout(pair.protected, edits=lambda h: h.log())", "NaN or infinity at step 0"),
        ("api.rollout(pair.protected, edits=api.Ablate([64]))", "from 0 to 63"),
        ("api.rollout(pair.protected, edits=api.Ablate(MASK[:60]))", "a mask of 60 entries"),
        ("api.rollout(pair.protected, edits=api.Steer(np.ones(63)))", "allowed: 64 finite"),
        ("api.rollout(pair.protected, edits=api.Steer([np.nan] * 64))", "allowed: 64 finite"),
        ("api.rollout(pair.protected, edits=api.Steer('up'))", "vector is 'up'"),
        ("api.Edit('net.3', abs)", "function is 'net.3'"),
        ("api.Ablate(3)", "neurons is 3"),
        ("api.Pair(pair.protected, pair.collapsed, device='gpu')", "device is 'gpu'"),
        ("api.Pair(pair.protected, pair.collapsed, device='cuda:99')", "cannot be used here"),
        ("api.Basis.of(pair, components=0.9)", "components is 0.9"),
        ("api.Basis.of(pair, components=65)", "from 1 to 64"),
        ("api.Basis.of(pair, 0)", "has no 0"),
        ("api.Basis(basis.Q[:, 0])", "is no basis"),
        ("basis.first(6)", "count is 6"),
        ("basis.pcs(True)", "is True"),
        ("basis.pcs([1, 2])", "an entry of pcs"),
        ("pair.episodes(0)", "count is 0"),
        ("pair.episodes(-1)", "count is -1"),
        ("pair.episodes(8, -1)", "min_gap is -1"),
        ("api.aggregate(api.ablate(pair, basis, SEEDS).query('neuron_idx > 3'))", "repeats or lacks rows"),
        ("api.aggregate(pd.concat([api.ablate(pair, basis, SEEDS)] * 2))", "repeats or lacks rows"),
        ("api.aggregate(api.patch(pair, basis))", "no ablation table"),
        ("api.register_shape('mine', 2)", "is no function"),
        ("api.run_study('small', seeds=0)", "seeds is 0"),
        ("api.run_study('small', seeds=[3, 4])", "seeds is"),
        ("api.run_study('small', stages=[])", "--stages has none"),
        ("api.run_study('small', stages='trian')", "--stages has 'trian'"),
        ("api.run_study('small', cpus=0)", "cpus is 0"),
        ("api.run_study('small', '')", "--out is empty"),
        ("api.run_study('small', '~nobody-here/out')", "names no user's home"),
        ("api.load_policy('a\\0.pt')", "is no path"),
        ("api.run_study('small', dry_run='no')", "dry_run is 'no'"),
        ("api.run_study('small', precision='fp16')", "precision is 'fp16'"),
        ("api.run_study('controls', seeds=3)", "--seeds does not apply"),
    ],
)
def test_what_cannot_be_honoured_is_refused(pair, basis, call, message):
    with pytest.raises(api.UserError, match=message) as refusal:
        eval(call)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("option", [{"cpus": 7}, {"address": "127.0.0.1:1"}], ids=str)
def test_a_ray_that_is_already_there_does_not_override_an_argument(ray_session, tmp_path, option):
    with pytest.raises(api.UserError, match="already connected"):
        api.run_study("smoke", tmp_path, stages="train", **option)


def test_a_repeated_list_flag_adds_up(command, tmp_path):
    said = command("run", "smoke", "--stages", "train", "--stages", "patch", "--dry-run", "--out", tmp_path)
    assert "39 to train" in said
