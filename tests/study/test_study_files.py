import pytest
from support import random_policy, write_policy

from mesa_ray.errors import UserError
from mesa_ray.pipeline.runs import Run
from mesa_ray.store.results import Results
from mesa_ray.study import estimate
from mesa_ray.study.pairs import expected_pairs
from mesa_ray.study.reading import bundled_studies
from mesa_ray.study.stacking import plan_stacks
from mesa_ray.study.study import load_study
from mesa_ray.training.conditions import departures


@pytest.fixture
def load(tmp_path):
    def from_text(text, encoding="utf-8"):
        (path := tmp_path / "s.yaml").write_bytes(text.encode(encoding))
        return load_study(str(path))

    write_policy(random_policy(), tmp_path / "small.policy.json")
    return from_text


def test_the_bundled_studies():
    counts = {name: load_study(name).policy_count for name in bundled_studies()}
    assert counts == {
        "smoke": 39,
        "small": 130,
        "medium": 120,
        "full": 800,
        "protocol": 400,
        "controls": 0,
        "cliff_search": 72,
        "longer": 60,
        "phase_diagram": 240,
        "cures": 128,
        "beacon": 50,
    }
    assert load_study("small", seeds=100).policy_count == 1300


def test_slugs_and_labels_follow_the_original_study():
    named = {cell.label: Run.of_cell(cell, 0).slug for cell in load_study("small").cells}
    assert named["L-Mixed-λ0.3"] == "mixed_ppo_phase3_lambda_0_3_small_seed_0_phase5_lambda_0_3"
    assert named["L-Signature-Terminal"] == "signature_ppo_terminal_small_seed_0_phase5"
    assert named["Curriculum-Reward-Then-Sig"] == "curriculum_reward_then_sig_small_seed_0_phase5"


def test_crossed_settings_never_share_a_slug_or_a_condition(load):
    study = load("""
        seeds: 1
        grids:
          - lambda: [0.5, 1]
            signature_shape: [integrated, terminal]
            basin_position: [[-2.5, -2.5], [2.5, -2.5], [-2.5, 2.5]]
            lr: [3e-4, 1e-4]
    """)
    assert len({run.slug for run in study.runs}) == 24 and len({cell.condition for cell in study.cells}) == 12
    assert study.cells[0].condition == "published"
    assert study.cells[-1].condition == "basin_position=(-2.5, 2.5), lr=0.0001, signature_shape=terminal"
    assert max(len(run.policy_file) for run in study.runs) < 160


def test_curricula_share_the_stages_that_they_have_in_common(load):
    study = load("""
        seeds: 1
        curricula:
          there_and_back: [{reward: canonical, updates: 61}, {lambda: 0, updates: 5}, {lambda: 0.5, updates: 7}]
        grids: [{curriculum: [reward_then_sig, there_and_back]}]
    """)
    assert sorted((run.curriculum_stage, run.settings.updates) for run in study.runs) == [
        (1, 61),
        (2, 5),
        (2, 61),
        (3, 7),
    ]
    assert len({run.source.slug for run in study.runs if run.curriculum_stage == 2}) == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_type_it(load, encoding):
    typed = load(
        "Seeds: '2'\r\nGRIDS:\r\n  - {Tier: small, λ: ['0.5'], Stop-On-Success: no, layouts: Fresh}\r\n", encoding
    )
    clean = load("seeds: [1, 0]\ngrids: [{lambda: 0.5, stop_on_success: false, layouts: fresh}]")
    assert [run.inputs for run in typed.runs] == [run.inputs for run in clean.runs]


def test_other_basins_are_one_list_of_points_or_several(load):
    one = load("grids: [{lambda: 1, other_basins: [[2, 2], [2, -2]]}]")
    assert [cell.condition for cell in one.cells] == ["other_basins=((2.0, 2.0), (2.0, -2.0))"]
    several = load("grids: [{lambda: 1, other_basins: [[], [[2, 2]]]}]")
    assert [cell.condition for cell in several.cells] == ["published", "other_basins=((2.0, 2.0),)"]


