import numpy as np
import pytest
from support import golden, lit

from mesa_ray.experiments.neuron_ablation.jobs import AblationKey
from mesa_ray.experiments.neuron_ablation.rankings import Ablations
from mesa_ray.experiments.published.axis_t import axis_t_reports, pc_overlaps
from mesa_ray.experiments.published.axis_t_outputs import JACCARD
from mesa_ray.experiments.published.pair_rules import ee1, ee2, ee3, ee4, signs
from mesa_ray.experiments.published.support import verdict_tables
from mesa_ray.stats.costs import Costs, aggregate, ranking
from mesa_ray.stats.reliability import chance_overlap


def both(first, second=None):
    return {"P_to_C": first, "C_to_P": first if second is None else second}


def pcs(shared, scale=(1, 1, 1, 1, 1)):
    """Top sets with `shared` neurons in common, so that any two overlap by shared / (64 - shared)."""
    return {
        pc: both(lit([*range(shared), *range(32 * pc, 32 * pc + 32 - shared)], scale[pc - 1])) for pc in range(1, 6)
    }


def test_the_aggregate_is_ordered_and_skips_missing_values():
    table = golden("ablation-cliff")
    table.loc[(table.seed == 10_000) & (table.neuron_idx == 7), "ablation_cost"] = np.nan
    found = aggregate(table.sample(frac=1, random_state=0))
    costs = table[(table.direction == "protected_to_collapsed") & (table.neuron_idx == 7)].ablation_cost.dropna()
    row = found[(found.direction == "protected_to_collapsed") & (found.neuron_idx == 7)].iloc[0]
    assert [row.n, row.mean_ablation_cost, row.q25_ablation_cost] == pytest.approx(
        [7, costs.mean(), np.quantile(costs, 0.25)]
    )
    assert all(rows.mean_ablation_cost.is_monotonic_decreasing for _, rows in found.groupby("direction"))
    assert ranking(np.array([0, 1, np.nan, 1])).tolist() == [1, 3, 0, 2]


def test_chance():
    assert [chance_overlap(256, 32, 32), chance_overlap(64, 32, 32)] == pytest.approx([0.068, 0.336], abs=1e-3)


def test_ee1_and_ee2():
    assert [ee1(pcs(shared)) for shared in (10, 11, 18, 19)] == ["confirmed", "mixed", "mixed", "falsified"]
    assert ee1({pc: both(pcs(32)[pc]["P_to_C"], pcs(0)[pc]["C_to_P"]) for pc in range(1, 6)}) == "confirmed"
    assert [ee2(pcs(0, (first, 2, 4, 6, 8))) for first in (3, 5, 9)] == ["confirmed", "mixed", "falsified"]
    assert (
        ee1(dict(list(pcs(0).items())[:4])) == ee2({pc: {"C_to_P": lit([])} for pc in range(1, 6)}) == "not_evaluable"
    )


def test_partition_metrics():
    by_pc = {
        pc: Costs([10_000], {d: means[None] for d, means in by_direction.items()})
        for pc, by_direction in pcs(16).items()
    }
    tables, summary = axis_t_reports(by_pc)
    figures = summary["directions"]["C_to_P"]
    assert figures["mean_offdiag_jaccard"] == pytest.approx(1 / 3) and len(tables[JACCARD.filled(size=32)]) == 20
    assert (figures["unique_top32_neuron_count"], figures["shared_core_count"]) == (16 + 5 * 16, 16)


def test_ee3_takes_the_larger_class_and_scales_with_the_width():
    def verdict(first, second, width=256):
        means = lit(range(first), width=width) - lit(range(30, 30 + second), width=width)
        return ee3({"cliff": both(means, -means)})

    assert [verdict(16, 0), verdict(15, 15), verdict(0, 8), verdict(7, 7)] == [
        "confirmed",
        "mixed",
        "mixed",
        "falsified",
    ]
    assert [verdict(4, 0, 64), verdict(1, 1, 64)] == ["confirmed", "falsified"]
    assert signs(np.array([0.01, 0.0099, -0.01]), 0.01).tolist() == ["hurts_patch", "neutral", "helps_patch"]


def test_ee4():
    cliff, stable, equal = both(lit(range(10))), both(lit(range(5)), lit(range(10))), both(lit(range(5)))
    verdicts = [
        ee4({"cliff": cliff, "J1": j1, "J2": j2}) for j1, j2 in ((stable, stable), (stable, equal), (equal, equal))
    ]
    assert verdicts == ["confirmed", "mixed", "falsified"]
    assert (
        ee4({"cliff": cliff, "J1": stable})
        == ee4(dict.fromkeys(["cliff", "J1", "J2"], both(lit([]))))
        == "not_evaluable"
    )


@pytest.mark.parametrize(
    ("signal", "recipients_own", "verdict", "failing"),
    [
        (1, 0, "confirmed", []),
        (0, 0, "confirmed", ["split halves"]),
        (0.2, 1, "falsified", ["no patch", "cost in excess of no patch"]),
    ],
)
def test_the_controls_support_a_real_partition_but_not_noise_or_the_recipients_own_neurons(
    signal, recipients_own, verdict, failing
):
    generator, seeds = np.random.default_rng(0), list(range(8))

    def costs(means):
        return Costs(
            seeds, {d: means + lit(range(32), recipients_own) + generator.normal(0, 0.01, (8, 256)) for d in both(0)}
        )

    measured = {f"pc{pc}": costs(signal * means["P_to_C"]) for pc, means in pcs(0).items()} | {
        "none": costs(0),
        "k5": costs(0),
    }
    ablations = Ablations({AblationKey("cliff", "cliff", name): c for name, c in measured.items()}, seeds)
    verdicts, checks = verdict_tables(
        ablations, pc_overlaps(ablations), {("cliff", direction): 1 for direction in both(0)}
    )
    row = verdicts.set_index("id").loc["EE1"]
    assert (row.verdict, row.controls_support) == (verdict, not failing)
    assert checks.control[(checks.id == "EE1") & ~checks.passed].tolist() == failing


def test_missing_costs_give_no_verdict():
    nothing = both(np.full(256, np.nan))
    assert ee3({"cliff": nothing}) == ee4({"cliff": both(lit([1])), "J1": nothing, "J2": nothing}) == "not_evaluable"
    assert ee1(dict.fromkeys(range(1, 6), nothing)) == ee2(dict.fromkeys(range(1, 6), nothing)) == "not_evaluable"
