"""What a cluster has or can get, and refusing work that it could never place."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass

import ray
from ray._private.state import state

from mesa_ray.errors import UserError

Request = Mapping[str, float]


@dataclass
class Cluster:
    can_grow: bool
    dashboard: str | None = None
    _lacking_since: float | None = None

    def _node_kinds(self) -> list[tuple[Request, int]]:
        """The live nodes, and those that an autoscaler may start, each with how many."""
        kinds = [(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
        if config := state.get_cluster_config():
            kinds += [
                (dict(group.resources), group.max_count % 2**16) for group in config.node_group_configs
            ]  # -1: no limit
        return kinds

    def slots(self, request: Request) -> int:
        """At most how many workers with this request could run at once."""
        return sum(
            count * int(min(resources.get(name, 0) / amount for name, amount in request.items()))
            for resources, count in self._node_kinds()
        )

    def uses_gpu(self, device: str) -> bool:
        if device == "auto":
            self.wait_for({"CPU": 1})
        return device == "cuda" or (device == "auto" and self.slots({"CPU": 1, "GPU": 1}) > 0)

    def check(self, request: Request) -> bool:
        """Whether the request can be placed. Raises once it has been impossible for longer than nodes take to join."""
        if self.slots(request):
            self._lacking_since = None
            return True
        wanted = " and ".join(f"{amount:g} {name}" for name, amount in request.items())
        patience = float(os.environ.get("MESA_RAY_WAIT_SECONDS", 60)) if self.can_grow else 0
        if self._lacking_since is None and patience:
            print(f"Waiting for a node with {wanted} to join, for up to {patience:g} seconds.", flush=True)
        self._lacking_since = self._lacking_since or time.monotonic()
        if time.monotonic() - self._lacking_since < patience:
            return False
        remedy = "add such a node" + (" or use --device cpu" if "GPU" in request else "")
        raise UserError(
            f"a worker needs {wanted}, and no node of this Ray cluster has that or can be started; {remedy}"
        )

    def wait_for(self, request: Request) -> None:
        while not self.check(request):
            time.sleep(0.5)


def worker_request(gpu_share: float) -> dict[str, float]:
    return {"CPU": 1.0} | ({"GPU": gpu_share} if gpu_share else {})
