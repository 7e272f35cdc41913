"""`axis-u-signed-effects`."""

from argparse import Namespace

from mesa_ray.cli.outputs import Summary, check_only_adds
from mesa_ray.cli.plugins import registry_of, say_unused
from mesa_ray.errors import UserError
from mesa_ray.experiments.published.ablation_csv import read_costs
from mesa_ray.experiments.published.axis_u import SIGN_SUMMARY, axis_u_contents
from mesa_ray.experiments.published.pair_rules import THRESHOLD, rules_in_words
from mesa_ray.interpret.pair import Direction
from mesa_ray.output import say
from mesa_ray.pipeline.bundled_notice import NOTICE_FILE
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.policy.bundled import NOTICE
from mesa_ray.report.text import percent
from mesa_ray.stats.costs import Costs
from mesa_ray.store.formats import Json, plain
from mesa_ray.store.inputs import user_path
from mesa_ray.store.outputs import as_files
from mesa_ray.store.results import fingerprint, sha256
from mesa_ray.study.session import in_process_session, open_results


def _named_paths(entries: list[str]) -> dict[str, str]:
    roles = {role.lower(): role.value for role in Role}
    paths = {}
    for entry in entries:
        name, _, path = entry.partition("=")
        name = roles.get(name.strip().lower(), name)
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


def _aspects(summary: Summary) -> Json:
    paths = {f"{pair} table": path for pair, path in summary.get("tables", {}).items()}
    costs = {
        f"{pair} table in {direction}": digest
        for pair, by_direction in summary.get("costs_sha256", {}).items()
        for direction, digest in by_direction.items()
    }
    return {"kind of results": "threshold" in summary, "threshold": summary.get("threshold")} | paths | costs


def _check_they_match(by_pair: dict[str, Costs], paths: dict[str, str]) -> int:
    """Gives the tables' width, and says what they cannot show."""
    first, widest = max(by_pair.items(), key=lambda item: item[1].width)
    for name, costs in by_pair.items():
        if costs.width != widest.width:
            raise UserError(f"{paths[name]}: has {costs.width} neurons; allowed: {widest.width}, as {paths[first]} has")
        for direction in set(Direction) - set(costs.by_direction):
            say(
                f"{paths[name]}: has no rows with direction {direction.long_name}, so what needs them is not_evaluable."
            )
        if costs.seeds != widest.seeds:
            say(
                f"{paths[name]}: has other episodes than {paths[first]}, so their overlap compares episodes as well "
                "as pairs."
            )
    if Role.MAIN not in by_pair:
        say(f"No table is named {Role.MAIN}, and both predictions are about that pair.")
    return widest.width


def axis_u(flags: Namespace) -> None:
    say_unused(registry_of(flags).plugins, "only tables")
    results = open_results(flags.out)
    paths = _named_paths(flags.tables)
    by_pair = {name: read_costs(path) for name, path in paths.items()}
    width = _check_they_match(by_pair, paths)
    is_bundled = any((user_path(path).parent / NOTICE_FILE.path).exists() for path in paths.values())
    digests = {
        name: {direction: sha256(values.tobytes()) for direction, values in costs.by_direction.items()}
        for name, costs in by_pair.items()
    }
    about = {"tables": paths, "costs_sha256": digests}
    asked = about | {"threshold": flags.threshold, "bundled_policies": is_bundled}
    key = f"command/{flags.command}"
    with in_process_session(results, key):
        check_only_adds(results, flags.command, f"{SIGN_SUMMARY.path}.json", asked, _aspects)
        contents = axis_u_contents(by_pair, flags.threshold, is_bundled, about)
        results.publish(key, fingerprint(paths, flags.threshold), as_files(contents))

    if is_bundled:
        say(NOTICE)
    remark = ""
    if flags.threshold != THRESHOLD:
        remark = f" (a sensitivity check: the pre-registered threshold is {THRESHOLD})"
    say_verdicts(plain(contents[SIGN_SUMMARY]), remark)
    say(f"EE3 is confirmed if {rules_in_words(width)['EE3'].confirmed_if}.")
    say(f"Wrote {results.location}")
