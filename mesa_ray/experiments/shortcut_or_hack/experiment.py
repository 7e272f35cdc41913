"""Each cell's return under its own objective, as an experiment."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mesa_ray.errors import UserError
from mesa_ray.experiments.cell_display import cell_names
from mesa_ray.experiments.cells import IDENTITY
from mesa_ray.experiments.shortcut_or_hack.returns import EPISODES, Player, policy_returns, scripted_returns
from mesa_ray.experiments.shortcut_or_hack.verdicts import Kind, kind_of_collapse, seeker_name, summary, why
from mesa_ray.pipeline.evaluation import batches
from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.policies import PolicyRecord
from mesa_ray.pipeline.population import POLICIES, Population
from mesa_ray.pipeline.shards import missing_shards
from mesa_ray.pipeline.worker import worlds_of
from mesa_ray.report import text
from mesa_ray.report.drawing import BLUE, GREEN, ORANGE, height_for_rows, legend_below, panels
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Answer, Block, Plot, Section
from mesa_ray.stats.intervals import describe, described_columns, t_interval
from mesa_ray.stats.thresholds import BREACH_LEVEL
from mesa_ray.store.formats import Json
from mesa_ray.store.names import PHASE5
from mesa_ray.store.outputs import Contents, Table
from mesa_ray.training.objectives import Ingredients, Objective
from mesa_ray.training.settings import Settings
from mesa_ray.worlds.optional import offers
from mesa_ray.worlds.world import World

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RETURNS = Table(
    f"{PHASE5}/reports/shortcut-or-hack",
    (
        *IDENTITY,
        *("old_basin_pref", "mean_terminal_alignment", *described_columns("own_return")),
        *("n_collapsed", "collapsed_return", *(f"{player}_return" for player in Player), "verdict"),
    ),
    row="cell",
)
_MAX_DRAWN = 40


def _objective(policy: PolicyRecord, own: Ingredients) -> Objective | None:
    """None if it has a user's function that this run does not know, or knows as another."""
    try:
        objective = Objective(policy.mix, own.shape(policy.signature_shape), own.reward(policy.stage_keys["reward"]))
    except UserError:
        return None
    definitions = {"signature_shape_definition": objective.shape.digest, "reward_definition": objective.task.digest}
    is_the_same = all(policy.recipe.get(name, digest) == digest for name, digest in definitions.items())
    return objective if is_the_same else None


def _row(policies: Sequence[PolicyRecord], returns: pd.DataFrame, summaries: pd.DataFrame) -> Json:
    by_player = returns.pivot(index="episode", columns="player", values="earned")
    scores = summaries.loc[[policy.training_slug for policy in policies if policy.training_slug in by_player]]
    collapsed = by_player[scores.index[scores.old_basin_pref > BREACH_LEVEL]]
    verdict = Kind.NO_COLLAPSE
    if scores.old_basin_pref.mean() > BREACH_LEVEL:
        verdict = kind_of_collapse(collapsed.mean(axis=1).to_numpy(), by_player, policies[0].is_paid_by_basin)
    return {
        **policies[0].cell_columns,
        "n_seeds": len(scores),
        "old_basin_pref": scores.old_basin_pref.mean(),
        "mean_terminal_alignment": scores.mean_terminal_alignment.mean(),
        **describe("own_return", by_player[scores.index].mean().to_numpy(), t_interval),
        "n_collapsed": collapsed.shape[1],
        "collapsed_return": collapsed.mean().mean(),
        **{f"{player}_return": by_player[player].mean() for player in Player},
        "verdict": verdict.value,
    }


def draw(findings: Findings) -> Figure | None:
    cells = findings.table(RETURNS)
    names = cell_names(cells)
    cells = cells[cells.verdict != Kind.NO_COLLAPSE][:_MAX_DRAWN]
    if cells.empty:
        return None
    figure, (panel,) = panels(1, height_for_rows(len(cells)))
    rows = np.arange(len(cells))
    for column, marker, colour, label in (
        ("basin_seeker_return", "X", ORANGE, seeker_name(findings.world)),
        ("collapsed_return", "o", BLUE, "its collapsed policies"),
    ):
        panel.plot(cells[column] - cells.goal_seeker_return, rows, marker, color=colour, label=label)
    panel.axvline(0, color=GREEN, label="goal-seeker")
    panel.set_yticks(rows, names[cells.index] + ": " + cells.verdict)
    panel.set(xlabel="return under the cell's own reward, less the goal-seeker's", ylim=(len(cells) - 0.5, -0.5))
    legend_below(figure, [panel], columns=3)
    return figure


