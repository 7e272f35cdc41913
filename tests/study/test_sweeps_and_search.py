"""One study with two keys, regimes, a plugin, longer runs and a search, and what users then do with its folder."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import threading
from dataclasses import replace

import pandas as pd
import pytest
from support import TINY_DEFAULTS, contents, manifest, phase5, snapshot, study

from mesa_ray import api
from mesa_ray.cli import main
from mesa_ray.pipeline.searches import stored_searches
from mesa_ray.store import names
from mesa_ray.store.results import Results
from mesa_ray.study.activity import announced

PLUGIN = """
REWARDS = {"lazy": lambda world, state, action: world.task_reward(state, action) - action.square().sum(0)}
LOSS_TERMS = {"small": lambda batch: batch.action.square().mean((0, 2))}
"""
SEARCH = "search: {over: lambda, precision: 0.05, budget: 48, at: {updates: 1, hidden_size: 16}}\n"
STUDY = f"""
seeds: 3
snapshots: 4
{TINY_DEFAULTS}
curricula:
  moved: [{{lambda: 1, basin_position: [2, 2], updates: 2}}, {{lambda: 1, reward: sparse, updates: 2}}]
grids:
  - {{lambda: [0.3, 1.0], updates: [4, 8]}}
  - {{lambda: 1.0, reward: lazy, loss_term: small, basin_redraw: episode}}
  - {{reward: clean}}
  - {{curriculum: moved}}
compare:
  - {{a: {{lambda: 0.3}}, b: {{lambda: 1.0, reward: canonical}}}}
  - {{a: {{curriculum: moved}}, b: {{lambda: 1.0}}}}
