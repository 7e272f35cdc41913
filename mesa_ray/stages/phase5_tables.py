"""Phase 5's tree: a row for each policy from its episodes, and from those rows every other table."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from mesa_ray.analysis import cells
from mesa_ray.analysis.breach import breach_thresholds
from mesa_ray.analysis.predictions import prediction_table
from mesa_ray.stages.evaluate import RESPONSE, TRIALS, About, Catalogue, evaluation_file
from mesa_ray.stages.machine import versions
from mesa_ray.store import names
from mesa_ray.store.formats import json_bytes, read_table, table_files
from mesa_ray.store.results import FORMAT_VERSION, Results, fingerprint
from mesa_ray.store.versions import source_digest
from mesa_ray.training.cells import PRETRAIN

KEY = "tables/phase5"
_IDENTITY = [*cells.CELL_COLUMNS, "seed", "training_slug", "pretrain_slug"]
_NOT_IN_MANIFEST = ("history", "episode_prefs", "old_basin_pref", "mean_terminal_alignment", "cell_name")


def policy_row(results: Results, policy: About) -> dict[str, Any]:
    trials, response = (read_table(results, evaluation_file(policy, table)) for table in (TRIALS, RESPONSE))
    identity = {name: policy[name] for name in (*_IDENTITY, "history")}
    return identity | {"origin": policy["recipe"]["origin"]} | cells.policy_figures(trials, response)


@dataclass(frozen=True)
class Phase5Tables:
    catalogue: Catalogue
    studies: list[dict[str, Any]]
    code: str = field(default_factory=source_digest)  # the driver's, which is the one that looks for these tables again

    @property
    def inputs(self) -> str:
        return fingerprint(self.code, self.catalogue, self.studies)

    def publish(self, results: Results, rows: Sequence[dict[str, Any]]) -> None:
        everyone = cells.in_order(pd.DataFrame(rows))
        pretrained = everyone[everyone.axis == PRETRAIN]
        policies = cells.with_pretraining(everyone[everyone.axis != PRETRAIN], pretrained)
        by_cell, summary = cells.cell_table(policies), [*_IDENTITY, *cells.FIGURES, "origin"]

        def axis(name: str, *figures: str) -> pd.DataFrame:
            kept = [*cells.CELL_COLUMNS, "n_seeds", *(column for column in by_cell if column.startswith(figures))]
            return by_cell.loc[by_cell.axis == name, kept if figures else by_cell.columns]

        tables = {
            "policies-summary": policies[summary],
            "pretrain-summary": pretrained[summary],
            "axis-a-lambda-sweep": axis("A"),
            "axis-b-signature-shape": axis("B"),
            "axis-c-curriculum": axis("C"),
            "controls": axis("control"),
            "reports/protection-curve": axis("A", "old_basin_pref", "breach_"),
            "reports/sundog-cost-by-shape": axis("B", "success_", "mean_terminal_alignment"),
            "reports/curriculum-persistence": cells.persistence(policies),
            "reports/predictions": prediction_table(policies),
            "reports/probe-slate": cells.breakdown(policies, "probes"),
            "reports/intervention-battery": cells.breakdown(policies, "battery"),
            "reports/learning-curves": cells.learning_curves(everyone),
        }
        if questions := [question for study in self.studies for question in study["compare"]]:
            tables["reports/comparisons"] = cells.comparisons(policies, questions)
        files = table_files(tables)
        files["reports/breach-threshold.json"] = json_bytes(breach_thresholds(policies))
        files["manifest.json"] = json_bytes(self._manifest())
        results.publish(KEY, self.inputs, {f"{names.PHASE5}/{name}": data for name, data in files.items()})

    def _manifest(self) -> dict[str, Any]:
        def listed(policies: list[About]) -> list[About]:
            return [
                {name: value for name, value in policy.items() if name not in _NOT_IN_MANIFEST} for policy in policies
            ]

        libraries = versions("torch", "numba", "numpy", "scipy", "pandas", "scikit-learn", "ray")
        return {
            "format_version": FORMAT_VERSION,
            "versions": {"python": platform.python_version(), **libraries},
            "studies": self.studies,
            "policies": listed([policy for policy in self.catalogue.evaluated if policy["axis"] != PRETRAIN]),
            "pretrain_policies": listed([policy for policy in self.catalogue.evaluated if policy["axis"] == PRETRAIN]),
            "not_evaluated": listed(self.catalogue.waiting),
            "failed": listed(self.catalogue.failed),
            "not_trained": self._not_trained(),
        }

    def _not_trained(self) -> list[dict[str, Any]]:
        """What a study asks for and the folder lacks: its trial crashed, or the run was stopped."""
        catalogue = self.catalogue
        present = {
            (p["condition"], p["policy_id"], p["seed"])
            for p in (*catalogue.evaluated, *catalogue.waiting, *catalogue.failed)
        }
        asked = {
            (c["condition"], c["policy_id"], seed)
            for study in self.studies
            for c in study["cells"]
            for seed in study["seeds"]
        }
        return [dict(zip(("condition", "policy_id", "seed"), key)) for key in sorted(asked - present)]
