"""A cell and a seed mean one policy, and no result outlives the settings or the code that made it."""

import pytest
from support import TINY_FLAGS, study

from mesa_ray import api
from mesa_ray.experiments import EXPERIMENTS
from mesa_ray.experiments.layer_patch import LayerPatch
from mesa_ray.experiments.neuron_ablation import jobs as ablation
from mesa_ray.experiments.zoo.experiment import Zoo
from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.pairs import MeasurementJob, Pairs
from mesa_ray.pipeline.population import Population
from mesa_ray.pipeline.runs import Run
from mesa_ray.store.results import Results
from mesa_ray.store.versions import JOB_VERSIONS
from mesa_ray.study.pair_plan import Plan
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
    [
        ("basis", ["measurement", "trajectories", "layer-patch", "k-sweep", "set-ablation"]),
        ("ablation", ["neuron-ablation", "set-ablation"]),
        ("layer-patch", ["layer-patch"]),
        ("zoo", ["zoo"]),
    ],
)
def test_a_jobs_version_renames_its_shards_and_those_made_from_them(monkeypatch, finished_run, job, renamed):
    results = Results(finished_run)
    (pair_set,) = Plan.read(results).pair_sets
    pairs = Pairs(results, pair_set)
    population = Population(results, Catalogue.read(results).evaluated, [])

    def shards():
        jobs = {"measurement": [MeasurementJob(pair_set)]}
        for experiment in EXPERIMENTS:
            jobs[experiment.name] = experiment.jobs(pairs if experiment.stage == "patch" else population)
        return {name: [job.shards for job in own] for name, own in jobs.items()}

    before = shards()
    raise_version = {
        "basis": lambda: monkeypatch.setitem(JOB_VERSIONS, "basis", 2),
        "ablation": lambda: monkeypatch.setattr(ablation.AblationJob, "version", 2),
        "layer-patch": lambda: monkeypatch.setattr(LayerPatch, "version", 2),
        "zoo": lambda: monkeypatch.setattr(Zoo, "version", 2),
    }
    raise_version[job]()
    assert [name for name, own in shards().items() if own != before[name]] == renamed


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
