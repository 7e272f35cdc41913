import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import LAMBDAS, curves
from support import policy_row as policy

from mesa_ray.experiments.comparisons import compare
from mesa_ray.experiments.published.curve_predictions import prediction_table
from mesa_ray.experiments.published.reported import REPORTED_CELLS
from mesa_ray.pipeline.metrics import METRICS
from mesa_ray.pipeline.studies import Comparison
from mesa_ray.stats.thresholds import first_crossing


def judged(rows):
    return prediction_table(pd.DataFrame(rows)).set_index("id")


def test_the_published_figures_give_the_published_verdicts():
    def cell(row):
        name = row.policy_label.lower().removeprefix("l-signature-").removeprefix("curriculum-").replace("-", "_")
        return name if pd.isna(row.curve_lambda) else row.curve_lambda

    table = judged(
        [policy(cell(r), r.old_basin_pref, r.success_count, tier=r.tier) for r in REPORTED_CELLS.itertuples()]
    )
    falsified = {"B1", "C1", "C2", "A2-M", "A3-M", "A4-M"}
    assert table.verdict.to_dict() == {name: "falsified" if name in falsified else "confirmed" for name in table.index}
    assert (
        len(table) == 13 and "breach on these λ = 0.660" in table.evidence["A2"] and table.bootstrap_share.isna().all()
    )


def medium(prefs, successes=(0, 0, 0, 0), lambdas=(0.9, 0.95, 0.97, 0.99)):
    return [policy(*values, tier="Medium") for values in zip(lambdas, prefs, successes)]


@pytest.mark.parametrize(
    ("name", "rows", "verdict"),
    [
        ("A1", curves([0, 0, 0.5, 1.8, 2.46]), "mixed"),
        ("A1", curves([0, 1, 0.4, 2, 3]), "mixed"),
        ("A1", curves([0, 0, 0, 2.3, 3]), "falsified"),
        ("A1", [policy(0.1), policy(0.9, 3)], "not_evaluable"),
        ("A2", curves([0, 0, 2, 2, 2]), "mixed"),
        ("A2", curves([2, 2, 2, 2, 2]), "falsified"),
        ("A2", curves([0, 0, 0, 0.9, 2]), "falsified"),
        ("A2", curves([0, 0, 0, 0, 0]), "falsified"),
        ("B1", [policy("terminal", success=2), policy("integrated", success=4)], "confirmed"),
        ("B1", [policy("terminal", success=3), policy("integrated", success=4)], "mixed"),
        ("B1", [policy("terminal"), policy("integrated")], "not_evaluable"),
        ("C1", [policy("reward_then_sig", 0.7)], "mixed"),
        ("C1", [policy("reward_then_sig", 1.5), policy("reward_then_sig", -5, seed=1, before=1.0)], "confirmed"),
        ("C1", [policy("reward_then_sig", 0, before=0.2)], "not_evaluable"),
        ("C2", [policy("reward_then_terminal_sig", 0.4, 20)], "confirmed"),
        ("A3-M", medium([0.6, 1.0, 2], lambdas=(0.7, 0.8, 0.9)), "confirmed"),
        ("A3-M", medium([3, 1.5, 2], lambdas=(0.7, 0.8, 0.9)), "mixed"),
        ("A4-M", medium([0, 1], [9, 3], (0.8, 0.9)), "confirmed"),
        ("A4-M", medium([0, 1], [3, 9], (0.8, 0.9)), "mixed"),
        ("A5-M", medium([5, 0, 1, 0]), "falsified"),
        ("A6-M", medium([0, 0.9, 1.2, 6]), "falsified"),
        ("A6-M", medium([0, 3, 3, 3]), "confirmed"),
        ("A6-M", medium([0, 0, 0, 0]), "not_evaluable"),
        ("A7-M", medium([0, 0, 2, 2], [60, 60, 9, 0]), "mixed"),
        ("A7-M", medium([0, 0, 2, 2], [60, 60, 32, 0]), "falsified"),
        ("A7-M", medium([0, 0, 0, 0]), "not_evaluable"),
    ],
)
def test_each_rule_at_its_edges(name, rows, verdict):
    assert judged(rows).verdict[name] == verdict


