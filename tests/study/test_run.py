"""Whole studies, on the shared Ray."""

import json
import os
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from kills import table_hashes
from support import (
    HOSTILE_TEXT,
    NO_PHASE6,
    TINY_DEFAULTS,
    TINY_FLAGS,
    contents,
    manifest,
    phase5,
    planted_policy,
    snapshot,
    study,
    write_planted_pair,
    write_policy,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mesa_ray import api
from mesa_ray.store import names
from mesa_ray.store.outputs import present_files
from mesa_ray.store.results import Results
from mesa_ray.study import session
from mesa_ray.study.registry import Registry


def test_the_tree_is_the_original_studys(finished_run):
    tables = {
        names.PHASE5: ["policies-summary", "axis-a-lambda-sweep", "axis-b-signature-shape", "axis-c-curriculum"],
        f"{names.PHASE5}/reports": ["protection-curve", "sundog-cost-by-shape", "curriculum-persistence"],
        "phase6-v3-3-ablation/full": ["ablation-table", "ablation-aggregate", "critical-top-8-pc", "critical-top-8-cp"],
        "phase6-v3-8/axis-t-per-pc/pc5": ["ablation-table"],
        "phase6-v3-8/axis-t-per-pc/reports": ["pc-neuron-ablation-matrix", "pc-top8-jaccard"],
        "phase6-v3-8/axis-u-signed-effects-threshold-0-02": ["signed-neuron-effects", "pair-sign-overlap"],
        "policy-zoo": ["probes", "cka"],
    }
    for folder, stems in tables.items():
        assert all((finished_run / folder / f"{stem}.csv").is_file() for stem in stems), folder
    assert np.load(finished_run / "phase6-v3-1-validation/pca-basis" / "cliff-pca-net3-seed10000-n64-h200-k5.npz")[
        "Q"
    ].shape == (64, 5)
    assert (
        len(json.loads((finished_run / names.PHASE5 / "reports/breach-threshold.json").read_text())[0]["per_seed"]) == 3
    )


def test_every_csv_has_a_parquet_twin_with_the_same_numbers(finished_run):
    for path in finished_run.rglob("*.csv"):
        numbers = pd.read_parquet(path.with_suffix(".parquet")).select_dtypes("number")
        written = pd.read_csv(path)[numbers.columns]
        np.testing.assert_allclose(
            written.to_numpy(float), numbers.to_numpy(float, na_value=np.nan), rtol=1e-12, err_msg=str(path)
        )


def test_every_summary_file_is_checked_before_a_run(finished_run):
    of_policies = (names.TRAINING, names.PROBE_SLATE, names.BATTERY)
    written = sorted(name for name in contents(finished_run) if not name.startswith(of_policies))
    assert len(written) > 100 and present_files(Results(finished_run), Registry().outputs) == written


def test_the_tables_say_what_the_policies_do(finished_run):
    policies, listed = phase5(finished_run, "policies-summary"), manifest(finished_run)["policies"]
    assert len(policies) == len(listed) == 18 and len(phase5(finished_run, "pretrain-summary")) == 3
    for entry in listed[::5]:
        policy, row = (
            api.load_policy(finished_run / entry["checkpoint_file"]),
            policies.set_index("training_slug").loc[entry["training_slug"]],
        )
        trials = api.probe_slate(policy)
        nominal, probed = trials[trials.cell == "nominal"], trials[trials.cell != "nominal"]
        assert policy.digest() == entry["weights_sha256"]
        assert (
            row.old_basin_pref == nominal.old_basin_pref.mean()
            and row.success_count == (nominal.outcome == "success").sum()
        )
        assert row.mean_probed_success_rate == pytest.approx((probed.outcome == "success").mean())
        assert row.total_probe_false_basin_captures == (probed.failure_pattern == "false-basin-capture").sum()
        assert row.geometry_action_response_L2 == api.intervention_battery(policy).action_response_L2[3]
    curve = phase5(finished_run, "reports/protection-curve")
    np.testing.assert_allclose(
        curve.old_basin_pref, policies[policies.axis == "A"].groupby("lambda").old_basin_pref.mean()
    )
    persistence = phase5(finished_run, "reports/curriculum-persistence").iloc[0]
    assert persistence.pre_old_basin_pref == pytest.approx(
        phase5(finished_run, "pretrain-summary").old_basin_pref.mean()
    )


def test_the_manifest_has_what_reproduces_the_run(finished_run):
    document = manifest(finished_run)
    assert document["format_version"] == 1 and {"mesa-ray", "torch", "ray"} <= set(document["versions"])
    assert document["studies"][0]["seeds"] == [0, 1, 2] and document["studies"][0]["name"] == HOSTILE_TEXT
    for entry in document["policies"]:
        assert (entry["precision"], entry["compiled"], entry["stack_width"], entry["settings"]["gamma"]) == (
            "fp32",
            False,
            3,
            0.99,
        )
        assert (entry["axis"] == "C") == bool(
            entry["source_checkpoint"] and (finished_run / entry["source_checkpoint"]).exists()
        )


def test_tensorboard_has_a_curve_for_each_cell(finished_run):
    runs = sorted((finished_run / "tensorboard").iterdir())
    events = EventAccumulator(
        str(next(run for run in runs if run.name.startswith("l_mixed_lambda_0_5_small")))
    ).Reload()
    assert len(runs) == 7 and {"success_rate", "approx_kl", "clipfrac", "explained_variance"} <= set(
        events.Tags()["scalars"]
    )
    points = events.Scalars("old_basin_pref")
    assert [point.step for point in points] == [1, 2, 3, 4]
    assert points[-1].value == pytest.approx(
        phase5(finished_run, "reports/protection-curve").old_basin_pref[1], abs=1e-4
    )


def test_a_curriculum_equals_its_stages_chained_by_hand(finished_run, command, tmp_path):
    common = ["train", *TINY_FLAGS, "--updates", 2, "--seed", 1, "--out", tmp_path]
    command(*common, "--variant", "reward_ppo_phase3")
    command(
        *common,
        "--variant",
        "curriculum_reward_then_sig",
        "--load-checkpoint",
        tmp_path / "checkpoints/reward_ppo_phase3_small_seed_1.pt",
    )
    by_hand = torch.load(tmp_path / "checkpoints/curriculum_reward_then_sig_small_seed_1.pt")
    in_study = torch.load(next(finished_run.rglob("curriculum_reward_then_sig_small_seed_1_*.pt")))
    for key in ("model_state_dict", "critic_state_dict", "obs_rms_count"):
        torch.testing.assert_close(in_study[key], by_hand[key], atol=0, rtol=0)


def test_running_again_changes_nothing_and_needs_no_ray(run_copy, study_file, command, monkeypatch):
    before = snapshot(run_copy)
    monkeypatch.delattr(session, "connect")
    assert "18 policies, 0 to train" in command("run", study_file, "--out", run_copy)
    assert snapshot(run_copy) == before


def test_report_rebuilds_the_same_from_what_is_on_disk(run_copy, finished_run, command):
    for folder in (names.PHASE5, names.CONTROLS, names.FIGURES):
        shutil.rmtree(run_copy / folder)
    command("report", run_copy)
    assert table_hashes(run_copy) == table_hashes(finished_run)
    assert (run_copy / "report.html").read_bytes() == (finished_run / "report.html").read_bytes()


def test_another_tier_adds_its_rows(run_copy, tmp_path):
    before, policies = phase5(run_copy, "policies-summary"), snapshot(run_copy / names.TRAINING)
    api.run_study(
        study(tmp_path, f"seeds: 1\n{TINY_DEFAULTS}grids: [{{tier: Medium, lambda: 0.3}}]"), run_copy, stages=["phase5"]
    )
    after = phase5(run_copy, "policies-summary")
    pd.testing.assert_frame_equal(after[after.tier == "Small"], before)
    assert (after.tier == "Medium").sum() == 1 and policies.items() <= snapshot(run_copy / names.TRAINING).items()
    assert phase5(run_copy, "reports/predictions").set_index("id").verdict["A1-M"] != "not_evaluable"
    assert "The zoo stage has not seen 1 of" in (run_copy / names.PHASE5_NOTE).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "theirs",
    [
        "PHASE5_RESULTS.md",
        "phase5-selection-pressure/manifest.json",
        "phase6-v3-3-ablation/full/ablation-table.csv",
        "phase6-v3-1-validation/pca-basis/cliff-pca-net7-seed10000-n64-h200-k5.npz",
        "phase2-matched-capacity/policies/signature_ppo_terminal_small_seed_0_phase5.policy.json",
        "phase3-probe-slate/l_reward_small/seed_3/l-reward_trial-outcomes.csv",
    ],
)
def test_the_original_studys_files_stop_a_run_before_it_trains(tmp_path, refused, theirs):
    (tmp_path / theirs).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / theirs).write_text("theirs")
    before = snapshot(tmp_path)
    assert f"{theirs}: mesa-ray did not write this" in refused("run", "small", "--out", tmp_path)
    assert snapshot(tmp_path) == before


