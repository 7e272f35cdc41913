"""`explain`, the other commands on fresh episodes, and a study that explains each seed's own pair."""

import json

import pandas as pd
import pytest
from support import CIRCUIT, NO_PHASE6, circuit_policy, contents, study, write_policy

from mesa_ray import api
from mesa_ray.store import names

FEW = ["--episodes", "100-131", "--test-episodes", "200-215,300", "301-315"]


@pytest.fixture
def files(tmp_path):
    return [
        write_policy(policy, tmp_path / f"{policy.name}.policy.json") for policy in map(circuit_policy, (False, True))
    ]


@pytest.fixture
def pair_flags(files):
    return ["--protected", files[0], "--collapsed", files[1]]


def test_explain_finds_the_circuit_and_loses_nothing(ray_session, command, refused, pair_flags, files, tmp_path):
    out = tmp_path / "out"
    arguments = ["explain", *pair_flags, "--seeds", 2, "--out", out]
    printed = command(*arguments, *FEW)
    assert "live, rescues it" in printed and "only net.1[7], net.1[23] and net.1[41] closes 1.00" in printed
    assert "attribution agrees with exact ablation for" in printed
    ranked = pd.read_csv(out / "phase6-explain/neuron-scores.csv").query("layer == 'net.1' and rank <= 3")
    assert sorted(ranked.neuron_idx) == CIRCUIT
    assert json.loads((out / "explain.json").read_text(encoding="utf-8"))["test_on"] == [[200, 215], [300, 315]]
    assert (out / "report.html").read_text(encoding="utf-8").count("<img") == 6

    before = contents(out)
    assert "Attributing" not in command(*arguments, *FEW)
    assert "another --episodes" in refused(*arguments)
    assert "another protected policy" in refused("explain", "--policy", files[1], *FEW, "--out", out)
    assert "is a command's" in refused("run", "smoke", "--out", out)
    assert contents(out) == before


def test_explain_takes_one_policy(ray_session, command, files, tmp_path):
    printed = command("explain", "--policy", files[1], *FEW, "--out", tmp_path / "out")
    assert "gains little from what it senses of the goal" in printed and "that is a cure" not in printed
    assert "Can it be mended without a donor?" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_what_explain_refuses(refused, pair_flags, files, run_copy, tmp_path):
    for flags, message in (
        (["--protected", files[1], "--collapsed", files[0]], "the roles look swapped"),
        ([*pair_flags, "--policy", files[0]], "--policy does not go with"),
        ([*pair_flags, "--episodes", "2000-2100"], "share the episode 2048"),
        ([*pair_flags, "--episodes", "9-3"], "allowed: seeds and ranges"),
        ([*pair_flags, "--episodes", "0-4000000000"], "too many episodes"),
        ([*pair_flags, "--test-episodes", "10000-10063"], "which choose the basis"),
        ([*pair_flags, "--layer", "net.9"], "allowed: net.1, net.3, net.5"),
    ):
        assert message in refused("explain", *flags, "--out", tmp_path / "new")
    assert "holds a study" in refused("explain", *pair_flags, "--out", run_copy)


def test_commands_take_any_episodes_and_the_live_mode(ray_session, command, refused, pair_flags, files, tmp_path):
    pair = api.Pair(*map(api.load_policy, files))
    live = [*pair_flags, "--mode", "live", "--direction", "P_to_C"]
    command("layer-patch", *live, "--episodes", "500-539", "--out", tmp_path / "layers")
    expected = api.gap_closed(api.patch_layers(pair, range(500, 540), "P_to_C", "live"))
    found = pd.read_csv(tmp_path / "layers/layer-patch.csv")
    assert found.alignment_closed_ci_low.tolist() == pytest.approx(expected.alignment_closed_ci_low.tolist())
    assert "another --mode" in refused(
        "layer-patch", *pair_flags, "--episodes", "500-539", "--out", tmp_path / "layers"
    )

    seeds = pair.episodes(None, among=range(500, 504))
    command("zero-ablation", *live, "--episodes", "500-503", "--out", tmp_path / "k5")
    expected = api.ablate(pair, api.Basis.of(pair), seeds, "P_to_C", mode="live")
    found = pd.read_csv(tmp_path / "k5/ablation-table.csv")
    assert found.ablation_cost.tolist() == pytest.approx(expected.ablation_cost.tolist(), abs=1e-5)
    assert "another --mode" in refused("zero-ablation", *pair_flags, "--episodes", "500-503", "--out", tmp_path / "k5")

    command("set-ablation", *live, "--episodes", "500-503", "--test-episodes", "600-607", "--out", tmp_path / "sets")
    assert set(pd.read_csv(tmp_path / "sets/set-ablation-episodes.csv").seed) <= set(range(600, 608))


def test_a_study_opens_phase_6_with_its_own_pairs(ray_session, command, files, tmp_path):
    brought = [
        f"{{file: {file.name}, cell: {{lambda: {mix}, depth: 3}}, seed: 0}}" for file, mix in zip(files, (0.1, 0.9))
    ]
    phase6 = NO_PHASE6.replace("}", ", episodes: 2, fresh_episodes: 32}")
    printed = command("run", study(tmp_path, f"policies: [{', '.join(brought)}]\n{phase6}"), "--out", tmp_path / "out")
    assert "rescues 1 of 1 when done live" in printed
    note = (tmp_path / "out" / names.PHASE6_NOTE).read_text(encoding="utf-8")
    assert note.split("\n\n")[2].startswith("This run has 1 pair of twins")
    assert "**On this run's own 1 pair at Small (depth=3):**" in note
    assert "| 0 | L-Mixed-λ0.1 | L-Mixed-λ0.9 |" in note
    assert "A handful of neurons carries it in 1 of 1" in note and "| five directions | replay |" in note
    assert list(tmp_path.glob("out/phase6-replication/small_seed_0*/phase6-explain/faithfulness.csv"))