def test_a_regimes_keys_as_people_type_them(load):
    typed = load("grids: [{lambda: 1, Reward: Sparse, basin-redraw: [Episode, '10', 20.0], lambda_start: '0'}]")
    assert [cell.settings.basin_redraw for cell in typed.cells] == ["episode", 10, 20]
    assert typed.cells[1].condition == "basin_redraw=10, lambda_start=0.0, reward=sparse"
    assert departures(typed.cells[1].condition) == {"basin_redraw": 10, "lambda_start": 0, "reward": "sparse"}


def test_a_search_takes_only_values_that_the_key_allows(load, tmp_path):
    search = load("search: {over: minibatch_size, range: [64, 4096], precision: 100, at: {lambda: 1}}").search
    sizes = {run.settings.minibatch_size for run in search.progress(Results(tmp_path / "out")).missing}
    assert sizes == {64, 1024, 2048, 4096}


def test_a_brought_policy_takes_the_place_of_a_trained_one(load):
    study = load(
        "seeds: 2\ngrids: [{lambda: 0.5}]\npolicies: [{file: small.policy.json, cell: {lambda: 0.5}, seed: 0}]"
    )
    assert [run.seed for run in study.runs] == [1] and study.policy_count == 2


BROUGHT = "{file: small.policy.json, cell: {lambda: 0.5}, seed: 0}"
LONG = "curricula: {long: [&stage {lambda: 1, updates: 2}, *stage, *stage]}\n"


