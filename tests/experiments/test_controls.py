"""Phase 6 of a study at the default level of controls, and on a single episode."""

import re

import pandas as pd
import pytest
from support import PLANTED, findings, planted_policy, study, write_planted_pair

from mesa_ray import api
from mesa_ray.experiments import interventions
from mesa_ray.experiments.k_sweep import BY_RANK, broken_patch
from mesa_ray.experiments.neuron_ablation.rankings import RANKINGS, main_rankings
from mesa_ray.experiments.published.axis_u import SIGN_OVERLAPS
from mesa_ray.experiments.published.crossover import additivity_finding, variance_finding
from mesa_ray.experiments.published.support import VERDICTS
from mesa_ray.experiments.set_ablation import BY_SET, set_effects
from mesa_ray.pipeline.pairs import PairsSummary
from mesa_ray.stats.costs import Costs, ranking
from mesa_ray.store import names

PAIR = "{protected: protected.policy.json, collapsed: collapsed.policy.json}"
PCS = ["pc1", "pc2", "pc3", "pc4", "pc5"]


@pytest.fixture(scope="module")
def by_default(ray_session, tmp_path_factory):
    folder = tmp_path_factory.mktemp("main")
    write_planted_pair(folder)
    path = study(
        folder, f"phase6: {{pairs: {{cliff: {PAIR}, J1: {PAIR}, J2: {PAIR}}}, episodes: 4, fresh_episodes: 32}}"
    )
    return findings(api.run_study(path, folder / "out", stages=["patch"]))


def test_the_default_controls_run_what_the_manual_lists(by_default):
    rows = by_default.table(RANKINGS).query("direction == 'P_to_C' and measure != 'excess'")
    ran = set(rows[["pair", "basis", "subspace", "measure", "episodes"]].itertuples(index=False, name=None))
    fills = ("zero", "mean", "resample")
    expected = {("cliff", "cliff", subspace, fill, "chosen") for subspace in ("none", "k5", *PCS) for fill in fills}
    expected |= {("cliff", "cliff", subspace, "zero", "all") for subspace in ("none", "k5")}
    for pair in ("J1", "J2"):
        expected |= {(pair, "cliff", subspace, "zero", "chosen") for subspace in ("none", "k5", *PCS)}
        expected |= {(pair, pair, subspace, "zero", "chosen") for subspace in ("k5", *PCS)}
    assert PairsSummary.of(by_default).pair_set.controls == "main" and ran == expected


@pytest.mark.parametrize(("fill", "episodes"), [("mean", "chosen"), ("resample", "chosen"), ("zero", "all")])
def test_each_default_control_has_the_values_that_the_api_gives(by_default, fill, episodes):
    pair = api.Pair(planted_policy(False), planted_policy(True))
    seeds = pair.episodes(4 if episodes == "chosen" else None)
    means = Costs.of(api.ablate(pair, api.Basis.of(pair), seeds, ["P_to_C"], fill)).means()["P_to_C"]
    row = main_rankings(by_default, fill, episodes).query("subspace == 'k5' and direction == 'P_to_C'").iloc[0]
    assert (row.n, row.max_mean_cost) == (len(seeds), pytest.approx(means.max(), abs=1e-4))
    assert sorted(map(int, row.top_neurons.split(";")[:2])) == sorted(ranking(means)[:2]) == PLANTED


def test_identical_pairs_overlap_wholly_and_falsify_ee4(by_default):
    assert by_default.table(SIGN_OVERLAPS).query("subspace == 'k5'").jaccard.dropna().unique().tolist() == [1]
    assert by_default.table(VERDICTS).set_index("id").verdict["EE4"] == "falsified"


def test_the_set_sentence_says_when_the_mean_and_the_median_disagree(by_default):
    rows = by_default.table(BY_SET)
    rows.loc[rows.pair == "cliff", ["p_value", "p_value_median"]] = [[0.585, 0.015], [0.015, 0.015]]
    sentence = set_effects(rows)
    assert ("is not shown to matter when patching to rescue, but matters when patching to induce collapse.") in sentence


def test_a_patch_that_does_not_work_is_said_not_to(by_default):
    assert broken_patch(by_default) == ""
    rows = by_default.table(BY_RANK)
    rows["median_patch_success"] = -0.93
    assert "does not work on this pair (median success -0.93 to rescue and" in broken_patch(by_default)
    assert "says nothing of variance" in variance_finding(by_default)
    assert "no effect to share out" in additivity_finding(by_default)


def test_the_battery_figure_shows_only_what_was_measured(finished_run):
    response, pref = interventions.draw(findings(finished_run)).axes[:2]
    channels = ["observation", "signature-sensor", "geometry"]
    assert [label.get_text() for label in response.get_xticklabels()] == channels
    assert [label.get_text() for label in pref.get_xticklabels()] == ["undisturbed", *channels]


def test_one_episode_gives_no_support_and_no_missing_number_in_a_sentence(ray_session, tmp_path):
    write_planted_pair(tmp_path)
    api.run_study(
        study(tmp_path, f"phase6: {{pairs: {{cliff: {PAIR}}}, episodes: 1, fresh_episodes: 32}}"), tmp_path / "out"
    )
    note = (tmp_path / "out" / names.PHASE6_NOTE).read_text(encoding="utf-8")
    sentences = [line for line in note.splitlines() if not line.startswith("|")]
    assert not re.search(r"\bnan\b", note) and not any("–" in line for line in sentences)
    assert "one episode cannot be split" in note and "The rankings rest on one episode" in note
    assert not pd.read_csv(tmp_path / "out" / names.CONTROLS / "verdicts.csv").controls_support.any()


def test_a_trained_pair_that_cannot_be_explained_costs_no_phase5_results(run_copy, study_file, refused, tmp_path):
    itself = "{protected: {lambda: 0.5, seed: 0}, collapsed: {lambda: 0.5, seed: 0}}"
    text = study_file.read_text(encoding="utf-8").replace(PAIR, itself).replace("episodes: 4", "min_gap: 0")
    (run_copy / names.PHASE5_NOTE).unlink()
    assert "too little contrast" in refused("run", study(tmp_path, text), "--out", run_copy)
    assert (run_copy / names.PHASE5_NOTE).exists() and (run_copy / names.CONTROLS / "verdicts.csv").exists()
