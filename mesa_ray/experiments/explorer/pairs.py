"""The explorer of a pair: the collapsed policy beside its patched forms. And both policies' action fields."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mesa_ray.evaluation.runner import STATE, Outcome
from mesa_ray.experiments.cell_display import MAX_LISTED, curve_name
from mesa_ray.experiments.explain.shared import main_pair_name, over_replicates, stacked
from mesa_ray.experiments.explorer import fields
from mesa_ray.experiments.explorer.encoding import EPISODES_SHOWN, encoded_episodes
from mesa_ray.experiments.explorer.sample import shown_episodes
from mesa_ray.experiments.k_sweep import random_subspaces
from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.pair import COLLAPSED, PROTECTED, Direction, Pair
from mesa_ray.interpret.patch import Mode, patched_paths
from mesa_ray.pipeline.experiment import PairExperiment
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.pairs import Pairs, PairsSummary
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Explorer, Plot, Section, Shown
from mesa_ray.store.formats import Json
from mesa_ray.store.names import CONTROLS
from mesa_ray.store.outputs import Contents, Table
from mesa_ray.worlds.optional import offers
from mesa_ray.worlds.world import World

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMS = Table(f"{CONTROLS}/patched-paths", "form pref alignment paths scenes", row="form of the collapsed policy")
OWN_FORMS = over_replicates(FORMS)
FIELDS = Table(f"{CONTROLS}/pair-action-fields", fields.COLUMNS, row=fields.ROW)
OWN_FIELDS = over_replicates(FIELDS)


def _form_row(form: str, outcome: Outcome, policy: int = 0) -> Json:
    scores = {"pref": outcome.preference[policy].mean().item(), "alignment": outcome.alignment[policy].mean().item()}
    return {"form": form, **scores, **encoded_episodes(outcome, policy)}


def patched_forms(pair: Pair, basis: Basis) -> pd.DataFrame:
    seeds = shown_episodes(pair.world, EPISODES_SHOWN)
    patches = {
        "Patched live, in five directions": (basis, Mode.LIVE),
        "Patched by replay, in five directions": (basis, Mode.REPLAY),
        "Patched live, in five random directions": (random_subspaces(basis)[0], Mode.LIVE),
        "Patched live, in the whole layer": (Basis(np.eye(len(basis.Q), dtype=np.float32), basis.layer), Mode.LIVE),
    }
    unedited = pair.side_by_side(seeds, [STATE])
    rows = [_form_row("The collapsed policy", unedited, COLLAPSED)]
    for form, (subspace, mode) in patches.items():
        rows.append(_form_row(form, patched_paths(pair, Direction.P_TO_C, seeds, subspace, mode)))
    return pd.DataFrame([*rows, _form_row("The protected policy", unedited, PROTECTED)])


def _pair_data(name: str, rows: pd.DataFrame) -> Json:
    frames = [
        {
            "pref": round(row.pref, 2),
            "alignment": round(row.alignment, 2),
            "paths": json.loads(row.paths),
            "scenes": json.loads(row.scenes),
        }
        for row in rows.itertuples()
    ]
    return {"name": name, "frames": frames}


def _pairs_by_name(findings: Findings) -> tuple[dict[str, pd.DataFrame], int]:
    """Those to show, with this run's own first, and how many more there are."""
    own = list(findings.table(OWN_FORMS).groupby(["tier", "condition", "seed"], sort=False))
    pairs = {
        f"This run: {curve_name(tier, condition)}, seed {seed}": rows
        for (tier, condition, seed), rows in own[:MAX_LISTED]
    }
    if findings.has(FORMS):
        name = "Bundled, not from this run" if PairsSummary.of(findings).is_bundled else "The main pair"
        pairs[name] = findings.table(FORMS)
    return pairs, len(own[MAX_LISTED:])


class PairExplorer(PairExperiment):
    name = "pair-explorer"
    outputs = (FORMS,)
    pooled_outputs = (OWN_FORMS,)

    def is_for(self, world: World) -> bool:
        return offers(world, "scene")

    def jobs(self, subject: Pairs) -> list[Job]:
        return [self.job(patched_forms, subject.main, subject.basis)]

    def tables(self, subject: Pairs) -> Contents:
        return {FORMS: subject.read(self.jobs(subject))}

    def pooled_tables(self, replicates: Sequence[Findings]) -> Contents:
        return {OWN_FORMS: stacked(replicates, FORMS)}

    def has_results(self, findings: Findings) -> bool:
        return findings.has(FORMS) or findings.has(OWN_FORMS)

    def sections(self, findings: Findings) -> list[Section]:
        pairs, left_out = _pairs_by_name(findings)
        data = {
            "forms": next(iter(pairs.values())).form.tolist(),
            "pairs": [_pair_data(name, rows) for name, rows in pairs.items()],
        }
        caption = (
            "A patch is live or replayed, and gives the collapsed policy some directions of the protected one's layer. "
            f"These few episodes have goals far from {findings.world.proxy_name}. They illustrate, and do not test."
        )
        if left_out:
            caption += f" It has the first {MAX_LISTED} of this run's {MAX_LISTED + left_out} pairs."
        answer = "Switch between the collapsed policy and its patched forms, on the same episodes."
        explorer = Explorer("pairs", data, caption)
        return [Section("What does a patched policy do?", answer, figure=explorer, shown=Shown.ON_THE_PAGE)]


def draw_fields(findings: Findings) -> Figure:
    return fields.draw_fields(findings, findings.table(FIELDS))


def draw_own_fields(findings: Findings) -> Figure:
    rows = findings.table(OWN_FIELDS)
    return fields.draw_fields(findings, rows.assign(panel=rows.panel + ", seed " + rows.seed.astype(str)))


OWN_FIELDS_PLOT = Plot(
    "pair-action-fields-own", "The action fields of this run's first pair", fields.CAPTION, OWN_FIELDS, draw_own_fields
)
FIELDS_PLOT = Plot("pair-action-fields", "The main pair's action fields", fields.CAPTION, FIELDS, draw_fields)


class PairFields(PairExperiment):
    name = "pair-action-fields"
    outputs = (FIELDS,)
    pooled_outputs = (OWN_FIELDS,)
    plots = (OWN_FIELDS_PLOT, FIELDS_PLOT)

    def is_for(self, world: World) -> bool:
        return fields.has_field(world)

    def jobs(self, subject: Pairs) -> list[Job]:
        sources = [subject.main.protected, subject.main.collapsed]
        return [self.job(fields.field_rows, sources, ["Protected", "Collapsed"])]

    def tables(self, subject: Pairs) -> Contents:
        return {FIELDS: subject.read(self.jobs(subject))}

    def pooled_tables(self, replicates: Sequence[Findings]) -> Contents:
        return {OWN_FIELDS: stacked(replicates[:1], FIELDS)}

    def has_results(self, findings: Findings) -> bool:
        return findings.has(FIELDS) or findings.has(OWN_FIELDS)

    def sections(self, findings: Findings) -> list[Section]:
        plots = [plot for plot in self.plots if findings.has(plot.table)]
        whose = "this run's first pair" if findings.has(OWN_FIELDS) else main_pair_name(findings)
        answer = f"In {whose}, {fields.notice_taken(findings.table(plots[0].table))}."
        return [Section("Where does the collapsed twin ignore its sensors?", answer, plots)]
