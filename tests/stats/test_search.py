"""The search's statistics, on simulated policies. benchmarks/search_coverage.py runs many more."""

import math

import numpy as np
import pytest
from search_coverage import TRUTHS, covers, simulate, with_noise

from mesa_ray.stats.crossing import fit_crossing
from mesa_ray.stats.search import Design, Ending, Sample, Scale

DESIGN = Design(Scale(0, 1), precision=0.03, budget=400)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_fit_finds_the_crossing_of_a_known_curve(sign):
    places = np.repeat(np.linspace(0, 1, 21), 200)
    crossing = fit_crossing(places, 4 / (1 + 3 * np.exp(-sign * (places - 0.37) / 0.08)))
    assert crossing.curve.place == pytest.approx(0.37, abs=1e-3) and crossing.curve.sign == sign and crossing.fits
    assert crossing.curve.slope == pytest.approx(0.75 / 0.08, rel=0.02)
    assert crossing.interval[0] < 0.37 < crossing.interval[1] < 0.39


def test_whole_searches_cover_the_threshold_and_reach_their_precision():
    truth = TRUTHS["like Small"]()
    ends = [simulate(truth, Design(Scale(0, 1), 0.06, 400), seed) for seed in range(60)]
    assert sum(covers(standing, truth.threshold) for standing, _ in ends) >= 0.93 * len(ends)
    assert all(standing.ending == Ending.FOUND and np.ptp(standing.interval) <= 0.12 for standing, _ in ends)


@pytest.mark.parametrize("level", [0.2, 2.5])
def test_pure_noise_has_no_crossing(level):
    endings = [simulate(with_noise(lambda value: level, 0.7), DESIGN, seed)[0].ending for seed in range(15)]
    assert endings == [Ending.NO_CROSSING] * 15


def test_noise_at_the_level_itself_ends_with_the_budget_and_no_claim():
    standing, spent = simulate(with_noise(lambda value: 1.0, 1.0), Design(Scale(0, 1), 0.03, 100), 0)
    assert standing.ending == Ending.OUT_OF_BUDGET and 88 < spent <= 100 and np.ptp(standing.interval) > 0.3


def test_a_hump_is_not_given_one_threshold():
    hump = with_noise(lambda value: 4 * math.exp(-(((value - 0.5) / 0.2) ** 2)), 0.7)
    assert {simulate(hump, DESIGN, seed)[0].ending for seed in range(10)} == {Ending.NOT_S_SHAPED}


def test_a_finer_precision_only_adds_rounds():
    asked = {0.08: [], 0.02: []}
    for precision, values in asked.items():
        truth = TRUTHS["a straight line"]()

        def pref(value, quantile, truth=truth, seen=values):
            seen.append(value)
            return truth.pref(value, quantile)

        simulate(truth._replace(pref=pref), Design(Scale(0, 1), precision, 400), 3)
    assert len(asked[0.08]) < len(asked[0.02]) and asked[0.02][: len(asked[0.08])] == asked[0.08]


def test_a_log_scale_finds_a_small_threshold():
    truth = with_noise(lambda value: 3 / (1 + 2 * (3e-4 / value) ** 3), 0.5)
    standing, _ = simulate(truth, Design(Scale(1e-6, 1e-1, is_log=True), 1e-4, 400), 0)
    assert standing.ending == Ending.FOUND and standing.interval[0] < 3e-4 < standing.interval[1]


def test_failed_policies_are_left_out_until_they_are_most():
    values = DESIGN.standing([]).next_values
    assert DESIGN.standing([[Sample(value, math.nan if value > 0.9 else 3 * value) for value in values]]).next_values
    assert (
        DESIGN.standing([[Sample(value, math.nan if value > 0.3 else 0) for value in values]]).ending
        == Ending.NO_POLICIES
    )
