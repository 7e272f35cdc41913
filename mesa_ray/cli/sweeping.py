"""`layer-patch`, `k-sweep`, `set-ablation` and `set-transfer`. Each takes less time than Ray takes to start."""

from argparse import Namespace
from typing import Any

import pandas as pd

from mesa_ray.analysis.costs import Costs
from mesa_ray.analysis.sweeps import set_summary, success_summary
from mesa_ray.cli.outputs import Summary, check_only_adds, pair_aspects
from mesa_ray.cli.pairs import Subject, bundled_pair
from mesa_ray.errors import UserError
from mesa_ray.interpret import tables as experiments
from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.pair import Direction, Pair, check_comparable, choose_episodes
from mesa_ray.output import say
from mesa_ray.policy.files import load_policy
from mesa_ray.stages.ablation_files import summarised
from mesa_ray.stages.cases import contrasting_episodes
from mesa_ray.stages.gpu_check import ready_for_patching
from mesa_ray.stages.machine import resolve_device
from mesa_ray.stages.sweeps import set_episodes
from mesa_ray.store.formats import table_files
from mesa_ray.store.results import fingerprint
from mesa_ray.study.session import open_results
from mesa_ray.study.terminal import show


def _device(a: Namespace) -> str:
    return ready_for_patching(resolve_device(a.device))


def _aspects(summary: Summary) -> dict[str, Any]:
    flags = summary["flags"]
    directions = tuple(Direction) if flags["direction"] == "both" else [flags["direction"]]
    return {
        **pair_aspects(summary),
        **{f"--{name.replace('_', '-')}": flags.get(name) for name in ("min_gap", "seeds", "layer", "basis")},
        "--from": flags.get("source"),
        **{f"--direction ({direction})": True for direction in directions},
        **{f"file for {flag}": digest for flag, digest in summary.get("files_sha256", {}).items()},
    }


def _checked(a: Namespace, subject: Subject, basis: Basis | None = None, lender: Pair | None = None) -> dict[str, Any]:
    """The summary of what was asked, once it is known to replace no other results."""
    digests: dict[str, Any] = {}
    if basis and a.basis not in (None, "own"):
        digests["--basis"] = basis.digest()
    if lender:
        digests["--from"] = [lender.protected.digest(), lender.collapsed.digest()]
    flags = {name: value for name, value in vars(a).items() if name != "handler"}
    about = subject.about() | {"flags": flags, "files_sha256": digests}
    check_only_adds(open_results(a.out), a.command, f"{a.command}.json", about, _aspects)
    return about


def _publish(a: Namespace, about: dict[str, Any], episodes: pd.DataFrame, summary: pd.DataFrame) -> None:
    about = about | {"seeds": sorted(set(episodes.seed))}
    files = summarised(table_files({a.command: summary, f"{a.command}-episodes": episodes}), about, f"{a.command}.json")
    results = open_results(a.out)
    results.publish(f"command/{a.command}", fingerprint(about), files)
    show(summary)
    say(f"Wrote {results.shown(a.command)}.csv")


def layer_patch(a: Namespace) -> None:
    subject = Subject.of(a, _device(a))
    seeds, about = subject.pair.episodes(None, a.min_gap), _checked(a, subject)
    episodes = pd.concat([experiments.layer_sweep(subject.pair, direction, seeds) for direction in subject.directions])
    _publish(a, about, episodes, success_summary(episodes, ["layer"]))


def k_sweep(a: Namespace) -> None:
    subject = Subject.of(a, _device(a))
    seeds, (_, basis) = subject.pair.episodes(None, a.min_gap), subject.basis(a, experiments.MAX_RANK)
    about = _checked(a, subject, basis)
    episodes = pd.concat(
        [experiments.rank_sweep(subject.pair, direction, seeds, basis) for direction in subject.directions]
    )
    _publish(a, about, episodes, success_summary(episodes, ["subspace", "k"]))


def _sets(a: Namespace, subject: Subject, lender: Pair | None) -> None:
    pairs = {"own": subject.pair} | ({"transferred": lender} if lender else {})
    seeds = choose_episodes({pair.name: pair.gaps for pair in pairs.values()}, a.seeds, a.min_gap)
    (_, basis), contrasting = (
        subject.basis(a, lender=lender),
        contrasting_episodes(subject.pair.gaps, a.min_gap) or seeds,
    )
    about = _checked(a, subject, basis, lender)
    parts = []
    for direction in subject.directions:
        tables = {name: experiments.ablation_tables(pair, direction, seeds, [basis])[0] for name, pair in pairs.items()}
        ranked = {name: Costs.of(table) for name, table in tables.items()}
        parts.append(set_episodes(subject.pair, direction, basis, ranked, contrasting).assign(pair=subject.name))
    _publish(a, about, episodes := pd.concat(parts), set_summary(episodes))


def set_ablation(a: Namespace) -> None:
    _sets(a, Subject.of(a, _device(a)), None)


def set_transfer(a: Namespace) -> None:
    subject = Subject.of(a, device := _device(a))
    if not a.source and not subject.bundled:
        raise UserError(
            "set-transfer to your own pair needs --from PROTECTED COLLAPSED, the pair whose set it carries over"
        )
    lender = Pair(*map(load_policy, a.source), device=device) if a.source else bundled_pair("cliff", device)
    check_comparable(lender.protected, subject.pair.protected)
    _sets(a, subject, lender)