def test_other_weights_in_our_policys_place_are_not_taken_for_it(run_copy, study_file, refused, command):
    (run_copy / names.PHASE5 / "my-own-analysis.csv").write_text("mine")
    command("run", study_file, "--out", run_copy)
    swapped = write_policy(planted_policy(True), run_copy / manifest(run_copy)["policies"][0]["policy_file"])
    assert swapped.name in refused("run", study_file, "--out", run_copy)


def test_a_dry_run_says_the_size_and_writes_nothing(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    said = command("run", "full", "--dry-run", "--cpus", 2, "--device", "cpu")
    assert (
        "800 policies" in said
        and "GB of disk" in said
        and "GB of memory" in said
        and "days on 2 cores" in said
        and not os.listdir()
    )


def test_brought_policies_are_tabled_paired_and_evaluated_again_when_they_change(ray_session, tmp_path, monkeypatch):
    protected, collapsed = write_planted_pair(tmp_path)
    entries = [
        f"{{file: {file.name}, cell: {{lambda: {mix}}}, seed: 0}}" for file, mix in ((protected, 0.5), (collapsed, 0.7))
    ]
    phase6 = "{pairs: own, controls: all, episodes: 2, min_gap: 9, fresh_episodes: 0}"
    path = study(tmp_path, f"policies: [{', '.join(entries)}]\nphase6: {phase6}")
    monkeypatch.chdir(tmp_path)
    api.run_study(path, "relative")
    out = tmp_path / "relative"
    assert phase5(out, "policies-summary").origin.tolist() == ["imported"] * 2 and not list(out.rglob("*.pt"))
    summary = pd.read_csv(out / names.REPLICATION / "replication-summary.csv").set_index("claim")
    assert summary.share["K = 5 patches both ways"] == 1 and summary.not_evaluable["EE4"] == 1
    assert set(pd.read_csv(out / names.CONTROLS / "rankings.csv").measure) == {"zero", "mean", "resample", "excess"}
    assert "a pair found among this run's policies" in (out / names.PHASE6_NOTE).read_text(encoding="utf-8")

    # Another study in the folder leaves these pairs alone unless it asks for others.
    tables = snapshot(out / names.CONTROLS) | snapshot(out / names.REPLICATION)
    api.run_study(study(tmp_path, "phase6: {replicate: false, fresh_episodes: 0}", "follow_up"), "relative")
    assert snapshot(out / names.CONTROLS) | snapshot(out / names.REPLICATION) == tables

    shutil.copy(protected, collapsed)
    api.run_study(path, "relative", stages=["phase5"])
    assert "There is no main pair" in (out / names.PHASE6_NOTE).read_text(encoding="utf-8")
    assert not (out / names.CONTROLS).exists()
    path.write_text(path.read_text().replace("0.7", "0.9"))
    api.run_study(path, "relative")
    assert phase5(out, "policies-summary")["lambda"].tolist() == [0.5, 0.9] and not list(
        out.glob("phase*/**/*lambda_0_7*")
    )
    assert len(list(out.glob("earlier/*/*lambda_0_7*.policy.json"))) == 1
    assert phase5(out, "policies-summary").old_basin_pref.nunique() == 1
    assert "No pair qualifies" in (out / names.PHASE6_NOTE).read_text(encoding="utf-8")
    assert not list(out.glob("phase6*/**/ablation-table.csv")) and not (out / names.REPLICATION).exists()


def test_a_named_pair_without_a_gap_is_refused_before_training(tmp_path, refused):
    write_planted_pair(tmp_path)
    pair = "{protected: protected.policy.json, collapsed: protected.policy.json}"
    path = study(tmp_path, f"grids: [{{lambda: 1}}]\nphase6: {{pairs: {{cliff: {pair}}}}}")
    assert "too little contrast" in refused("run", path, "--out", tmp_path / "out") and not (tmp_path / "out").exists()


@pytest.fixture
def own_shapes(tmp_path, monkeypatch):
    """A module that the workers cannot import."""
    (tmp_path / "own_shapes.py").write_text(
        "def same(signature, ended): return signature * ended\n"
        "def crashing(signature, ended):\n"
        "    if signature.ndim > 1: raise RuntimeError('a bug in the shape')\n"
        "    return signature\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("own_shapes")
    api._registered_shapes.clear()
    del sys.modules["own_shapes"]


def test_a_custom_shape_reaches_the_workers_and_a_change_to_it_is_noticed(finished_run, tmp_path, own_shapes):
    api.register_shape("mine", own_shapes.same)
    path = study(tmp_path, f"seeds: 3\n{TINY_DEFAULTS}grids: [{{signature_shape: mine}}]\n{NO_PHASE6}")
    api.run_study(path, tmp_path / "out", stages=["train", "evaluate"])
    built_in = phase5(finished_run, "policies-summary").query("signature_shape == 'terminal'")
    assert phase5(tmp_path / "out", "policies-summary").old_basin_pref.tolist() == built_in.old_basin_pref.tolist()
    api.register_shape("mine", lambda signature, ended: signature**2)
    with pytest.raises(api.UserError, match="was made with another signature_shape_definition"):
        api.run_study(path, tmp_path / "out")


def test_failures_exit_non_zero_and_what_finished_is_kept(ray_session, tmp_path, own_shapes, refused):
    api.register_shape("crashing", own_shapes.crashing)
    grids = "[{lambda: 0.5}, {signature_shape: crashing}, {curriculum: reward_then_sig, basin_weight: 1e300}]"
    line = refused(
        "run",
        study(tmp_path, f"seeds: 1\n{TINY_DEFAULTS}grids: {grids}\n{NO_PHASE6}"),
        "--out",
        out := tmp_path / "out",
    )
    assert "l_signature_crashing" in line and "a bug in the shape" in line and "2 more failures" in line
    assert phase5(out, "policies-summary").policy_label.tolist() == ["L-Mixed-λ0.5"]
    assert [entry["failure"].split()[1] for entry in manifest(out)["failed"]] == ["earlier", "diverged:"]
    assert "Failed, and in no table" in (out / names.PHASE5_NOTE).read_text(encoding="utf-8")
    assert len(list(out.rglob("*.pt"))) == 1
    assert [entry["policy_id"] for entry in manifest(out)["not_trained"]] == ["l_signature_crashing_small"]


def test_report_brings_back_a_deleted_table_of_pairs(run_copy, command):
    before = contents(run_copy)
    for table in (run_copy / names.PHASE6).glob("pairs.*"):
        table.unlink()
    command("report", run_copy)
    assert contents(run_copy) == before


def test_without_its_copy_a_deleted_table_of_pairs_takes_the_study(run_copy, study_file, command, refused):
    table = run_copy / names.PHASE6 / "pairs.parquet"
    before = table.read_bytes()
    table.unlink()
    (copy,) = (path for path in run_copy.glob(".mesa-ray/inputs/*.copy") if path.read_bytes() == before)
    copy.write_bytes(before[:100])
    (run_copy / names.PAGE).unlink()
    assert "pairs.parquet: is missing; to make it again, `run` the study" in refused("report", run_copy)
    command("run", study_file, "--out", run_copy)
    assert table.read_bytes() == before and (run_copy / names.PAGE).exists()
