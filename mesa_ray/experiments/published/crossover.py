"""What do these pairs say of the three findings that the original study carries over to its geometry work?"""

from mesa_ray.experiments import k_sweep
from mesa_ray.experiments.directions import aim, by_direction
from mesa_ray.experiments.patch_success import WORKING_PATCH, medians
from mesa_ray.experiments.published import axis_u
from mesa_ray.experiments.published.axis_t_outputs import MAIN_PARTITION
from mesa_ray.experiments.published.pair_rules import OPPOSED
from mesa_ray.experiments.published.support import VERDICTS
from mesa_ray.interpret.pair import Direction
from mesa_ray.pipeline.experiment import OnShadowField, PairExperiment
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.pipeline.pairing import CANDIDATES
from mesa_ray.pipeline.pairs import PairsSummary
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Section, Shown
from mesa_ray.stats.verdict import Verdict
from mesa_ray.store.outputs import rows_with

_HEADING = "Crossover to the geometry work"
_ADDITIVE_WITHIN = 0.1


def _judged(findings: Findings, name: str) -> str:
    row = findings.table(VERDICTS).set_index("id").loc[name]
    if row.verdict == Verdict.NOT_EVALUABLE:
        return f"{name} is not evaluable"
    return f"{name} is {row.verdict}, {'with' if row.controls_support else 'without'} the controls' support"


def _patch_never_works(findings: Findings) -> bool:
    return len(k_sweep.failing_directions(findings)) == len(Direction)


def variance_finding(findings: Findings) -> str:
    alone = medians(rows_with(k_sweep.main_rows(findings), subspace="single_pc", k=1))
    top_costs = findings.document(MAIN_PARTITION)["directions"][Direction.P_TO_C]["max_mean_ablation_cost"]
    place = 1 + sum(cost > top_costs["1"] for cost in top_costs.values())
    if carried := [direction for direction, success in alone.items() if success >= WORKING_PATCH]:
        reading = f"the largest component is enough to {text.listed(map(aim, carried))}"
    elif _patch_never_works(findings):
        reading = "the five together do not patch either, so this says nothing of variance and mechanism"
    else:
        reading = "variance does not stand for mechanism here"
    return (
        f"PC1 holds {PairsSummary.of(findings).variance_share[0]:.1%} of the variance, and patched alone has a median "
        f"success of {by_direction(alone)}: {reading}. Its costliest neuron in a rescue costs "
        f"{text.number(top_costs['1'], 3)}, which ranks {place} of the five PCs. {_judged(findings, 'EE2')}."
    )


def asymmetry_finding(findings: Findings) -> str:
    usual, strict = (axis_u.opposition(findings, threshold).loc[Role.MAIN] for threshold in axis_u.FOLDERS)
    first, second = (f"{name}_count" for name in OPPOSED)
    return (
        f"Of {usual.neuron_count} neurons, zeroing {usual[first]} hurts a rescue and helps to induce collapse, "
        f"and {usual[second]} do the reverse "
        f"({strict[first]} and {strict[second]} at the threshold {strict.threshold:g}). "
        f"{_judged(findings, 'EE3')}. {_judged(findings, 'EE4')}."
    )


def additivity_finding(findings: Findings) -> str:
    rows = k_sweep.main_rows(findings)
    summed = rows_with(rows, subspace="single_pc").groupby("direction", sort=False).mean_patch_success.sum()
    together = k_sweep.whole_basis_rows(rows).set_index("direction").mean_patch_success
    apart = [direction for direction in Direction if abs(together[direction] - summed[direction]) > _ADDITIVE_WITHIN]
    if _patch_never_works(findings):
        reading = "The patch does not work on this pair, so there is no effect to share out"
    elif apart:
        reading = (
            f"To {text.listed(map(aim, apart))} they differ by more than {_ADDITIVE_WITHIN}, so no PC can "
            "be given a share of the effect"
        )
    else:
        reading = f"They agree within {_ADDITIVE_WITHIN}, so here the effects are close to additive"
    return (
        f"The five single-PC mean successes sum to {by_direction(summed)}; the five patched together give "
        f"{by_direction(together)}. {reading}."
    )


class Crossover(OnShadowField, PairExperiment):
    name = "crossover"

    def has_results(self, findings: Findings) -> bool:
        return findings.was_written(CANDIDATES)

    def sections(self, findings: Findings) -> list[Section]:
        if not findings.has(VERDICTS):
            return [
                Section(
                    _HEADING,
                    "Without a main pair, this run adds nothing to findings 2, 3 and 5.",
                    shown=Shown.IN_THE_NOTE,
                )
            ]
        answer = (
            "The original study carries three findings over to its work on halo geometry (its MESA_CROSSOVER_NOTE.md)."
        )
        if PairsSummary.of(findings).is_bundled:
            answer += " The numbers below are the bundled pairs'."
        details = [
            text.joined(
                text.bold("Finding 2: variance and mechanism."),
                f" {variance_finding(findings)} Geometry Phase 10's residual report for each primitive inherits the "
                "method: judge a route by what changes when it is intervened on, and not by how much variance it "
                "explains.",
            ),
            text.joined(
                text.bold("Finding 3: directional asymmetry."),
                f" {asymmetry_finding(findings)} Geometry's “do not promote” list inherits the signed map: it should "
                "record a route that makes another worse, as well as one that fails to help.",
            ),
            text.joined(
                text.bold("Finding 5: no linear attribution."),
                f" {additivity_finding(findings)} Geometry Phase 11's metric review inherits the method: state what "
                "removing a route does to a residual, in place of that route's percentage of the fit.",
            ),
        ]
        return [Section(_HEADING, answer, details, Shown.IN_THE_NOTE)]
