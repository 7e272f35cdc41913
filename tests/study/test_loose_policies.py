"""`report` on a folder with the files of `train` or of the original trainer, and no study."""

import json
import shutil

import pytest
import torch
from support import DATA, NO_PHASE6, TINY_DEFAULTS, TINY_FLAGS, contents, phase5, study

from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.runs import Run
from mesa_ray.policy.files import load_policy, policy_json
from mesa_ray.store.results import Results
from mesa_ray.study.loose_policies import give_way, take_in_loose
from mesa_ray.training.cells import Cell
from mesa_ray.training.objectives import Ingredients, Objective
from mesa_ray.training.settings import Settings
from mesa_ray.training.variants import CURRICULA

SAMPLE = DATA / "original-format.pt"
SIGNATURE = {"lambda": 0.0, "effective_mixed_lambda": 0.0}


def original(folder, name, updates=122, earlier=(), shift=0.0, training=None, reward=None, **top):
    """A checkpoint as the original trainer writes it, after stages of `earlier` updates and one of `updates`."""
    checkpoint = torch.load(SAMPLE, weights_only=True) | top
    stages = (*earlier, updates)
    checkpoint["training"] |= {"updates": updates, "env_steps": updates * 8192, **(training or {})}
    checkpoint["reward"] |= reward or {}
    checkpoint["obs_rms_count"] = sum(64 + 8192 * stage for stage in stages) + 1e-4
    checkpoint["optimizer_state_dict"]["state"][0]["step"] = torch.tensor(128.0 * sum(stages))
    checkpoint["model_state_dict"]["net.0.bias"] += shift
    path = folder / "checkpoints" / f"{name}.pt"
    path.parent.mkdir(exist_ok=True)
    torch.save(checkpoint, path)
    return path


def second_stage(folder, updates=61, earlier=(61,), **changes):
    training = {"load_checkpoint": r"results\mesa\checkpoints\pre.pt", **changes.pop("training", {})}
    variant = "curriculum_reward_then_sig"
    return original(folder, "after", updates, earlier, 0.5, training, SIGNATURE, variant=variant, **changes)


def twin(checkpoint):
    path = checkpoint.parent.with_name("policies") / f"{checkpoint.stem}.policy.json"
    path.parent.mkdir(exist_ok=True)
    document = policy_json(load_policy(checkpoint), {"tier": "Small"}, {"lambda": 0.9})
    path.write_text(json.dumps(json.loads(document, parse_float=lambda text: round(float(text), 6))))
    return path


def tabled(folder):
    return {policy.policy_id: policy for policy in Catalogue.read(Results(folder)).trained}


@pytest.fixture
def take_in(tmp_path, capsys):
    """Gives the policies by their id, and the lines about what is left out."""

    def run():
        take_in_loose(Results(tmp_path), Ingredients())
        lines = capsys.readouterr().out.splitlines()
        return tabled(tmp_path), [line for line in lines if line.startswith("Left out")]

    return run


def test_twins_are_one_policy_with_the_lambda_that_it_was_trained_with(tmp_path, take_in):
    reward = {"lambda": 0.9, "effective_mixed_lambda": 0.95}
    twin(original(tmp_path, "mixed_0_9", variant="mixed_ppo_phase3_lambda_0_9", seed=3, reward=reward))
    before = contents(tmp_path)
    policies, left_out = take_in()
    (policy,) = policies.values()
    assert (policy.mix, policy.seed, policy.condition, left_out) == (0.95, 3, "published", [])
    assert "max_grad_norm" in policy.recipe["trusted"][0]
    assert contents(tmp_path) == before


def test_recorded_settings_make_the_condition(tmp_path, take_in):
    shutil.copy(SAMPLE, tmp_path)
    original(tmp_path, "clean", variant="reward_ppo_dense", training={"lr": 0.001})
    conditions = {name: policy.condition for name, policy in take_in()[0].items()}
    assert conditions == {"l_reward_small": "updates=2", "l_reward_clean_small": "lr=0.001"}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"algorithm": "bc"}, "has algorithm 'bc'"),
        ({"reward": {"reward_channel_scale": 2.0}}, "has reward_channel_scale 2.0"),
        ({"reward": {"env_config": {"horizon": 50}}}, "has env_config"),
        ({"training": {"batch_envs": None}}, "does not record its batch_envs"),
        ({"training": {"lr": "fast"}}, "unusable lr"),
        ({"training": {"env_steps": 5}}, "records 5 env_steps"),
        ({"seed": None}, "does not record its seed"),
        ({"variant": "mixed_ppo_lambda_0_5"}, "does not record its whole objective"),
        ({"reward": SIGNATURE | {"signature_shape": "mine"}}, "signature_shape is 'mine'"),
    ],
)
def test_a_policy_that_fits_no_cell_is_named(tmp_path, take_in, changes, reason):
    original(tmp_path, "odd", **changes)
    policies, (line,) = take_in()
    assert not policies and line.startswith("Left out checkpoints/odd.pt: ") and reason in line


