"""Ray Data reads the shards and writes the tables.

A shard holds whole groups (a policy's episodes, a battery's block), so no shuffle is needed, and sums are always
taken in the same order. Episodes never pass through the driver.
"""

import json
import logging
from collections.abc import Sequence
from typing import Any, Protocol

import ray.data

from mesa_ray.distributed.resources import Cluster
from mesa_ray.errors import UserError
from mesa_ray.stages.phase5_tables import Phase5Tables, policy_row
from mesa_ray.store.lock import check_shared
from mesa_ray.store.results import Results

POLICIES_PER_BLOCK = 100

Row = dict[str, Any]


class Tables(Protocol):
    @property
    def key(self) -> str: ...

    @property
    def inputs(self) -> str: ...

    def publish(self, results: Results) -> None: ...


def _run(cluster: Cluster, dataset: ray.data.Dataset) -> None:
    try:
        with cluster.watched({"CPU": 1}):
            dataset.materialize()
    except Exception as error:
        cause: BaseException | None = error
        while cause and type(cause) is not UserError:
            cause = getattr(cause, "cause", None) or cause.__cause__
        raise (cause or error) from None


def write_tables(
    cluster: Cluster, results: Results, token: str, phase5: Phase5Tables | None, others: Sequence[Tables]
) -> None:
    cluster.wait_for({"CPU": 1})
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)

    def summarise_policies(batch: Row) -> Row:
        check_shared(results, token)
        # As JSON, because Arrow would settle the type of a column that is all null differently in each block.
        return {"row": [json.dumps(policy_row(results, json.loads(policy))) for policy in batch["policy"]]}

    def write_phase5(batch: Row) -> Row:
        assert phase5
        phase5.publish(results, [json.loads(row) for row in batch["row"]])
        return {"policies": [len(batch["row"])]}

    def write_one(item: Row) -> Row:
        check_shared(results, token)
        others[item["id"]].publish(results)
        return item

    if phase5:
        items = [{"policy": json.dumps(policy)} for policy in phase5.catalogue.evaluated]
        shards = ray.data.from_items(items, override_num_blocks=-(-len(items) // POLICIES_PER_BLOCK))
        rows = shards.map_batches(summarise_policies, batch_size=None)
        _run(cluster, rows.repartition(1).map_batches(write_phase5, batch_size=None))
    if others:
        _run(cluster, ray.data.range(len(others), override_num_blocks=len(others)).map(write_one))
