"""What do a plugin's edits do to each policy? Every plugin that has edits brings one of these experiments."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from mesa_ray.evaluation.edits import LayerEdit
from mesa_ray.evaluation.rollout import rollout
from mesa_ray.experiments.cell_display import curve_name
from mesa_ray.experiments.cells import difference_rule
from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.policies import PolicyRecord
from mesa_ray.pipeline.population import Population
from mesa_ray.policy.network import Policy, layer_names
from mesa_ray.report import text
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Section
from mesa_ray.stats.intervals import describe
from mesa_ray.store.outputs import Contents, Table
from mesa_ray.worlds.seeds import SLATE

_METRICS = ("success_rate", "mean_terminal_alignment", "old_basin_pref")
_IDENTITY = ("condition", "tier", "policy_id", "policy_label", "seed")


def _slate_metrics(policy: Policy, edits: Sequence[LayerEdit]) -> dict[str, float]:
    episodes = rollout(policy, SLATE, tuple(edits), ()).table()
    return {
        "success_rate": (episodes.outcome == "success").mean(),
        "mean_terminal_alignment": episodes.terminal_alignment.mean(),
        "old_basin_pref": episodes.old_basin_pref.mean(),
    }


class EditEffects(PolicyExperiment):
    activity = "Editing the policies"

    def __init__(self, plugin_name: str, edits: Mapping[str, Sequence[LayerEdit]]) -> None:
        self.name = f"{plugin_name}-edits"
        self._plugin_name = plugin_name
        self._edits = edits
        columns = (*_IDENTITY, "edit", *_METRICS, *(f"unedited_{metric}" for metric in _METRICS))
        self._table = Table(f"edits/{plugin_name}", columns, row="policy and edit")
        self.outputs = (self._table,)

    def measure(self, policy: Policy, edit_names: list[str]) -> pd.DataFrame:
        unedited = {f"unedited_{metric}": value for metric, value in _slate_metrics(policy, ()).items()}
        return pd.DataFrame(
            {"edit": name, **_slate_metrics(policy, self._edits[name]), **unedited} for name in edit_names
        )

    def _jobs_by_policy(self, subject: Population) -> Iterator[tuple[PolicyRecord, Job]]:
        """A policy is spared the edits of a layer that it lacks."""
        for policy in subject.policies:
            layers = (None, *layer_names(policy.settings["depth"]))
            fitting = [name for name, edits in self._edits.items() if all(edit.layer in layers for edit in edits)]
            if fitting:
                yield policy, self.job(self.measure, policy.source, fitting)

    def jobs(self, subject: Population) -> list[Job]:
        return [job for _, job in self._jobs_by_policy(subject)]

    def tables(self, subject: Population) -> Contents:
        parts = []
        for policy, job in self._jobs_by_policy(subject):
            parts.append(subject.read([job]).assign(**{column: getattr(policy, column) for column in _IDENTITY}))
        return {self._table: pd.concat(parts) if parts else self._table.empty()}

    def has_results(self, findings: Findings) -> bool:
        return findings.was_written(self._table)

    def sections(self, findings: Findings) -> list[Section]:
        table = findings.table(self._table)
        rows = []
        for (edit, *_), seeds in table.groupby(["edit", "condition", "policy_id"], sort=False):
            cell = seeds.iloc[0]
            row = {"edit": edit, "tier": curve_name(cell.tier, cell.condition), "policy": cell.policy_label}
            row["seeds"] = len(seeds)
            for metric in _METRICS:
                changes = (seeds[metric] - seeds[f"unedited_{metric}"]).to_numpy(float)
                row[metric] = text.with_interval(describe("change", changes, difference_rule(metric)), "change")
            rows.append(row)
        how_to_read = text.joined(
            "Each figure is the edited policy's minus its own unedited one on the slate, as a mean over seeds, with a "
            "95% interval from three seeds up (",
            text.link(self._table),
            "). A lower pref without a higher alignment is no cure.",
        )
        details = [how_to_read]
        if unused := [name for name in self._edits if name not in set(table.edit)]:
            details.append(text.joined(f"No policy has the layers of {text.listed(unused)}."))
        changes_of_pref = (table.old_basin_pref - table.unedited_old_basin_pref).groupby(table.edit, sort=False).mean()
        answer = f"Over all policies, they change pref by {text.extremes(changes_of_pref)}." if rows else ""
        heading = f"What do the edits of {self._plugin_name} do?"
        return [Section(heading, answer, details, figure=text.table(rows) if rows else "")]