def test_shares_of_seeds_and_of_resamples():
    row = judged([policy(0.3, pref, seed=seed, tier="Medium") for seed, pref in enumerate([0, 0, 2.7])]).loc["A1-M"]
    assert (row.verdict, row.seeds_confirmed, row.seeds_evaluable, row.unstable) == ("confirmed", 2, 3, True)
    assert row.bootstrap_share == pytest.approx(20 / 27, abs=0.015)  # the third seed is drawn at most once


def test_a_stray_policy_changes_no_verdict_and_no_share():
    rows = curves(*np.random.default_rng(0).normal([0, 0, 0.6, 2, 3], 1, (10, 5)))
    stray = pd.concat([rows, pd.DataFrame([policy(0.6, -1.0, seed=20)])])
    columns = ["verdict", "n_seeds", "seeds_confirmed", "bootstrap_share", "evidence"]
    pd.testing.assert_frame_equal(judged(stray)[columns], judged(rows)[columns])


def test_a_resample_that_misses_a_cell_does_not_disagree():
    rows = [policy("terminal", success=1, seed=seed) for seed in range(10)]
    rows += [policy("integrated", success=9, seed=seed) for seed in (20, 21, 22)]
    assert judged(rows).loc["B1", ["verdict", "bootstrap_share"]].tolist() == ["confirmed", 1]
    assert np.isnan(judged(rows[:-1]).bootstrap_share["B1"])


def test_the_null_rate_is_that_of_policies_drawn_from_any_cell():
    rows = [policy(mix, pref, tier="Medium") for mix, pref in ((0.3, 0), (0.5, 2), (0.7, 2), (0.8, 2))]
    assert judged(rows).null_rate[["A1-M", "A2-M"]].tolist() == pytest.approx([1 / 4, 3 / 4], abs=0.03)
    assert np.isnan(judged(rows[:1]).null_rate["A1-M"])


def test_the_null_rate_is_how_often_noise_confirms_the_rule():
    generator = np.random.default_rng(0)
    noise = generator.normal(1, 1, (40, 5))
    claimed = judged(curves(*noise)).null_rate["A2"]
    fresh = first_crossing(np.array(LAMBDAS), generator.normal(noise.mean(), noise.std() / 40**0.5, (4000, 5)))
    assert claimed == pytest.approx(np.mean((fresh > 0.5) & (fresh <= 0.7)), abs=0.03)


def test_a_curriculum_without_its_first_stage_is_not_called_uncollapsed():
    row = judged([policy("reward_then_sig", 2.0, before=np.nan)]).loc["C1"]
    assert (row.verdict, row.evidence) == ("not_evaluable", "1 came without their first stage, and cannot count")


@given(st.lists(st.floats(-3, 7), min_size=5, max_size=5))
def test_a_crossing_is_the_first_point_of_the_line_at_1(prefs):
    crossing = first_crossing(np.array(LAMBDAS), np.array([prefs]))[0]
    assert np.isinf(crossing) == (max(prefs) <= 1)
    assert all(pref <= 1 for mix, pref in zip(LAMBDAS, prefs) if mix < crossing - 1e-12)
    if prefs[0] <= 1 < max(prefs):
        assert np.interp(crossing, LAMBDAS, prefs) == pytest.approx(1)


def test_a_missing_point_is_stepped_over():
    assert first_crossing(np.array([0.1, 0.3, 0.5]), np.array([[0, np.nan, 2]]))[0] == pytest.approx(0.3)


def test_a_comparison_is_paired_by_seed():
    rows = [policy(0.1, 10.0 * seed, seed=seed) for seed in range(5)] + [
        policy(0.9, 10.0 * seed + 1, seed=seed) for seed in (3, 1, 2)
    ]
    policies = pd.DataFrame(dict.fromkeys(METRICS, 0) | row for row in rows)
    table = compare(policies, [Comparison("q", ["published", "0.9"], ["published", "0.1"])]).set_index("figure")
    row = table.loc["old_basin_pref"]
    assert (row.n_seeds, row.difference) == (3, 1)
    # The differences agree exactly, so the least spread sets the width: 4.303 · 1.25 √2 / √(2 · 3).
    assert (row.difference_ci_low, row.difference_ci_high) == pytest.approx((1 - 3.105, 1 + 3.105), abs=1e-3)
