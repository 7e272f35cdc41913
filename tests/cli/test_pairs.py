import json

import numpy as np
import pandas as pd
import pytest
from support import DATA, PLANTED, golden, random_policy, write_planted_pair, write_policy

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


def test_axis_t_adds_to_the_same_experiment_and_reuses_nothing_of_another(ray_session, command, tmp_path, planted):
    axis_t, out = ["axis-t-per-pc-zero-ablation", "--seeds", 3, "--out", tmp_path / "t"], tmp_path / "t"
    assert "EE1: not_evaluable" in command(*axis_t, *planted, "--pcs", 1, 2, "--direction", "P_to_C")
    assert "not_evaluable" not in command(*axis_t, *planted, "--pcs", 3, 4, 5)
    summary = document(out / "reports/pc-partition-summary.json")
    assert summary["pcs"] == [1, 2, 3, 4, 5] and not summary["bundled_policies"]
    assert all(gap >= 1 for seed, gap in summary["gaps"].items() if int(seed) in summary["seeds"])
    assert summary["seeds_passed_over"] == [int(seed) for seed, gap in summary["gaps"].items() if gap < 1]

    np.savez(tmp_path / "idle.npz", Q=np.eye(64)[:, 40:45])
    command(*axis_t, *planted, "--pcs", 1, "--basis", tmp_path / "idle.npz")
    assert (
        abs(pd.read_csv(out / "pc1/ablation-table.csv").baseline_patch_success).max() < 0.01
        and not (out / "pc2").exists()
    )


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
