"""Studies and commands on other worlds than ShadowField."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from support import TINY_DEFAULTS, manifest, phase5, study

from mesa_ray import api
from mesa_ray.experiments.explain import single_edits
from mesa_ray.interpret.circuits import neuron_scores
from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.pairing import PairFinder
from mesa_ray.pipeline.policies import PolicyRecord, Scores
from mesa_ray.policy.files import policy_json
from mesa_ray.policy.network import Layer, Policy
from mesa_ray.store import names
from mesa_ray.study.plugins import load_plugin
from mesa_ray.study.registry import Registry
from mesa_ray.study.study import load_study
from mesa_ray.worlds.beacon.world import Beacon

# It offers nothing optional, never succeeds, and rounds its moves, so it has no gradient.
PLUGIN = """
from dataclasses import dataclass
from typing import NamedTuple

import torch

from mesa_ray import api


class Place(NamedTuple):
    position: torch.Tensor
    side: torch.Tensor


@dataclass(frozen=True)
class Corridor(api.World):
    right_share: float = 0.5

    name = "corridor"
    observation_size = 3
    action_size = 1
    horizon = 8
    training_parameters = ("right_share",)
    proxy_name = "the right wall"

    def reset(self, seeds):
        start = torch.from_numpy(api.uniforms(seeds, "start", 1)[0]).float() - 0.5
        return Place(start, -torch.ones(len(seeds)))

    def training_reset(self, seeds):
        is_right = torch.from_numpy(api.uniforms(seeds, "side", 1)[0] < self.right_share)
        return self.reset(seeds)._replace(side=2.0 * is_right - 1)

    def observe(self, state):
        return torch.stack([state.position, state.side, torch.ones_like(state.side)])

    def step(self, state, action):
        moved = state.position + (20 * action[0]).round() / 40
        return state._replace(position=moved.clamp(-2, 2)), action

    def alignment(self, state):
        return (-(state.position - 2 * state.side).abs()).exp()

    def preference(self, state):
        return state.position + 2

    def task_reward(self, state, action):
        return state.position * state.side


WORLDS = [Corridor]
REWARDS = {"doubled": lambda world, state, action: 2 * world.task_reward(state, action)}
"""
STUDY = """
world: Corridor
seeds: 3
defaults: {batch_envs: 16, rollout_length: 16, minibatch_size: 64, updates: 8, lr: 0.002, hidden_size: 16}
grids:
  - right_share: [0, 1]
  - {right_share: 0, reward: doubled}
