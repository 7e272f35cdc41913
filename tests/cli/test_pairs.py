import json

import numpy as np
import pandas as pd
import pytest
from support import DATA, PLANTED, contents, golden, random_policy, write_planted_pair, write_policy

from mesa_ray.policy.bundled import NOTICE


@pytest.fixture
def planted(tmp_path):
    protected, collapsed = write_planted_pair(tmp_path)
    return ["--protected", protected, "--collapsed", collapsed]


def document(path):
    return json.loads(path.read_text(encoding="utf-8"))


def test_the_bundled_battery_feeds_axis_u_and_both_say_whose_it_is(ray_session, command, tmp_path):
    assert NOTICE in command("zero-ablation", "--pair", "cliff", "--min-gap", 0, "--out", tmp_path / "k5")
    table, expected = pd.read_csv(tmp_path / "k5/ablation-table.csv"), golden("ablation-cliff")
    pd.testing.assert_frame_equal(table.iloc[:, :3], expected.iloc[:, :3])
    assert (abs(table.ablation_cost - expected.ablation_cost) > 2e-3).sum() <= 20
    top = pd.read_csv(tmp_path / "k5/critical-top-32-cp.csv")
    assert top["rank"].tolist() == list(range(1, 33)) and set(top.direction) == {"collapsed_to_protected"}

    said = command(
        "axis-u-signed-effects", "--tables", f"CLIFF={tmp_path}/k5/ablation-table.csv", "--out", tmp_path / "u"
    )
    assert NOTICE in said and "EE3: confirmed, EE4: not_evaluable" in said
    assert document(tmp_path / "k5/summary.json")["notice"] == document(tmp_path / "u/summary.json")["notice"] == NOTICE


def test_axis_t_adds_to_the_same_experiment_and_replaces_no_other(ray_session, command, refused, tmp_path, planted):
    axis_t, out = ["axis-t-per-pc-zero-ablation", "--seeds", 3, "--out", tmp_path / "t"], tmp_path / "t"
    assert "EE1: not_evaluable" in command(*axis_t, *planted, "--pcs", 1, 2, "--direction", "P_to_C")
    assert "not_evaluable" not in command(*axis_t, *planted, "--pcs", 3, 4, 5)
    summary = document(out / "reports/pc-partition-summary.json")
    assert summary["pcs"] == [1, 2, 3, 4, 5] and not summary["bundled_policies"]
    assert all(gap >= 1 for seed, gap in summary["gaps"].items() if int(seed) in summary["seeds"])
    assert summary["seeds_passed_over"] == [int(seed) for seed, gap in summary["gaps"].items() if gap < 1]

    said = command("zero-ablation", *axis_t[1:], *planted)
    assert "The K = 5 patch has a median success of 1.00 in P_to_C.\n" in said
    assert set(pd.read_csv(out / "controls/rankings.csv").subspace) == {"none", "k5", "pc1", "pc2", "pc3", "pc4", "pc5"}

    before = contents(out)
    np.savez(tmp_path / "idle.npz", Q=np.eye(64)[:, 40:45])
    assert "another basis" in refused(*axis_t, *planted, "--basis", tmp_path / "idle.npz")
    assert "another protected policy" in refused(*axis_t, "--pair", "cliff")
    assert "another set of episodes" in refused("zero-ablation", *planted, "--out", out)
    assert "another kind of results" in refused(
        "axis-u-signed-effects", "--tables", f"cliff={out}/ablation-table.csv", "--out", out
    )
    assert contents(out) == before

    idle = ["--pcs", 1, "--basis", tmp_path / "idle.npz", "--out", tmp_path / "idle"]
    assert "It does not work, so these costs explain no behaviour" in command(*axis_t, *planted, *idle)


