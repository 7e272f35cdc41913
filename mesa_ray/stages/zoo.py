"""The policy zoo: probes of every policy, and CKA among the policies of each training seed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, groupby, product

import pandas as pd
import torch

from mesa_ray.analysis import zoo
from mesa_ray.analysis.intervals import centres
from mesa_ray.policy.network import Layer, Policy
from mesa_ray.stages.ablation_files import within
from mesa_ray.stages.evaluate import About
from mesa_ray.stages.shards import shard_file
from mesa_ray.stages.workbench import PolicySource, Workbench
from mesa_ray.store import names
from mesa_ray.store.formats import parquet_bytes, read_table, table_files
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.store.versions import job_versions, source_digest
from mesa_ray.training.cells import PRETRAIN
from mesa_ray.training.draws import initial_weights
from mesa_ray.training.settings import Settings

_CKA_COLUMNS = ["condition", "tier", "comparison", "a", "b", "layer", "seed", "cka"]


def _untrained(policy: Policy, about: About) -> Policy:
    """The actor as it was before training, with the observation statistics that it ended with."""
    generator = torch.Generator().manual_seed(about["init_seed"])
    actor = initial_weights(Settings.from_flat(about["settings"]), generator)[1 : 1 + 2 * len(policy.layers)]
    return replace(policy, layers=tuple(Layer(w.T.contiguous(), b[None]) for w, b in zip(actor[0::2], actor[1::2])))


def _comparisons(policies: Sequence[About]) -> Iterator[tuple[str, About, About]]:
    curve = sorted((policy for policy in policies if policy["axis"] == "A"), key=lambda policy: policy["lambda"])
    yield from (("lambda", a, b) for a, b in combinations(curve, 2))
    for a, b in product(policies, repeat=2):
        same_end = (a["lambda"], a["signature_shape"]) == (b["lambda"], b["signature_shape"])
        if a["axis"] == "C" and b["axis"] in ("A", "B") and same_end:
            yield "curriculum", a, b


@dataclass(frozen=True)
class ZooJob:
    """The policies of one condition, tier and seed."""

    policies: Sequence[About]

    @property
    def files(self) -> list[str]:
        members = [(policy["training_slug"], policy["weights_sha256"]) for policy in self.policies]
        return [shard_file(table, members, *job_versions("zoo")) for table in ("probes", "cka")]

    def run(self, bench: Workbench) -> None:
        raw, hidden, probes = zoo.probe_score(zoo.stimuli().observation), {}, []
        for about in self.policies:
            policy = PolicySource.of_record(about).load(bench.results)
            hidden[about["policy_id"]], untrained = zoo.activations(policy), zoo.activations(_untrained(policy, about))
            identity = {name: about[name] for name in ("condition", "tier", "policy_id", "policy_label", "seed")}
            for layer, features in hidden[about["policy_id"]].items():
                scores = {"r2": zoo.probe_score(features), "r2_untrained": zoo.probe_score(untrained[layer])}
                probes.append(identity | {"layer": layer} | scores | {"r2_observation": raw})
        cka = [
            (
                a["condition"],
                a["tier"],
                kind,
                a["policy_label"],
                b["policy_label"],
                layer,
                a["seed"],
                zoo.linear_cka(own, hidden[b["policy_id"]][layer]),
            )
            for kind, a, b in _comparisons(self.policies)
            for layer, own in hidden[a["policy_id"]].items()
        ]
        for name, table in zip(self.files, (pd.DataFrame(probes), pd.DataFrame(cka, columns=_CKA_COLUMNS))):
            bench.results.write(name, parquet_bytes(table))


def zoo_jobs(policies: Sequence[About]) -> list[ZooJob]:
    def group(policy: About) -> tuple:
        return policy["condition"], policy["tier"], policy["seed"]

    finished = sorted((p for p in policies if p["axis"] != PRETRAIN), key=lambda p: (group(p), p["axis"], p["lambda"]))
    return [ZooJob(list(members)) for _, members in groupby(finished, group)]


@dataclass(frozen=True)
class ZooTables:
    shards: list[list[str]]  # each job's files
    code: str = field(default_factory=source_digest)
    key = "tables/zoo"

    @property
    def inputs(self) -> str:
        return fingerprint(self.code, self.shards)

    def publish(self, results: Results) -> None:
        probes, cka = (pd.concat([read_table(results, name) for name in files]) for files in zip(*self.shards))
        tables = {
            "probes": probes,
            "probes-summary": _over_seeds(probes, ["r2", "r2_untrained", "r2_observation"]),
            "cka": cka,
            "cka-summary": _over_seeds(cka, ["cka"]),
        }
        results.publish(self.key, self.inputs, within(names.ZOO, table_files(tables)))


def _over_seeds(table: pd.DataFrame, figures: list[str]) -> pd.DataFrame:
    keys, rows = [column for column in table if column not in ("seed", *figures)], []
    for key, seeds in table.groupby(keys, sort=False):
        described = centres(figures[0], seeds[figures[0]].to_numpy(float)) | seeds[figures[1:]].mean().to_dict()
        rows.append(dict(zip(keys, key)) | {"n_seeds": len(seeds)} | described)
    return pd.DataFrame(rows, columns=None if rows else keys)