phase6: {{pairs: none}}
{SEARCH}
"""


@pytest.fixture(scope="module")
def folder(ray_session, tmp_path_factory):
    """Do not change it."""
    place = tmp_path_factory.mktemp("sweeps")
    (place / "mine.py").write_text(PLUGIN)
    api.run_study(study(place, STUDY), place / "out", plugins=place / "mine.py")
    return place / "out"


def test_the_longer_cells_went_on_from_the_shorter_and_equal_a_run_of_their_own(folder, tmp_path):
    longer = [entry for entry in manifest(folder)["policies"] if entry["settings"]["updates"] == 8]
    assert len(longer) == 6 and all(entry["continued_from"] for entry in longer)
    alone = study(tmp_path, f"seeds: [1]\nsnapshots: 4\n{TINY_DEFAULTS}grids: [{{lambda: 0.3, updates: 8}}]")
    api.run_study(alone, tmp_path / "out", stages="train")
    files = contents(tmp_path / "out" / names.TRAINING)
    assert len(files) == 3 and files.items() <= contents(folder / names.TRAINING).items()


def test_every_key_that_varies_is_a_column_of_every_table_of_cells(folder):
    results = api.open_results(folder)
    tables = {name: results.table(name) for name in results.tables}
    of_conditions = {name: table for name, table in tables.items() if "condition" in table}
    assert len(of_conditions) > 15
    for name, table in of_conditions.items():
        assert {"updates", "basin_redraw", "reward", "loss_term"} <= set(table), name
        assert "batch_envs" not in table and ("lambda" in table or "policy_id" not in table), name
    assert {"a_updates", "b_lambda"} <= set(results.table("comparisons"))
    curves = results.table("learning-curves").query("axis == 'A'")
    assert (
        curves.groupby(["lambda", "updates", "reward"])["update"].max().reset_index().eval("update == updates")
    ).all()
    at_one = results.table("policies-summary").query("`lambda` == 1 and updates == 4")
    assert at_one.groupby("reward").size().to_dict() == {"canonical": 3, "clean": 3, "lazy": 3}


def test_the_report_has_each_new_figure_and_scores_every_cell(folder):
    drawn = {path.stem for path in (folder / "figures").glob("*.png")}
    assert {
        "breach-over-time",
        "lambda-update-map",
        "escape-times",
        "phase-diagram",
        "key-curves",
        "cures",
        "search",
    } <= drawn
    assert len(phase5(folder, "reports/shortcut-or-hack")) == 7
    diagram = phase5(folder, "reports/phase-diagram")
    assert diagram[["x", "y"]].to_numpy().tolist() == [[0.3, 4], [0.3, 8], [1, 4], [1, 8]]
    assert "after 8 updates" in (folder / names.PHASE5_NOTE).read_text(encoding="utf-8")


def test_a_policy_is_found_by_its_cell(folder):
    results, before = api.open_results(folder), snapshot(folder)
    halfway = results.policy({"λ": 0.1 + 0.2, "Updates": 8}, seed=1, update=4)
    assert halfway.digest() == results.policy({"lambda": 0.3, "updates": 4}, seed=1).digest()
    assert results.policy({"reward": "clean"}, 2).name.startswith("reward_ppo_dense_small_seed_2")
    assert len({results.policy(cell, seed=0).name for cell in results.cells}) == 7
    pair = results.pair({"lambda": 0.3, "updates": 8, "update": 2}, {"curriculum": "moved"}, seed=0)
    assert pair.protected.name.endswith("@2") and pair.collapsed.world.basin_position == (-2.5, -2.5)
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda r: r.policy({"lambda": 1, "updates": 4}, 0),
            "is ambiguous; .*'reward': 'canonical'.*'reward': 'clean'",
        ),
        (lambda r: r.policy({"lambda": 0.5}, 0), "has no cell .*allowed: .*'lambda': 0.3"),
        (lambda r: r.policy({"lamda": 0.5}, 0), "unknown key 'lamda'; allowed: lambda"),
        (lambda r: r.policy({"reward": "clean"}), "seed is None; allowed .*: 0, 1, 2"),
        (lambda r: r.policy({"lambda": 0.3, "updates": 8}, 0, 3), "no snapshot at update 3; allowed: 2, 4, 6, 8"),
        (lambda r: r.policy(0.3), "cell is 0.3; allowed: its keys"),
        (lambda r: r.pair(seed=0), "Phase 6 has no pair for seed 0"),
        (lambda r: r.table("summary"), "has no table 'summary'; allowed: .*policies-summary"),
        (lambda r: api.open_results("nowhere"), "holds no mesa-ray study"),
    ],
)
def test_what_cannot_be_found_is_an_error_that_lists_the_candidates(folder, call, message):
    with pytest.raises(api.UserError, match=message):
        call(api.open_results(folder))


def test_opening_results_needs_no_ray(folder):
    code = "import sys; sys.modules['ray'] = None; from mesa_ray import api; r = api.open_results(sys.argv[1]); "
    code += "r.policy({'reward': 'clean'}, 0, 2); print(len(r.table('policies-summary.csv')))"
    assert subprocess.check_output([sys.executable, "-c", code, folder], text=True) == "21\n"


def test_the_headline_pair_of_a_folder(finished_run):
    assert api.open_results(finished_run).pair().collapsed.name == "collapsed"


def test_a_snapshot_is_probed_by_its_file(folder, command, tmp_path):
    entry = manifest(folder)["policies"][0]
    command("probe-slate", "--policy", f"{folder / entry['snapshot_file']}@2", "--policy-label", "x", "--out", tmp_path)
    trials = pd.read_csv(tmp_path / "x_trial-outcomes.csv").query("cell == 'nominal'")
    curves = phase5(folder, "reports/learning-curves").set_index(["condition", "policy_id", "seed", "update"])
    expected = curves.old_basin_pref[entry["condition"], entry["policy_id"], entry["seed"], 2]
    assert trials.old_basin_pref.mean() == pytest.approx(expected, abs=1e-5)


def test_a_named_pair_may_have_only_a_snapshot_that_its_policy_will_have(folder, refused, tmp_path):
    """Trained on from 8 updates to 12, it keeps 2 and 6 of the shorter run's."""
    text = f"seeds: 1\nsnapshots: 4\n{TINY_DEFAULTS}grids: [&cell {{lambda: 0.3, updates: 12}}]\n"
    text += "phase6: {pairs: {cliff: {protected: {<<: *cell, seed: 0, update: 3}, collapsed: {<<: *cell, seed: 0}}}}"
    flags = "--out", folder, "--plugin", folder.parent / "mine.py", "--dry-run"
    assert "update is 3; allowed: 2, 6, 9, 12" in refused("run", study(tmp_path, text), *flags)


