"""EE1 to EE4 as pre-registered, with how often each survives a bootstrap and whether the controls support it."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from mesa_ray.analysis.axis_t import SHARED, ee1, ee2
from mesa_ray.analysis.axis_u import HELD_OUT, MAIN, OPPOSED, THRESHOLD, classes, ee3, ee4
from mesa_ray.analysis.controls import EXCESS, NO_PATCH, PC_SUBSPACES, WHOLE_BASIS, Arm, Batteries
from mesa_ray.analysis.costs import Costs, Means
from mesa_ray.analysis.intervals import MIN_FOR_INTERVAL, STABLE_SHARE, bootstrap_weights
from mesa_ray.analysis.published import OUTCOMES
from mesa_ray.analysis.reliability import RESAMPLES, split_half
from mesa_ray.analysis.verdict import CONFIRMED, NOT_EVALUABLE

RULES = {
    "EE1": ("in one direction or both, the PCs' top sets overlap by 0.20 or less on average", "0.40 or more in both"),
    "EE2": ("in P_to_C, three or more PCs have a larger top cost than PC1", "PC1 has the largest"),
    "EE3": ("an opposition class holds 16 or more of 256 neurons", "both hold fewer than 8"),
    "EE4": ("for J1 and J2, the hurting neurons overlap the cliff's more in C_to_P than in P_to_C", "for neither"),
}
RELIABLE = 0.20  # A set that agrees with itself no better than this is one that EE1 would call another set.
_MEASURES = {EXCESS: "cost in excess of no patch", "mean": "mean ablation", "resample": "resample ablation"}

Check = tuple[str, str, bool, str]  # prediction, control, whether it passed, what it found


def _verdicts(
    costs: Mapping[Arm, Costs], measure: str = "zero", subspace: str = WHOLE_BASIS, weights: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    def means(arms: Mapping) -> dict:
        return {key: costs[arm].means(weights) for key, arm in arms.items() if arm in costs}

    by_pc = means({pc: Arm(MAIN, MAIN, name, measure) for name, pc in PC_SUBSPACES.items()})
    by_pair = means({pair: Arm(pair, MAIN, subspace, measure) for pair in (MAIN, *HELD_OUT)})
    return {"EE1": ee1(by_pc), "EE2": ee2(by_pc), "EE3": ee3(by_pair), "EE4": ee4(by_pair)}


def _agreement_checks(batteries: Batteries, found: Mapping[str, str]) -> Iterator[Check]:
    """A verdict should not change with the way that a neuron is removed, or with more episodes."""
    others = {control: _verdicts(batteries.chosen, measure) for measure, control in _MEASURES.items()}
    for control, verdicts in (others | {"every episode with a gap": _verdicts(batteries.on_every_gap)}).items():
        for name, other in verdicts.items():
            if other != NOT_EVALUABLE:
                yield name, control, other == found[name], f"gives {other}"
    unpatched = _verdicts(batteries.chosen, subspace=NO_PATCH)
    for name in ("EE3", "EE4"):
        if found[name] == CONFIRMED and unpatched[name] != NOT_EVALUABLE:
            same = unpatched[name] == CONFIRMED
            yield (
                name,
                "no patch",
                not same,
                "confirms it too, so it is not about the patch" if same else f"gives {unpatched[name]}",
            )


def _overlap_checks(batteries: Batteries) -> Iterator[Check]:
    """A verdict about sets of neurons needs sets that are the patch's own, and that other episodes would give too."""

    def listed(figures: pd.Series) -> str:
        return " and ".join(f"{value:.2f} ({direction})" for direction, value in figures.items())

    def of_main_pair(rows: pd.DataFrame) -> pd.DataFrame:
        return rows[(rows.pair == MAIN) & (rows.measure == "zero")]

    pcs = of_main_pair(batteries.rankings)
    pcs = pcs[(pcs.episodes == "chosen") & pcs.subspace.isin(list(PC_SUBSPACES))]
    unpatched = pcs.groupby("direction", sort=False).overlap_no_patch.mean()
    yield "EE1", "no patch", (unpatched < SHARED).all(), f"the PCs' top sets overlap its top set by {listed(unpatched)}"
    ceiling = of_main_pair(batteries.pc_overlaps).groupby("direction", sort=False).ceiling.mean()
    yield "EE1", "split halves", (ceiling > RELIABLE).all(), f"a PC's top set overlaps itself by {listed(ceiling)}"

    def opposed(means: Means) -> np.ndarray:
        return np.concatenate([classes(means, THRESHOLD)[name] for name in OPPOSED], -1)

    if opposed((costs := batteries.chosen[Arm(MAIN, MAIN, WHOLE_BASIS)]).means()).any():
        agreement = split_half(costs, opposed)
        yield "EE3", "split halves", agreement > RELIABLE, f"the opposed neurons overlap themselves by {agreement:.2f}"

    hurting = batteries.sign_overlaps
    hurting = hurting[(hurting.subspace == WHOLE_BASIS) & (hurting.measure == "zero")]
    ceiling = hurting.groupby("direction", sort=False).ceiling.mean()
    yield (
        "EE4",
        "split halves",
        (ceiling > RELIABLE).all(),
        f"the hurting neurons overlap themselves by {listed(ceiling)}",
    )


def verdict_tables(batteries: Batteries) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each prediction, and a row for each check that a control makes of one."""
    found = {name: str(value) for name, value in _verdicts(batteries.chosen).items()}
    resampled = _verdicts(batteries.chosen, weights=bootstrap_weights(len(batteries.seeds), RESAMPLES))
    made = sorted((*_overlap_checks(batteries), *_agreement_checks(batteries, found)), key=lambda check: check[0])
    checks = pd.DataFrame(
        [c for c in made if found[c[0]] != NOT_EVALUABLE], columns=["id", "control", "passed", "finding"]
    )
    checks["passed"] = checks.passed.astype(bool)
    rows = []
    for name, (rule, falsifier) in RULES.items():
        own, judged = checks[checks.id == name], found[name] != NOT_EVALUABLE
        share = (
            np.mean(resampled[name] == found[name]) if judged and len(batteries.seeds) >= MIN_FOR_INTERVAL else np.nan
        )
        rows.append(
            {"id": name, "verdict": found[name], "bootstrap_share": share, "unstable": bool(share < STABLE_SHARE)}
            | {
                "controls_support": bool(len(own) and own.passed.all()),
                "checks_passed": own.passed.sum(),
                "checks": len(own),
            }
            | {"rule": rule, "falsifier": falsifier, "published": OUTCOMES[name]}
        )
    return pd.DataFrame(rows), checks