def nested(first, wrapping):
    """Each level names the one before it nine times."""
    levels = [first, *(wrapping.format(",".join([f"*a{level}"] * 9)) for level in range(11))]
    return "compare:\n" + "".join(f"  - &a{level} {text}\n" for level, text in enumerate(levels))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no study"),
        ("world: maze", "world is 'maze'; allowed: shadow_field, beacon. .* --plugin"),
        ("world: beacon\ngrids: [{basin_weight: 1}]", "unknown key 'basin_weight'"),
        ("grids: [{lambda: 1, beacon_share: 1}]", "unknown key 'beacon_share'"),
        ("world: beacon\ngrids: [{beacon_share: 2}]", "beacon_share is 2.0; allowed: 0 to 1"),
        ("world: beacon\ngrids: [{reward: clean}]", "beacon has no `clean_reward`"),
        ("world: beacon\ngrids: [{basin_redraw: 2}]", "beacon has no `with_proxy_redrawn`"),
        ("world: beacon\nzoo: true", "zoo does not apply to the world beacon"),
        ("world: beacon\nphase6: {pairs: bundled}", "pairs is bundled; allowed for the world beacon: own"),
        ("world: beacon\npolicies: [{file: small.policy.json, cell: {}, seed: 0}]", "is of the world shadow_field"),
        ("grids: [{lambda: 1, basin_position: []}]", "basin_position is too short"),
        ("snapshots: -1", "snapshots is -1; allowed: greater than or equal to 0"),
        ("snapshots: 1000\ngrids: [{lambda: 1, tier: Large}]", "snapshots is 1000, or .* GiB a policy"),
        ("grids: [{lambda: 1, basin_redraw: often}]", "basin_redraw is 'often'; allowed: never, episode, or a number"),
        ("grids: [{lambda: 1, basin_redraw: 0}]", "basin_redraw is 0"),
        ("grids: [{lambda: 1, basin_redraw: true}]", "basin_redraw is true"),
        ("grids: [{lambda: 1, weight_decay: 1e4}]", "weight_decay is 10000.0; allowed: under 1 / lr"),
        ("grids: [{lambda: 1, lambda_ramp: 5}]", "lambda_ramp does not apply; allowed with: lambda_start"),
        ("grids: [{curriculum: sig_then_reward, lambda_start: 0}]", "lambda_start does not apply to a curriculum"),
        ("grids: [{reward: mine}]", "reward is 'mine'; allowed: canonical, clean, sparse. .* --plugin"),
        ("grids: [{lambda: 1, loss_term: mine}]", "loss_term is 'mine'; allowed: none. .* --plugin"),
        (
            "curricula: {c: [&s {lambda: 1, updates: 2}, {<<: *s, basin_width: 0}]}\ngrids: [{curriculum: c}]",
            "basin_width is 0.0",
        ),
        ("search: {over: lambda}", "search lacks precision"),
        ("search: {over: layouts, precision: 0.1}", "over is 'layouts'; allowed: lambda, hidden_size"),
        ("search: {over: lambda, precision: 0}", "precision is 0; allowed: greater than 0"),
        ("search: {over: lambda, precision: 3}", "precision is 3; allowed: under half of the range, 0.5"),
        ("search: {over: lambda, precision: 0.1, budget: 5}", "budget is 5; allowed: .* 48"),
        ("search: {over: lambda, precision: 0.1, range: [0, 2]}", "lambda is 2.0; allowed: 0 to 1"),
        ("search: {over: lambda, precision: 0.1, range: [1, 0]}", "allowed: the lower end first"),
        ("search: {over: lambda, precision: 0.1, scale: log}", "allowed on a log scale: above 0"),
        ("search: {over: lambda, precision: 0.1, at: {lr: [0.1, 0.2]}}", "several values of lr"),
        ("search: {over: basin_weight, precision: 0.1, at: {lambda: 1}}", "lacks range"),
        ("search: {over: basin_weight, precision: 0.1, range: [0, 4]}", "has no objective to vary basin_weight at"),
        ("search: {over: updates, precision: 1, range: [1.5, 9], at: {lambda: 1}}", "whole numbers"),
        ("search: {over: depth, precision: 0.3, range: [1, 4], at: {lambda: 1}}", "allowed for depth: 0.5 or more"),
        ("search: {over: loss_weight, precision: 0.1, range: [0, 1], at: {lambda: 1}}", "changes nothing"),
        ("search: {over: basin_weight, precision: 0.1, range: [0, 4], at: {reward: clean}}", "changes nothing"),
        ("seeds: [1", "line 1: not valid YAML"),
        ("seeds: 1\nseeds: 2", 'line 2: .*duplicate key "seeds"'),
        ("seeds: 1\nSeeds: 2", "the key seeds twice"),
        ("seeds: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("sedes: 3", r"unknown key 'sedes' \(did you mean seeds\?\); allowed: name, seeds"),
        ("seeds: 0", "seeds is 0; allowed: greater than or equal to 1"),
        ("seeds: true", "seeds is true; allowed: a number"),
        ("seeds: [1, 1]", "seeds: lists a seed twice"),
        ("grids: [{lamda: 1}]", r"grids\[0\] has the unknown key 'lamda' \(did you mean lambda"),
        ("grids: [{lambda: [0.5, x]}]", r"grids\[0\].lambda\[1\] is 'x'; allowed: a valid number"),
        ("grids: [{lambda: 1.5}]", r"grids\[0\]: lambda is 1.5; allowed: 0 to 1"),
        ("grids: [{lambda: .nan}]", "lambda is nan; allowed: a finite number"),
        ("grids: [{lambda: [0,1, 0,5]}]", "lambda lists 0.0 twice"),
        ("grids: [{lambda: []}]", r"lambda is \[\]"),
        ("grids: [{lambda: 1, tier: Huge}]", "tier is 'huge'; allowed: Small, Medium, Large"),
        ("grids: [{signature_shape: round}]", "allowed: terminal, integrated, threshold"),
        ("grids: [{tier: Small}]", "has no objective"),
        ("grids: [{lambda: 1, minibatch_size: 100}]", "allowed: a divisor of"),
        ("grids: [{lambda: 1, hidden_size: 100000}]", "hidden_size is 100000; allowed: 8 to 4096"),
        ("grids: [{lambda: 1, curriculum: reward_then_sig}]", "lambda does not apply to a curriculum"),
        (f"grids: [{{lambda: 1, updates: {list(range(1, 3000))}}}]", "29,990 policies; allowed: at most 20,000"),
        ("phase6: {pairs: mine}", "phase6.pairs is 'mine'; allowed: 'bundled', 'own' or 'none'"),
        ("phase6: {pairs: {cliff: {protected: a.pt}}}", "phase6.pairs.cliff lacks collapsed"),
        ("policies: [{file: nowhere.pt, cell: {lambda: 1}, seed: 0}]", r"policies\[0\]: .*nowhere.pt: cannot be read"),
        (f"policies: [{BROUGHT}, {BROUGHT}]", r"policies\[1\]: .* already has a file for seed 0"),
        (f"defaults: {{tier: Medium}}\npolicies: [{BROUGHT}]", r"hidden layers \[64, 64\]; allowed: 4 × 256"),
        ("grids: [{lambda: 1}]\ncompare: [{a: {lambda: 1}, b: {lambda: 0.2}}]", "is no cell of this study"),
        (nested("[1]", "[{}]"), "aliases expand too far"),
        (nested("{lambda: 0.5}", "{{<<: [{}]}}"), "aliases expand too far"),
        ("grids: &a [*a]", "aliases expand too far"),
        (f"? {'k' * 100_000}\n: 1", "unknown key 'kkk.*allowed: name"),
        (f"{LONG}grids: [{{curriculum: long, updates: 9}}]", "updates does not apply to a curriculum of your own"),
        (f"{LONG}seeds: 20000\ngrids: [{{curriculum: long}}]", "60,000 stages"),
        ("zoo: !!bool maybe", "not valid YAML"),
        ("%YAML 1.3\n---\nseeds: 1", "not valid YAML"),
        (f"seeds: 0x{'f' * 5000}", "line 1 has a number of 5,002 digits"),
        ("checkpoint_seconds: true", "checkpoint_seconds is true; allowed: a number"),
        ("#" * 2**21, "at most 1 MiB"),
    ],
    ids=lambda value: value[:40],
)
def test_a_fault_is_one_line_with_its_place(load, text, message):
    with pytest.raises(UserError, match=f"s.yaml: .*{message}") as error:
        load(text)
    assert "\n" not in str(error.value) and len(str(error.value)) < 2000