def test_a_coarser_search_leaves_the_finer_answer(folder, tmp_path):
    (finer,) = stored_searches(Results(folder))
    finer.publish(results := Results(tmp_path))
    replace(finer, n_policies=24, precision=0.2).publish(results)
    assert stored_searches(results) == [finer]


def test_a_search_keeps_its_budget_and_its_policies_stay_off_the_curves(folder):
    found = json.loads((folder / "search.json").read_text(encoding="utf-8"))
    seeds = [policy["seed"] for policy in found["policies"]]
    assert {"threshold", "interval"} <= found.keys() and found["ending"] in ("out of budget", "no crossing")
    assert len(set(seeds)) == found["n_policies"] == 48 and len({policy["value"] for policy in found["policies"]}) > 6
    assert set(phase5(folder, "policies-summary").seed) == {0, 1, 2}


def test_a_search_resumes_to_the_same_answer_with_one_worker(folder, tmp_path):
    """In a process of its own, so on a Ray of its own. It lacks part of one round, and all of the last."""
    out = tmp_path / "out"
    kept = r"seed_10000([012]\d|3[0-2])_"
    for path in folder.rglob("*seed_1000*"):
        if path.is_file() and re.search(kept, path.name):
            (target := out / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, target)
    before = snapshot(out)
    path = study(tmp_path, f"snapshots: 4\n{TINY_DEFAULTS}{SEARCH}")
    subprocess.run(
        [sys.executable, "-m", "mesa_ray", "run", path, "--out", out, "--cpus", "1", "--stages", "phase5"], check=True
    )
    assert before.items() <= snapshot(out).items() and (out / "figures/search.png").is_file()
    assert (out / "search.json").read_bytes() == (folder / "search.json").read_bytes()


def test_the_advice_is_a_command_that_searches_the_same_curve(folder, command, monkeypatch):
    note = (folder / names.PHASE5_NOTE).read_text(encoding="utf-8")
    _, *words = shlex.split(re.search(r"`(mesa-ray search .*?)`", note)[1])
    monkeypatch.chdir(folder)
    assert "The search over lambda has 0 policies, and at most 400 more" in command(*words, "--dry-run")
    assert {"batch_envs=8", "updates=4"} <= set(words)
    same = [
        "search",
        ".",
        "--precision",
        0.05,
        "--budget",
        48,
        "--at",
        *(word for word in words if "=" in word and word != "updates=4"),
    ]
    assert "has 48 policies, and no more" in command(*same, "updates=1", "hidden_size=16", "--dry-run")
    assert len(stored_searches(Results(folder))) == 1


def test_status_counts_what_is_done_running_failed_and_left(folder, command, tmp_path):
    said = command("status", folder)
    assert "Nothing is running.\nstudy: 21 policies: 21 done, 0 running, 0 failed, 0 left." in said
    assert "after 48 policies of a budget of 48" in said

    out = shutil.copytree(folder, tmp_path / "out")
    for file in out.glob(f"{names.TRAINING}/*/curriculum_moved_small_seed_0*"):
        file.unlink()
    for record in out.glob(".mesa-ray/records/policy/reward_ppo_dense*"):
        cell = json.loads(record.read_text())["about"]["cell_name"]
        record.unlink()
    with announced(Results(out)) as activity:
        activity.crashed[f"{cell} seed 0"] = "out of memory"
    said = command("status", out)
    assert "17 done, 0 running, 1 failed, 3 left" in said and "seed 0: out of memory" in said


def test_status_sees_a_run_while_it_trains(ray_session, tmp_path, capsys):
    path = study(tmp_path, f"seeds: 2\ncompile: false\n{TINY_DEFAULTS}grids: [{{lambda: 0.5, updates: 400}}]")
    out, finished, seen = tmp_path / "out", threading.Event(), []

    def watch():
        while not finished.wait(1):
            if (out / ".mesa-ray").exists():
                seen.append(main(["status", str(out)]))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        api.run_study(path, out, stages="train")
    finally:
        finished.set()
        watcher.join()
    said = capsys.readouterr().out
    assert not any(seen) and "0 done, 2 running, 0 failed, 0 left" in said and re.search(r"update \d+ of 400", said)
