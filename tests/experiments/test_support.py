"""What stands beside a Phase 6 verdict: the controls' checks, overlaps, resamples, noise, and pooling over pairs."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import lit

from mesa_ray.experiments.neuron_ablation.jobs import AblationKey
from mesa_ray.experiments.neuron_ablation.rankings import Ablations
from mesa_ray.experiments.published import pair_rules
from mesa_ray.experiments.published.axis_t import pc_overlaps
from mesa_ray.experiments.published.axis_u import sign_overlaps
from mesa_ray.experiments.published.replication import printed_summary, replication_summary
from mesa_ray.experiments.published.support import verdict_tables
from mesa_ray.stats.costs import Costs

SEEDS = list(range(8))
DIRECTIONS = ("P_to_C", "C_to_P")
PAIRS = ("cliff", "J1", "J2")
WORKS = {(pair, direction): 0.9 for pair in PAIRS for direction in DIRECTIONS}
# Each pair's neurons that hurt P_to_C and C_to_P. The cliff's of one direction help the other.
HURTING = {
    "cliff": (range(20), range(40, 60)),
    "J1": (range(10, 30), range(40, 60)),
    "J2": (range(15, 35), range(40, 55)),
}


def costs(generator, means=(0, 0), noise=0.002, width=256):
    return Costs(
        SEEDS, {d: mean + generator.normal(0, noise, (len(SEEDS), width)) for d, mean in zip(DIRECTIONS, means)}
    )


def planted(generator):
    """Ablations on which all four predictions are true, and about the patch."""
    measured = {AblationKey(pair, "cliff", "none"): costs(generator) for pair in PAIRS}
    for pair, (first, second) in HURTING.items():
        measured[AblationKey(pair, "cliff", "k5")] = costs(
            generator, [lit(first) - lit(second), lit(second) - lit(first)]
        )
    for pc in range(1, 6):
        measured[AblationKey("cliff", "cliff", f"pc{pc}")] = costs(
            generator, [lit(range(32 * pc, 32 * pc + 32), pc)] * 2
        )
    return measured


def judged(measured, success=WORKS, **more):
    ablations = Ablations(measured, SEEDS, **more)
    verdicts, checks = verdict_tables(ablations, pc_overlaps(ablations), success)
    return verdicts.set_index("id"), set(checks.id[~checks.passed] + ": " + checks.control[~checks.passed])


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def test_true_predictions_are_confirmed_stable_and_supported(generator):
    verdicts, failed = judged(planted(generator))
    assert set(verdicts.verdict) == {"confirmed"} and not failed and verdicts.controls_support.all()
    assert verdicts.bootstrap_share.tolist() == [1] * 4 and verdicts.checks.tolist() == [4, 3, 5, 3]
    assert verdicts.null_rate["EE3"] == 0


@pytest.mark.parametrize(
    ("patch", "unsupported"),
    [(("cliff", "P_to_C"), "EE1 EE2 EE3 EE4"), (("cliff", "C_to_P"), "EE1 EE3 EE4"), (("J2", "P_to_C"), "EE4")],
)
def test_a_verdict_needs_the_patches_that_it_is_about_to_work(generator, patch, unsupported):
    verdicts, failed = judged(planted(generator), WORKS | {patch: -0.93})
    assert failed == {f"{name}: the patch works" for name in unsupported.split()}
    assert list(verdicts.index[~verdicts.controls_support]) == list(verdicts.index[~verdicts.patch_works])


def test_what_the_recipient_does_with_no_patch_has_no_support(generator):
    measured = planted(generator)
    measured |= {AblationKey(pair, "cliff", "none"): measured[AblationKey(pair, "cliff", "k5")] for pair in PAIRS}
    assert {"EE3: no patch", "EE3: cost in excess of no patch", "EE4: no patch"} <= judged(measured)[1]


def test_a_verdict_that_another_fill_or_more_episodes_overturn_has_no_support(generator):
    measured = planted(generator)
    measured |= {key._replace(measure="mean"): own for key, own in measured.items()}
    measured[AblationKey("cliff", "cliff", "pc1", "mean")] = costs(generator, [lit(range(32, 64), 9)] * 2)
    for subspace in ("k5", "none"):
        own = measured[AblationKey("cliff", "cliff", subspace)].by_direction
        cancelled = {direction: np.vstack([values, -values]) for direction, values in own.items()}
        measured[AblationKey("cliff", "cliff", subspace)] = Costs(list(range(16)), cancelled)
    failed = judged(measured, episodes_with_gap={"cliff": list(range(16))})[1]
    assert failed == {"EE2: mean ablation", "EE3: every episode with a gap"}


def test_the_bootstrap_share_is_that_of_the_resamples_with_the_deciding_episode(generator):
    measured = planted(generator)
    for values in measured[AblationKey("cliff", "cliff", "k5")].by_direction.values():
        values[1:] = 0
    verdicts, failed = judged(measured)
    assert verdicts.bootstrap_share["EE3"] == pytest.approx(1 - (7 / 8) ** 8, abs=0.04) and verdicts.unstable["EE3"]
    assert {"EE3: split halves", "EE4: split halves"} <= failed


def test_pure_noise_is_confirmed_at_the_stated_rates_and_hardly_ever_supported(generator):
    measured = list(planted(generator))
    tables = pd.concat([judged({key: costs(generator, noise=0.1, width=64) for key in measured})[0] for _ in range(20)])
    confirmed = tables.verdict == "confirmed"
    by_rule = tables.assign(confirmed=confirmed).groupby("id")[["confirmed", "null_rate"]].mean()
    np.testing.assert_allclose(by_rule.null_rate, [1, 0.4, 1, 0.25], atol=0.04)
    np.testing.assert_allclose(by_rule.confirmed, by_rule.null_rate, atol=0.25)
    assert (confirmed & tables.controls_support).mean() <= 0.05
    assert tables.rule["EE3"].iloc[0] == "an opposition class holds 4 or more of 64 neurons"


def test_ee3s_null_rate_follows_the_size_of_the_noise(generator):
    """Where every episode is ±c by turns, each neuron's standard error is known exactly."""
    values = np.outer([1, -1] * 4, np.ones(64)) * 0.015 * 7**0.5
    in_each_class = stats.norm.sf(0.01 / 0.015) ** 2
    expected = 1 - stats.binom.cdf(3, 64, in_each_class) ** 2
    rates = pair_rules.axis_u_null_rates({"cliff": Costs(SEEDS, dict.fromkeys(DIRECTIONS, values))}, 0.01)
    assert rates["EE3"] == pytest.approx(expected, abs=0.04) and np.isnan(rates["EE4"])
    assert np.isnan(pair_rules.axis_t_null_rates({pc: costs(generator).on([0]) for pc in range(1, 6)})["EE1"])


