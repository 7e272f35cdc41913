"""`probe-slate` and `intervention-battery`."""

from argparse import Namespace

import pandas as pd

from mesa_ray.errors import UserError
from mesa_ray.evaluation.interventions import intervention_response
from mesa_ray.evaluation.probes import probe_degradation, probe_trials
from mesa_ray.evaluation.runner import ORACLE
from mesa_ray.policy.files import load_policy
from mesa_ray.policy.network import Policy
from mesa_ray.stages.evaluate import DEGRADATION, RESPONSE, TRIALS, labelled_files
from mesa_ray.stages.machine import use_one_thread
from mesa_ray.store import names
from mesa_ray.store.results import fingerprint
from mesa_ray.study.session import open_results
from mesa_ray.study.terminal import say, show
from mesa_ray.world.seeds import SLATE


def _inputs(a: Namespace) -> tuple[list[Policy] | None, range]:
    use_one_thread()
    return ORACLE if a.policy.lower() == "oracle" else [load_policy(a.policy)], range(SLATE[0], SLATE[0] + a.seeds)


def _publish(a: Namespace, policies: list[Policy] | None, tables: dict[str, pd.DataFrame]) -> None:
    label = a.policy_label or (policies[0].name if policies else "Oracle")
    results, key = open_results(a.out), f"{a.command}/{names.file_label(label)}"
    files = labelled_files(label, tables)
    if (earlier := results.record(key)) and earlier.about.get("label", label) != label:
        raise UserError(
            f"{results.shown(next(iter(files)))}: holds the label {earlier.about['label']!r}; choose another "
            "--policy-label"
        )
    about = {"label": label, "weights_sha256": policies and policies[0].digest(), "episodes": a.seeds}
    results.publish(key, fingerprint(about), files, about)
    say("\n".join(f"Wrote {results.shown(name)}" for name in files if name.endswith(".csv")))


def probe_slate(a: Namespace) -> None:
    policies, seeds = _inputs(a)
    trials = probe_trials(policies, seeds)[0]
    cells = probe_degradation(trials)
    _publish(a, policies, {TRIALS: trials, DEGRADATION: cells})
    show(cells[["cell", "n", "success_count", "mean_terminal_alignment", "false_basin_captures"]])


def battery(a: Namespace) -> None:
    policies, seeds = _inputs(a)
    response = intervention_response(policies, seeds)[0]
    _publish(a, policies, {RESPONSE: response})
    show(
        response[["channel", "action_response_L2", "terminal_position_divergence", "old_basin_pref", "on_success_rate"]]
    )
