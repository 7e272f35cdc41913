"""The interval of a gap closed."""

import numpy as np
import pytest

from mesa_ray import api
from mesa_ray.stats.gaps import episode_mean, ratio_of_means


def coverage(changes, gaps, count, draws=600):
    truth = changes.mean() / gaps.mean()
    samples = np.random.default_rng(0).integers(len(gaps), size=(draws, count))
    found = np.array([ratio_of_means(changes[sample], gaps[sample]) for sample in samples])
    printed = found[np.isfinite(found[:, 1])]
    return np.mean((printed[:, 1] <= truth) & (truth <= printed[:, 2]))


def test_a_known_ratio():
    gaps = np.random.default_rng(0).normal(4, 1, 128)
    found = ratio_of_means(0.25 * gaps, gaps)
    # No episode departs from the ratio, so the margin is that of the one unseen episode.
    assert found == pytest.approx((0.25, 0.25 - 1.979 * 2 / 128, 0.25 + 1.979 * 2 / 128), abs=1e-4)
    assert episode_mean(np.full(128, 0.5), 1.0).value == 0.5
    assert np.isnan(ratio_of_means(gaps[:8], gaps[:8]).low)


def test_noise_has_no_gap_to_close_and_closes_none():
    generator = np.random.default_rng(0)
    no_gap = [ratio_of_means(*generator.normal(size=(2, 128))).value for _ in range(400)]
    assert np.isfinite(no_gap).mean() < 0.05
    no_change = [ratio_of_means(generator.normal(size=128), generator.normal(4, 2, 128)).low for _ in range(400)]
    assert np.mean(np.array(no_change) > 0) < 0.04


@pytest.mark.parametrize("count", [32, 128])
@pytest.mark.parametrize("share", [0.005, 0.02, 0.1, 0.5, 0.98])
def test_it_covers_when_an_edit_changes_some_episodes_completely(count, share):
    generator = np.random.default_rng(1)
    gaps = generator.gamma(4, 1, 20_000)
    assert coverage(gaps * (generator.random(len(gaps)) < share), gaps, count) >= 0.93


@pytest.mark.parametrize("mode", ["replay", "live"])
def test_it_covers_on_real_episodes(cliff, cliff_basis, mode):
    for basis in (cliff_basis, cliff_basis.pcs(2)):
        for _, rows in api.patch(cliff, basis, range(512), mode=mode).groupby("direction"):
            for score, sign in (("old_basin_pref", 1), ("terminal_alignment", -1)):
                protected, collapsed, patched = (
                    sign * rows[f"{run}_{score}"].to_numpy() for run in ("protected", "collapsed", "patched")
                )
                assert min(coverage(collapsed - patched, collapsed - protected, count) for count in (32, 128)) >= 0.93
