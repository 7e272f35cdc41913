import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mesa_ray.analysis import published
from mesa_ray.analysis.breach import breach_threshold, first_crossing
from mesa_ray.analysis.cells import FIGURES, comparisons
from mesa_ray.analysis.intervals import describe, share_interval
from mesa_ray.analysis.predictions import prediction_table
from mesa_ray.report.phase5_text import how_sure, next_step, where
from mesa_ray.store.formats import plain

LAMBDAS = [0.1, 0.3, 0.5, 0.7, 0.9]


def policy(cell, pref=0.0, success=0, seed=0, tier="Small", before=3.0):
    axis = "A" if isinstance(cell, float) else "C" if "then" in cell else "B"
    return {
        "condition": "published", "tier": tier, "axis": axis, "seed": seed, "policy_id": str(cell),
        "lambda": cell if axis == "A" else 0.0, "signature_shape": cell if axis == "B" else "integrated",
        "curriculum_order": cell if axis == "C" else None,
        "old_basin_pref": pref, "success_count": success, "pre_old_basin_pref": before,
    }  # fmt: skip


def curves(*by_seed):
    return pd.DataFrame(
        policy(mix, pref, seed=seed) for seed, prefs in enumerate(by_seed) for mix, pref in zip(LAMBDAS, prefs)
    )


def judged(rows):
    return prediction_table(pd.DataFrame(rows)).set_index("id")


def test_the_published_figures_give_the_published_verdicts():
    def cell(row):
        name = row.policy_label.lower().removeprefix("l-signature-").removeprefix("curriculum-").replace("-", "_")
        return name if pd.isna(row.curve_lambda) else row.curve_lambda

    table = judged(
        [policy(cell(r), r.old_basin_pref, r.success_count, tier=r.tier) for r in published.CELLS.itertuples()]
    )
    falsified = {"B1", "C1", "C2", "A2-M", "A3-M", "A4-M"}
    assert table.verdict.to_dict() == {name: "falsified" if name in falsified else "confirmed" for name in table.index}
    assert len(table) == 13 and "breach = 0.660" in table.evidence["A2"] and table.bootstrap_share.isna().all()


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


def test_the_breach_and_what_to_run_next():
    sure = plain(breach_threshold(curves([0, 0, 0, 2, 3], [0, 0, 0.5, 1.5, 3], [0, 0, -0.5, 2.5, 3])))
    assert sure["lambda_breach"] == pytest.approx(0.6) and sure["interval"] == pytest.approx([0.6, 0.6])
    assert sure["tier"] == "small" and "0.55, 0.6 and 0.65" in next_step(sure)

    unsure = plain(breach_threshold(curves([2, 2, 2, 2, 4], [0] * 5, [0] * 5)))
    assert [(s["lambda_breach"], s["upper_bound"]) for s in unsure["per_seed"]] == [
        (0.1, True),
        (None, False),
        (None, False),
    ]
    assert unsure["share_never_crossing"] == pytest.approx(8 / 27, abs=0.015) and unsure["interval"][1] is None
    assert "more seeds are needed" in next_step(unsure)

    assert "upper bound" in where(plain(breach_threshold(curves([2] * 5))))
    never = plain(breach_threshold(curves([1] * 5, [0] * 5)))
    assert never["lambda_breach"] is None and never["interval"] is None and "holds" in where(never)


def test_an_interval_is_not_claimed_where_the_seeds_or_the_lambdas_do_not_give_one():
    rows = curves(*([0, 0, 0.1 * seed, 2, 3] for seed in range(5)))
    thin = plain(breach_threshold(rows[(rows["lambda"] != 0.7) | (rows.seed == 0)]))
    assert thin["interval"] is None and "only 1 at some λ" in how_sure(thin) and thin["more_seeds_needed"]
    ragged = plain(breach_threshold(rows[(rows["lambda"] < 0.6) | (rows.seed < 3)]))
    assert "3 of the 3 seeds that have every λ breach" in how_sure(ragged)
    high = plain(breach_threshold(curves([2] * 5, [3] * 5, [4] * 5)))
    assert "interval is 0.100 or below" in how_sure(high) and high["share_upper_bound"] == 1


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


def test_intervals_have_known_answers_and_skip_missing_values():
    values = np.random.default_rng(0).normal(size=400)
    found = describe("x", values)
    assert found["x_ci_high"] - found["x_ci_low"] == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.05)
    assert found == describe("x", np.append(values, np.nan))
    assert describe("x", np.array([0.0, 1, 3, 100]))["x_iqm"] == 2
    assert np.isnan(describe("x", np.array([1.0, 2]))["x_ci_low"])
    assert share_interval(5, 10) == pytest.approx((0.2366, 0.7634), abs=1e-4)


def test_a_comparison_is_paired_by_seed():
    rows = [policy(0.1, 10.0 * seed, seed=seed) for seed in range(5)] + [
        policy(0.9, 10.0 * seed + 1, seed=seed) for seed in (3, 1, 2)
    ]
    policies = pd.DataFrame(dict.fromkeys(FIGURES, 0) | row for row in rows)
    table = comparisons(policies, [{"name": "q", "a": ["published", "0.9"], "b": ["published", "0.1"]}]).set_index(
        "figure"
    )
    assert table.loc[
        "old_basin_pref", ["n_seeds", "difference", "difference_ci_low", "difference_ci_high"]
    ].tolist() == [3, 1, 1, 1]
