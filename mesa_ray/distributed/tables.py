"""Ray Data reads the shards and writes the tables.

A shard holds whole groups (a policy's episodes, an ablation's block), so no shuffle is needed, and sums are always
taken in the same order. Episodes never pass through the driver.
"""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import ray.data

from mesa_ray.distributed.resources import Cluster
from mesa_ray.errors import UserError
from mesa_ray.numerics import standard_modes
from mesa_ray.pipeline.metrics import PolicyMetrics, policy_metrics
from mesa_ray.pipeline.plugin_faults import plugin_faults_explained
from mesa_ray.pipeline.policies import PolicyRecord
from mesa_ray.pipeline.tables import EvaluatedTables, TableSet
from mesa_ray.store.lock import check_shared
from mesa_ray.store.results import Results

POLICIES_PER_BLOCK = 100

Columns = Mapping[str, Any]  # a batch of Ray Data's, or one row


def _run(cluster: Cluster, dataset: ray.data.Dataset) -> None:
    try:
        with cluster.watched({"CPU": 1}):
            dataset.materialize()
    except Exception as error:
        cause: BaseException | None = error
        while cause and type(cause) is not UserError:
            cause = getattr(cause, "cause", None) or cause.__cause__
        raise (cause or error) from None


def _evaluated_dataset(results: Results, token: str, tables: EvaluatedTables) -> ray.data.Dataset:
    """Many workers read the policies' episodes, and one writes the tables from their metrics."""

    # Both pass JSON, because Arrow would settle the type of a column that is all null differently in each block.
    def read_metrics(batch: Columns) -> Columns:
        check_shared(results, token)
        policies = [PolicyRecord.from_json(json.loads(policy)) for policy in batch["policy"]]
        return {
            "slug": [policy.training_slug for policy in policies],
            "metrics": [json.dumps(vars(policy_metrics(results, policy))) for policy in policies],
        }

    def publish(batch: Columns) -> Columns:
        population = tables.subject(results)
        metrics = [PolicyMetrics(**json.loads(text)) for text in batch["metrics"]]
        population.adopt_metrics(dict(zip(batch["slug"], metrics)))
        with standard_modes(), plugin_faults_explained():
            tables.publish(population)
        return {"id": [0]}

    items = [{"policy": json.dumps(policy.to_json())} for policy in tables.catalogue.evaluated]
    policies = ray.data.from_items(items, override_num_blocks=-(-len(items) // POLICIES_PER_BLOCK))
    return policies.map_batches(read_metrics, batch_size=None).repartition(1).map_batches(publish, batch_size=None)


def _dataset(results: Results, token: str, table_sets: Sequence[TableSet]) -> ray.data.Dataset:
    def publish(row: Columns) -> Columns:
        check_shared(results, token)
        tables = table_sets[row["id"]]
        with standard_modes(), plugin_faults_explained():
            tables.publish(tables.subject(results))
        return row

    return ray.data.range(len(table_sets), override_num_blocks=len(table_sets)).map(publish)  # type: ignore[arg-type]


def publish_tables(cluster: Cluster, results: Results, token: str, table_sets: Sequence[TableSet]) -> None:
    cluster.wait_for({"CPU": 1})
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    datasets = [
        _evaluated_dataset(results, token, tables) for tables in table_sets if isinstance(tables, EvaluatedTables)
    ]
    if others := [tables for tables in table_sets if not isinstance(tables, EvaluatedTables)]:
        datasets.append(_dataset(results, token, others))
    first, *rest = datasets
    _run(cluster, first.union(*rest) if rest else first)  # As one job, neither waits for the other's last task.
