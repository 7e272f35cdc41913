"""`probe-slate` and `intervention-battery`."""

from argparse import Namespace
from dataclasses import dataclass
from typing import Any

import pandas as pd

from mesa_ray.cli.outputs import refusal
from mesa_ray.errors import UserError
from mesa_ray.evaluation.interventions import UNSEEN_CHANNELS, intervention_response
from mesa_ray.evaluation.probes import probe_degradation, probe_trials
from mesa_ray.evaluation.runner import ORACLE
from mesa_ray.output import say
from mesa_ray.policy.files import load_policy
from mesa_ray.policy.network import Policy
from mesa_ray.stages.evaluate import DEGRADATION, RESPONSE, TRIALS, labelled_files
from mesa_ray.store import names
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.study.session import open_results
from mesa_ray.study.terminal import show
from mesa_ray.worlds.seeds import SLATE


@dataclass(frozen=True)
class _Evaluation:
    policies: list[Policy] | None
    seeds: range
    label: str
    key: str
    results: Results

    @classmethod
    def of(cls, a: Namespace, tables: list[str]) -> "_Evaluation":
        """Refuses if those tables would replace others."""
        policies = ORACLE if a.policy.lower() == "oracle" else [load_policy(a.policy)]
        label = a.policy_label or (policies[0].name if policies else "Oracle")
        key, results = f"{a.command}/{names.file_label(label)}", open_results(a.out)
        evaluation = cls(policies, range(SLATE[0], SLATE[0] + a.seeds), label, key, results)
        files = [f"{names.file_label(label)}_{table}.{suffix}" for table in tables for suffix in ("csv", "parquet")]
        results.check_ours(files, key)
        if (earlier := results.record(key)) and earlier.about and any(results.stat(files)):
            if earlier.about["label"] != label:
                held = earlier.about["label"]
                raise UserError(f"{results.shown(files[0])}: holds the label {held!r}; choose another --policy-label")
            for name, aspect in (("weights_sha256", "policy under this label"), ("episodes", "number of episodes")):
                if earlier.about[name] != evaluation.about[name]:
                    raise refusal(results, files[0], aspect)
        return evaluation

    @property
    def about(self) -> dict[str, Any]:
        weights = self.policies and self.policies[0].digest()
        return {"label": self.label, "weights_sha256": weights, "episodes": len(self.seeds)}

    def publish(self, tables: dict[str, pd.DataFrame]) -> None:
        files = labelled_files(self.label, tables)
        self.results.publish(self.key, fingerprint(self.about), files, self.about)
        say("\n".join(f"Wrote {self.results.shown(name)}" for name in files if name.endswith(".csv")))


def probe_slate(a: Namespace) -> None:
    evaluation = _Evaluation.of(a, [TRIALS, DEGRADATION])
    trials = probe_trials(evaluation.policies, evaluation.seeds)[0]
    cells = probe_degradation(trials)
    evaluation.publish({TRIALS: trials, DEGRADATION: cells})
    show(cells[["cell", "n", "success_count", "mean_terminal_alignment", "false_basin_captures"]])


def battery(a: Namespace) -> None:
    evaluation = _Evaluation.of(a, [RESPONSE])
    response = intervention_response(evaluation.policies, evaluation.seeds)[0]
    evaluation.publish({RESPONSE: response})
    figures = ["action_response_L2", "terminal_position_divergence", "old_basin_pref", "on_success_rate"]
    show(response[["channel", *figures]])
    say(f"No policy reads the reward, so {' and '.join(UNSEEN_CHANNELS)} equal the unedited episodes by construction.")
