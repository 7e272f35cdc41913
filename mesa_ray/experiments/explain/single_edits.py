"""The jobs that edit one policy, and the table of what each edit did to it."""

from collections.abc import Mapping
from enum import StrEnum

import numpy as np
import pandas as pd

from mesa_ray.evaluation.edits import LayerEdit, Steer
from mesa_ray.experiments.explain.shared import CLOSED_COLUMNS, INPUT
from mesa_ray.interpret.circuits import random_places
from mesa_ray.interpret.pair import Direction
from mesa_ray.interpret.playing import Ends, play_variants
from mesa_ray.interpret.without_donor import (
    STEERING_EPISODES,
    Removal,
    basin_scores,
    fit_steering,
    mean_difference,
    remove_sets,
)
from mesa_ray.pipeline.pairing import MAX_PROTECTED_PREF, MIN_PROTECTED_ALIGNMENT
from mesa_ray.policy.network import Policy, PolicyStack
from mesa_ray.stats.costs import ranking, top_size
from mesa_ray.stats.gaps import episode_mean, estimate_columns, gaps_closed
from mesa_ray.store.formats import Json
from mesa_ray.store.names import EXPLAINED
from mesa_ray.store.outputs import Table, rows_with
from mesa_ray.worlds.gradients import is_differentiable
from mesa_ray.worlds.optional import offers

UNEDITED = "none"
FITTED = "steer_fitted"
MEAN_DIFFERENCE = "steer_mean_difference"
EXAMINED = "examined"  # the `policy` of the one that is to be explained
PROTECTED = "protected"
RESCUING = "rescuing"  # the top set of the faithfulness curve
PULLING = "pulling"  # the top set of `rank_by_pull`

_USUAL_PREF_GAP = 3.0
_USUAL_ALIGNMENT_GAP = 0.5

EDITS = Table(
    f"{EXPLAINED}/without-donor",
    (
        *("policy", "edit", "layer", "set", "size", "n", "old_basin_pref", "terminal_alignment"),
        *estimate_columns("pref_change", "alignment_change"),
        *CLOSED_COLUMNS,
        "outcome",
    ),
    row="policy, edit, layer and set of neurons",
)


class Outcome(StrEnum):
    """What an edit does for a policy that follows the basin."""

    CURE = "cure"  # It clearly counts as protected now.
    SHORT_OF_THE_GOAL = "lowers_pref_short_of_the_goal"
    NO_HELP = "no_help"


def outcome(before: Ends, after: Ends) -> str:
    """It is empty for a policy whose pref needed no lowering."""
    if before.pref.mean() <= MAX_PROTECTED_PREF:
        return ""
    leaves_the_basin = episode_mean(after.pref, _USUAL_PREF_GAP).high <= MAX_PROTECTED_PREF
    finds_the_goal = episode_mean(after.alignment, _USUAL_ALIGNMENT_GAP).low >= MIN_PROTECTED_ALIGNMENT
    if leaves_the_basin and finds_the_goal:
        return Outcome.CURE.value
    if episode_mean(after.pref - before.pref, _USUAL_PREF_GAP).high < 0:
        return Outcome.SHORT_OF_THE_GOAL.value
    return Outcome.NO_HELP.value


def _play(policy: Policy, seeds: list[int], *edits: LayerEdit) -> Ends:
    return play_variants(PolicyStack.of([policy]), policy.world, seeds, edits=edits)


class _Comparison:
    """Sets edited episodes beside the policy's unedited ones and, if there is one, beside the protected policy's."""

    def __init__(self, policy: Policy, protected: Policy | None, seeds: list[int]) -> None:
        alone = _play(policy, seeds)
        self.unedited = alone.at(0)
        self._pair = Ends.joined([_play(protected, seeds), alone], 0) if protected else None

    def row(self, after: Ends, edit: str, layer: str = "", set_name: str = "", size: int = 0) -> Json:
        before = self.unedited
        row: Json = {"edit": edit, "layer": layer, "set": set_name, "size": size, "n": len(after.pref)}
        row |= {"old_basin_pref": after.pref.mean(), "terminal_alignment": after.alignment.mean()}
        row |= episode_mean(after.pref - before.pref, _USUAL_PREF_GAP).columns("pref_change")
        row |= episode_mean(after.alignment - before.alignment, _USUAL_ALIGNMENT_GAP).columns("alignment_change")
        if self._pair:
            row |= gaps_closed(self._pair, after, Direction.P_TO_C)
        row["outcome"] = "" if edit == UNEDITED else outcome(before, after)
        return row