def test_sign_overlaps(generator):
    rows = sign_overlaps(Ablations(planted(generator), SEEDS)).query("measure == 'zero'").set_index("subspace")
    patched = rows.loc["k5"]
    assert list(zip(patched.pair, patched.direction)) == [(pair, d) for pair in PAIRS[1:] for d in DIRECTIONS]
    for column in ("jaccard", "jaccard_across_halves"):
        assert patched[column].tolist() == pytest.approx([10 / 30, 1, 5 / 35, 15 / 20])
    assert patched.ceiling.tolist() == [1] * 4 and patched.chance.iloc[0] == pytest.approx(0.0416, abs=1e-3)
    assert rows.loc["none"].jaccard.isna().all()


def test_shared_noise_overlaps_on_the_same_episodes_but_not_across_halves(generator):
    shared = costs(generator)
    measured = {AblationKey("cliff", "cliff", name): shared for name in ("none", "pc1", "pc2")}
    rows = pc_overlaps(Ablations(measured, SEEDS)).query("measure == 'zero'")
    assert rows.jaccard.tolist() == [1, 1]
    assert rows.jaccard_across_halves.tolist() == pytest.approx(rows.ceiling.tolist())
    assert rows.ceiling.tolist() == pytest.approx([0.068] * 2, abs=0.04)


def test_verdicts_are_pooled_only_where_the_patch_works():
    def pair(rescue, induction, verdict):
        row = {"condition": "published", "tier": "Small", "width": 64}
        row |= {"k5_success_P_to_C": rescue, "k5_success_C_to_P": induction}
        for name in ("EE1", "EE2", "EE3", "EE4"):
            works = name != "EE4" and rescue >= 0.5 and (name == "EE2" or induction >= 0.5)
            row[name] = "not_evaluable" if name == "EE4" else verdict
            row |= {f"{name}_patch_works": works, f"{name}_supported": works, f"{name}_null_rate": 0.98}
        return row

    pairs = [pair(-0.93, 0.2, "confirmed"), pair(0.9, 0.2, "confirmed"), pair(0.9, 0.9, "falsified")]
    summary = replication_summary(pd.DataFrame(pairs)).set_index("claim")
    counts = summary[["n_pairs", "confirmed", "patch_fails", "not_evaluable"]]
    assert counts.loc[["EE2", "EE3", "EE4"]].to_numpy().tolist() == [[2, 1, 1, 0], [1, 0, 2, 0], [0, 0, 0, 3]]
    assert summary.share["K = 5 patches P_to_C"] == 2 / 3
    printed = printed_summary(replication_summary(pd.DataFrame(pairs[:2])))
    assert "holds 4 or more of 64 neurons | no verdict: the patch works on 0 of 2 | – | 98% |" in printed
