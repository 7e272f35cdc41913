"""`axis-u-signed-effects`."""

import json
from argparse import Namespace
from typing import Any

from mesa_ray.analysis.ablation_csv import read_costs
from mesa_ray.analysis.axis_u import HELD_OUT, MAIN, THRESHOLD
from mesa_ray.analysis.support import rules
from mesa_ray.cli.outputs import Summary, check_only_adds
from mesa_ray.errors import UserError
from mesa_ray.interpret.pair import Direction
from mesa_ray.output import say
from mesa_ray.policy.bundled import NOTICE
from mesa_ray.report.text import percent
from mesa_ray.stages.ablation_files import BUNDLED_README, axis_u_files
from mesa_ray.store.inputs import user_path
from mesa_ray.store.results import fingerprint, sha256
from mesa_ray.study.session import open_results


def _named_paths(entries: list[str]) -> dict[str, str]:
    known, paths = {name.lower(): name for name in (MAIN, *HELD_OUT)}, {}
    for entry in entries:
        name, _, path = entry.partition("=")
        name = known.get(name.strip().lower(), name)
        if not name or not path or name in paths:
            raise UserError(
                f"--tables has {entry!r}; allowed: PAIR=FILE, each pair once, such as cliff=ablation-table.csv"
            )
        paths[name] = path
    return paths


def say_verdicts(summary: Summary, remark: str = "") -> None:
    say(", ".join(f"{name}: {verdict}" for name, verdict in summary["verdicts"].items()) + remark)
    rates = [f"{name} {percent(rate)}" for name, rate in summary["null_rates"].items() if rate is not None]
    if rates:
        say(f"How often pure noise of this size confirms each rule: {', '.join(rates)}.")


def _aspects(summary: Summary) -> dict[str, Any]:
    paths = {f"{pair} table": path for pair, path in summary.get("tables", {}).items()}
    costs = {
        f"{pair} table in {direction}": digest
        for pair, by_direction in summary.get("costs_sha256", {}).items()
        for direction, digest in by_direction.items()
    }
    return {"kind of results": "threshold" in summary, "threshold": summary.get("threshold")} | paths | costs


def axis_u(a: Namespace) -> None:
    results, paths = open_results(a.out), _named_paths(a.tables)
    by_pair = {name: read_costs(path) for name, path in paths.items()}
    first, widest = max(by_pair.items(), key=lambda item: item[1].width)
    for name, costs in by_pair.items():
        if costs.width != widest.width:
            raise UserError(f"{paths[name]}: has {costs.width} neurons; allowed: {widest.width}, as {paths[first]} has")
        for direction in set(Direction) - set(costs.by_direction):
            say(
                f"{paths[name]}: has no rows with direction {Direction(direction).long_name}, so what needs them is "
                "not_evaluable."
            )
        if costs.seeds != widest.seeds:
            say(
                f"{paths[name]}: has other episodes than {paths[first]}, so their overlap compares episodes as well "
                "as pairs."
            )
    if MAIN not in by_pair:
        say(f"No table is named {MAIN}, and both predictions are about that pair.")
    bundled = any((user_path(path).parent / BUNDLED_README).exists() for path in paths.values())
    digests = {
        name: {direction: sha256(values.tobytes()) for direction, values in costs.by_direction.items()}
        for name, costs in by_pair.items()
    }
    about = {"tables": paths, "costs_sha256": digests}
    asked = about | {"threshold": a.threshold, "bundled_policies": bundled}
    check_only_adds(results, a.command, "summary.json", asked, _aspects)
    files = axis_u_files(by_pair, a.threshold, bundled, about)
    results.publish(f"command/{a.command}", fingerprint(paths, a.threshold), files)

    if bundled:
        say(NOTICE)
    gating = "" if a.threshold == THRESHOLD else f" (a sensitivity check: the pre-registered threshold is {THRESHOLD})"
    say_verdicts(json.loads(files["summary.json"]), gating)
    say(f"EE3 is confirmed if {rules(widest.width)['EE3'].confirmed_if}.")
    say(f"Wrote {results.location}")