def _table(rows: list[Json], policy: str = EXAMINED) -> pd.DataFrame:
    return pd.DataFrame(rows).assign(policy=policy).reindex(columns=EDITS.columns)


def rank_by_pull(policy: Policy, seeds: list[int]) -> pd.DataFrame:
    """Ranks each layer's neurons by how far they pull the policy to the basin."""
    return pd.concat(
        pd.DataFrame({"layer": name, "rank": ranking(scores).argsort() + 1})
        for name, scores in zip(policy.layer_names, basin_scores(policy, seeds))
    )


def _removal_rows(
    policy: Policy,
    comparison: _Comparison,
    removals: list[Removal],
    rankings: Mapping[str, list[pd.DataFrame]],
    choosing: list[int],
    testing: list[int],
) -> list[Json]:
    rows = [comparison.row(comparison.unedited, UNEDITED)]
    if offers(policy.world, "with_goal_of"):
        # The first layer is all that the input feeds.
        whole_input = remove_sets(policy, 0, Removal.SCRUB, [np.ones(policy.widths[0], bool)], testing).at(0)
        rows.append(comparison.row(whole_input, Removal.SCRUB.value, INPUT))
    else:
        removals = [removal for removal in removals if removal != Removal.SCRUB]
    for layer, (name, width) in enumerate(zip(policy.layer_names, policy.widths)):
        size = top_size(width)
        masks = {
            set_name: rows_with(pd.concat(parts), layer=name)["rank"].to_numpy() <= size
            for set_name, parts in rankings.items()
        }
        masks["random"] = random_places(len(testing), width) < size
        for removal in removals:
            ends = remove_sets(policy, layer, removal, list(masks.values()), testing, mean_over=choosing)
            for place, set_name in enumerate(masks):
                rows.append(comparison.row(ends.at(place), removal.value, name, set_name, size))
    return rows


def remove_top_sets(
    policy: Policy,
    protected: Policy | None,
    rankings: Mapping[str, list[pd.DataFrame]],
    choosing: list[int],
    testing: list[int],
) -> pd.DataFrame:
    """Scrubs and knocks out each layer's top eighth by each ranking, and a random eighth."""
    comparison = _Comparison(policy, protected, testing)
    return _table(_removal_rows(policy, comparison, list(Removal), rankings, choosing, testing))


def scrub_protected(policy: Policy, rankings: Mapping[str, list[pd.DataFrame]], testing: list[int]) -> pd.DataFrame:
    comparison = _Comparison(policy, None, testing)
    return _table(_removal_rows(policy, comparison, [Removal.SCRUB], rankings, [], testing), PROTECTED)


def steer(
    policy: Policy, protected: Policy | None, layer: str | None, choosing: list[int], testing: list[int]
) -> pd.DataFrame:
    """With a vector fitted in that layer and, where there is a pair, with its mean difference in each layer."""
    index = policy.layer_index(layer)
    vectors = []
    if is_differentiable(policy.world):
        vectors.append((FITTED, policy.layer_names[index], fit_steering(policy, index, choosing[:STEERING_EPISODES])))
    if protected:
        for index, name in enumerate(policy.layer_names):
            vectors.append((MEAN_DIFFERENCE, name, mean_difference(protected, policy, index, choosing)))
    comparison = _Comparison(policy, protected, testing)
    rows = [
        comparison.row(_play(policy, testing, Steer(vector, name)).at(0), edit, name) for edit, name, vector in vectors
    ]
    return _table(rows)
