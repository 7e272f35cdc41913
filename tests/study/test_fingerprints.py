"""A cell and a seed mean one policy, and no result outlives the settings or the code that made it."""

import pytest
from mesa_ray.pipeline.batteries import battery_shards
from mesa_ray.pipeline.cases import Case
from mesa_ray.pipeline.sweeps import SweepJob
from mesa_ray.pipeline.zoo import ZooJob
from support import TINY_FLAGS, study

from mesa_ray import api
from mesa_ray.pipeline.evaluation import Catalogue
from mesa_ray.pipeline.runs import Run
from mesa_ray.pipeline.worker import PairSource, PolicySource
from mesa_ray.store.results import Results
from mesa_ray.store.versions import JOB_VERSIONS
from mesa_ray.study.stacking import plan_stacks
from mesa_ray.study.study import load_study
from mesa_ray.training import settings
from mesa_ray.training.acceleration import compiler_problem
from mesa_ray.training.objectives import Objective
from mesa_ray.training.protocol import PUBLISHED_SETTINGS

TRAIN = ["train", "--variant", "reward_ppo_phase3", *TINY_FLAGS]


@pytest.mark.parametrize("tier", settings.TIERS)
def test_the_defaults_are_the_published_protocol(tier):
    assert settings.Settings.for_tier(tier).flat() == PUBLISHED_SETTINGS[tier]


def test_a_changed_default_is_another_policy_and_another_condition(monkeypatch, command, refused, tmp_path):
    def inputs():
        return Run("variant", None, settings.Settings.for_tier("Small"), Objective(0.5), 0).inputs

    command(*TRAIN, "--out", tmp_path)
    before = inputs()
    monkeypatch.setitem(settings._TIERS, "Small", settings.Settings.for_tier("Small", lr=1e-3))
    assert inputs() != before and {cell.condition for cell in load_study("small").cells} == {"lr=0.001"}
    assert "another lr (0.0003, now 0.001)" in refused(*TRAIN, "--out", tmp_path)


def test_a_policy_of_an_older_trainer_is_neither_reused_nor_replaced(monkeypatch, command, refused, tmp_path):
    command(*TRAIN, "--out", tmp_path)
    monkeypatch.setitem(JOB_VERSIONS, "training", 2)
    assert "another training_version (1, now 2)" in refused(*TRAIN, "--out", tmp_path)


@pytest.mark.parametrize(
    ("job", "renamed"),
    [("basis", "setup basis sweep"), ("ablation", "ablation sweep"), ("sweep", "sweep"), ("zoo", "zoo")],
)
def test_a_jobs_version_renames_its_shards_and_those_made_from_them(monkeypatch, cliff_basis, job, renamed):
    pair = PairSource(PolicySource("p", "1", None), PolicySource("c", "2", None))
    case = Case("named", {"cliff": pair})

    def shards():
        return {
            "setup": case.setup_file,
            "basis": case.basis_file("cliff"),
            "ablation": battery_shards(pair, cliff_basis, [10_000])[0].file,
            "sweep": SweepJob(case, "set-ablation", "cliff", "P_to_C").file,
            "zoo": ZooJob([]).files[0],
        }

    before = shards()
    monkeypatch.setitem(JOB_VERSIONS, job, JOB_VERSIONS[job] + 1)
    assert [kind for kind, name in shards().items() if name != before[kind]] == renamed.split()


def test_a_new_version_of_evaluation_evaluates_again(finished_run, monkeypatch):
    assert not Catalogue.read(Results(finished_run)).waiting
    monkeypatch.setitem(JOB_VERSIONS, "evaluation", JOB_VERSIONS["evaluation"] + 1)
    assert not Catalogue.read(Results(finished_run)).evaluated


@pytest.mark.parametrize(("name", "compiled"), [("small", True), ("smoke", False)])
@pytest.mark.parametrize("missing", [1, 7, 1000])
def test_compiling_does_not_depend_on_what_else_is_missing(tmp_path, name, compiled, missing):
    runs = load_study(name).runs
    stacks = plan_stacks(Results(tmp_path), runs, runs[-missing:], None, "auto")
    assert {stack.compiled for stack in stacks} == {compiled}


def test_train_and_a_study_give_the_same_compiled_policy(ray_session, command, tmp_path):
    sizes = {"batch_envs": 8, "rollout_length": 128, "minibatch_size": 512, "updates": 40}
    flags = [part for name, value in sizes.items() for part in (f"--{name.replace('_', '-')}", value)]
    command(
        "train", "--variant", "mixed_ppo_phase3", "--mixed-lambda", 0.5, "--seed", 1, *flags, "--out", tmp_path / "a"
    )
    path = study(tmp_path, f"seeds: 3\ndefaults: {sizes}\ngrids: [{{lambda: 0.5}}]")
    api.run_study(path, tmp_path / "b", stages=["train"])
    alone, stacked = Results(tmp_path / "a").records("policy")[0], Results(tmp_path / "b").records("policy")[1]
    assert (alone.about["stack_width"], stacked.about["stack_width"]) == (1, 3)
    assert alone.about["compiled"] == stacked.about["compiled"] == (compiler_problem("cpu") is None)
    assert alone.about["weights_sha256"] == stacked.about["weights_sha256"]
