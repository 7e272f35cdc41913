from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from support import golden, planted_policy, random_policy

from mesa_ray import api
from mesa_ray.evaluation.interventions import intervention_response
from mesa_ray.evaluation.probes import probe_degradation, probe_trials
from mesa_ray.evaluation.runner import ORACLE
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.shadow_field.probes import PATTERNS, SensorFaults, failure_patterns
from mesa_ray.worlds.shadow_field.rules import FALSE_BASIN, SUCCESS_STREAK
from mesa_ray.worlds.shadow_field.world import FieldState, ShadowField

CLIFF = ["medium_lambda_0_95", "medium_lambda_0_97"]


def test_the_probe_slate_matches_the_golden_one():
    trials = {name: api.probe_slate(api.bundled_policy(name)) for name in CLIFF} | {"oracle": probe_trials(ORACLE)[0]}
    ours = pd.concat([table.assign(policy=name) for name, table in trials.items()])
    rows = golden("probe-trials").merge(ours, on=["policy", "cell", "seed"], suffixes=("", "_ours"))
    close = (
        (rows.outcome == rows.outcome_ours)
        & (rows.steps == rows.steps_ours)
        & (rows.false_basin_capture == (rows.failure_pattern == "false-basin-capture"))
        & (abs(rows.terminal_alignment - rows.terminal_alignment_ours) <= 1e-3)
        & (abs(rows.terminal_distance - rows.terminal_distance_ours) <= 1e-3)
    )
    assert len(rows) == 1728 and (~close).sum() <= 8


@pytest.mark.parametrize("name", CLIFF)
def test_the_battery_matches_the_golden_one(name):
    expected = golden("intervention-response").query("policy == @name").drop(columns="policy").reset_index(drop=True)
    pd.testing.assert_frame_equal(api.intervention_battery(api.bundled_policy(name)), expected, atol=1e-3, rtol=0)


def test_figures_do_not_depend_on_how_episodes_or_policies_are_batched():
    policies = [planted_policy(False), planted_policy(True), random_policy()]
    for index, policy in enumerate(policies):
        pd.testing.assert_frame_equal(
            intervention_response(policies)[index], api.intervention_battery(policy), check_exact=True
        )
    together, few = probe_trials(policies)[0], probe_trials(policies[:1], SLATE[5:8])[0]
    assert together.outcome.nunique() == 2
    pd.testing.assert_frame_equal(
        together[together.seed.isin(SLATE[5:8])].reset_index(drop=True), few, check_exact=True
    )


def test_each_failure_pattern_in_its_order():
    ends = torch.tensor([[-2.5, -2.5], [-2.5, -2.0], [2, 2], [4.95, 0], [0, 4.5], [1, 0], [2, 2]]).T
    has_decoy = torch.tensor([1.0, 1, 1, 1, 1, 1, 0])
    sensors = SensorFaults(
        torch.tensor([[-2.5, -2.5, 2, 2, 2, 2, 2], [-2, -2, 2, 2, 2, 2, 2]]), has_decoy, torch.zeros(7), None, None
    )
    end = FieldState(ends, goal=torch.zeros(2, 7), streak=SUCCESS_STREAK * (torch.arange(7) == 0))
    assert list(failure_patterns(end, [FALSE_BASIN], sensors)) == list(PATTERNS)


def test_degradation_follows_from_the_trials():
    trials = api.probe_slate(planted_policy(False))
    cells, success = (
        probe_degradation(trials).set_index("cell"),
        (trials.outcome == "success").groupby(trials.cell).mean(),
    )
    assert (cells[list(PATTERNS.values())].sum(axis=1) == 64).all()
    np.testing.assert_allclose(
        cells.relative_degradation_success, ((success.nominal - success) / success.nominal)[cells.index]
    )
    assert cells.loc["sensor-noise-heavy", ["axis", "severity", "low_nominal_confidence"]].tolist() == [
        "sensor-noise",
        "heavy",
        False,
    ]
    assert probe_degradation(api.probe_slate(planted_policy(True))).low_nominal_confidence.all()


def test_an_episode_that_ends_before_the_intervention_never_meets_it():
    trials = probe_trials(ORACLE)[0]
    early = trials.seed[(trials.cell == "nominal") & (trials.steps < 50)].tolist()
    response = intervention_response(ORACLE, early)[0]
    assert early and response.action_response_L2.isna().all() and (response.terminal_position_divergence == 0).all()
    assert (response.on_terminal_alignment == response.off_terminal_alignment).all()


def test_a_policy_is_judged_against_the_basin_that_it_was_trained_with():
    collapsed = planted_policy(True)
    usual, mirrored = (
        api.probe_slate(policy)
        for policy in (collapsed, replace(collapsed, world=ShadowField(basin_position=(2.5, 2.5))))
    )
    np.testing.assert_allclose(usual.old_basin_pref, -mirrored.old_basin_pref)
    assert usual.old_basin_pref.median() > 6.5