def test_a_sweep_may_repeat_or_grow_but_replaces_nothing(command, refused, tmp_path, planted):
    sweep = ["layer-patch", "--out", tmp_path / "out"]
    command(*sweep, *planted, "--direction", "P_to_C")
    assert "another --direction (P_to_C)" in refused(*sweep, *planted, "--direction", "C_to_P")
    command(*sweep, *planted)
    before = contents(tmp_path / "out")
    assert "another protected policy" in refused(*sweep, "--pair", "J1")
    assert "another --min-gap" in refused(*sweep, *planted, "--min-gap", 2)
    assert "cannot share a folder" in refused("k-sweep", *sweep[1:], "--pair", "cliff")
    command(*sweep, *planted)
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize(
    "name", ["zero-ablation", "axis-t-per-pc-zero-ablation", "layer-patch", "k-sweep", "set-ablation"]
)
def test_no_command_explains_a_policy_paired_with_itself_or_a_swapped_pair(refused, tmp_path, planted, name):
    _, protected, _, collapsed = planted
    flags = [name, "--min-gap", 0, "--out", tmp_path / "out", "--collapsed", protected, "--protected"]
    assert "too little contrast" in refused(*flags, protected)
    assert "the roles look swapped" in refused(*flags, collapsed)
    assert not (tmp_path / "out").exists()


def test_the_sweeps_as_commands(command, tmp_path, planted):
    def table(name, *flags):
        command(name, *planted, *flags, "--direction", "P_to_C", "--out", tmp_path)
        return pd.read_csv(tmp_path / f"{name}.csv")

    assert table("layer-patch").set_index("layer").median_patch_success["net.3"] == pytest.approx(1, abs=0.1)
    assert table("k-sweep").query("subspace == 'first_k'").k.tolist() == [1, 2, 3, 4, 5, 8, 16, 32]
    own = table("set-ablation").iloc[0]
    assert own.p_value < 0.05 and own.held_out_episodes and own["size"] == 8 > len(PLANTED)
    assert table("set-transfer", "--from", planted[1], planted[3]).mean_cost.tolist() == pytest.approx(
        [own.mean_cost] * 2
    )


def test_pairs_that_cannot_be_explained_are_refused_and_write_nothing(refused, tmp_path, planted, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stranger = write_policy(random_policy(seed=5), tmp_path / "stranger.policy.json")
    for flags, message in [
        ([*planted, "--min-gap", 20], "too little contrast"),
        ([*planted[:2], "--collapsed", stranger], "did not start from the same weights"),
        ([*planted, "--layer", "net.7"], "allowed: net.1, net.3"),
        ([*planted, "--basis", stranger], "not a whole .npz"),
        ([*planted, "--pair", "J1"], "--pair does not go with"),
        (planted[:2], "go together"),
        ([], "medium_phase5_v4_lambda_0_95_10m.policy.json: no such file"),
    ]:
        assert message in refused("zero-ablation", *flags, "--out", "out")
    assert not (tmp_path / "out").exists()


def test_axis_u_names_a_missing_direction_and_refuses_mismatched_tables(command, refused, tmp_path):
    table, whole = golden("ablation-cliff"), DATA / "golden/ablation-cliff.csv"
    table[table.direction == "protected_to_collapsed"].to_csv(tmp_path / "half.csv", index=False)
    table[table.neuron_idx < 64].to_csv(tmp_path / "narrow.csv", index=False)
    axis_u = ["axis-u-signed-effects", "--out", tmp_path / "u", "--tables"]
    said = command(*axis_u, f"cliff={tmp_path}/half.csv")
    assert "half.csv: has no rows with direction collapsed_to_protected" in said and "EE3: not_evaluable" in said
    assert "narrow.csv: has 64 neurons; allowed: 256" in refused(*axis_u, f"cliff={whole}", f"J1={tmp_path}/narrow.csv")
    assert "PAIR=FILE" in refused(*axis_u, whole)
    assert "another cliff table" in refused(*axis_u, f"cliff={whole}")
    assert "another threshold" in refused(*axis_u, f"cliff={tmp_path}/half.csv", "--threshold", 0.02)
    table.to_csv(tmp_path / "half.csv", index=False)
    assert "How often pure noise of this size confirms each rule: EE3" in command(*axis_u, f"cliff={tmp_path}/half.csv")
    table.assign(ablation_cost=0).to_csv(tmp_path / "half.csv", index=False)
    assert "another cliff table in P_to_C" in refused(*axis_u, f"cliff={tmp_path}/half.csv")
