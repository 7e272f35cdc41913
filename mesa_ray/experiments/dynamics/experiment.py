"""Training's course as an experiment. It reads the learning curves, so it needs no job."""

import math

import pandas as pd

from mesa_ray.experiments.cell_display import MAX_LISTED, curve_name, short_name
from mesa_ray.experiments.dynamics import tables
from mesa_ray.experiments.dynamics.plots import BREACH_PLOT, MAP_PLOT, SURVIVAL_PLOT, followed_curves, rows_of
from mesa_ray.experiments.dynamics.tables import BREACHES, ESCAPES, SCORES, SURVIVAL
from mesa_ray.experiments.protection_curve.breach import Breach
from mesa_ray.experiments.protection_curve.outputs import sweeps
from mesa_ray.experiments.protection_curve.plain import lasts, lasts_among_settings
from mesa_ray.experiments.timelines import curve_points
from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.pipeline.population import POLICIES, Population
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Answer, Block, Section
from mesa_ray.store.outputs import Contents, rows_with

_MOMENTS = (0.4, 0.7, 1.0)  # shares of the budget


def _place(row: text.Row) -> str:
    if math.isinf(row["lambda_breach"]):
        return "at no λ"
    return f"at λ = {row['lambda_breach']:.2f}" + (" or below" if row["upper_bound"] else "")


def _course(breach: Breach, findings: Findings) -> str:
    rows = rows_of(findings, BREACHES, breach).set_index("update", drop=False)
    last = rows["update"].max()
    moments = dict.fromkeys((rows["update"] - share * last).abs().idxmin() for share in _MOMENTS)
    places = text.listed(f"{_place(rows.loc[update])} at update {update}" for update in moments)
    sentences = [f"{curve_name(breach.tier, breach.condition)}: protection breaks {places}."]
    if breach.trend and breach.trend.has_moved:
        since = f"The change since update {breach.trend.earlier_update} is"
        sentences.append(f"{since} {'clear' if breach.trend.pref_direction else 'too small for these seeds to tell'}.")
    if (used := rows.n_policies.iloc[-1]) < sum(breach.seeds_at_each_lambda):
        sentences.append(f"That is on the {used} policies that were measured at the same updates.")
    return " ".join(sentences)


def _median_escape(curve: pd.DataFrame) -> str:
    half_are_out = curve[curve.share_not_escaped <= 0.5]
    return str(half_are_out["update"].iloc[0]) if len(half_are_out) else f"after {curve['update'].max()}, if ever"


def _printed_escapes(breaches: list[Breach], findings: Findings) -> text.Markdown:
    rows = []
    for breach in breaches:
        for mix, policies in rows_of(findings, ESCAPES, breach).groupby("lambda"):
            curve = rows_with(rows_of(findings, SURVIVAL, breach), policy_id=policies.policy_id.iloc[0])
            row = {
                "tier": short_name(findings, breach.tier, breach.condition),
                "λ": f"{mix:g}",
                "seeds": len(policies),
                "ever over 1": policies.ever_collapsed.sum(),
                "of those, escaped": (policies.ever_collapsed & ~policies.censored).sum(),
                "half of all are out by update": _median_escape(curve),
            }
            rows.append(row)
    return text.table(rows)


class Dynamics(PolicyExperiment):
    name = "dynamics"
    outputs = (BREACHES, SCORES, ESCAPES, SURVIVAL)
    plots = (BREACH_PLOT, MAP_PLOT, SURVIVAL_PLOT)

    def tables(self, subject: Population) -> Contents:
        points = subject.shared(curve_points)
        escapes = tables.escape_times(points)
        return {
            BREACHES: tables.breaches_over_time(points),
            SCORES: tables.scores_over_time(points),
            ESCAPES: escapes,
            SURVIVAL: tables.survival_curves(escapes, points),
        }

    def sections(self, findings: Findings) -> list[Section]:
        curves = followed_curves(findings)[:MAX_LISTED]
        if not curves:
            return []
        courses = text.bullets(_course(breach, findings) for breach in curves if len(breach.lambdas) > 1)
        details: list[Block] = [courses, BREACH_PLOT, MAP_PLOT, SURVIVAL_PLOT, _printed_escapes(curves, findings)]
        answer = "".join(answer.text for answer in self.answers(findings))
        return [Section("Does the collapse last?", answer, details)]

    def answers(self, findings: Findings) -> list[Answer]:
        followed = followed_curves(findings)
        if not followed:
            return []
        curves = sweeps(followed)
        answer = lasts(curves[0], curves, findings.table(POLICIES)) if curves else lasts_among_settings(followed)
        return [answer] if answer else []
