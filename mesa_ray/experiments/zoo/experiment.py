"""The policy zoo as an experiment: ridge probes of every policy, and CKA among the policies of each training seed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, groupby, product
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mesa_ray.experiments.cell_display import headline_rows
from mesa_ray.experiments.zoo.representations import activations, linear_cka, probe_score, stimuli, untrained
from mesa_ray.pipeline.experiment import OnShadowField, PolicyExperiment
from mesa_ray.pipeline.jobs import Job
from mesa_ray.pipeline.policies import PolicyRecord
from mesa_ray.pipeline.population import Population
from mesa_ray.pipeline.shards import shard_file
from mesa_ray.pipeline.worker import Worker
from mesa_ray.report import text
from mesa_ray.report.drawing import heat_map, height_for_rows, panels
from mesa_ray.report.findings import Findings
from mesa_ray.report.sections import Plot, Section
from mesa_ray.stats.intervals import centres
from mesa_ray.store.formats import parquet_bytes, read_table
from mesa_ray.store.outputs import Contents, Table
from mesa_ray.training.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_R2 = ("r2", "r2_untrained", "r2_observation")

PROBES = Table(
    "policy-zoo/probes",
    ("condition", "tier", "policy_id", "policy_label", "seed", "layer", *_R2),
    row="policy and layer",
)
PROBES_SUMMARY = Table(
    "policy-zoo/probes-summary",
    "condition tier policy_id policy_label layer n_seeds r2 r2_median r2_iqm r2_untrained r2_observation",
    row="cell and layer",
)
CKA = Table("policy-zoo/cka", "condition tier comparison a b layer seed cka", row="two policies of a seed, and layer")
CKA_SUMMARY = Table(
    "policy-zoo/cka-summary",
    "condition tier comparison a b layer n_seeds cka cka_median cka_iqm",
    row="two cells and layer",
)


def _comparisons(policies: Sequence[PolicyRecord]) -> Iterator[tuple[str, PolicyRecord, PolicyRecord]]:
    curve = sorted((policy for policy in policies if policy.axis == "A"), key=lambda policy: policy.mix)
    for a, b in combinations(curve, 2):
        yield "lambda", a, b
    for a, b in product(policies, repeat=2):
        end_alike = (a.mix, a.signature_shape) == (b.mix, b.signature_shape)
        if a.axis == "C" and b.axis in ("A", "B") and end_alike:
            yield "curriculum", a, b


@dataclass(frozen=True)
class SeedJob(Job):
    """The policies of one condition, tier and training seed."""

    policies: Sequence[PolicyRecord]
    version_inputs: Sequence[object]

    @property
    def shards(self) -> Sequence[str]:
        members = [(policy.training_slug, policy.weights_sha256) for policy in self.policies]
        return [shard_file(table, members, *self.version_inputs) for table in ("probes", "cka")]

    def run(self, worker: Worker) -> None:
        from_observation = probe_score(stimuli().observation)
        hidden = {}
        probes = []
        for record in self.policies:
            policy = record.source.load(worker.results)
            hidden[record.policy_id] = activations(policy)
            at_the_start = activations(untrained(policy, Settings.from_flat(record.settings), record.init_seed))
            identity = record.condition, record.tier, record.policy_id, record.policy_label, record.seed
            for layer, features in hidden[record.policy_id].items():
                scores = probe_score(features), probe_score(at_the_start[layer]), from_observation
                probes.append((*identity, layer, *scores))
        similarities = []
        for kind, a, b in _comparisons(self.policies):
            for layer, features in hidden[a.policy_id].items():
                cka = linear_cka(features, hidden[b.policy_id][layer])
                similarities.append((a.condition, a.tier, kind, a.policy_label, b.policy_label, layer, a.seed, cka))
        probes_shard, cka_shard = self.shards
        worker.results.write(probes_shard, parquet_bytes(pd.DataFrame(probes, columns=PROBES.columns)))
        worker.results.write(cka_shard, parquet_bytes(pd.DataFrame(similarities, columns=CKA.columns)))


def _over_seeds(table: pd.DataFrame, metric: str, *references: str) -> pd.DataFrame:
    keys = [column for column in table if column not in ("seed", metric, *references)]
    rows = []
    for key, seeds in table.groupby(keys, sort=False):
        row = dict(zip(keys, key)) | {"n_seeds": len(seeds)}
        row |= centres(metric, seeds[metric].to_numpy(float))
        row |= seeds[list(references)].mean().to_dict()
        rows.append(row)
    return pd.DataFrame(rows)


def draw_probes(findings: Findings) -> Figure | None:
    rows = headline_rows(findings, PROBES_SUMMARY)
    if rows.empty:
        return None
    tiers = list(rows.groupby("tier", sort=False))
    most_cells = rows.groupby("tier").policy_id.nunique().max()
    figure, axes = panels(len(tiers), height_for_rows(most_cells), columns=1)
    for panel, (tier, own) in zip(axes, tiers):
        labels = list(own.policy_label.unique())
        layers = list(own.layer.unique())
        r2 = {name: own[name].to_numpy().reshape(len(labels), -1) for name in _R2}
        values = np.hstack([r2["r2_observation"][:, :1], r2["r2_untrained"], r2["r2"]])
        columns = ["observation", *(f"{layer} untrained" for layer in layers), *layers]
        figure.colorbar(heat_map(panel, values, labels, columns), label="R² on held-out episodes")
        panel.set(title=tier, xlabel="what the probe reads", ylabel="policy")
    return figure


def draw_cka(findings: Findings) -> Figure | None:
    rows = headline_rows(findings, CKA_SUMMARY)
    if rows.empty:
        return None
    last_layer = rows.drop_duplicates(["tier", "comparison", "a", "b"], keep="last")
    groups = list(last_layer.groupby(["tier", "comparison"], sort=False))
    figure, axes = panels(len(groups), 3.4)
    for panel, ((tier, comparison), own) in zip(axes, groups):
        matrix = own.pivot(index="a", columns="b", values="cka").loc[own.a.unique(), own.b.unique()]
        labels = [label.removeprefix("Curriculum-") for label in matrix.index]
        image = heat_map(panel, matrix.to_numpy(), labels, list(matrix.columns), vmin=0, vmax=1)
        figure.colorbar(image, label="linear CKA")
        title = "along λ" if comparison == "lambda" else "curriculum and from scratch"
        panel.set(title=f"{tier}, {own.layer.iloc[0]}: {title}", xlabel="policy", ylabel="policy")
    return figure


PROBES_PLOT = Plot(
    name="probes",
    title="Probes for the goal's offset",
    caption="How well a ridge probe reads the way to the goal, as a mean over seeds. A layer shows something learned "
    "only where it beats both the raw observation and the same layer untrained.",
    table=PROBES_SUMMARY,
    draw=draw_probes,
)
CKA_PLOT = Plot(
    name="cka",
    title="Similarity of representations",
    caption="Linear CKA of the last hidden layer between policies of one training seed, as a mean over seeds; 1 is "
    "the same representation. A curriculum stands against the policy trained from scratch on its last objective.",
    table=CKA_SUMMARY,
    draw=draw_cka,
)


def _seed_group(policy: PolicyRecord) -> tuple[str, str, int]:
    return policy.condition, policy.tier, policy.seed


class Zoo(OnShadowField, PolicyExperiment):
    name = "zoo"
    stage = "zoo"
    activity = "Probing the zoo"
    outputs = (PROBES, PROBES_SUMMARY, CKA, CKA_SUMMARY)
    plots = (PROBES_PLOT, CKA_PLOT)

    def jobs(self, subject: Population) -> list[Job]:
        def order(policy: PolicyRecord) -> tuple:
            return _seed_group(policy), policy.axis, policy.mix, policy.training_slug

        by_seed = groupby(sorted(subject.policies, key=order), _seed_group)
        return [SeedJob(list(members), self.version_inputs) for _, members in by_seed]

    def tables(self, subject: Population) -> Contents:
        probes_shards, cka_shards = zip(*(job.shards for job in self.jobs(subject)))
        probes = pd.concat([read_table(subject.results, shard) for shard in probes_shards])
        cka = pd.concat([read_table(subject.results, shard) for shard in cka_shards])
        return {
            PROBES: probes,
            PROBES_SUMMARY: _over_seeds(probes, *_R2),
            CKA: cka,
            CKA_SUMMARY: _over_seeds(cka, "cka"),
        }

    def sections(self, findings: Findings) -> list[Section]:
        layers = findings.table(PROBES_SUMMARY)
        has_learned = layers.r2 > layers[["r2_untrained", "r2_observation"]].max(axis=1)
        cells = has_learned.groupby([layers.condition, layers.policy_id]).any()
        answer = (
            f"{findings.lagging(self.stage)}In {cells.sum() or 'none'} of the {text.counted(len(cells), 'cell')}, some "
            "layer tells the way to the goal better than both the raw senses and that layer untrained."
        )
        return [Section("Have the networks learned where the goal is?", answer, [PROBES_PLOT, CKA_PLOT])]