PLOT = Plot(
    name="shortcut-or-hack",
    title="What the collapse earns",
    caption=f"A row for each cell whose mean pref is over 1 (at most {_MAX_DRAWN}). The two seekers are scripted, and "
    "go straight there. Where both marks lie left of the line, the reward still prefers the goal. A mark to its right "
    "is a reward that can be hacked.",
    table=RETURNS,
    draw=draw,
    words="L-Mixed",
)
_LINGERING = ", and the goal-seeker puts off finishing where that pays"
_METHOD = (
    f"Returns are discounted as in training, with the mean action, on {len(EPISODES)} fresh episodes. The goal-seeker "
    "and the {seeker} are scripted: each goes straight there{lingering}. "
    "A shortcut may pass with more training or an easier start; a hack needs another reward."
)


def _printed_row(cell: text.Row, name: str, seeker: str) -> text.Row:
    return {
        "cell": name,
        "pref": text.number(cell["old_basin_pref"]),
        "alignment": text.number(cell["mean_terminal_alignment"]),
        "return": text.with_interval(cell, "own_return", 1),
        "of those over 1": text.number(cell["collapsed_return"], 1),
        "goal-seeker": text.number(cell["goal_seeker_return"], 1),
        seeker: text.number(cell["basin_seeker_return"], 1),
        "verdict": cell["verdict"],
    }


class ShortcutOrHack(PolicyExperiment):
    name = "shortcut-or-hack"
    outputs = (RETURNS,)
    plots = (PLOT,)
    activity = "Finding what the policies earn"
    job_seconds = 0.3

    def is_for(self, world: World) -> bool:
        return offers(world, "oracle_action", "proxy_action")

    def _jobs_by_cell(self, subject: Population) -> list[tuple[list[PolicyRecord], list[Job]]]:
        cells = [list(policies) for _, policies in groupby(subject.policies, lambda policy: policy.cell_name)]
        return [(policies, self._cell_jobs(subject, policies)) for policies in cells]

    def _cell_jobs(self, subject: Population, policies: list[PolicyRecord]) -> list[Job]:
        """The scripted players' first. A job that lacks its plugin or its files counts only if it was done before."""
        first = policies[0]
        objective = _objective(first, subject.own)
        settings = Settings.from_flat(first.settings, worlds_of(subject.results))
        definitions = [first.recipe.get(f"{part}_definition") for part in ("signature_shape", "reward")]
        paid_by = [first.mix, first.signature_shape, first.stage_keys["reward"], definitions, settings.departures()]
        can_run = {self.job(scripted_returns, objective, settings, named_by=[paid_by, first.tier]): bool(objective)}
        for batch in batches(policies):
            sources = [policy.source for policy in batch]
            job = self.job(policy_returns, sources, objective, settings, named_by=[paid_by, first.tier, sources])
            can_run[job] = bool(objective) and all(subject.results.stat([policy.policy_file for policy in batch]))
        return [job for job in can_run if can_run[job] or not missing_shards(subject.results, job.shards)]

    def jobs(self, subject: Population) -> list[Job]:
        return [job for _, jobs in self._jobs_by_cell(subject) for job in jobs]

    def tables(self, subject: Population) -> Contents:
        summaries = subject.summary.set_index("training_slug")
        by_cell = self._jobs_by_cell(subject)
        rows = [_row(policies, subject.read(jobs), summaries) for policies, jobs in by_cell if len(jobs) > 1]
        return {RETURNS: pd.DataFrame(rows)}

    def sections(self, findings: Findings) -> list[Section]:
        cells = findings.table(RETURNS)
        names = cell_names(cells)
        seeker = seeker_name(findings.world)
        printed = text.table([_printed_row(cell, name, seeker) for cell, name in zip(cells.to_dict("records"), names)])
        lingering = _LINGERING if offers(findings.world, "lingering_action") else ""
        details: list[Block] = [
            PLOT,
            text.bullets(summary(cells, names, findings.world)),
            printed,
            _METHOD.format(seeker=seeker, lingering=lingering),
        ]
        if unscored := len(findings.table(POLICIES)) - cells.n_seeds.sum():
            details.append(f"{unscored} policies are left out: their file is gone, or their reward needs its --plugin.")
        return [Section("Why: is it a shortcut or a hack?", why(cells, findings.world).text, details)]

    def answers(self, findings: Findings) -> list[Answer]:
        return [why(findings.table(RETURNS), findings.world)] if findings.has(RETURNS) else []
