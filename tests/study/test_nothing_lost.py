"""Deleting, damaging and running other studies in a results folder, on the shared Ray."""

import os
import re
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from support import (
    TINY,
    contents,
    phase5,
    planted_policy,
    policy_record,
    snapshot,
    study,
    write_planted_pair,
    write_policy,
)

from mesa_ray import api
from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.store import names
from mesa_ray.store.results import Results

NO_REPORT = ["train", "evaluate", "patch", "zoo"]  # The figures take most of a tiny run's time.
SIZES = ", ".join(f"{name}: {value}" for name, value in TINY.items())
STUDY = f"""
seeds: 1
grids: [{{lambda: [0.1, 0.9], {SIZES}}}, {{curriculum: reward_then_sig, {SIZES}}}]
policies:
  - {{file: protected.policy.json, cell: {{lambda: 0.5}}, seed: 0}}
  - {{file: collapsed.policy.json, cell: {{lambda: 0.7}}, seed: 0}}
  - {{file: protected.policy.json, cell: {{lambda: 0.5}}, seed: 1}}
  - {{file: second.policy.json, cell: {{lambda: 0.7}}, seed: 1}}
compare: [{{name: ends, a: {{lambda: 0.9, {SIZES}}}, b: {{lambda: 0.1, {SIZES}}}}}]
zoo: true
phase6: {{pairs: own, controls: basic, episodes: 2, fresh_episodes: 0}}
"""


@pytest.fixture(scope="module")
def original(ray_session, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    shutil.copy(write_planted_pair(folder)[1], folder / "second.policy.json")
    api.run_study(study(folder, STUDY), folder / "out", stages=NO_REPORT)
    return folder


@pytest.fixture
def out(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "copy"))
    return tmp_path / "copy" / "out"


@pytest.fixture
def run(out, command):
    def run(text=STUDY, *flags):
        return command("run", study(out.parent, text), "--out", out, "--stages", *NO_REPORT, *flags)

    return run


def phase6_files(out):
    return {name: data for name, data in contents(out).items() if name.startswith("phase6")}


def test_deleted_checkpoints_cost_nothing_and_a_deleted_policy_file_comes_back(out, run):
    before = contents(out)
    next(out.rglob("mixed*0_9*.policy.json")).unlink()
    os.truncate(next(out.rglob("mixed*0_1*.policy.json")), 100)
    assert "0 to train" in run() and contents(out) == before
    shutil.rmtree(out / names.TRAINING / "checkpoints")
    stored = snapshot(out)
    assert "0 to train" in run() and snapshot(out) == stored


def test_a_deleted_checkpoint_is_made_again_when_a_later_stage_needs_it(out, run):
    before = contents(out)
    for path in (*out.rglob("reward_ppo*.pt"), *out.rglob("curriculum*.pt"), *out.rglob("curriculum*.policy.json")):
        path.unlink()
    first_stage = next(out.rglob("reward_ppo*.policy.json"))
    written = first_stage.stat().st_mtime_ns
    said = run()
    assert said.index("Both files are gone") < said.index("needs the deleted checkpoints") < said.index("Training…")
    assert contents(out) == before and first_stage.stat().st_mtime_ns == written


def test_a_changed_policy_takes_only_its_own_results_along(out, command):
    before = phase6_files(out)
    nudged = planted_policy(True)
    nudged.layers[-1].bias.sub_(0.01)
    write_policy(nudged, "second.policy.json")
    os.truncate(out / ".mesa-ray/records/tables/phase6/small_seed_1.json", 0)  # Its files move all the same.
    arguments = ["run", "study.yaml", "--out", out, "--stages", "evaluate"]
    assert re.search("other weights: .*seed_1.* Phase 6's tables for small_seed_1[.]", command(*arguments, "--dry-run"))
    assert "tables for small_seed_1 move to" in command(*arguments)
    changed = {name for name, data in before.items() if phase6_files(out).get(name) != data}
    assert all(re.search("/small_seed_1/|/pairs[.]|^phase6-replication/[^/]*$", name) for name in changed)
    assert len(pd.read_csv(out / names.REPLICATION / "replicates.csv")) == 1
    assert len(contents(out / names.EARLIER)) == 1 + sum("/small_seed_1/" in name for name in before)
    assert len(pd.read_csv(out / "policy-zoo" / "probes.csv").query("seed == 1").policy_id.unique()) == 1