def test_stacks_are_taken_up_again_as_they_were(load, tmp_path):
    runs, results = load("seeds: 40\ngrids: [{lambda: [0.1, 0.9]}]").runs, Results(tmp_path / "out")
    first = plan_stacks(results, runs, runs, None, True)
    assert sorted(len(stack.runs) for stack in first) == [13, 13, 13, 13, 14, 14]
    results.write(first[0].checkpoint_file, b"begun")
    done = {run.slug for run in (*first[2].runs, *first[0].runs[:5])}
    again = plan_stacks(results, runs, [run for run in runs if run.slug not in done], None, False)
    assert [stack.identity for stack in again if stack.compiled] == [first[0].identity]
    assert {run.slug for stack in again for run in stack.runs} == {run.slug for run in runs if run not in first[2].runs}


def test_tf32_is_the_default_unless_fp32_is_named(load):
    assert load("grids: [{lambda: 1}]").tf32 and not load("grids: [{lambda: 1, precision: fp32}]").tf32
    assert not load_study("small", precision="fp32").tf32


def test_the_forecast_follows_the_width(load):
    def forecast(width):
        study = load(f"seeds: 1\ngrids: [{{tier: Medium, lambda: 1, hidden_size: {width}}}]\nphase6: {{pairs: own}}")
        work = [estimate.PairWork.of(size, study.registry.pair_experiments) for size in expected_pairs(study)]
        return estimate.seconds([], work, 2, False), estimate.memory_bytes([], work, 2)

    (narrow_time, narrow_memory), (wide_time, wide_memory) = forecast(256), forecast(1024)
    assert 15 < wide_time / narrow_time < 64 and wide_memory - narrow_memory > 1e9


def test_a_gpu_stack_takes_several_cells_but_never_a_stage_with_the_one_before(tmp_path):
    runs = load_study("small").runs
    stacks = plan_stacks(Results(tmp_path), runs, runs, 16 * 2**30, "auto")
    assert [len(stack.runs) for stack in stacks] == [20, 100, 30]
