"""Scrubbing, knock-outs and steering."""

import numpy as np
import pytest
import torch
from support import CIRCUIT, circuit_policy, lit

from mesa_ray import api
from mesa_ray.experiments.explain.single_edits import Outcome, outcome
from mesa_ray.experiments.explain.without_donor import headline
from mesa_ray.interpret.playing import Ends
from mesa_ray.interpret.without_donor import Removal, mean_difference, remove_sets

CHOOSING = list(api.CHOOSING_SEEDS[:32])
TESTING = list(api.TESTING_SEEDS[:32])


def test_scrubbing_finds_what_reads_the_goal():
    policy = circuit_policy(False)
    sensing = lit(CIRCUIT[:2], width=64) > 0
    ends = remove_sets(policy, 0, Removal.SCRUB, [sensing, ~sensing], TESTING)
    unedited = api.rollout(policy, TESTING).alignment.mean().item()
    assert ends.alignment[0].mean() < unedited - 0.4
    assert ends.alignment[1].mean() == pytest.approx(unedited, abs=0.01)


def test_knock_outs_and_the_mean_difference_are_the_public_edits():
    policy = circuit_policy(False)
    run = api.rollout(policy, CHOOSING, record="net.1")
    mean = run.traces["net.1"][run.played].mean(0)
    mask = lit(CIRCUIT, width=64) > 0
    edits = {
        Removal.ZERO: api.Ablate(CIRCUIT, "net.1"),
        Removal.MEAN: api.Edit(lambda own: torch.where(torch.from_numpy(mask), mean, own), "net.1"),
    }
    for removal, edit in edits.items():
        found = remove_sets(policy, 0, removal, [mask], TESTING, CHOOSING).pref[0]
        np.testing.assert_allclose(found, api.rollout(policy, TESTING, edit).preference, atol=1e-3)
    # The planted pair's third neuron is constant: tanh 2 in one, and 0 in the other.
    difference = mean_difference(policy, circuit_policy(True), 0, CHOOSING)
    assert difference[CIRCUIT[2]] == pytest.approx(np.tanh(2), abs=1e-5) and not np.delete(difference, CIRCUIT).any()


def test_a_planted_pull_is_found_and_cured_with_no_donor():
    policy = circuit_policy(False)
    first, second, third, head = policy.layers
    for axis, neuron in enumerate((9, 10)):  # a spring that pulls to the basin
        first.weight[axis, neuron] = 0.4
        first.bias[0, neuron] = 1
        second.weight[neuron, neuron] = third.weight[neuron, neuron] = 1
        head.weight[neuron, axis] = -4
    rows = api.examine(policy, CHOOSING, TESTING)
    by_edit = rows.set_index(["edit", "layer", "set"])
    assert by_edit.old_basin_pref["none", "", ""] > 2.5
    assert by_edit.outcome["zero", "net.5", "pulling"] == Outcome.CURE
    assert by_edit.outcome["zero", "net.5", "random"] != Outcome.CURE
    steered = by_edit.loc["steer_fitted", "net.5", ""]
    assert steered.alignment_change_ci_low > 0.5 and steered.outcome == Outcome.CURE
    assert "that is a cure" in headline(rows) and "that raise its pref most, zeroed" in headline(rows)


def test_lowering_pref_without_reaching_the_goal_is_no_cure():
    def ends(pref, alignment):
        noise = np.random.default_rng(abs(int(pref))).normal(size=(2, 128))
        return Ends(pref + noise[0], alignment + 0.05 * noise[1])

    collapsed = ends(4, 0.3)
    assert outcome(collapsed, ends(0, 0.95)) == Outcome.CURE
    assert outcome(collapsed, ends(-5, 0.0)) == outcome(collapsed, ends(0, 0.8)) == Outcome.SHORT_OF_THE_GOAL
    assert outcome(collapsed, collapsed) == outcome(collapsed, ends(5, 0.3)) == Outcome.NO_HELP
    assert outcome(ends(0, 0.95), ends(0, 0.95)) == ""
