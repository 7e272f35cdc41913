"""A few of a folder's policies as figures: a protected and a collapsed one, and an action field for each setting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd
import torch

from mesa_ray.evaluation.runner import STATE, Episodes, run_episodes
from mesa_ray.experiments.explorer import fields
from mesa_ray.experiments.explorer.sample import alignment_of, charts_of, middling, pref_of, shown_episodes
from mesa_ray.experiments.trajectories import PATH_COLUMNS, TOP_CAPTION, TOP_TITLE, draw_contrast, path_rows
from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.pairing import MAX_PROTECTED_PREF, MIN_COLLAPSED_PREF, MIN_PROTECTED_ALIGNMENT
from mesa_ray.pipeline.population import Population
from mesa_ray.policy.network import Policy, PolicyStack
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Plot, Section, Shown
from mesa_ray.store.names import EXPLORER
from mesa_ray.store.outputs import Contents, Table
from mesa_ray.worlds.optional import offers
from mesa_ray.worlds.world import World

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CONTRAST = Table(f"{EXPLORER}/contrast", (*PATH_COLUMNS, "training_slug"), row="policy, episode and step")
FIELDS = Table(f"{EXPLORER}/action-fields", fields.COLUMNS, row=fields.ROW)
_EPISODES = 5


@torch.no_grad()
def contrast_rows(protected: Policy, collapsed: Policy) -> pd.DataFrame:
    seeds = shown_episodes(protected.world, _EPISODES)
    parts = []
    for name, policy in (("protected", protected), ("collapsed", collapsed)):
        outcome = run_episodes(PolicyStack.of([policy]), Episodes.of_seeds(policy.world, seeds), record=[STATE])
        for episode, seed in enumerate(seeds):
            parts.append(
                path_rows(policy.world, name, seed, outcome.path(0, episode)).assign(training_slug=policy.name)
            )
    return pd.concat(parts)


def draw_own_contrast(findings: Findings) -> Figure:
    return draw_contrast(findings, findings.table(CONTRAST))


def draw_fields(findings: Findings) -> Figure:
    return fields.draw_fields(findings, findings.table(FIELDS))


CONTRAST_PLOT = Plot("protected-and-collapsed", TOP_TITLE, TOP_CAPTION, CONTRAST, draw_own_contrast)
FIELDS_PLOT = Plot(
    name="action-fields",
    title="Action fields",
    caption=f"{fields.CAPTION} Each panel is the seed with the median pref of those in the explorer.",
    table=FIELDS,
    draw=draw_fields,
)


class Contrast(PolicyExperiment):
    """The picture at the top of the page, if the folder has both kinds of policy."""

    name = "contrast"
    outputs = (CONTRAST,)
    plots = (CONTRAST_PLOT,)
    activity = "Tracing paths"
    job_seconds = 0.3

    def is_for(self, world: World) -> bool:
        return offers(world, "scene")

    def jobs(self, subject: Population) -> list[Job]:
        for chart in subject.shared(charts_of):
            policies = [policy for column in chart.columns for policy in column.policies]
            on_target = [policy for policy in policies if alignment_of(policy) >= MIN_PROTECTED_ALIGNMENT]
            protected = [policy for policy in on_target if pref_of(policy) <= MAX_PROTECTED_PREF]
            collapsed = [
                policy for policy in policies if pref_of(policy) >= MIN_COLLAPSED_PREF and policy.is_paid_by_basin
            ]
            if protected and collapsed:
                return [self.job(contrast_rows, middling(protected, alignment_of).source, middling(collapsed).source)]
        return []

    def tables(self, subject: Population) -> Contents:
        jobs = self.jobs(subject)
        return {CONTRAST: subject.read(jobs)} if jobs else {}

    def sections(self, findings: Findings) -> list[Section]:
        return [
            Section(
                "",
                "Two typical policies of this run, on goals far from the wrong spot.",
                figure=CONTRAST_PLOT,
                shown=Shown.ON_TOP,
            )
        ]


class ActionFields(PolicyExperiment):
    name = "action-fields"
    outputs = (FIELDS,)
    plots = (FIELDS_PLOT,)
    activity = "Tracing paths"
    job_seconds = 0.3

    def is_for(self, world: World) -> bool:
        return fields.has_field(world)

    def jobs(self, subject: Population) -> Sequence[Job]:
        jobs = []
        for chart in subject.shared(charts_of)[:1]:
            chosen = {column.name: middling(column.policies) for column in chart.columns}
            names = [f"{name}, seed {policy.seed}" for name, policy in chosen.items()]
            jobs.append(self.job(fields.field_rows, [policy.source for policy in chosen.values()], names))
        return jobs

    def tables(self, subject: Population) -> Contents:
        jobs = self.jobs(subject)
        return {FIELDS: subject.read(jobs)} if jobs else {}

    def sections(self, findings: Findings) -> list[Section]:
        answer = f"Among these policies, {fields.notice_taken(findings.table(FIELDS))}."
        return [Section("Where does a policy ignore its sensors?", answer, [FIELDS_PLOT])]