def test_unusable_files_are_named_and_nothing_is_written(tmp_path, refused):
    (tmp_path / "cut.pt").write_bytes(SAMPLE.read_bytes()[:999])
    assert "no policy that can be tabled" in refused("report", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["cut.pt"]


def test_a_twin_from_an_earlier_training_borrows_no_metadata(tmp_path, take_in):
    twin(original(tmp_path, "a"))
    original(tmp_path, "a", shift=0.1)
    policies, (line,) = take_in()
    assert policies["l_reward_small"].recipe["from"] == "checkpoints/a.pt"
    assert "policies/a.policy.json: does not record its updates" in line


def test_rivals_for_a_cell_and_seed_count_once_or_not_at_all(tmp_path, take_in):
    original(tmp_path, "a")
    original(tmp_path, "b")
    policies, (line,) = take_in()
    assert len(policies) == 1 and "counts once" in line
    original(tmp_path, "b", shift=0.1)
    policies, lines = take_in()
    assert not policies and len(lines) == 2


def test_a_curriculum_has_its_first_stage_until_that_is_deleted(tmp_path, take_in):
    first = original(tmp_path, "pre", 61)
    second_stage(tmp_path)
    policies, _ = take_in()
    after = policies.pop("curriculum_reward_then_sig_small")
    (before,) = policies.values()
    assert before.is_pretrain and (after.condition, after.pretrain_slug) == ("published", before.training_slug)
    first.unlink()
    (after,) = take_in()[0].values()
    assert (after.condition, after.pretrain_slug) == ("published", None)


@pytest.mark.parametrize(("first", "second", "condition"), [(2, 61, "updates=63"), (100, 22, "published")])
def test_unequal_stages_are_not_the_published_curriculum(tmp_path, take_in, first, second, condition):
    original(tmp_path, "pre", 61)  # It has the name of the first stage, but not its length.
    second_stage(tmp_path, second, (first,))
    after = take_in()[0][f"curriculum_reward_then_sig_{first}_{second}_small"]
    assert after.curriculum_order not in CURRICULA and (after.condition, after.pretrain_slug) == (condition, None)


def test_adams_count_shows_a_reset(tmp_path, take_in):
    path = second_stage(tmp_path)
    checkpoint = torch.load(path, weights_only=True)
    checkpoint["optimizer_state_dict"]["state"][0]["step"] = torch.tensor(128.0 * 61)
    torch.save(checkpoint, path)
    assert take_in()[0]["curriculum_reward_then_sig_small"].condition == "reset_optimizer=true"


def test_stages_with_different_settings_are_left_out(tmp_path, take_in):
    original(tmp_path, "pre", 61)
    second_stage(tmp_path, training={"lr": 0.001})
    policies, (line,) = take_in()
    assert list(policies) == ["l_reward_small"] and "another lr than its first stage" in line


def test_a_curriculum_is_left_out_with_its_first_stage(tmp_path, take_in):
    original(tmp_path, "pre", 61, reward={"reward_channel_scale": 2.0})
    second_stage(tmp_path)
    policies, lines = take_in()
    assert not policies and "goes on from checkpoints/pre.pt, which is left out" in lines[0]


def test_the_copy_of_a_changed_or_deleted_policy_is_kept(tmp_path, take_in):
    digests = set()
    for shift in (0.0, 0.1):
        path = original(tmp_path, "a", shift=shift)
        digests.add(take_in()[0]["l_reward_small"].weights_sha256)
    path.unlink()
    assert take_in() == ({}, [])
    assert {load_policy(kept).digest() for kept in (tmp_path / "earlier").rglob("*.policy.json")} == digests
    assert len(digests) == 2


def test_a_study_takes_only_its_own_cells_and_seeds(tmp_path, take_in):
    original(tmp_path, "a")
    original(tmp_path, "b", seed=1)
    take_in()
    give_way(Results(tmp_path), [Run.of_cell(Cell.single(Settings.for_tier(), Objective(1.0)), 0)])
    assert [policy.seed for policy in Catalogue.read(Results(tmp_path)).trained] == [1]


def test_the_seeds_commands_end_in_a_report(ray_session, command, tmp_path):
    out = tmp_path / "mesa"
    trained = out / "phase2-matched-capacity"

    def train(variant, label, *flags):
        common = ["--run-label", label, "--out", trained, "--success-floor", 0, "--device", "cpu"]
        command("train", "--variant", variant, *TINY_FLAGS, *common, *flags)

    train("mixed_ppo_phase3_lambda_0_9", "v4", "--mixed-lambda", 0.95)
    train("reward_ppo_phase3", "pre", "--updates", 2)
    first_stage = trained / "checkpoints" / "reward_ppo_phase3_small_seed_0_pre.pt"
    train("curriculum_reward_then_sig", "phase5", "--updates", 2, "--load-checkpoint", first_stage)
    (trained / "checkpoints" / "cut.pt").write_bytes(first_stage.read_bytes()[:999])
    phase6 = out / "phase6-v3-8" / "axis-t-per-pc" / "pc1" / "ablation-table.csv"
    phase6.parent.mkdir(parents=True)
    phase6.write_text("theirs")
    theirs = contents(out)

    printed = command("report", out)
    summary = phase5(out, "policies-summary").set_index("policy_id")
    assert sorted(summary.index) == ["curriculum_reward_then_sig_small", "l_mixed_lambda_0_95_small"]
    assert set(summary.condition) == {"batch_envs=8, minibatch_size=128, rollout_length=32, updates=4"}
    assert summary.pretrain_slug.dropna().tolist() == phase5(out, "pretrain-summary").training_slug.tolist() != []
    assert "Left out phase2-matched-capacity/checkpoints/cut.pt" in printed
    assert "cut.pt" in (out / "report.html").read_text(encoding="utf-8")
    assert theirs.items() <= contents(out).items()

    phase6.unlink()  # A study may write there.
    text = f"seeds: 1\n{TINY_DEFAULTS}grids: [{{lambda: 0.95}}]\n{NO_PHASE6}"
    command("run", study(tmp_path, text), "--out", out, "--device", "cpu", "--stages", "phase5")
    assert phase5(out, "policies-summary").origin.tolist() == ["trained", "imported"]
