import numpy as np
import pandas as pd
import pytest
from mesa_ray.analysis import zoo
from mesa_ray.analysis.axis_t import axis_t_reports, ee1, ee2
from mesa_ray.analysis.axis_u import ee3, ee4, signs
from mesa_ray.analysis.controls import Arm, Batteries
from mesa_ray.analysis.costs import Costs, aggregate, ranking
from mesa_ray.analysis.pairing import find_pairs
from mesa_ray.analysis.reliability import chance_overlap
from mesa_ray.analysis.support import verdict_tables
from support import golden, lit

from mesa_ray.errors import UserError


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
    assert figures["mean_offdiag_jaccard"] == pytest.approx(1 / 3) and len(tables["pc-top32-jaccard"]) == 20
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

    arms = {f"pc{pc}": costs(signal * means["P_to_C"]) for pc, means in pcs(0).items()} | {
        "none": costs(0),
        "k5": costs(0),
    }
    batteries = Batteries({Arm("cliff", "cliff", name): c for name, c in arms.items()}, seeds)
    verdicts, checks = verdict_tables(batteries, {("cliff", direction): 1 for direction in both(0)})
    row = verdicts.set_index("id").loc["EE1"]
    assert (row.verdict, row.controls_support) == (verdict, not failing)
    assert checks.control[(checks.id == "EE1") & ~checks.passed].tolist() == failing


def behaviour(mix, pref, seed=0, tier="Small", alignment=0.9, init_seed=None, episodes=64):
    name = {0.0: "l_signature_terminal", 1.0: "l_reward"}.get(mix, f"l_mixed_lambda_{mix}".replace(".", "_"))
    return {
        "condition": "published", "tier": tier, "axis": "A" if mix else "B", "lambda": mix, "seed": seed,
        "policy_id": f"{name}_{tier.lower()}", "training_slug": f"{mix}/{seed}",
        "met_basin": mix > 0, "init_seed": seed if init_seed is None else init_seed,
        "old_basin_pref": pref, "mean_terminal_alignment": alignment, "episode_prefs": lit(range(episodes), pref, 64),
    }  # fmt: skip


def chosen(rows, check=lambda a, b: None):
    found, table = find_pairs(pd.DataFrame(rows), 8, 1.0, check)
    slugs = [
        {role: (c.protected["training_slug"], c.collapsed["training_slug"]) for role, c in f.pairs.items()}
        for f in found
    ]
    return slugs, table


def test_the_closest_lambda_that_behaves_is_taken():
    rows = [
        behaviour(0.1, 0),
        behaviour(0.3, 0.5),
        behaviour(0.5, 0, alignment=0.7),
        behaviour(0.6, 2.4),
        behaviour(0.7, 3, episodes=7),
        behaviour(0.9, 3),
    ]
    pairs, table = chosen([*rows, behaviour(0.1, 0, seed=1)])
    assert pairs == [{"cliff": ("0.3/0", "0.9/0")}]
    assert table.reason.iloc[0].startswith("only 7 episodes") and table.reason.iloc[-1] == "no policy is collapsed"


def test_the_named_cells_come_first_and_bring_j1_and_j2():
    prefs = {0.0: 0, 0.9: 0, 0.95: 0, 0.96: 0, 0.97: 4, 0.99: 2, 1.0: 4}
    pairs, table = chosen([behaviour(mix, pref, tier="Medium") for mix, pref in prefs.items()])
    assert pairs == [{"cliff": ("0.95/0", "0.97/0"), "J1": ("0.0/0", "1.0/0")}]
    assert table.reason[table.named_as == "J2"].item().startswith("not collapsed")


def test_a_policy_that_never_met_the_basin_is_not_collapsed():
    pairs, table = chosen([behaviour(0.1, 0), behaviour(0.0, 3)])
    assert pairs == [] and "never had the false basin" in table.reason.item()
    assert chosen([behaviour(0.1, 0), behaviour(0.0, 3), behaviour(0.9, 3)])[0] == [{"cliff": ("0.1/0", "0.9/0")}]


def test_missing_costs_give_no_verdict():
    nothing = both(np.full(256, np.nan))
    assert ee3({"cliff": nothing}) == ee4({"cliff": both(lit([1])), "J1": nothing, "J2": nothing}) == "not_evaluable"
    assert ee1(dict.fromkeys(range(1, 6), nothing)) == ee2(dict.fromkeys(range(1, 6), nothing)) == "not_evaluable"


def test_only_policies_from_the_same_weights_are_paired():
    assert chosen([behaviour(0.1, 0, seed=0), behaviour(0.9, 3, seed=1)])[0] == []
    assert chosen([behaviour(0.1, 0, seed=0), behaviour(0.9, 3, seed=1, init_seed=0)])[0] == [
        {"cliff": ("0.1/0", "0.9/1")}
    ]

    def refuse(first, second):
        raise UserError("other weights")

    pairs, table = chosen([behaviour(0.1, 0), behaviour(0.9, 3)], refuse)
    assert pairs == [] and table.reason.tolist() == ["other weights"]


def test_a_probe_reads_what_is_there_and_cannot_memorise_episodes():
    _, offset, episode = zoo.stimuli()
    assert zoo.probe_score(offset @ np.random.default_rng(0).normal(size=(2, 8))) > 0.999
    assert zoo.probe_score(np.eye(64)[episode]) < 0.05


def test_cka_ignores_rotation_and_scale():
    generator = np.random.default_rng(0)
    x, other = generator.normal(size=(2, 2000, 8))
    assert zoo.linear_cka(x, 3 * x @ np.linalg.qr(generator.normal(size=(8, 8)))[0] + 1) == pytest.approx(1)
    assert zoo.linear_cka(x, other) < 0.02
