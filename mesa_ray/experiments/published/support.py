"""EE1 to EE4 as pre-registered, with how often resamples and noise give each, and whether the controls support it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from mesa_ray.experiments.neuron_ablation.jobs import EXCESS, NO_PATCH, PC_SUBSPACES, WHOLE_BASIS, AblationKey
from mesa_ray.experiments.neuron_ablation.rankings import Ablations
from mesa_ray.experiments.patch_success import WORKING_PATCH
from mesa_ray.experiments.published import pair_rules
from mesa_ray.experiments.published.axis_t_outputs import main_overlaps
from mesa_ray.experiments.published.axis_u import sign_overlaps
from mesa_ray.experiments.published.pair_rules import OPPOSED, THRESHOLD
from mesa_ray.experiments.published.reported import REPORTED_OUTCOMES
from mesa_ray.interpret.pair import Direction
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.stats.costs import Costs, Means
from mesa_ray.stats.intervals import MIN_FOR_INTERVAL, STABLE_SHARE, bootstrap_weights
from mesa_ray.stats.noise import noise_means
from mesa_ray.stats.reliability import RESAMPLES, halves, split_half
from mesa_ray.stats.verdict import Verdict
from mesa_ray.store.names import CONTROLS
from mesa_ray.store.outputs import Table, rows_with

RELIABLE = 0.20  # A set that agrees with itself no better than this is one that EE1 would call another set.
PATCH_WORKS = "the patch works"
SPLIT_HALVES = "split halves"

_MEASURES = {EXCESS: "cost in excess of no patch", "mean": "mean ablation", "resample": "resample ablation"}
_MAIN_PATCH = AblationKey(Role.MAIN, Role.MAIN, WHOLE_BASIS)

PatchSuccess = Mapping[tuple[str, str], float]  # (pair, direction) -> the median success of the K = 5 patch
Verdicts = Mapping[str, str]  # by prediction

# The pairs and directions that each rule is about.
PATCHES_READ: dict[str, list[tuple[str, str]]] = {
    "EE1": [(Role.MAIN, direction) for direction in Direction],
    "EE2": [(Role.MAIN, Direction.P_TO_C)],
    "EE3": [(Role.MAIN, direction) for direction in Direction],
    "EE4": [(role, direction) for role in Role for direction in Direction],
}
PREDICTION_IDS = tuple(PATCHES_READ)


class Check(NamedTuple):
    id: str
    control: str
    passed: bool
    finding: str


VERDICTS = Table(
    f"{CONTROLS}/verdicts",
    """id verdict bootstrap_share unstable null_rate patch_works controls_support checks_passed checks rule falsifier
    published""",
    row="prediction",
)
CHECKS = Table(f"{CONTROLS}/control-checks", Check._fields, row="check of a prediction")


def of_each_pc[Value](found: Mapping[AblationKey, Value], measure: str = "zero") -> dict[int, Value]:
    keys = {pc: AblationKey(Role.MAIN, Role.MAIN, name, measure) for name, pc in PC_SUBSPACES.items()}
    return {pc: found[key] for pc, key in keys.items() if key in found}


def of_each_pair[Value](
    found: Mapping[AblationKey, Value], measure: str = "zero", subspace: str = WHOLE_BASIS
) -> dict[str, Value]:
    keys = [AblationKey(role, Role.MAIN, subspace, measure) for role in Role]
    return {key.pair: found[key] for key in keys if key in found}


def verdicts_of(
    means: Mapping[AblationKey, Means], measure: str = "zero", subspace: str = WHOLE_BASIS
) -> dict[str, np.ndarray]:
    by_pc = of_each_pc(means, measure)
    by_pair = of_each_pair(means, measure, subspace)
    return {
        "EE1": pair_rules.ee1(by_pc),
        "EE2": pair_rules.ee2(by_pc),
        "EE3": pair_rules.ee3(by_pair),
        "EE4": pair_rules.ee4(by_pair),
    }


def null_rates(costs: Mapping[AblationKey, Costs]) -> dict[str, float]:
    axis_t = pair_rules.axis_t_null_rates(of_each_pc(costs))
    return axis_t | pair_rules.axis_u_null_rates(of_each_pair(costs), THRESHOLD)


def _verdicts(
    costs: Mapping[AblationKey, Costs],
    measure: str = "zero",
    subspace: str = WHOLE_BASIS,
    weights: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    read = {key: own for key, own in costs.items() if key.measure == measure and key.basis == Role.MAIN}
    return verdicts_of({key: own.means(weights) for key, own in read.items()}, measure, subspace)


def _listed(overlaps: pd.Series) -> str:
    shown = overlaps.map("{:.2f}".format).where(overlaps.notna(), "nothing, being empty")
    return " and ".join(f"{value} ({direction})" for direction, value in shown.items())


def overlap_with_no_patch(rankings: pd.DataFrame) -> pd.Series:
    """By direction: the mean overlap of the main pair's PCs' top sets with its top set under no patch."""
    rows = rows_with(rankings, pair=Role.MAIN, measure="zero", episodes="chosen", subspace=list(PC_SUBSPACES))
    return rows.groupby("direction", sort=False).overlap_no_patch.mean()


def _patch_checks(success: PatchSuccess, found: Verdicts) -> Iterator[Check]:
    """The cost of an ablation to a patch says nothing where that patch does not move the behaviour."""
    for name, patches in PATCHES_READ.items():
        if found[name] != Verdict.NOT_EVALUABLE:
            pair, direction = min(patches, key=success.__getitem__)
            lowest = success[pair, direction]
            which = "lowest " if len(patches) > 1 else ""
            finding = f"the {which}median success of K = 5 is {lowest:.2f} ({pair}, {direction})"
            yield Check(name, PATCH_WORKS, lowest >= WORKING_PATCH, finding)


def _no_patch_checks(ablations: Ablations, found: Verdicts) -> Iterator[Check]:
    """A verdict should be about the patch, and not about what the recipient leans on anyway."""
    overlap = overlap_with_no_patch(ablations.rankings)
    finding = f"the PCs' top sets overlap its top set by {_listed(overlap)}"
    yield Check("EE1", "no patch", (overlap < pair_rules.SHARED).all(), finding)

    unpatched = _verdicts(ablations.chosen, subspace=NO_PATCH)
    for name in ("EE3", "EE4"):
        if found[name] != Verdict.CONFIRMED or unpatched[name] == Verdict.NOT_EVALUABLE:
            continue
        if unpatched[name] == Verdict.CONFIRMED:
            yield Check(name, "no patch", False, "confirms it too, so it is not about the patch")
        else:
            yield Check(name, "no patch", True, f"gives {unpatched[name]}")


def _opposed(means: Means) -> np.ndarray:
    masks = pair_rules.classes(means, THRESHOLD)
    return np.concatenate([masks[name] for name in OPPOSED], -1)


def _split_half_checks(ablations: Ablations, pc_overlaps: pd.DataFrame, found: Verdicts) -> Iterator[Check]:
    """A verdict needs sets, or for EE2 an order of the PCs, that other episodes would give too."""
    if len(ablations.chosen_episodes) < 2:
        for name in PREDICTION_IDS:
            yield Check(name, SPLIT_HALVES, False, "one episode cannot be split")
        return
    itself = main_overlaps(pc_overlaps).ceiling
    yield Check("EE1", SPLIT_HALVES, (itself > RELIABLE).all(), f"a PC's top set overlaps itself by {_listed(itself)}")

    first_half = halves(len(ablations.chosen_episodes))
    first_agrees = _verdicts(ablations.chosen, weights=first_half)["EE2"] == found["EE2"]
    second_agrees = _verdicts(ablations.chosen, weights=1 - first_half)["EE2"] == found["EE2"]
    both_agree = first_agrees & second_agrees
    finding = f"both halves give it in {np.sum(both_agree)} of {len(first_half)} splits"
    yield Check("EE2", SPLIT_HALVES, bool(np.mean(both_agree) >= STABLE_SHARE), finding)

    costs = ablations.chosen[_MAIN_PATCH]
    if _opposed(costs.means()).any():
        overlap = split_half(costs, _opposed)
        yield Check("EE3", SPLIT_HALVES, overlap > RELIABLE, f"the opposed neurons overlap themselves by {overlap:.2f}")

    hurting = rows_with(sign_overlaps(ablations), subspace=WHOLE_BASIS, measure="zero")
    itself = hurting.groupby("direction", sort=False).ceiling.mean()
    finding = f"the hurting neurons overlap themselves by {_listed(itself)}"
    yield Check("EE4", SPLIT_HALVES, (itself > RELIABLE).all(), finding)


def _noise_checks(ablations: Ablations, found: Verdicts) -> Iterator[Check]:
    """EE3 counts neurons beyond a fixed cost, and noisy costs alone put many there."""
    costs = ablations.chosen[_MAIN_PATCH]
    if found["EE3"] == Verdict.CONFIRMED and (noise := noise_means({Role.MAIN: costs})):
        count = pair_rules.larger_opposition(costs.means(), THRESHOLD)
        limit = np.quantile(pair_rules.larger_opposition(noise[Role.MAIN], THRESHOLD), 0.95, method="higher")
        finding = f"the larger class holds {count} neurons, and noise gives up to {limit} in 19 draws of 20"
        yield Check("EE3", "noise", count > limit, finding)


def _agreement_checks(ablations: Ablations, found: Verdicts) -> Iterator[Check]:
    """A verdict should not change with the way that a neuron is removed, or with more episodes."""
    others = {control: _verdicts(ablations.chosen, measure) for measure, control in _MEASURES.items()}
    others["every episode with a gap"] = _verdicts(ablations.on_every_gap)
    for control, verdicts in others.items():
        for name, other in verdicts.items():
            if other != Verdict.NOT_EVALUABLE:
                yield Check(name, control, other == found[name], f"gives {other}")


def verdict_tables(
    ablations: Ablations, pc_overlaps: pd.DataFrame, success: PatchSuccess
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each prediction, and a row for each check that a control makes of one."""
    chosen = ablations.chosen
    found = {name: str(value) for name, value in _verdicts(chosen).items()}
    made = [
        *_patch_checks(success, found),
        *_no_patch_checks(ablations, found),
        *_split_half_checks(ablations, pc_overlaps, found),
        *_noise_checks(ablations, found),
        *_agreement_checks(ablations, found),
    ]
    checks = pd.DataFrame([check for check in made if found[check.id] != Verdict.NOT_EVALUABLE], columns=Check._fields)
    checks = checks.astype({"passed": bool}).sort_values("id", kind="stable", ignore_index=True)
    episode_count = len(ablations.chosen_episodes)
    resampled = _verdicts(chosen, weights=bootstrap_weights(episode_count, RESAMPLES))
    rates = null_rates(chosen)

    rows = []
    for name, rule in pair_rules.rules_in_words(chosen[_MAIN_PATCH].width).items():
        own = checks[checks.id == name]
        can_resample = found[name] != Verdict.NOT_EVALUABLE and episode_count >= MIN_FOR_INTERVAL
        share = np.mean(resampled[name] == found[name]) if can_resample else np.nan
        row = {
            "id": name,
            "verdict": found[name],
            "bootstrap_share": share,
            "unstable": bool(share < STABLE_SHARE),
            "null_rate": rates[name],
            "patch_works": bool(own.passed[own.control == PATCH_WORKS].any()),
            "controls_support": bool(len(own) and own.passed.all()),
            "checks_passed": own.passed.sum(),
            "checks": len(own),
            "rule": rule.confirmed_if,
            "falsifier": rule.falsified_if,
            "published": str(REPORTED_OUTCOMES[name]),
        }
        rows.append(row)
    return pd.DataFrame(rows), checks
