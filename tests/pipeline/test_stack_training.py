import os
from dataclasses import replace

import torch
from support import tiny_settings

from mesa_ray.pipeline.runs import Run, Source
from mesa_ray.pipeline.stack import Stack
from mesa_ray.pipeline.training import StackTraining
from mesa_ray.store.results import Results
from mesa_ray.training.objectives import Objective

STACK = Stack([Run("variant", None, tiny_settings(), Objective(0.5), seed) for seed in range(3)], checkpoint_seconds=0)


def finish(training):
    reached = [progress := training.advance()]
    while not progress.done:
        reached.append(progress := training.advance())
    return [progress.updates_done for progress in reached]


def files(results):
    return {name: results.read(name) for folder in ("checkpoints", "policies") for name in results.names(folder)}


def test_a_stack_goes_on_from_its_checkpoint_to_the_same_bytes(tmp_path):
    unbroken, broken = Results(tmp_path / "unbroken"), Results(tmp_path / "broken")
    finish(StackTraining(unbroken, replace(STACK, checkpoint_seconds=1000)))
    dying = StackTraining(broken, STACK)
    dying.advance(), dying.advance()
    assert torch.load(tmp_path / "broken" / STACK.checkpoint_file, weights_only=True)["format_version"] == 1
    assert finish(StackTraining(broken, STACK)) == [3, 4]
    assert len(files(broken)) == 6 and files(broken) == files(unbroken) and not broken.exists(STACK.checkpoint_file)
    assert broken.record(STACK.runs[0].key).about["history"] == unbroken.record(STACK.runs[0].key).about["history"]


def test_a_cut_off_checkpoint_costs_only_time(tmp_path):
    unbroken, broken = Results(tmp_path / "unbroken"), Results(tmp_path / "broken")
    finish(StackTraining(unbroken, STACK))
    StackTraining(broken, STACK).advance()
    os.truncate(tmp_path / "broken" / STACK.checkpoint_file, 1000)
    assert finish(StackTraining(broken, STACK)) == [1, 2, 3, 4] and files(broken) == files(unbroken)


def test_a_finished_member_of_a_stack_needs_no_first_stage(tmp_path):
    results, first, second = Results(tmp_path), STACK.runs[:2], []
    finish(StackTraining(results, Stack(first)))
    for run in first:
        second.append(replace(run, variant="next", source=Source(run.slug, run.checkpoint_file, run.inputs)))
    finish(StackTraining(results, Stack(second)))
    before = files(results)
    for name in (first[0].checkpoint_file, second[1].checkpoint_file, second[1].policy_file):
        results.remove(name)
    finish(StackTraining(results, Stack(second)))
    assert files(results) == {name: data for name, data in before.items() if name != first[0].checkpoint_file}


def test_a_diverged_policy_fails_alone(tmp_path):
    healthy, results = Results(tmp_path / "healthy"), Results(tmp_path / "diverged")
    finish(StackTraining(healthy, STACK))
    training = StackTraining(results, STACK)
    training._trainer.learners.params[1, 20] = float("nan")
    finish(training)
    assert "diverged" in results.record(STACK.runs[1].key).about["failure"]
    assert files(results) == {name: data for name, data in files(healthy).items() if "seed_1" not in name}


def test_a_stack_that_was_handed_over_before_a_kill_is_published_and_not_trained_again(tmp_path):
    unbroken, broken = Results(tmp_path / "unbroken"), Results(tmp_path / "broken")
    finish(StackTraining(unbroken, STACK))
    finish(StackTraining(broken, STACK, hands_over=True))
    assert finish(StackTraining(broken, STACK, hands_over=True)) == [4] and not files(broken)
    assert finish(StackTraining(broken, STACK)) == [4] and files(broken) == files(unbroken)
    assert broken.record(STACK.runs[0].key).about == unbroken.record(STACK.runs[0].key).about
