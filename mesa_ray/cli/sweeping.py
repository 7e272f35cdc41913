"""`layer-patch`, `k-sweep`, `set-ablation` and `set-transfer`. Each takes less time than Ray takes to start."""

from argparse import Namespace

import pandas as pd

from mesa_ray.analysis.costs import Costs
from mesa_ray.analysis.sweeps import set_summary, success_summary
from mesa_ray.cli.pairs import Subject, bundled_pair
from mesa_ray.errors import UserError
from mesa_ray.patching import experiments
from mesa_ray.patching.pair import Pair, choose_episodes
from mesa_ray.policy.files import load_policy
from mesa_ray.stages.ablation_files import origin, summarised
from mesa_ray.stages.cases import contrasting_episodes
from mesa_ray.stages.machine import resolve_device
from mesa_ray.stages.sweeps import set_episodes
from mesa_ray.store.formats import table_files
from mesa_ray.store.results import fingerprint
from mesa_ray.study.session import open_results
from mesa_ray.study.terminal import say, show


def _publish(a: Namespace, subject: Subject, episodes: pd.DataFrame, summary: pd.DataFrame) -> None:
    policies = {"protected": subject.pair.protected, "collapsed": subject.pair.collapsed}
    about = origin(subject.bundled) | {role: {"name": p.name, "sha256": p.digest()} for role, p in policies.items()}
    about |= {
        "flags": {name: value for name, value in vars(a).items() if name != "handler"},
        "seeds": sorted(set(episodes.seed)),
    }
    files = summarised(table_files({a.command: summary, f"{a.command}-episodes": episodes}), about, f"{a.command}.json")
    results = open_results(a.out)
    results.publish(f"command/{a.command}", fingerprint(about), files)
    show(summary)
    say(f"Wrote {results.shown(a.command)}.csv")


def layer_patch(a: Namespace) -> None:
    subject = Subject.of(a, resolve_device(a.device))
    seeds = subject.pair.episodes(None, a.min_gap)
    episodes = pd.concat([experiments.layer_sweep(subject.pair, direction, seeds) for direction in subject.directions])
    _publish(a, subject, episodes, success_summary(episodes, ["layer"]))


def k_sweep(a: Namespace) -> None:
    subject = Subject.of(a, resolve_device(a.device))
    seeds, (_, basis) = subject.pair.episodes(None, a.min_gap), subject.basis(a, experiments.MAX_RANK)
    episodes = pd.concat(
        [experiments.rank_sweep(subject.pair, direction, seeds, basis) for direction in subject.directions]
    )
    _publish(a, subject, episodes, success_summary(episodes, ["subspace", "k"]))


def _sets(a: Namespace, subject: Subject, lender: Pair | None) -> None:
    pairs = {"own": subject.pair} | ({"transferred": lender} if lender else {})
    seeds = choose_episodes({pair.name: pair.gaps for pair in pairs.values()}, a.seeds, a.min_gap)
    (_, basis), contrasting = (
        subject.basis(a, lender=lender),
        contrasting_episodes(subject.pair.gaps, a.min_gap) or seeds,
    )
    parts = []
    for direction in subject.directions:
        tables = {name: experiments.ablation_tables(pair, direction, seeds, [basis])[0] for name, pair in pairs.items()}
        ranked = {name: Costs.of(table) for name, table in tables.items()}
        parts.append(set_episodes(subject.pair, direction, basis, ranked, contrasting).assign(pair=subject.name))
    _publish(a, subject, episodes := pd.concat(parts), set_summary(episodes))


def set_ablation(a: Namespace) -> None:
    _sets(a, Subject.of(a, resolve_device(a.device)), None)


def set_transfer(a: Namespace) -> None:
    subject = Subject.of(a, device := resolve_device(a.device))
    if not a.source and not subject.bundled:
        raise UserError(
            "set-transfer to your own pair needs --from PROTECTED COLLAPSED, the pair whose set it carries over"
        )
    lender = Pair(*map(load_policy, a.source), device=device) if a.source else bundled_pair("cliff", device)
    Pair(lender.protected, subject.pair.protected)  # Neuron numbers carry over only from the same initial weights.
    _sets(a, subject, lender)
