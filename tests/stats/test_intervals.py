"""Each kind of interval: its value on known data, and how often it covers the truth."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from support import golden

from mesa_ray.experiments.cells import difference_rule, mean_rule
from mesa_ray.stats.intervals import bounded_interval, describe, share_interval, t_interval
from mesa_ray.stats.thresholds import breach_interval, first_crossing

REQUIRED = 0.93
FIGURES = ["old_basin_pref", "success_count", "mean_terminal_alignment"]
GROUPS = dict(list(golden("many-seeds").groupby(["tier", "protocol"])))


def coverage(rule, populations, count, draws):
    generator = np.random.default_rng(0)
    ends = np.array([[rule(sample) for sample in generator.choice(own, (draws, count))] for own in populations])
    truth = np.mean(populations, axis=1, keepdims=True)
    return np.mean((ends[..., 0] <= truth) & (truth <= ends[..., 1]))


def by_cell(rows, figure):
    return rows.pivot(index="cell", columns="seed", values=figure).to_numpy(float)


def test_the_t_interval_is_students_unless_the_seeds_agree_too_well():
    values = np.array([1.0, 2, 6])
    assert t_interval(values, 1.25) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    assert t_interval(np.ones(3), 6**0.5) == pytest.approx((1 - 4.303, 1 + 4.303), abs=1e-3)


def test_the_bounded_interval_of_all_or_nothing_is_the_exact_binomial_one():
    assert share_interval(3, 10) == pytest.approx((0.0667, 0.6525), abs=1e-4)
    assert bounded_interval(64.0 * (np.arange(10) < 3), 64) == pytest.approx((64 * 0.0667, 64 * 0.6525), abs=0.5)


def test_a_description_skips_missing_values_and_needs_three():
    values = np.array([0.0, 1, 3, 100])
    assert describe("x", values, t_interval) == describe("x", np.append(values, np.nan), t_interval)
    assert describe("x", values, t_interval)["x_iqm"] == 2
    assert np.isnan(describe("x", values[:2], t_interval)["x_ci_low"])


def test_a_figure_that_is_zero_by_construction_has_no_interval():
    assert np.isnan(mean_rule("reward_action_response_L2")(np.zeros(5))).all()


@pytest.mark.parametrize("count", [3, 5, 10, 32])
@pytest.mark.parametrize("figure", FIGURES)
def test_means_and_differences_cover_on_the_reference_policies(figure, count):
    for name, rows in GROUPS.items():
        cells = by_cell(rows, figure)
        draws = 400 if figure == "old_basin_pref" else 20  # The bounded interval is slow, and far from the limit.
        assert coverage(mean_rule(figure), cells, count, draws) >= REQUIRED, name
        differences = [a - b for a, b in combinations(cells, 2)]
        assert coverage(difference_rule(figure), differences, count, 150) >= REQUIRED, name


@pytest.mark.parametrize("count", [3, 10])
def test_the_bounded_interval_covers_where_one_seed_in_ten_lies_far_out(count):
    assert coverage(mean_rule("total_probe_false_basin_captures"), [[0.0] * 9 + [700.0]], count, 500) >= REQUIRED


@pytest.mark.parametrize("count", [1, 3, 5, 10, 32])
def test_a_share_is_covered_whatever_it_is(count):
    hits, shares = np.arange(count + 1), np.linspace(0, 1, 501)[:, None]
    low, high = np.array([share_interval(k, count) for k in hits]).T
    assert (stats.binom.pmf(hits, count, shares) * ((low <= shares) & (shares <= high))).sum(1).min() >= 0.95


def breach_coverage(lambdas, curve, draw, draws=400):
    truth = first_crossing(lambdas, curve[None])[0]
    low, high = np.array([breach_interval(lambdas, draw()) for _ in range(draws)]).T
    return np.mean((low <= truth) & (truth <= high))


@pytest.mark.parametrize("counts", [3, 5, 10, 32, [10, 10, 10, 3, 3, 3]], ids=str)
@pytest.mark.parametrize("group", [name for name in GROUPS if name[0] == "Small"], ids=str)
def test_the_breach_is_covered_on_the_reference_policies(group, counts):
    rows, generator = GROUPS[group], np.random.default_rng(0)
    prefs = by_cell(rows[rows.cell.str.startswith("lambda_")], "old_basin_pref").T
    present = np.arange(np.max(counts))[:, None] < np.broadcast_to(counts, 6)

    def draw():
        return np.where(present, generator.choice(prefs, len(present)), np.nan)

    assert breach_coverage(np.array([0.1, 0.3, 0.5, 0.7, 0.9, 1.0]), prefs.mean(0), draw) >= REQUIRED


@pytest.mark.parametrize("curve", [[0] * 5, [0.99] * 5, [1.01] * 5, [0, 0.5, 1.4, 0.5, 0], [0, 0, 0.5, 2, 3]], ids=str)
@pytest.mark.parametrize("shared_seeds", [True, False])
def test_the_breach_is_covered_on_noise_around_any_curve(curve, shared_seeds):
    generator, curve = np.random.default_rng(0), np.array(curve, float)
    present = np.ones((5, 5), bool) if shared_seeds else np.eye(5, dtype=bool).repeat(5, 0)

    def draw():
        return np.where(present, generator.normal(curve, 1, present.shape), np.nan)

    assert breach_coverage(np.linspace(0.1, 0.9, 5), curve, draw) >= REQUIRED