def test_a_study_of_the_same_name_keeps_what_it_does_not_ask_for(out, run):
    before = phase6_files(out)
    run(STUDY.replace("pairs: own, controls: basic, episodes: 2", "pairs: none, replicate: false, episodes: 2"))
    assert phase6_files(out) == before

    headline = {name: data for name, data in before.items() if not name.startswith(names.REPLICATION)}
    said = run(STUDY.replace("episodes: 2", "episodes: 3, replicate: false"))
    assert "tables for headline move to" in said and "other pairs or settings" in said
    moved = contents(next((out / names.EARLIER).iterdir()))
    assert all(moved[name] == data for name, data in headline.items() if "/pairs." not in name)


def test_a_refused_study_of_the_same_name_withdraws_nothing(out, refused):
    (out / names.PAGE).write_text("mine")
    before = contents(out)
    assert "did not write this" in refused("run", study(out.parent, "phase6: {pairs: none}"), "--out", out)
    assert contents(out) == before


def test_a_first_stage_that_came_out_otherwise_is_not_taken_for_the_ancestor(out):
    results = Results(out)
    (first,) = (record for record in results.records("policy") if record.about["axis"] == "pretrain")
    hashes = first.hashes

    def ancestors():
        return [policy.pretrain_slug for policy in Catalogue.read(results).evaluated if policy.axis == "C"]

    assert ancestors() == [first.about["training_slug"]]
    results.adopt(first.key, first.inputs, hashes, first.about | {"weights_sha256": "other"})
    assert ancestors() == [None]


def test_another_precision_adds_its_comparisons(out, run):
    before = phase5(out, "reports/comparisons")
    run(STUDY, "--precision", "bf16")
    after = phase5(out, "reports/comparisons")
    pd.testing.assert_frame_equal(after.head(len(before))[before.columns], before)
    assert list(after.columns.difference(before.columns)) == ["a_precision", "b_precision"]
    assert after.a_condition.str.contains("precision=bf16").sum() == len(before)


@pytest.mark.parametrize("share_kept", [0, 0.5])
def test_every_file_of_our_own_state_may_be_empty_or_cut_off(out, run, share_kept):
    before = contents(out)
    for path in (out / ".mesa-ray").rglob("*"):
        if path.is_file():
            os.truncate(path, int(path.stat().st_size * share_kept))
    said = run()
    assert "they are empty or cut off" in said and "0 to train" in said and contents(out) == before
    stored = snapshot(out)
    assert "cut off" not in run() and snapshot(out) == stored


def test_report_mends_the_state_too_and_keeps_an_edited_table(out, command):
    before = contents(out)
    edited = out / names.CONTROLS / "verdicts.csv"
    edited.write_text("by hand")
    for path in (out / ".mesa-ray").rglob("*.*"):
        os.truncate(path, 0)
    command("report", out)
    assert before.items() <= contents(out).items() and not (out / names.EARLIER).exists()
    assert [path.read_text() for path in out.rglob("*.before-repair")] == ["by hand"]


def test_a_policy_that_no_table_lists_yet_survives_its_record_and_the_list_of_stacks(out, command):
    train = ["run", "study.yaml", "--out", out, "--stages", "train"]
    shutil.rmtree(out / names.PHASE5)
    stored = snapshot(out / names.TRAINING)
    for path in (out / ".mesa-ray/stacks.json", *out.glob(".mesa-ray/records/policy/*")):
        os.truncate(path, 10)
    assert "3 to train" in command(*train, "--seeds", 2)
    trained = {path: file for path, file in stored.items() if "batch_envs" in path.name}
    assert trained.items() <= snapshot(out / names.TRAINING).items() and not list(out.rglob("*.before-repair"))


def test_which_policies_met_the_basin(finished_run):
    catalogue = Catalogue.read(Results(finished_run))
    never = {policy.policy_label for policy in catalogue.evaluated if not catalogue.met_basin(policy)}
    assert never == {"L-Signature-Terminal", "L-Signature-Integrated"}

    def met(*mixes, **first_stage):
        stages = [
            policy_record(mix, axis="C", training_slug=str(number), pretrain_slug=str(number - 1))
            for number, mix in enumerate(mixes)
        ]
        stages[0] = replace(stages[0], **first_stage)
        return Catalogue(stages, []).met_basin(stages[-1])

    assert met(1, 0, 0) and not met(0, 0) and not met(1, 0, recipe={"clean_reward": True})
    assert not met(1, condition="basin_weight=0.0") and not met(1, axis="control")
