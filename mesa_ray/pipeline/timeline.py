"""What training keeps on its way: the points of the learning curves, and the snapshots."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import torch

from mesa_ray.policy.snapshots import Snapshots
from mesa_ray.store.formats import Json
from mesa_ray.training.settings import Settings

SNAPSHOTS = 10
MAX_SNAPSHOTS = 1000
MAX_SNAPSHOT_BYTES = 2**31 - 2**24  # of one policy, and of one stack
_LEAST_CURVE_POINTS = 10

Curve = list[dict[str, float]]  # one policy's metrics at each point, with the update


def evenly_spaced(total: int, count: int) -> list[int]:
    """So many updates, ending with the last. Those of a run k times as long fall on these as far as these go."""
    nearest = {(2 * number * total + count) // (2 * count) for number in range(1, count + 1)}
    return sorted(nearest - {0})


def curve_updates(total: int, snapshots: int) -> list[int]:
    """Every snapshot is a point of the curve."""
    return sorted({*evenly_spaced(total, snapshots), *evenly_spaced(total, max(snapshots, _LEAST_CURVE_POINTS))})


def snapshot_bytes(settings: Settings, count: int) -> int:
    """The size of one policy's snapshots. The actor has about half of the parameters, at 4 bytes each."""
    return 2 * settings.parameter_count * min(count, settings.updates)


def inherited(wanted: Iterable[int], kept: Collection[int], until: int) -> list[int]:
    """Of the updates that a shorter run kept, the nearest to each one that a run of ours would have by then."""
    if not kept:
        return []
    return sorted({min(kept, key=lambda update: abs(update - aim)) for aim in wanted if aim <= until})


@dataclass
class Timeline:
    """Of a whole stack."""

    points: list[Json] = field(default_factory=list)  # the update, and each metric's value for each policy
    snapshots: Snapshots = field(default_factory=dict)  # with the policies on the first axis

    @classmethod
    def from_checkpoint(cls, saved: Json) -> "Timeline":
        snapshots = {
            int(update): {name: tensor.numpy() for name, tensor in actor.items()}
            for update, actor in saved.get("snapshots", {}).items()
        }
        return cls(saved["history"], snapshots)

    def to_checkpoint(self) -> Json:
        snapshots = {
            str(update): {name: torch.from_numpy(array) for name, array in actor.items()}
            for update, actor in self.snapshots.items()
        }
        return {"history": self.points, "snapshots": snapshots}

    def curve_of(self, index: int) -> Curve:
        return [
            {"update": point["update"]} | {name: values[index] for name, values in point["metrics"].items()}
            for point in self.points
        ]

    def snapshots_of(self, index: int) -> Snapshots:
        return {
            update: {name: array[index] for name, array in actor.items()} for update, actor in self.snapshots.items()
        }
