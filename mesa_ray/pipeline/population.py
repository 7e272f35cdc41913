"""The policies of a results folder, as the subject of experiments."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import pandas as pd

from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.keys import KeyColumns
from mesa_ray.pipeline.machine import versions
from mesa_ray.pipeline.metrics import METRICS, PolicyMetrics, is_lacking, policy_metrics
from mesa_ray.pipeline.policies import CELL_COLUMNS, PolicyRecord
from mesa_ray.pipeline.studies import StudyRecord
from mesa_ray.pipeline.subject import Subject
from mesa_ray.store import names
from mesa_ray.store.formats import Json
from mesa_ray.store.outputs import Contents, Document, Table
from mesa_ray.store.results import FORMAT_VERSION, Results
from mesa_ray.training.objectives import Ingredients
from mesa_ray.worlds.world import World

_SUMMARY_COLUMNS = (*CELL_COLUMNS, "seed", "training_slug", "pretrain_slug", *METRICS, "origin")
POLICIES = Table(f"{names.PHASE5}/policies-summary", _SUMMARY_COLUMNS, row="cell and training seed")
PRETRAINED = Table(f"{names.PHASE5}/pretrain-summary", _SUMMARY_COLUMNS, row="earlier curriculum stage and seed")
MANIFEST = Document(f"{names.PHASE5}/manifest")
CURVE_COLUMNS = [
    "update", "success_rate", "mean_terminal_alignment", "old_basin_pref", "value_loss", "entropy", "approx_kl",
    "clipfrac", "explained_variance",
]  # fmt: skip
_CURVE_IDENTITY = ("condition", "policy_id", "policy_label", "tier", "axis", "seed")
LEARNING_CURVES = Table(
    f"{names.PHASE5}/reports/learning-curves",
    (*_CURVE_IDENTITY, *CURVE_COLUMNS),
    row="policy and point of its curve",
)
# Between them these hold all that the policies' records do, so damaged ones can be rebuilt.
POPULATION_OUTPUTS = (POLICIES, PRETRAINED, LEARNING_CURVES, MANIFEST)


class Population(Subject):
    def __init__(
        self,
        results: Results,
        records: Sequence[PolicyRecord],
        studies: Sequence[StudyRecord],
        own: Ingredients | None = None,
    ) -> None:
        super().__init__(results)
        self.own = own or Ingredients()  # what this run knows of the user's shapes and rewards
        self.records = sorted(records, key=PolicyRecord.table_order)  # with the earlier stages of curricula
        self.policies = [policy for policy in self.records if not policy.is_pretrain]
        self.studies = studies
        self._metrics: dict[str, PolicyMetrics] = {}

    def adopt_metrics(self, by_slug: Mapping[str, PolicyMetrics]) -> None:
        """Takes metrics that other workers have read."""
        self._metrics.update(by_slug)

    def metrics(self, slug: str) -> PolicyMetrics:
        if slug not in self._metrics:
            self._metrics[slug] = policy_metrics(self.results, self._by_slug[slug])
        return self._metrics[slug]

    @cached_property
    def _by_slug(self) -> dict[str, PolicyRecord]:
        return {policy.training_slug: policy for policy in self.records}

    @cached_property
    def _rows(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                **policy.cell_columns,
                "seed": policy.seed,
                "training_slug": policy.training_slug,
                "pretrain_slug": policy.pretrain_slug,
                **self.metrics(policy.training_slug).overall,
                "origin": policy.origin,
            }
            for policy in self.records
        )

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The rows of `policies-summary`."""
        return self._rows[[not policy.is_pretrain for policy in self.records]]

    @cached_property
    def pretrain_summary(self) -> pd.DataFrame:
        return self._rows[[policy.is_pretrain for policy in self.records]]

    @cached_property
    def learning_curves(self) -> pd.DataFrame:
        """The rows of `learning-curves`."""
        rows = [
            {column: getattr(policy, column) for column in _CURVE_IDENTITY} | point
            for policy in self.records
            for point in policy.history
        ]
        return pd.DataFrame(rows, columns=LEARNING_CURVES.columns)

    @cached_property
    def key_columns(self) -> KeyColumns:
        return KeyColumns.of(self.records)

    def finished(self, contents: Contents) -> Contents:
        finished: Contents = {}
        for output, content in self.key_columns.add_to(contents).items():
            if isinstance(output, Table) and isinstance(content, pd.DataFrame):
                kept = [column for column in output.columns if not is_lacking(self.world, column)]
                output, content = replace(output, columns=kept), content[kept]
            finished[output] = content
        return finished

    @cached_property
    def world(self) -> World:
        """Its policies' kind of world, with the parameters of the first."""
        return self.records[0].world(self.results)


class EvaluatedPopulation(Population):
    """Every evaluated policy. Its tables come with the summaries and the manifest."""

    def __init__(
        self, results: Results, catalogue: Catalogue, studies: Sequence[StudyRecord], own: Ingredients
    ) -> None:
        super().__init__(results, catalogue.evaluated, studies, own)
        self._catalogue = catalogue

    def description(self) -> Contents:
        return {
            POLICIES: self.summary,
            PRETRAINED: self.pretrain_summary,
            LEARNING_CURVES: self.learning_curves,
            MANIFEST: self._manifest(),
        }

    def _manifest(self) -> Json:
        evaluated = self._catalogue.evaluated
        libraries = versions("torch", "numba", "numpy", "scipy", "pandas", "scikit-learn", "ray")
        return {
            "format_version": FORMAT_VERSION,
            "versions": {"python": platform.python_version(), **libraries},
            "studies": [study.to_json() for study in self.studies],
            "policies": [_entry(policy) for policy in evaluated if not policy.is_pretrain],
            "pretrain_policies": [_entry(policy) for policy in evaluated if policy.is_pretrain],
            "not_evaluated": [_entry(policy) for policy in self._catalogue.waiting],
            "failed": [_entry(policy) for policy in self._catalogue.failed],
            "not_trained": self._not_trained(),
        }

    def _not_trained(self) -> list[Json]:
        """What a study asks for and the folder lacks: its trial crashed, or the run was stopped."""
        recorded = [*self._catalogue.trained, *self._catalogue.failed]
        present = {(policy.condition, policy.policy_id, policy.seed) for policy in recorded}
        asked = {
            (cell["condition"], cell["policy_id"], seed)
            for study in self.studies
            for cell in study.cells
            for seed in study.seeds
        }
        return [dict(zip(("condition", "policy_id", "seed"), key)) for key in sorted(asked - present)]


def _entry(policy: PolicyRecord) -> Json:
    return {name: value for name, value in policy.to_json().items() if name not in ("history", "cell_name")}
