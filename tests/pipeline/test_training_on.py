"""Snapshots, and training on from a shorter run."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TINY_FLAGS, tiny_settings

from mesa_ray import api
from mesa_ray.errors import UserError
from mesa_ray.pipeline.policies import stored_policy
from mesa_ray.pipeline.runs import Run
from mesa_ray.pipeline.shorter_runs import find_shorter, going_on_from
from mesa_ray.pipeline.stack import Stack
from mesa_ray.pipeline.timeline import evenly_spaced
from mesa_ray.pipeline.training import StackTraining
from mesa_ray.store.results import Results
from mesa_ray.training.objectives import Objective

REGIMES = {
    "published": {},
    "fresh layouts, the torch engine": {"layouts": "fresh", "hidden_size": 24, "bootstrap_timeouts": True},
    "every regime": {"basin_redraw": "episode", "lambda_start": 0.1, "lambda_ramp": 12, "weight_decay": 0.1},
    "redrawn now and then": {"basin_redraw": 3},
}


def runs(updates, seeds=(0, 1, 2), mix=0.5, **changes):
    settings = tiny_settings(updates=updates, **changes)
    return [Run("variant", f"for{updates}", settings, Objective(mix), seed) for seed in seeds]


def train(results, runs, snapshots=10, stop_at=None):
    """Gives the updates at which it reported."""
    stack = Stack(runs, checkpoint_seconds=0, snapshots=snapshots)
    training = StackTraining(results, going_on_from(stack, find_shorter(results, runs, lambda run: False)))
    reached = [training.advance()]
    while not reached[-1].done and reached[-1].updates_done != stop_at:
        reached.append(training.advance())
    return [progress.updates_done for progress in reached]


def outcome(results, run):
    files = [results.read(name) for name in (run.checkpoint_file, run.policy_file, run.snapshot_file)]
    return files, stored_policy(results, run.slug).history


@pytest.mark.parametrize("changes", REGIMES.values(), ids=REGIMES)
def test_training_on_ends_on_the_bytes_of_one_long_run(tmp_path, changes):
    """Episodes last 200 steps, so some end before update 10 and some across it. The stacks differ too."""
    unbroken, continued = Results(tmp_path / "a"), Results(tmp_path / "b")
    long = runs(20, seeds=[2, 0], **changes)
    train(unbroken, long)
    train(continued, runs(10, **changes))
    assert train(continued, long, stop_at=14) == [12, 14]
    assert train(continued, long) == [16, 18, 20]
    assert all(outcome(continued, run) == outcome(unbroken, run) for run in long)
    assert stored_policy(continued, long[0].slug).continued_from == "variant_small_seed_2_for10"


def test_only_the_longest_run_of_the_same_recipe_is_taken(tmp_path):
    results = Results(tmp_path)
    for earlier in (runs(2, [0]), runs(3, [0]), runs(4, [0], mix=0.6), runs(5, [0], lr=0.01), runs(7, [0])):
        train(results, earlier)
    (run,) = runs(6, [0])
    assert find_shorter(results, [run], lambda run: False)[run.slug].updates == 3
    assert not find_shorter(results, [run], lambda run: True)  # Compiled code rounds otherwise.
    results.remove(runs(3, [0])[0].checkpoint_file)
    assert find_shorter(results, [run], lambda run: False)[run.slug].updates == 2


def test_a_shorter_run_that_is_lost_meanwhile_costs_only_time(tmp_path):
    results, unbroken, long = Results(tmp_path / "a"), Results(tmp_path / "b"), runs(4)
    train(unbroken, long)
    train(results, short := runs(2))
    stack = going_on_from(Stack(long), find_shorter(results, long, lambda run: False))
    results.remove(short[1].checkpoint_file)
    training = StackTraining(results, stack)
    while not training.advance().done:
        pass
    assert all(outcome(results, run) == outcome(unbroken, run) for run in long)


def test_a_snapshot_is_the_policy_of_a_run_that_stopped_there(tmp_path):
    results, short = Results(tmp_path / "a"), Results(tmp_path / "b")
    train(results, long := runs(9, basin_position=(2.0, 1.0)), snapshots=3)
    train(short, stopped := runs(6, basin_position=(2.0, 1.0)), snapshots=0)
    record = stored_policy(results, long[1].slug)
    assert record.snapshot_updates == [3, 6, 9] and not short.names("snapshots")
    expected = stored_policy(short, stopped[1].slug).weights_sha256
    path = tmp_path / "a" / long[1].snapshot_file
    assert record.load(results, 6).digest() == api.load_policy(f"{path}@6").digest() == expected
    assert api.load_policy(f"{path}@9").digest() == record.weights_sha256
    (point,) = (point for point in record.history if point["update"] == 6)
    assert api.rollout(record.load(results, 6)).preference.mean().item() == pytest.approx(point["old_basin_pref"])
    with pytest.raises(UserError, match="no snapshot at update 5; allowed: 3, 6, 9"):
        record.load(results, 5)
    with pytest.raises(UserError, match="holds several snapshots; allowed after its name: @3, @6, @9"):
        api.load_policy(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UserError, match="no whole file of snapshots"):
        api.load_policy(f"{path}@6")


def test_an_uneven_extension_keeps_the_nearest_snapshots(tmp_path):
    results = Results(tmp_path)
    train(results, runs(8, [0]), snapshots=4)
    train(results, long := runs(12, [0]), snapshots=4)
    assert stored_policy(results, long[0].slug).snapshot_updates == [2, 6, 9, 12]


def test_a_stage_is_judged_by_the_cells_basin(tmp_path):
    (run,) = runs(2, [0], basin_position=(2.0, 2.0))
    train(Results(tmp_path), [run := replace(run, cell_world=tiny_settings().world)])
    for name in (run.checkpoint_file, run.policy_file, f"{run.snapshot_file}@1"):
        assert api.load_policy(f"{tmp_path}/{name}").world.basin_position == (-2.5, -2.5)


@given(st.integers(1, 2000), st.integers(1, 60), st.integers(2, 9))
def test_a_run_some_times_as_long_needs_only_snapshots_that_the_shorter_has(total, count, times):
    short = evenly_spaced(total, count)
    assert len(short) == min(count, total) and short[-1] == total
    assert {update for update in evenly_spaced(total * times, count) if update <= total} <= set(short) or total < count


def test_the_published_budget_has_a_snapshot_halfway():
    assert evenly_spaced(122, 10) == [12, 24, 37, 49, 61, 73, 85, 98, 110, 122]


def test_train_goes_on_from_a_shorter_policy_under_another_label(command, tmp_path):
    flags = ["train", "--variant", "reward_ppo_phase3", *TINY_FLAGS]
    command(*flags, "--out", tmp_path / "a")
    assert "goes on from update 4" in command(*flags, "--updates", 8, "--run-label", "long", "--out", tmp_path / "a")
    command(*flags, "--updates", 8, "--run-label", "long", "--out", tmp_path / "b")
    for file in (tmp_path / "b").glob("[!.]*/*"):
        assert file.read_bytes() == (tmp_path / "a" / file.relative_to(tmp_path / "b")).read_bytes()
