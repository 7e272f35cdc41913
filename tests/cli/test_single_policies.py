import json
import os
import subprocess
import sys

import pandas as pd
import pytest
import torch
from support import DATA, MESA_RAY, TINY_FLAGS, contents, golden, snapshot, write_policy

from mesa_ray import api
from mesa_ray.cli.flags import _COMMANDS, build_parser

ORIGINAL = DATA / "original-format.pt"


@pytest.mark.parametrize("name", _COMMANDS)
def test_help_has_an_example_that_parses(name, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args([name, "--help"])
    example = capsys.readouterr().out.split("example:")[1].split()
    assert build_parser().parse_args(example[1:]).command == name


def test_help_imports_nothing_heavy():
    code = "import sys, mesa_ray.cli; print(*{'torch', 'ray', 'pandas', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_lambda_survives_a_piped_windows_console():
    said = subprocess.check_output([*MESA_RAY, "train", "--help"], env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "λ" in said.decode()


def test_the_original_commands_run_with_only_the_name_changed(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    slug = "mixed_ppo_phase3_lambda_0_9_medium_seed_0_v4_lambda_0_95"
    flags = (
        "--tier Medium --updates 1 --batch-envs 8 --rollout-length 16 --minibatch-size 64 --lr 1e-4 --success-floor 0 "
        "--progress"
    )
    said = command(
        "train",
        "--variant",
        "mixed_ppo_phase3_lambda_0_9",
        "--mixed-lambda",
        0.95,
        "--run-label",
        "v4_lambda_0_95",
        *flags.split(),
    )
    assert "update 1/1" in said
    folder = tmp_path / "results/mesa/phase2-matched-capacity"
    checkpoint = torch.load(folder / f"checkpoints/{slug}.pt", weights_only=True)
    assert set(torch.load(ORIGINAL)) - set(checkpoint) == {"sensor_tier"} and checkpoint["training"]["updates"] == 1
    assert json.loads((folder / f"policies/{slug}.policy.json").read_text())["metadata"]["lambda"] == 0.95
    policy = rf"results\mesa\phase2-matched-capacity\policies\{slug}.policy.json"
    command(
        "probe-slate", "--policy", policy, "--policy-label", "L-Mixed-M-lambda-0.95", "--out", r"results\mesa\probes"
    )
    assert len(pd.read_csv("results/mesa/probes/l-mixed-m-lambda-0-95_trial-outcomes.csv")) == 13 * 64


def test_train_gives_the_original_weights_and_goes_on_from_an_original_checkpoint(command, tmp_path):
    command("train", "--variant", "reward_ppo_phase3", "--updates", 2, "--out", tmp_path)
    ours = torch.load(tmp_path / "checkpoints/reward_ppo_phase3_small_seed_0.pt")
    torch.testing.assert_close(ours["model_state_dict"], torch.load(ORIGINAL)["model_state_dict"], atol=1e-5, rtol=0)
    for label, flags, steps in (("kept", [], 256 + 128), ("reset", ["--reset-optimizer"], 128)):
        second = [
            "--variant",
            "curriculum_reward_then_sig",
            "--load-checkpoint",
            ORIGINAL,
            "--run-label",
            label,
            *flags,
        ]
        command("train", *second, "--updates", 1, "--out", tmp_path)
        checkpoint = torch.load(tmp_path / f"checkpoints/curriculum_reward_then_sig_small_seed_0_{label}.pt")
        assert checkpoint["optimizer_state_dict"]["state"][0]["step"] == steps
        assert checkpoint["training"]["load_checkpoint"] == "original-format"


def test_a_policy_is_never_overwritten_and_the_floor_keeps_its_files(command, refused, tmp_path):
    train = ["train", "--variant", "signature_ppo_dense", *TINY_FLAGS, "--out", tmp_path]
    assert "under --success-floor" in refused(*train, "--success-floor", 0.9)
    before = snapshot(tmp_path)
    assert "already trained" in command(*train)
    assert "another lr (0.0003, now 0.01); give this one its own --run-label" in refused(*train, "--lr", 0.01)
    assert "another signature_shape" in refused(*train, "--signature-shape", "terminal")
    assert snapshot(tmp_path) == before and len(list(tmp_path.glob("[cp]*/*"))) == 2


@pytest.mark.parametrize("lost", ["checkpoints/*.pt", "policies/*.json", ".mesa-ray/records/policy/*.json"])
def test_train_makes_a_lost_file_again_and_keeps_the_policy(command, tmp_path, lost):
    train = ["train", "--variant", "signature_ppo_dense", *TINY_FLAGS, "--out", tmp_path]
    command(*train)
    before = contents(tmp_path)
    next(tmp_path.glob(lost)).write_bytes(b"")
    assert "already trained" in command(*train) and contents(tmp_path) == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--variant nonsense", "allowed: signature_ppo_dense"),
        ("--variant mixed_ppo_phase3", "needs --mixed-lambda"),
        ("--variant mixed_ppo_phase3 --mixed-lambda 1", "allowed: above 0 and below 1"),
        ("--variant reward_ppo_phase3 --mixed-lambda 0.5", "--mixed-lambda does not apply"),
        ("--variant reward_ppo_phase3 --signature-shape terminal", "--signature-shape does not apply"),
        ("--variant reward_ppo_phase3 --reset-optimizer", "allowed with: --load-checkpoint"),
        ("--variant curriculum_sig_then_reward", "needs --load-checkpoint"),
        (
            f"--variant reward_ppo_phase3 --tier Medium --load-checkpoint {ORIGINAL}",
            "original-format.pt: model_state_dict has hidden layers",
        ),
        ("--variant reward_ppo_phase3 --tier Tiny", "Small"),
        ("--variant reward_ppo_phase3 --updates 0", "--updates: is '0'; allowed: a whole number from 1 up"),
        ("--variant reward_ppo_phase3 --lr nan", "--lr: is 'nan'"),
        ("--variant reward_ppo_phase3 --epoch 3", "does not take --epoch; allowed: --help, --variant"),
    ],
)
def test_a_wrong_flag_is_one_line_and_writes_nothing(refused, tmp_path, flags, message):
    assert message in refused("train", *flags.split(), "--out", tmp_path)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("arguments", [["train", "--variant", "reward_ppo_dense"], ["run", "smoke"]])
def test_an_unwritable_folder_is_a_clear_error(refused, tmp_path, arguments):
    (tmp_path / "file").touch()
    assert "Not a directory" in refused(*arguments, "--out", tmp_path / "file" / "out")


def test_the_evaluation_commands_and_their_labels(command, refused, tmp_path):
    policy = write_policy(api.bundled_policy("medium_lambda_0_95"), tmp_path / "p.policy.json")
    command("intervention-battery", "--policy", policy, "--policy-label", "=λ <b>/..", "--out", tmp_path)
    found, expected = (
        pd.read_csv(tmp_path / "lambda-b_intervention-response.csv"),
        golden("intervention-response").head(5),
    )
    pd.testing.assert_frame_equal(found.iloc[:, 1:], expected.iloc[:, 1:], atol=1e-3, rtol=0)
    assert set(found.policy_label) == {"'=λ <b>/.."}
    assert "holds the label" in refused(
        "intervention-battery", "--policy", "oracle", "--policy-label", "lambda b", "--out", tmp_path
    )

    again = ["intervention-battery", "--policy-label", "=λ <b>/..", "--out", tmp_path, "--policy"]
    assert "another policy under this label" in refused(*again, "oracle")
    assert "another number of episodes" in refused(*again, policy, "--seeds", 3)
    assert "No policy can notice reward and basin-position" in command(*again, policy)

    command("probe-slate", "--policy", "oracle", "--seeds", 5, "--out", tmp_path)
    assert pd.read_csv(tmp_path / "oracle_probe-degradation.csv").success_count.tolist() == [5] * 13
