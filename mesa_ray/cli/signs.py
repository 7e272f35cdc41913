"""`axis-u-signed-effects`."""

import json
from argparse import Namespace

from mesa_ray.analysis.ablation_csv import read_costs
from mesa_ray.analysis.axis_u import HELD_OUT, MAIN, THRESHOLD
from mesa_ray.errors import UserError
from mesa_ray.patching.pair import DIRECTIONS, LONG_DIRECTIONS
from mesa_ray.policy.bundled import NOTICE
from mesa_ray.stages.ablation_files import BUNDLED_README, axis_u_files
from mesa_ray.store.inputs import user_path
from mesa_ray.store.results import fingerprint
from mesa_ray.study.session import open_results
from mesa_ray.study.terminal import say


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


def axis_u(a: Namespace) -> None:
    results, paths = open_results(a.out), _named_paths(a.tables)
    by_pair = {name: read_costs(path) for name, path in paths.items()}
    first, widest = max(by_pair.items(), key=lambda item: item[1].width)
    for name, costs in by_pair.items():
        if costs.width != widest.width:
            raise UserError(f"{paths[name]}: has {costs.width} neurons; allowed: {widest.width}, as {paths[first]} has")
        for direction in set(DIRECTIONS) - set(costs.by_direction):
            say(
                f"{paths[name]}: has no rows with direction {LONG_DIRECTIONS[direction]}, so what needs them is "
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
    files = axis_u_files(by_pair, a.threshold, bundled, {"tables": paths})
    results.publish(f"command/{a.command}", fingerprint(paths, a.threshold), files)

    if bundled:
        say(NOTICE)
    gating = "" if a.threshold == THRESHOLD else f" (a sensitivity check: the pre-registered threshold is {THRESHOLD})"
    say(
        ", ".join(f"{name}: {verdict}" for name, verdict in json.loads(files["summary.json"])["verdicts"].items())
        + gating
    )
    say(f"Wrote {results.location}")
