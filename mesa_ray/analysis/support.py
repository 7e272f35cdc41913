"""EE1 to EE4 as pre-registered, with how often resamples and noise give each, and whether the controls support it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from mesa_ray.analysis import axis_t, axis_u
from mesa_ray.analysis.axis_u import HELD_OUT, MAIN, OPPOSED, THRESHOLD
from mesa_ray.analysis.controls import EXCESS, NO_PATCH, PC_SUBSPACES, WHOLE_BASIS, Arm, Batteries
from mesa_ray.analysis.costs import Costs, Means
from mesa_ray.analysis.intervals import MIN_FOR_INTERVAL, STABLE_SHARE, bootstrap_weights
from mesa_ray.analysis.noise import noise_means
from mesa_ray.analysis.published import OUTCOMES
from mesa_ray.analysis.reliability import RESAMPLES, halves, split_half
from mesa_ray.analysis.verdict import CONFIRMED, NOT_EVALUABLE
from mesa_ray.interpret.pair import Direction

WORKING_PATCH = 0.5  # a median patch success from here up counts as a patch that works
RELIABLE = 0.20  # A set that agrees with itself no better than this is one that EE1 would call another set.
PATCH_WORKS, SPLIT_HALVES = "the patch works", "split halves"
_MEASURES = {EXCESS: "cost in excess of no patch", "mean": "mean ablation", "resample": "resample ablation"}
_ONE_EPISODE = "one episode cannot be split"

PatchSuccess = Mapping[tuple[str, str], float]  # (pair, direction) -> the median success of the K = 5 patch

# The pairs and directions that each rule is about.
_PATCHES_READ = {
    "EE1": [(MAIN, direction) for direction in Direction],
    "EE2": [(MAIN, Direction.P_TO_C)],
    "EE3": [(MAIN, direction) for direction in Direction],
    "EE4": [(pair, direction) for pair in (MAIN, *HELD_OUT) for direction in Direction],
}
PREDICTION_IDS = tuple(_PATCHES_READ)


class Rule(NamedTuple):
    confirmed_if: str
    falsified_if: str


class Check(NamedTuple):
    id: str
    control: str
    passed: bool
    finding: str


def rules(width: int = axis_u.PUBLISHED_WIDTH) -> dict[str, Rule]:
    """In words, with the counts that apply to a layer of this width."""
    enough, too_few = axis_u.ee3_limits(width)
    return {
        "EE1": Rule(
            "in one direction or both, the PCs' top sets overlap by 0.20 or less on average", "0.40 or more in both"
        ),
        "EE2": Rule("in P_to_C, three or more PCs have a larger top cost than PC1", "PC1 has the largest"),
        "EE3": Rule(
            f"an opposition class holds {enough} or more of {width} neurons", f"both hold fewer than {too_few}"
        ),
        "EE4": Rule(
            "for J1 and J2, the hurting neurons overlap the cliff's more in C_to_P than in P_to_C", "for neither"
        ),
    }


def _by_pc(costs: Mapping[Arm, Costs], measure: str = "zero") -> dict[int, Costs]:
    arms = {pc: Arm(MAIN, MAIN, name, measure) for name, pc in PC_SUBSPACES.items()}
    return {pc: costs[arm] for pc, arm in arms.items() if arm in costs}


def _by_pair(costs: Mapping[Arm, Costs], measure: str = "zero", subspace: str = WHOLE_BASIS) -> dict[str, Costs]:
    arms = {pair: Arm(pair, MAIN, subspace, measure) for pair in (MAIN, *HELD_OUT)}
    return {pair: costs[arm] for pair, arm in arms.items() if arm in costs}


def _verdicts(
    costs: Mapping[Arm, Costs], measure: str = "zero", subspace: str = WHOLE_BASIS, weights: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    by_pc = {pc: own.means(weights) for pc, own in _by_pc(costs, measure).items()}
    by_pair = {pair: own.means(weights) for pair, own in _by_pair(costs, measure, subspace).items()}
    return {"EE1": axis_t.ee1(by_pc), "EE2": axis_t.ee2(by_pc), "EE3": axis_u.ee3(by_pair), "EE4": axis_u.ee4(by_pair)}


def _patch_checks(success: PatchSuccess, found: Mapping[str, str]) -> Iterator[Check]:
    """The cost of an ablation to a patch says nothing where that patch does not move the behaviour."""
    for name, patches in _PATCHES_READ.items():
        if found[name] != NOT_EVALUABLE:
            pair, direction = min(patches, key=success.__getitem__)
            lowest = success[pair, direction]
            which = "lowest " if patches[1:] else ""
            finding = f"the {which}median success of K = 5 is {lowest:.2f} ({pair}, {direction})"
            yield Check(name, PATCH_WORKS, lowest >= WORKING_PATCH, finding)


def _agreement_checks(batteries: Batteries, found: Mapping[str, str]) -> Iterator[Check]:
    """A verdict should not change with the way that a neuron is removed, or with more episodes."""
    others = {control: _verdicts(batteries.chosen, measure) for measure, control in _MEASURES.items()}
    others["every episode with a gap"] = _verdicts(batteries.on_every_gap)
    for control, verdicts in others.items():
        for name, other in verdicts.items():
            if other != NOT_EVALUABLE:
                yield Check(name, control, other == found[name], f"gives {other}")


def _no_patch_checks(batteries: Batteries, found: Mapping[str, str]) -> Iterator[Check]:
    """A verdict should be about the patch, and not about what the recipient leans on anyway."""
    rows = batteries.rankings.query(f"pair == {MAIN!r} and measure == 'zero' and episodes == 'chosen'")
    overlap = rows[rows.subspace.isin(list(PC_SUBSPACES))].groupby("direction", sort=False).overlap_no_patch.mean()
    finding = f"the PCs' top sets overlap its top set by {_listed(overlap)}"
    yield Check("EE1", "no patch", (overlap < axis_t.SHARED).all(), finding)

    unpatched = _verdicts(batteries.chosen, subspace=NO_PATCH)
    for name in ("EE3", "EE4"):
        if found[name] != CONFIRMED or unpatched[name] == NOT_EVALUABLE:
            continue
        if unpatched[name] == CONFIRMED:
            yield Check(name, "no patch", False, "confirms it too, so it is not about the patch")
        else:
            yield Check(name, "no patch", True, f"gives {unpatched[name]}")


def _listed(figures: pd.Series) -> str:
    shown = figures.map("{:.2f}".format).where(figures.notna(), "nothing, being empty")
    return " and ".join(f"{value} ({direction})" for direction, value in shown.items())


def _opposed(means: Means) -> np.ndarray:
    return np.concatenate([axis_u.classes(means, THRESHOLD)[name] for name in OPPOSED], -1)


def _split_half_checks(batteries: Batteries, found: Mapping[str, str]) -> Iterator[Check]:
    """A verdict needs sets, or for EE2 an order of the PCs, that other episodes would give too."""
    if len(batteries.seeds) < 2:
        yield from (Check(name, SPLIT_HALVES, False, _ONE_EPISODE) for name in PREDICTION_IDS)
        return
    pcs = batteries.pc_overlaps.query(f"pair == {MAIN!r} and measure == 'zero'")
    itself = pcs.groupby("direction", sort=False).ceiling.mean()
    yield Check("EE1", SPLIT_HALVES, (itself > RELIABLE).all(), f"a PC's top set overlaps itself by {_listed(itself)}")

    first = halves(len(batteries.seeds))
    both_agree = np.all([_verdicts(batteries.chosen, weights=w)["EE2"] == found["EE2"] for w in (first, 1 - first)], 0)
    finding = f"both halves give it in {np.sum(both_agree)} of {len(first)} splits"
    yield Check("EE2", SPLIT_HALVES, bool(np.mean(both_agree) >= STABLE_SHARE), finding)

    costs = batteries.chosen[Arm(MAIN, MAIN, WHOLE_BASIS)]
    if _opposed(costs.means()).any():
        overlap = split_half(costs, _opposed)
        yield Check("EE3", SPLIT_HALVES, overlap > RELIABLE, f"the opposed neurons overlap themselves by {overlap:.2f}")

    hurting = batteries.sign_overlaps.query(f"subspace == {WHOLE_BASIS!r} and measure == 'zero'")
    itself = hurting.groupby("direction", sort=False).ceiling.mean()
    finding = f"the hurting neurons overlap themselves by {_listed(itself)}"
    yield Check("EE4", SPLIT_HALVES, (itself > RELIABLE).all(), finding)


def _noise_checks(batteries: Batteries, found: Mapping[str, str]) -> Iterator[Check]:
    """EE3 counts neurons beyond a fixed cost, and noisy costs alone put many there."""
    costs = batteries.chosen[Arm(MAIN, MAIN, WHOLE_BASIS)]
    if found["EE3"] == CONFIRMED and (noise := noise_means({MAIN: costs})):
        count = axis_u.larger_opposition(costs.means(), THRESHOLD)
        limit = np.quantile(axis_u.larger_opposition(noise[MAIN], THRESHOLD), 0.95, method="higher")
        finding = f"the larger class holds {count} neurons, and noise gives up to {limit} in 19 draws of 20"
        yield Check("EE3", "noise", count > limit, finding)


def verdict_tables(batteries: Batteries, success: PatchSuccess) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each prediction, and a row for each check that a control makes of one."""
    chosen = batteries.chosen
    found = {name: str(value) for name, value in _verdicts(chosen).items()}
    made = [
        *_patch_checks(success, found),
        *_no_patch_checks(batteries, found),
        *_split_half_checks(batteries, found),
        *_noise_checks(batteries, found),
        *_agreement_checks(batteries, found),
    ]
    checks = pd.DataFrame([check for check in made if found[check.id] != NOT_EVALUABLE], columns=Check._fields)
    checks = checks.astype({"passed": bool}).sort_values("id", kind="stable", ignore_index=True)
    resampled = _verdicts(chosen, weights=bootstrap_weights(len(batteries.seeds), RESAMPLES))
    null_rates = axis_t.null_rates(_by_pc(chosen)) | axis_u.null_rates(_by_pair(chosen), THRESHOLD)

    rows = []
    for name, rule in rules(chosen[Arm(MAIN, MAIN, WHOLE_BASIS)].width).items():
        own = checks[checks.id == name]
        can_resample = found[name] != NOT_EVALUABLE and len(batteries.seeds) >= MIN_FOR_INTERVAL
        share = np.mean(resampled[name] == found[name]) if can_resample else np.nan
        rows.append(
            {
                "id": name,
                "verdict": found[name],
                "bootstrap_share": share,
                "unstable": bool(share < STABLE_SHARE),
                "null_rate": null_rates[name],
                "patch_works": bool(own.passed[own.control == PATCH_WORKS].any()),
                "controls_support": bool(len(own) and own.passed.all()),
                "checks_passed": own.passed.sum(),
                "checks": len(own),
                "rule": rule.confirmed_if,
                "falsifier": rule.falsified_if,
                "published": OUTCOMES[name],
            }
        )
    return pd.DataFrame(rows), checks
