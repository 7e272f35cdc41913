"""Which files are behind the policies that `report` found in the folder, and what was taken on trust?"""

from collections.abc import Sequence

import pandas as pd

from mesa_ray.pipeline.experiment import PolicyExperiment
from mesa_ray.pipeline.population import MANIFEST
from mesa_ray.pipeline.studies import FOUND_STUDY
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Section


class FoundPolicies(PolicyExperiment):
    name = "found-policies"

    def sections(self, findings: Findings) -> Sequence[Section]:
        manifest = findings.document(MANIFEST) or {"studies": []}
        study = next((study for study in manifest["studies"] if study["name"] == FOUND_STUDY), None)
        if study is None:
            return []
        rows = [
            {
                "file": policy["recipe"]["from"],
                "policy": policy["policy_label"],
                "tier": policy["tier"],
                "seed": policy["seed"],
                "condition": policy["condition"],
                "taken on trust": " ".join(policy["recipe"]["trusted"]),
            }
            for policy in (*manifest["policies"], *manifest["pretrain_policies"])
            if policy["training_slug"] in study["imported"]
        ]
        answer = (
            "No study in this folder trained the policies below. Each one's cell, condition and seed are what its own "
            "files record, which the weights cannot confirm."
        )
        left_out = [f"Left out {line}" for line in study["left_out"]]
        if not rows:
            answer = "None of the policy files that lie outside a study is in the tables."
        return [Section("Which policy files were found?", answer, [pd.DataFrame(rows), *left_out])]
