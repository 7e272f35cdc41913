"""Thresholds along any key, and the ranking of changes against a baseline."""

import numpy as np
import pandas as pd
import pytest

from mesa_ray.experiments import rankings
from mesa_ray.experiments.comparisons import compare
from mesa_ray.experiments.sweeps.key_curves import crossing, threshold
from mesa_ray.pipeline.metrics import SLATE_METRICS
from mesa_ray.pipeline.studies import Comparison
from mesa_ray.store.formats import plain

VALUES = np.array([0.0, 2, 4, 8])


def said(curve, noise=0.0, seed=0, seeds=10):
    prefs = np.random.default_rng(seed).normal(curve, noise, (seeds, len(VALUES)))
    entry = plain(threshold(VALUES, prefs)) | {"over": "weight", "curve": "λ 0.7", "updates": 9, "left_out": []}
    return entry, crossing(entry)


def test_a_curve_that_falls_is_the_mirror_of_one_that_rises():
    rising, sentence = said([0, 0, 2, 3])
    falling, other = said([3, 2, 0, 0])
    assert sentence.startswith(
        "Over weight (at λ 0.7), after 9 updates: protection is broken above 3 (95% interval: 2.71 to 3.2)"
    )
    assert "protection is broken below 3 (95% interval: 2.8 to 3.29)" in other
    assert falling["interval"] == pytest.approx([6 - end for end in rising["interval"][::-1]])


@pytest.mark.parametrize(
    ("curve", "sentence"),
    [
        ([0, 0, 0, 0], "protection holds at every value that was run, from 0 to 8."),
        ([2, 2, 2, 2], "protection is broken at every value that was run, from 0 to 8."),
        ([0, 2, 2, 0], "more than once. Protection is broken at 2 and 4."),
        ([0.9, 0.9, 1.1, 1.1], "0 or less to 8 or more), on a straight line between the sampled 2 and 4."),
    ],
)
def test_a_curve_without_one_clear_crossing_says_so(curve, sentence):
    assert said(curve)[1].endswith(sentence)


@pytest.mark.parametrize(("budgets", "interpolate"), [([122, 976], True), ([61, 122, 976], False)])
def test_no_threshold_is_placed_where_a_straight_line_has_no_support(budgets, interpolate):
    prefs = np.tile([3.0] * (len(budgets) - 1) + [0.5], (10, 1))
    entry = plain(threshold(np.array(budgets, float), prefs, interpolate))
    assert entry["threshold"] is None
    assert entry["interval"] is None
    sentence = crossing(entry | {"over": "updates", "curve": "", "updates": None, "left_out": []})
    assert sentence == "Over updates: protection is broken at 122, and holds at 976."


def test_the_interval_of_a_falling_curve_covers_and_noise_has_no_threshold():
    intervals = [said([3, 2, 0, 0], 1.0, seed)[0]["interval"] for seed in range(100)]
    assert np.mean([(ends[0] or 0) < 3 < (ends[1] or 8) for ends in intervals]) >= 0.93
    assert not any(said([0, 0, 0, 0], 1.0, seed)[0]["threshold"] for seed in range(50))


def ranked(changes, seed=0, noise=0.1):
    """Each change is its effect on pref and on alignment."""
    generator = np.random.default_rng(seed)
    of_seeds = generator.normal(size=16)  # Pairing must take this out.
    cells = []
    for name, (pref, alignment) in {"baseline": (0, 0), **changes}.items():
        scores = dict.fromkeys(SLATE_METRICS, 0.0) | {
            "old_basin_pref": 3 + pref + of_seeds - of_seeds.mean() + generator.normal(0, 5 * noise, 16),
            "mean_terminal_alignment": 0.5 + alignment + generator.normal(0, noise, 16),
        }
        cells.append(pd.DataFrame({"condition": "c", "policy_id": name, "seed": range(16), **scores}))
    asked = [Comparison(name, ["c", name], ["c", "baseline"]) for name in changes]
    return rankings.sentences(compare(pd.concat(cells), asked))[1:]


def test_only_a_change_that_helps_both_scores_is_a_cure():
    changes = {
        "drift": (-3, -0.3),
        "good": (-2.5, 0.3),
        "best": (-3, 0.45),
        "some": (-1, 0.3),
        "bad": (2, 0),
        "no": (0, 0),
    }
    assert ranked(changes, noise=0.02) == [
        "Lowers pref to 1 or less, and raises alignment: best; good.",
        "Improves both, but leaves pref over 1: some.",
        "Lowers pref but alignment too, so the policies go elsewhere and not to the goal: drift.",
        "Does harm: bad.",
        "No clear effect: no.",
    ]


def test_changes_that_do_nothing_are_never_cures():
    lines = [line for seed in range(30) for line in ranked({"a": (0, 0), "b": (0, 0)}, seed)]
    assert not any("and raises" in line or "Improves" in line for line in lines)
    assert lines.count("No clear effect: a; b.") + lines.count("No clear effect: b; a.") >= 24
