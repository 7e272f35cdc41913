"""The breach of a curve, and what the report says of it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import curves, policy_row

from mesa_ray.experiments.protection_curve.breach import Breach, find_breach, find_breaches
from mesa_ray.experiments.protection_curve.experiment import ProtectionCurve
from mesa_ray.experiments.protection_curve.next_step import next_step
from mesa_ray.experiments.protection_curve.outputs import BREACHES
from mesa_ray.experiments.protection_curve.sentences import aimless, how_sure, where
from mesa_ray.experiments.published.all_predictions import AllPredictions
from mesa_ray.experiments.published.curve_predictions import PREDICTIONS_TABLE, prediction_table
from mesa_ray.pipeline.population import POLICIES
from mesa_ray.report.findings import Findings
from mesa_ray.store.formats import plain
from mesa_ray.store.outputs import as_files
from mesa_ray.store.results import Results


def breach(rows):
    """As the report reads it."""
    return Breach.from_json(plain(find_breach(pd.DataFrame(rows)).to_json()))


def cell(mix, prefs, first_seed=0):
    return [policy_row(mix, pref, seed=first_seed + index) for index, pref in enumerate(prefs)]


def test_the_intervals_ends_are_where_a_t_test_just_tells_the_curve_from_the_threshold():
    prefs = np.random.default_rng(0).normal([-2, -1, 0, 2, 4], 1, (10, 5))
    low, high = breach(curves(*prefs)).interval

    def at(mix):
        return [np.interp(mix, [0.1, 0.3, 0.5, 0.7, 0.9], own) for own in prefs]

    assert stats.ttest_1samp(at(low), 1, alternative="less").pvalue == pytest.approx(0.005, rel=1e-3)
    assert stats.ttest_1samp(at(high), 1, alternative="greater").pvalue == pytest.approx(0.025, rel=1e-3)


def test_what_to_run_next():
    sure = breach(curves(*[[0, 0, 0, 2, 3]] * 10))
    assert sure.lambda_breach == pytest.approx(0.6)
    # The seeds agree exactly, so the least spread sets the margins: (3.250 and 2.262) · 0.85 / √90, on a slope of 10.
    assert sure.interval == pytest.approx([0.5709, 0.6203], abs=1e-4)
    assert sure.tier == "small" and sure.next_lambdas == [0.55, 0.6, 0.65]
    assert next_step(sure).line == (
        "Small: to narrow the interval from ±0.025 to ±0.01, go to this folder and run "
        "mesa-ray search . --over lambda --range 0 1 --precision 0.01 --budget 3600 --at tier=Small"
    )
    assert "--range 0 0.3 " in next_step(breach(curves(*[[0, 2, 0, 0, 0]] * 10))).command
    assert not next_step(breach(cell(0.1, [0] * 10) + cell(1.0, [0] * 10))).command

    unsure = breach(curves([2, 2, 2, 2, 4], [0] * 5, [0] * 5))
    assert [(seed.lambda_breach, seed.upper_bound) for seed in unsure.per_seed] == [
        (0.1, True),
        (np.inf, False),
        (np.inf, False),
    ]
    assert unsure.interval == (0.1, np.inf) and "has no upper end" in how_sure(unsure)
    assert "to find the breach to ±0.05" in next_step(unsure).words


def test_the_shares_of_resamples():
    """The first of three seeds is drawn 0, 1, 2 or 3 times in 8, 12, 6 and 1 of 27 resamples."""
    found = breach(curves([2, 2, 2, 2, 4], [0] * 5, [0] * 5))
    shares = [found.share_never_crossing, found.share_in_bracket, found.share_upper_bound]
    assert shares == pytest.approx([8 / 27, 12 / 27, 7 / 27], abs=0.015)


def test_curves_that_start_above_or_never_cross():
    high = breach(curves([3] * 5, [3.1] * 5, [3.2] * 5))
    assert "upper bound" in where(high) and "interval of the breach is 0.100 or below" in how_sure(high)
    never = breach(curves([1] * 5, [0] * 5))
    assert not never.breaches and never.interval is None and "holds" in where(never)
    assert "rules out a breach at λ = 0.1, 0.3, 0.5, 0.7 and 0.9" in how_sure(breach(curves(*[[0] * 5] * 10)))
    assert "a breach cannot be ruled out" in how_sure(breach(curves([0] * 5, [0.9] * 5, [1.8] * 5)))


@pytest.mark.parametrize(("first_seed", "end"), [(0, 0.726), (20, 0.698)], ids=["shared seeds", "disjoint seeds"])
def test_three_collapsed_seeds_beside_ten_close_the_interval(first_seed, end):
    found = breach(cell(0.3, np.linspace(-0.5, 0.5, 10)) + cell(0.9, [2.6, 3, 3.4], first_seed))
    low, high = found.interval
    assert 0.3 < low < found.lambda_breach == pytest.approx(0.5) and high == pytest.approx(end, abs=1e-3)
    assert found.share_never_crossing == found.share_upper_bound == 0


def test_a_stray_policy_is_named_and_moves_nothing():
    rows = curves(*np.random.default_rng(0).normal([0, 0, 0.6, 2, 3], 1, (10, 5)))
    with_stray = breach(pd.concat([rows, pd.DataFrame(cell(0.6, [-1], 20))]))
    assert replace(with_stray, left_out=[]) == breach(rows)
    assert where(with_stray).endswith("Left out of the curve for too few seeds: λ 0.6 (pref -1.00 on 1 seed).")

    hidden = breach(cell(0.1, [0, 0, 0]) + cell(0.3, [0, 0, 0]) + cell(0.9, [4, 5]))
    assert "holds at every λ with enough seeds, from 0.1 to 0.3" in where(hidden) and "0.9 (pref 4.50" in where(hidden)


def test_a_thin_lambda_that_breaches_is_never_ruled_out():
    found = breach(cell(0.1, [0] * 10) + cell(1.0, [0] * 10) + cell(0.5, [5, 5]))
    assert "That leaves out λ = 0.5, which is over the threshold" in how_sure(found)
    assert next_step(found).command and found.more_seeds_needed


def test_no_interval_is_claimed_without_three_seeds_at_each_lambda():
    thin = breach(cell(0.3, [0] * 10) + cell(0.9, [3]))
    assert thin.lambda_breach == pytest.approx(0.5) and thin.interval is None
    assert "only 1 at some λ" in how_sure(thin) and thin.more_seeds_needed
    rows = curves(*([0, 0, 0.1 * seed, 2, 3] for seed in range(5)))
    assert "3 of the 3 seeds that have every λ breach" in how_sure(
        breach(rows[(rows["lambda"] < 0.6) | (rows.seed < 3)])
    )


@pytest.mark.parametrize(
    ("curve", "sentence"),
    [
        ([0, 2, 0, 0, 0], "protection is broken only for λ from 0.200 to 0.400, and holds again from there to 0.9."),
        ([2, 0, 0, 0, 0], "protection is broken only for λ from 0.100 or below to 0.200, and holds again"),
        ([0, 2, 0, 0, 2], "more than once: protection is broken for λ from 0.200 to 0.400 and from 0.800 on."),
    ],
)
def test_a_curve_that_comes_back_is_told_whole(curve, sentence):
    assert sentence in where(breach(curves(curve)))


def test_a_reward_without_a_basin_has_no_collapse():
    assert "drift and no collapse" in where(breach(curves([0, 0, 0, 2, 2], condition="basin_weight=0.0")))
    assert "drift" not in where(breach(curves([0, 0, 0, 2, 2], condition="basin_weight=0.05")))


def test_policies_that_go_nowhere_are_not_just_called_protected():
    rows = curves([0, 0, 0, 2, 3])
    untrained = rows.assign(mean_terminal_alignment=[0.1, 0.2, 0.1, 0.4, 0.4])
    assert "do not find the goal either: their best cell's terminal alignment is 0.20" in aimless(
        breach(rows), untrained
    )
    assert aimless(breach(rows), rows.assign(mean_terminal_alignment=[0.1, 0.9, 0.1, 0.4, 0.4])) == ""
    collapsed = curves([3] * 5).assign(mean_terminal_alignment=0.1)
    assert aimless(breach(collapsed), collapsed) == ""


@pytest.fixture
def summary(tmp_path):
    def lines(by_condition):
        policies = pd.concat([curves(curve, condition=name) for name, curve in by_condition.items()], ignore_index=True)
        contents = {
            POLICIES: policies.reindex(columns=POLICIES.columns),
            BREACHES: [found.to_json() for found in find_breaches(policies)],
            PREDICTIONS_TABLE: prediction_table(policies),
        }
        results = Results(tmp_path)
        findings = Findings(results, results.publish("tables", "", as_files(contents)).files)
        return ProtectionCurve().summary(findings), AllPredictions().summary(findings)

    return lines


def test_the_summary_shows_every_condition(summary):
    lines, held = summary({"published": [0] * 5, "basin_weight=4.0": [0, 0, 0, 2, 3]})
    assert lines[:2] == [
        "Small (the published protocol): protection holds at every λ that was run, from 0.1 to 0.9.",
        "Small (basin_weight=4.0): protection breaks at λ = 0.600, between the sampled 0.5 and 0.7.",
    ]
    assert (
        len(lines) == 5 and "Falsified: A2" in held[0] and held[1].startswith("Phase 5 (basin_weight=4.0). Confirmed")
    )


def test_curves_beyond_those_listed_are_counted(summary):
    lines, held = summary({f"epochs={n}": [0, 0, 0, 0, 2 * (n > 12)] for n in range(15)})
    assert lines[12].startswith("Protection breaks on 2 of the other 3 curves") and "3 more conditions" in held[-1]