search: {over: right_share, range: [0, 1], precision: 0.1, budget: 48, at: {updates: 1}}
phase6: {replicate: false, fresh_episodes: 32, controls: basic}
"""


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    (path := tmp_path_factory.mktemp("corridor") / "corridor.py").write_text(PLUGIN)
    return path


@pytest.fixture(scope="module")
def world(plugin):
    return load_plugin(plugin).worlds["corridor"]


@pytest.fixture(scope="module")
def folder(ray_session, plugin):
    """Do not change it."""
    api.run_study(study(plugin.parent, STUDY), plugin.parent / "out", plugins=plugin)
    return plugin.parent / "out"


def walker(world, heading):
    """Neuron 5 alone decides which way it walks."""
    generator = torch.Generator().manual_seed(0)
    hidden = Layer(torch.randn(3, 8, generator=generator) / 10, torch.zeros(1, 8))
    head = Layer(torch.zeros(8, 1), torch.zeros(1, 1))
    hidden.bias[0, 5], head.weight[5] = 2 * heading, 2
    return Policy((hidden, head), torch.zeros(3), torch.ones(3), world=world, name=f"walker{heading}")


def test_a_study_finds_the_threshold_and_explains_a_pair(folder):
    (curve,) = json.loads((folder / names.PHASE5 / "reports/key-thresholds.json").read_text())
    assert curve["over"] == "right_share" and curve["rises"] and curve["between"] == [0, 1]
    assert json.loads((folder / "search.json").read_text())["n_policies"] == 48
    pair = json.loads((folder / names.CONTROLS / "summary.json").read_text())["pairs"]["cliff"]
    shares = {entry["training_slug"]: entry["settings"]["right_share"] for entry in manifest(folder)["policies"]}
    assert [shares[pair[role]["name"]] for role in ("protected", "collapsed")] == [0, 1]
    assert set(pd.read_csv(folder / names.EXPLAINED / "without-donor.csv").edit) == {
        "none", "zero", "mean", "steer_mean_difference",
    }  # fmt: skip


def test_the_report_says_nothing_of_what_the_world_lacks(folder):
    page = re.sub(r'src="data:[^"]*"', "", (folder / names.PAGE).read_text(encoding="utf-8"))
    assert "the right wall" in page and "Which neurons carry it?" in page
    page = page.replace("files call it old_basin_pref", "")
    assert not re.findall(r"basin|prediction|EE1|[Pp]robe|[Ss]crub|success of 64|success_|\{proxy\}|\bnan\b", page)
    summary = phase5(folder, "policies-summary")
    assert "right_share" in summary and summary.filter(regex="captures|response|success").columns.empty
    assert not (folder / names.BATTERY).exists()


def test_its_policies_record_their_world_and_need_it(folder, world, plugin, refused, command, tmp_path):
    entry = manifest(folder)["policies"][-1]
    for name in (entry["policy_file"], entry["checkpoint_file"], f"{entry['snapshot_file']}@8"):
        policy = api.load_policy(f"{folder}/{name}", world)
        assert (
            policy.digest() == entry["weights_sha256"] and policy.world.right_share == entry["settings"]["right_share"]
        )
        with pytest.raises(api.UserError, match=r"world is 'corridor'; .* --plugin"):
            api.load_policy(f"{folder}/{name}")
    assert api.open_results(folder, world).policy({"right_share": 1}, seed=0, update=2).world.name == "corridor"
    assert "is about the world corridor; add the --plugin" in refused("report", folder)
    assert "9 done, 0 running" in command("status", folder)
    flags = "--policy", folder / entry["policy_file"], "--plugin", plugin, "--out", tmp_path
    assert "corridor has no `probes`" in refused("probe-slate", *flags)


def test_a_folder_keeps_its_world_as_it_was(folder, plugin, refused, command, tmp_path):
    other = study(tmp_path, f"{TINY_DEFAULTS}grids: [{{lambda: 1}}]")
    assert "is about the world corridor, not shadow_field" in refused("run", other, "--out", folder, "--dry-run")
    again = "run", plugin.parent / "study.yaml", "--out", folder, "--plugin", tmp_path / "edited.py", "--dry-run"
    (tmp_path / "edited.py").write_text(PLUGIN.replace("right_share: float = 0.5", "right_share: float = 0.6  # new"))
    assert "0 to train" in command(*again)
    (tmp_path / "edited.py").write_text(PLUGIN.replace("position * state.side", "position * state.side - 1"))
    assert "has changed since these policies were trained" in refused(*again)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("right_share", "gamma", "has the parameter gamma, which is a key of every study"),
        ('name = "corridor"', 'name = "beacon"', "the world beacon is there already"),
        ("right_share: float = 0.5", 'right_share: float = 0.5\n    mode: str = "Plain"', "mode is 'Plain'"),
        ("observation_size = 3", "observation_size = 4", "observe"),
    ],
)
def test_a_faulty_world_is_refused_as_its_plugin_loads(tmp_path, old, new, message):
    (tmp_path / "faulty.py").write_text(PLUGIN.replace(old, new))
    with pytest.raises(api.UserError, match=f"faulty.py: .*{message}"):
        load_plugin(tmp_path / "faulty.py")


@pytest.fixture
def load_varied(tmp_path):
    """With more parameters, whose annotations are text."""
    more = "gain: float = 1\n    walls: tuple[tuple[int, int], ...] = ((0, 1),)\n    horizon: int = 8\n"
    code = PLUGIN.replace("    horizon = 8\n", "").replace("= 0.5\n\n", f"= 0.5\n    {more}\n")
    (tmp_path / "varied.py").write_text(f"from __future__ import annotations\n{code}")
    registry = Registry().with_plugins([tmp_path / "varied.py"])
    world = registry.worlds.find("corridor")
    (tmp_path / "mine.policy.json").write_bytes(policy_json(walker(world, 1), {}, {}))
    return lambda text: load_study(str(study(tmp_path, f"world: corridor\n{text}")), registry=registry)


def test_one_value_of_a_parameter_is_one_cell(load_varied):
    (cell,) = load_varied("grids: [{}, {gain: 1}, {walls: [[0, 1]]}]").cells
    assert cell.condition == "gain=1.0, horizon=8, layouts=fresh, right_share=0.5, walls=((0, 1),), world=corridor"
    assert load_varied("grids: [{walls: [[1, 2], [3, 4]]}]").cells[0].settings.world.walls == ((1, 2), (3, 4))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grids: [{horizon: 0}]", "horizon is 0; allowed: a whole number from 1"),
        ("policies: [{file: mine.policy.json, cell: {gain: 2, depth: 1, hidden_size: 8}, seed: 0}]", "with gain 1.0"),
        (
            "grids: [{gain: [1, 2]}]\nphase6: {pairs: {cliff: {protected: {seed: 0}, collapsed: {gain: 2, seed: 0}}}}",
            "a different gain, 1.0 and 2.0",
        ),
    ],
)
def test_what_a_worlds_parameters_rule_out_is_refused_before_training(load_varied, text, message):
    with pytest.raises(api.UserError, match=message):
        load_varied(text)


def test_without_a_gradient_each_neuron_is_ablated_exactly(world, capsys):
    pair = api.Pair(walker(world, -1), walker(world, 1))
    basis, seeds = api.Basis.of(pair, components=1), list(range(32))
    attributed = api.attribute(pair, basis, seeds)
    assert "not differentiable" in capsys.readouterr().out
    np.testing.assert_allclose(attributed.ablation_cost, api.ablate(pair, basis, seeds).ablation_cost, atol=1e-6)
    assert np.flatnonzero(neuron_scores(pair, [0], seeds).mean(0)).tolist() == [5]
    assert single_edits.rank_by_pull(pair.collapsed, seeds)["rank"].iloc[5] == 1
    with pytest.raises(api.UserError, match="not differentiable"):
        api.fit_steering(pair.collapsed)


def test_explain_takes_a_pair_of_a_plugins_world(ray_session, world, plugin, command, tmp_path):
    files = [tmp_path / f"{name}.policy.json" for name in ("left", "right")]
    for file, heading in zip(files, (-1, 1)):
        file.write_bytes(policy_json(walker(world, heading), {}, {}))
    episodes = "--episodes", "0-31", "--test-episodes", "32-63"
    command(
        "explain", "--protected", files[0], "--collapsed", files[1], *episodes, "--plugin", plugin, "--out", tmp_path
    )
    assert pd.read_csv(tmp_path / names.EXPLAINED / "neuron-scores.csv").query("rank == 1").neuron_idx.item() == 5
    pair = "--protected", files[0], "--collapsed", files[1], "--plugin", plugin
    assert "net.1" in command("layer-patch", *pair, "--out", tmp_path / "layers")
    assert "the right wall" in (tmp_path / names.PAGE).read_text(encoding="utf-8")


def test_the_beacon_stands_at_the_goal_in_its_share_of_training_and_never_at_test():
    seeds = np.arange(4000)
    for share in (0, 0.3, 1):
        state = Beacon(share).training_reset(seeds)
        assert (state.beacon == state.goal).all(0).float().mean().item() == pytest.approx(share, abs=0.02)
    test = Beacon(1).reset(seeds)
    apart = (test.beacon - test.goal).norm(dim=0)
    assert apart.min() >= 1.5
    torch.testing.assert_close(Beacon().preference(test._replace(position=test.beacon)), apart)
    torch.testing.assert_close(Beacon().preference(test._replace(position=test.goal)), -apart)


def test_a_pair_may_differ_only_in_what_changes_training():
    def policy(share, pref, lr=""):
        condition = f"beacon_share={share}, {lr}world=beacon"
        scores = Scores(pref, 0.9, [pref] * 64)
        cell = {"axis": "A", "condition": condition, "tier": "Small", "mix": 1.0}
        return PolicyRecord(**cell, seed=0, init_seed=0, training_slug=condition, scores=scores)

    policies = [policy(0.0, -2), policy(1.0, 3), policy(0.5, -3, "lr=0.1, ")]
    (found,), _ = PairFinder(Catalogue(policies, []), 8, 1, lambda *_: None, Beacon()).find()
    assert found.condition == "world=beacon" and found.taken["cliff"].protected is policies[0]
