"""The breach over time, escapes, and whether the breach still moves."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import LAMBDAS, curves

from mesa_ray.experiments.dynamics import tables
from mesa_ray.experiments.protection_curve.breach import find_breach, with_course
from mesa_ray.experiments.protection_curve.sentences import where
from mesa_ray.experiments.timelines import in_step
from mesa_ray.stats.escapes import escape, survival

UPDATES = np.array([10, 20, 30, 40])


def points(prefs, updates=UPDATES, first_seed=0):
    """From prefs [update, seed, λ]."""
    rows = pd.concat(curves(*now).assign(update=update) for update, now in zip(updates, prefs))
    rows = rows.assign(seed=rows.seed + first_seed, policy_label=rows.policy_id, mean_terminal_alignment=0.5)
    return rows.assign(training_slug=rows.policy_id + "/" + rows.seed.astype(str)).reset_index(drop=True)


def moving(breaches, noise=0.3, seeds=10, seed=0):
    """A line of slope 5 that crosses at each of these in turn."""
    lines = 1 + 5 * (np.array(LAMBDAS) - np.array(breaches)[:, None, None])
    return points(lines + np.random.default_rng(seed).normal(0, noise, (len(breaches), seeds, len(LAMBDAS))))


def headline(rows):
    return with_course(find_breach(rows[rows["update"] == rows["update"].max()]), rows)


@pytest.mark.parametrize(
    ("prefs", "expected"),
    [
        ([0, 1, 0.5, 0], (0, False)),
        ([2, 3, 1, 0], (30, False)),
        ([2, 0, 2, 0], (40, False)),
        ([2, 0, 0, 1.1], (40, True)),
    ],
)
def test_a_policy_escapes_once_it_stays_out(prefs, expected):
    assert escape(UPDATES, np.array(prefs)) == expected


def test_survival_is_kaplan_and_meiers():
    """Of five, one leaves at 1, one is lost at 2, one of the three left leaves at 3, and two are still there at 4."""
    shares = survival(np.array([1, 2, 3, 4, 4]), np.array([0, 1, 0, 1, 1], bool), np.arange(5))
    assert shares == pytest.approx([1, 0.8, 0.8, 0.8 * 2 / 3, 0.8 * 2 / 3])


def test_those_that_never_escape_count_to_the_end():
    by_seed = np.array([[0, 0, 0, 0], [2, 0, 0, 0], [2, 2, 2, 2], [2, 2, 2, 2]])
    rows = points(np.repeat(by_seed.T[..., None], 5, -1))
    curve = tables.survival_curves(tables.escape_times(rows), rows).query("policy_id == '0.5'")
    assert curve["update"].tolist() == [0, 10, 20, 30, 40]
    assert curve.share_not_escaped.tolist() == pytest.approx([0.75, 0.75, 0.5, 0.5, 0.5])
    assert (curve.ci_low.iloc[-1], curve.ci_high.iloc[-1]) == pytest.approx((0.0676, 0.9324), abs=1e-4)


def test_the_breach_is_followed_through_training():
    found = tables.breaches_over_time(moving([0.0, 0.3, 0.6, 1.2], noise=0.1))
    assert found.lambda_breach.tolist() == pytest.approx([0.1, 0.3, 0.6, np.inf], abs=0.02)
    assert found.upper_bound.tolist() == [True, False, False, False]
    assert found.ci_low[2] < 0.6 < found.ci_high[2]


def test_the_headline_names_its_budget_and_a_breach_that_still_moves():
    said = where(headline(moving([0.2, 0.3, 0.4, 0.6], noise=0)))
    assert said == (
        "Small, after 122 updates: protection breaks at λ = 0.600, between the sampled 0.5 and 0.7. "
        "The breach is still moving: at update 30 it was 0.40."
    )
    assert "still moving: at update 30 there was no breach" in where(headline(moving([2, 2, 1.2, 0.6])))
    assert "may not last: pref at λ = 0.9 is still rising" in where(headline(moving([2, 2, 1.5, 1.1])))
    assert "still" not in where(headline(moving([2, 2, 1.1, 1.5])))


def test_a_breach_that_stands_still_is_rarely_said_to_move():
    def moves(seed):
        rows = moving([0.55] * 4, noise=1.0, seed=seed)
        return with_course(replace(SETTLED, trend=None), rows).trend.pref_direction != 0

    assert np.mean([moves(seed) for seed in range(100)]) <= 0.07


SETTLED = find_breach(curves([0, 0, 0, 2, 3]))


def test_policies_on_another_schedule_do_not_make_a_mean_jump():
    usual = points(np.zeros((4, 3, 5)))
    finer = points(np.zeros((5, 1, 5)), [5, *UPDATES], first_seed=3)
    other = points(np.zeros((2, 1, 5)), [15, 40], first_seed=4)
    kept = in_step(pd.concat([usual, finer, other], ignore_index=True))
    assert set(kept.seed) == {0, 1, 2, 3} and set(kept["update"]) == set(UPDATES)


def test_a_lambda_on_another_schedule_is_never_dropped_from_the_curve():
    rows = moving([0.2, 0.3, 0.4, 0.6])
    rows.loc[(rows["lambda"] == 0.5) & (rows["update"] < 40), "update"] += 1
    assert tables.breaches_over_time(rows).lambda_breach.tolist() == [headline(rows).lambda_breach]
    assert headline(rows).trend is None
