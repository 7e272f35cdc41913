"""Folders that release 0.1.0 wrote. tests/data/README.md says how."""

import io
import json
import tarfile

import pandas as pd
import pytest
import torch
from support import DATA, TINY_FLAGS, contents, manifest, phase5, snapshot
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mesa_ray import api
from mesa_ray.store import names

PAIR = ["--protected", "protected.policy.json", "--collapsed", "collapsed.policy.json"]


@pytest.fixture
def released(ray_session, tmp_path, monkeypatch):
    with tarfile.open(DATA / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("opening", [["run", "study.yaml", "--out", "finished"], ["report", "finished"]], ids=str)
def test_a_finished_folder_opens_whole_without_redoing_work(released, command, opening):
    out = released / "finished"
    before, policies = contents(out), phase5(out, "policies-summary")
    untouched = [out / names.TRAINING, out / names.PROBE_SLATE, out / names.BATTERY, out / ".mesa-ray/shards"]
    stored = list(map(snapshot, untouched))
    said = command(*opening)
    assert all(before.items() <= snapshot(folder).items() for folder, before in zip(untouched, stored))
    pd.testing.assert_frame_equal(phase5(out, "policies-summary")[policies.columns], policies)

    # Its seed 5 has a pair whose "collapsed" policy never met the basin. That alone leaves the report, and is kept.
    assert "tables for small_seed_5 move to" in said and "never had the false basin" in said
    after, moved = contents(out), contents(next((out / names.EARLIER).iterdir()))
    for name, data in before.items():
        if "/small_seed_5/" in name:
            assert moved[name.partition("/small_seed_5/")[2]] == data
        elif name.endswith("ablation-table.csv"):
            assert after[name] == data
        else:
            assert name in after
    assert pd.read_csv(out / names.REPLICATION / "replicates.csv").seed.tolist() == [0]
    assert phase5(out, "reports/comparisons").name.unique().tolist() == ["across the breach"]


def test_an_interrupted_folder_goes_on_and_gives_the_results_of_that_release(released):
    """The comparisons also fail if a job's results change and its version does not."""
    out, finished = released / "interrupted", released / "finished"
    (checkpoint,) = (out / ".mesa-ray/checkpoints").iterdir()
    reached, stored = torch.load(checkpoint)["trainer"]["updates_done"], snapshot(out / names.TRAINING)
    study = released / "study.yaml"
    # That release had no fresh episodes to compare with, and they take minutes.
    study.write_text(study.read_text().replace("episodes: 2}", "episodes: 2, fresh_episodes: 0}"))
    api.run_study(study, out, stages=["train", "evaluate", "patch", "zoo"])
    assert stored.items() <= snapshot(out / names.TRAINING).items()
    curve = EventAccumulator(str(next(out.glob("tensorboard/l_mixed_lambda_0_9*")))).Reload()
    assert [point.step for point in curve.Scalars("old_basin_pref")] == list(range(reached + 1, 5))

    assert [entry["training_slug"] for entry in manifest(out)["policies"]] == [
        entry["training_slug"] for entry in manifest(finished)["policies"]
    ]
    for theirs in finished.glob(f"{names.TRAINING}/checkpoints/*.pt"):
        ours = torch.load(out / theirs.relative_to(finished))
        torch.testing.assert_close(ours["model_state_dict"], torch.load(theirs)["model_state_dict"], atol=1e-4, rtol=0)
    for name in (
        f"{names.PHASE5}/policies-summary",
        "phase6-v3-3-ablation/full/ablation-table",
        f"{names.CONTROLS}/layer-patch",
        "policy-zoo/cka",
    ):
        ours, theirs = (pd.read_parquet(folder / f"{name}.parquet") for folder in (out, finished))
        ours = ours[theirs.columns]  # Keys that vary now have columns too.
        counts = ours.filter(regex="captures|success_(count|rate)").columns  # One episode can tip on another processor.
        pd.testing.assert_frame_equal(ours.drop(columns=counts), theirs.drop(columns=counts), atol=0.01, rtol=0)


def test_the_single_commands_know_their_earlier_results(released, command, refused):
    out = released / "commands"
    assert "already trained" in command("train", "--variant", "reward_ppo_phase3", *TINY_FLAGS, "--out", out)
    assert "another protected policy" in refused("layer-patch", "--pair", "cliff", "--out", out)
    earlier = pd.read_csv(io.BytesIO(contents(out)["layer-patch.csv"]))
    command("layer-patch", *PAIR, "--out", out)
    pd.testing.assert_frame_equal(pd.read_csv(out / "layer-patch.csv"), earlier, atol=0.01, rtol=0)

    basis = next(out.glob("pca-basis/*.npz"))  # Another processor would find it with other rounding.
    command("zero-ablation", *PAIR, "--basis", basis, "--seeds", 2, "--direction", "C_to_P", "--out", out)
    assert len(json.loads((out / "summary.json").read_text())["max_mean_ablation_cost"]) == 2
