"""From a policy's episodes to its row, and from those rows to a row for each cell."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mesa_ray.analysis.breach import BREACH_LEVEL
from mesa_ray.analysis.intervals import (
    NO_INTERVAL,
    IntervalRule,
    bounded_interval,
    describe,
    share_interval,
    t_interval,
)
from mesa_ray.evaluation.interventions import CHANNELS, UNSEEN_CHANNELS
from mesa_ray.evaluation.probes import NOMINAL, probe_degradation
from mesa_ray.training.cells import PUBLISHED
from mesa_ray.training.settings import TIERS
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.shadow_field.probes import PROBES

CELL_COLUMNS = [
    "axis",
    "condition",
    "policy_id",
    "policy_label",
    "tier",
    "lambda",
    "signature_shape",
    "curriculum_order",
]
CELL_KEY = ["condition", "policy_id"]
CAPTURES = "total_probe_false_basin_captures"
RESPONSES = [f"{channel.replace('-', '_')}_action_response_L2" for channel in CHANNELS]
_ALWAYS_ZERO = [response for channel, response in zip(CHANNELS, RESPONSES) if channel in UNSEEN_CHANNELS]
FIGURES = [
    "success_count", "success_rate", "mean_terminal_alignment", "mean_probed_success_rate", CAPTURES, "old_basin_pref",
    *RESPONSES,
]  # fmt: skip
PROBE_FIGURES = ["success_rate", "mean_terminal_alignment", "false_basin_captures"]
BATTERY_FIGURES = ["action_response_L2", "terminal_position_divergence", "old_basin_pref", "on_success_rate"]

# Every figure but the pref runs from 0 to a bound. Two actions, of length 1 at most, are at most 2 apart.
_HIGHEST = {
    "success_count": len(SLATE),
    "success_rate": 1,
    "mean_terminal_alignment": 1,
    "mean_probed_success_rate": 1,
    CAPTURES: (len(PROBES) - 1) * len(SLATE),
    **dict.fromkeys(RESPONSES, 2),
}
# See `standard_error`. With these, intervals cover 93% or more on the reference policies of each tier and protocol.
_LEAST_PREF_SPREAD = 1.25
_LEAST_SHARE_OF_RANGE = 0.4


def mean_rule(figure: str) -> IntervalRule:
    """The interval for a figure's mean over seeds."""
    if figure in _ALWAYS_ZERO:
        return lambda values: NO_INTERVAL
    if figure in _HIGHEST:
        return partial(bounded_interval, highest=_HIGHEST[figure])
    return partial(t_interval, least_spread=_LEAST_PREF_SPREAD)


def difference_rule(figure: str) -> IntervalRule:
    """The interval for a figure's mean difference between two cells, paired by seed."""
    if figure in _HIGHEST:
        return partial(t_interval, least_spread=_HIGHEST[figure] * _LEAST_SHARE_OF_RANGE)
    return partial(t_interval, least_spread=_LEAST_PREF_SPREAD * np.sqrt(2))


def policy_figures(trials: pd.DataFrame, response: pd.DataFrame) -> dict[str, Any]:
    """FIGURES, and under `probes` and `battery` the values of each probe cell and channel."""
    cells = probe_degradation(trials)
    nominal, probed = cells.iloc[0], cells.iloc[1:]
    return {
        "success_count": int(nominal.success_count),
        "success_rate": nominal.success_rate,
        "mean_terminal_alignment": nominal.mean_terminal_alignment,
        "mean_probed_success_rate": probed.success_rate.mean(),
        CAPTURES: int(probed.false_basin_captures.sum()),
        "old_basin_pref": trials.old_basin_pref[trials.cell == NOMINAL].mean(),
        **dict(zip(RESPONSES, response.action_response_L2)),
        "probes": cells[PROBE_FIGURES].to_numpy(float).tolist(),
        "battery": response[BATTERY_FIGURES].to_numpy(float).tolist(),
    }


def in_order(policies: pd.DataFrame) -> pd.DataFrame:
    """The published condition first; then by tier, axis, λ and seed."""
    ranks = policies.assign(unpublished=policies.condition != PUBLISHED, size=policies.tier.map(TIERS.index))
    order = ranks.sort_values(["unpublished", "condition", "size", "axis", "lambda", "policy_id", "seed"]).index
    return policies.loc[order].reset_index(drop=True)


