"""The faithfulness curve on a planted circuit, and on nothing."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import CIRCUIT, circuit_policy

from mesa_ray import api
from mesa_ray.experiments.explain.curve import rank_neurons, sizes, trace_curve
from mesa_ray.experiments.explain.faithfulness import (
    OWN_PLOT,
    PLOT,
    Faithfulness,
    half_gap,
    headline,
    pooled_headline,
    pooled_summary,
)
from mesa_ray.experiments.explain.shared import both_closed
from mesa_ray.interpret.circuits import tamed
from mesa_ray.pipeline.pair_sets import Origin, PairSet, Role
from mesa_ray.pipeline.pairs import SUMMARY
from mesa_ray.pipeline.worker import PairSource, PolicySource
from mesa_ray.policy.bundled import PAIRS
from mesa_ray.report.findings import Findings
from mesa_ray.store.results import Results

CHOOSING = list(api.CHOOSING_SEEDS[:32])
TESTING = list(api.TESTING_SEEDS[:32])


@pytest.fixture(scope="module")
def pair():
    return api.Pair(circuit_policy(False), circuit_policy(True))


@pytest.fixture(scope="module")
def found(pair):
    return api.faithfulness(pair, CHOOSING, TESTING)


def test_the_curve_finds_exactly_the_planted_neurons(found):
    curves, ranked = found
    first = ranked[ranked.layer == "net.1"]
    assert sorted(first.neuron_idx.head(3)) == CIRCUIT and (first.score.iloc[3:] == 0).all()
    curve = curves[curves.layer == "net.1"].set_index(["set", "k"])
    closed = both_closed(curve)
    assert closed["top"].loc[3:].to_numpy() == pytest.approx(1, abs=1e-4) and closed["top", 2] < 0.8
    assert closed["random", 3] < 0.15 and closed["random", 64] == pytest.approx(1, abs=1e-4)
    assert list(curves.layer.unique()) == ["net.1", "net.3", "net.5", "all"]

    half = half_gap(curves, ranked)
    best = half[half.is_best].iloc[0]
    assert best.layer == "net.1" and best.beats_random
    assert best.handful.split() == [f"net.1[{neuron}]" for neuron in CIRCUIT]
    assert headline(half).endswith("patching only net.1[7], net.1[23] and net.1[41] closes 1.00 of both gaps.")


def test_a_circuit_of_one_neuron_is_found_though_random_sets_often_draw_it():
    protected = circuit_policy(False)
    first, *rest = protected.layers
    bias = first.bias.clone()
    bias[0, CIRCUIT[2]] = -2
    pair = api.Pair(protected, replace(protected, layers=(first._replace(bias=bias), *rest)))
    ranked = rank_neurons(pair, "net.1", CHOOSING)
    assert half_gap(trace_curve(pair, ranked, TESTING), ranked).handful.item() == "net.1[41]"


def test_shuffled_scores_find_nothing(pair, found):
    ranked = found[1].query("layer == 'net.1'").sort_values("neuron_idx")
    generator = np.random.default_rng(0)
    for _ in range(5):
        shuffled = ranked.assign(rank=generator.permutation(ranked["rank"]))
        half = half_gap(trace_curve(pair, shuffled, TESTING), shuffled)
        assert not half.beats_random.any() and headline(half).startswith("No particular neurons were found")


def test_a_pair_that_behaves_alike_has_no_curve():
    policy = circuit_policy(True)
    first, *rest = policy.layers
    bias = first.bias.clone()
    bias[0, 50:60] += 0.01
    alike = api.Pair(policy, replace(policy, layers=(first._replace(bias=bias), *rest)))
    ranked = rank_neurons(alike, "net.1", CHOOSING)
    half = half_gap(trace_curve(alike, ranked, TESTING), ranked)
    assert half.neurons_for_half.isna().all() and headline(half) == ""
    with pytest.raises(api.UserError, match="too little contrast"):
        api.faithfulness(alike)


def test_pooling_counts_neurons_and_layers_and_never_names_a_neuron(found):
    half = half_gap(*found).assign(condition="published", tier="Small")
    spread_out = half.assign(neurons_for_half=[np.nan, np.nan, 30, 40], is_best=half.layer == "net.5", handful="")
    pairs = pd.concat([half.assign(name="a", neurons_for_half=3), spread_out.assign(name="b")], ignore_index=True)
    summary = pooled_summary(pairs).set_index("layer")
    assert summary.reach_half.tolist() == [1, 1, 2, 2] and summary.are_best.tolist() == [1, 0, 1, 0]
    assert summary.median_for_half["net.5"] == 16.5
    sentence = pooled_headline(pairs)
    assert "carries it in 1 of 2" in sentence and "(median; range 3 to 30)" in sentence and "[" not in sentence
    assert "spread out" in headline(spread_out.assign(beats_random=True))


def test_only_the_bundled_pairs_figure_is_stamped_as_theirs(tmp_path):
    pair_set = PairSet(Origin.BUNDLED, {Role.MAIN: PairSource(*map(PolicySource.bundled, PAIRS[Role.MAIN]))})
    summary = pair_set.to_json() | {"problem": None, "seeds": [], "width": 256, "variance_share": []}
    results = Results(tmp_path)
    findings = Findings(results, results.publish("tables", "", SUMMARY.files(summary)).files)
    assert "bundled" in Faithfulness().footnote(PLOT, findings) and not Faithfulness().footnote(OWN_PLOT, findings)


def test_the_sizes_run_from_one_to_the_width():
    assert sizes(10) == [1, 2, 3, 4, 5, 6, 7, 8, 10] and sizes(256)[-3:] == [128, 192, 256]


def test_one_exploding_episode_decides_no_ranking():
    scores = np.tile([1.0, 0.0], (32, 1))
    scores[0] = [0, 1e9]
    scores[1] = [np.nan, np.inf]
    assert tamed(scores).mean(0) == pytest.approx([30 / 32, 1 / 32])