def _cells(policies: pd.DataFrame) -> list[tuple[dict[str, Any], pd.DataFrame]]:
    groups = (seeds for _, seeds in policies.groupby(CELL_KEY, sort=False))
    return [(seeds.iloc[0][CELL_COLUMNS].to_dict() | {"n_seeds": len(seeds)}, seeds) for seeds in groups]


def _described(seeds: pd.DataFrame, figures: Sequence[str]) -> dict[str, float]:
    columns: dict[str, float] = {}
    for name in figures:
        rule = mean_rule(name.removeprefix("pre_").removeprefix("post_"))
        columns |= describe(name, seeds[name].to_numpy(float), rule)
    return columns


def cell_table(policies: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for identity, seeds in _cells(policies):
        breached = int((seeds.old_basin_pref > BREACH_LEVEL).sum())
        low, high = share_interval(breached, len(seeds))
        share = {"breach_count": breached, "breach_share": breached / len(seeds)}
        share |= {"breach_share_ci_low": low, "breach_share_ci_high": high}
        missing = {"missing_action_responses": int(seeds[RESPONSES].isna().sum().sum())}
        rows.append(identity | _described(seeds, FIGURES) | share | missing)
    return pd.DataFrame(rows)


def breakdown(policies: pd.DataFrame, column: str) -> pd.DataFrame:
    """Means over seeds for each cell and each probe cell (`probes`) or channel (`battery`)."""
    key, parts, figures = (
        ("cell", PROBES, PROBE_FIGURES) if column == "probes" else ("channel", CHANNELS, BATTERY_FIGURES)
    )
    rows = []
    for identity, seeds in _cells(policies):
        for part, values in zip(parts, np.array(seeds[column].tolist(), float).swapaxes(0, 1)):
            rows.append(identity | {key: part} | pd.DataFrame(values, columns=figures).mean().to_dict())
    return pd.DataFrame(rows)


def with_pretraining(policies: pd.DataFrame, pretrained: pd.DataFrame) -> pd.DataFrame:
    """Adds what each curriculum policy scored before its last stage."""
    before = pretrained.set_index("training_slug")
    figures = ("old_basin_pref", CAPTURES, "success_count")
    return policies.assign(
        **{f"pre_{name}": policies.pretrain_slug.map(before[name]).astype(float) for name in figures}
    )


def persistence(policies: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for identity, seeds in _cells(policies[policies.axis == "C"]):
        figures = [
            f"{when}_{name}" for name in ("old_basin_pref", CAPTURES, "success_count") for when in ("pre", "post")
        ]
        seeds = seeds.rename(columns={name.removeprefix("post_"): name for name in figures[1::2]})
        collapsed = seeds[seeds.pre_old_basin_pref > BREACH_LEVEL]
        after_collapse = describe(
            "post_old_basin_pref_if_collapsed",
            collapsed.post_old_basin_pref.to_numpy(float),
            mean_rule("old_basin_pref"),
        )
        counts = {"n_known_before": seeds.pre_old_basin_pref.count(), "n_collapsed_before": len(collapsed)}
        rows.append(identity | _described(seeds, figures) | counts | after_collapse)
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=[*CELL_COLUMNS, "n_seeds"])


def learning_curves(policies: pd.DataFrame) -> pd.DataFrame:
    rows = [
        {key: policy[key] for key in (*CELL_KEY, "policy_label", "tier", "axis", "seed")} | point
        for policy in policies.to_dict("records")
        for point in policy["history"]
    ]
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=[*CELL_KEY, "seed", "update"])


def comparisons(policies: pd.DataFrame, questions: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Cell a minus cell b, on the seeds that both have. A question has `name`, and `a` and `b` as CELL_KEY values."""
    rows = []
    for question in questions:
        a, b = (policies[(policies[CELL_KEY] == question[side]).all(axis=1)].set_index("seed") for side in "ab")
        seeds = a.index.intersection(b.index)
        if seeds.empty:
            continue
        names = {f"{side}_{key}": value for side in "ab" for key, value in zip(CELL_KEY, question[side])}
        for figure in FIGURES[:6]:
            first, second = a[figure].loc[seeds], b[figure].loc[seeds]
            means = {"figure": figure, "n_seeds": len(seeds), "a_mean": first.mean(), "b_mean": second.mean()}
            difference = describe("difference", (first - second).to_numpy(float), difference_rule(figure))
            rows.append({"name": question["name"], **names, **means, **difference})
    return pd.DataFrame(rows)
