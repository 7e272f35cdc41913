"""What a cluster has, asking its autoscaler for more, and giving up on work that is never placed."""

import _thread
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from mesa_ray.errors import UserError
from mesa_ray.numerics import standard_modes
from mesa_ray.output import say
from mesa_ray.pipeline.machine import Gpu, probe_gpu
from mesa_ray.pipeline.plugin_faults import plugin_faults_explained

Request = Mapping[str, float]

MAX_DEMAND = 200  # workers asked for at once
_WAIT_SECONDS = 1200  # for a boot and an image pull
_REMINDER_SECONDS = 60


def worker_request(gpu_share: float) -> dict[str, float]:
    return {"CPU": 1.0} | ({"GPU": gpu_share} if gpu_share else {})


def _as_a_job(function: Callable[[Any], Any], item: Any) -> Any:
    with standard_modes(), plugin_faults_explained():
        return function(item)


def _patience() -> float:
    text = os.environ.get("MESA_RAY_WAIT_SECONDS") or str(_WAIT_SECONDS)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise UserError(f"MESA_RAY_WAIT_SECONDS is {text!r}; allowed: a number from 0 up")
    return seconds


@dataclass
class Cluster:
    can_grow: bool
    dashboard: str | None = None  # how to reach it
    outlives_the_run: bool = False  # The caller's process was already connected, and stays so.
    _lacking_since: float | None = None
    _reminders: int = 0

    def slots(self, request: Request) -> int:
        """How many workers with this request the live nodes have room for."""
        nodes = (node["Resources"] for node in ray.nodes() if node["Alive"])
        return sum(int(min(node.get(name, 0) / amount for name, amount in request.items())) for node in nodes)

    def offers_gpus(self) -> bool:
        """An autoscaler does not tell what it could start, so a cluster with a GPU group at zero says so itself."""
        promised = os.environ.get("MESA_RAY_CAN_START_GPUS", "").lower() not in ("", "0", "false", "no")
        return (self.can_grow and promised) or self.slots(worker_request(1)) > 0

    def probe_gpu(self, workers: int) -> Gpu:
        """Asks for so many GPU workers, and tries the card of the first to join."""
        self.wait_for(worker_request(1), workers)
        return self.on_a_worker(lambda: probe_gpu(), on_gpu=True)

    def on_a_worker(self, function: Callable[..., Any], *arguments: Any, on_gpu: bool) -> Any:
        (result,) = self.map(lambda given: function(*given), [arguments], on_gpu)
        return result

    def map(self, function: Callable[[Any], Any], items: Sequence[Any], on_gpu: bool = False) -> list[Any]:
        """Calls the function for each item, side by side."""
        if not items:
            return []
        request = worker_request(on_gpu)
        self.wait_for(request)
        task = ray.remote(num_cpus=1, num_gpus=int(on_gpu))(_as_a_job)
        replies = [task.remote(function, item) for item in items]
        waiting = replies
        try:
            while waiting := ray.wait(waiting, num_returns=len(waiting), timeout=1)[1]:
                self.check(request)
        except BaseException:
            for reply in waiting:
                ray.cancel(reply)  # Only here: cancelling a task that has just ended can abort the driver.
            raise
        try:
            return ray.get(replies)
        except ray.exceptions.RayTaskError as error:
            raise (error.cause if isinstance(error.cause, UserError) else error) from None

    def check(self, request: Request) -> bool:
        """Whether the request can be placed. Raises once it has been impossible for longer than nodes take to join."""
        if self.slots(request):
            self._lacking_since = None
            self._reminders = 0
            return True
        wanted = " and ".join(f"{amount:g} {name}" for name, amount in request.items())
        patience = _patience() if self.can_grow else 0
        self._lacking_since = self._lacking_since or time.monotonic()
        waited = time.monotonic() - self._lacking_since
        if waited >= patience:
            remedy = "add such a node" + (" or use --device cpu" if "GPU" in request else "")
            later = f" after {patience:g} seconds (MESA_RAY_WAIT_SECONDS)" if patience else ""
            raise UserError(f"a worker needs {wanted}, and no node of this Ray cluster has that{later}; {remedy}")
        if waited >= self._reminders * _REMINDER_SECONDS:
            self._reminders += 1
            say(
                f"Waiting for a node with {wanted} to join, for up to {patience - waited:.0f} more seconds. "
                "`ray status` shows the demand."
            )
        return False

    @contextmanager
    def watched(self, request: Request) -> Iterator[None]:
        """Makes `check` go on while the main thread is in a call that would wait for a node for ever."""
        done = threading.Event()
        refusals: list[UserError] = []
        can_interrupt = threading.current_thread() is threading.main_thread()

        def watch() -> None:
            try:
                while not done.wait(2):
                    self.check(request)
            except UserError as refusal:
                refusals.append(refusal)
                if can_interrupt:
                    _thread.interrupt_main()

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        except KeyboardInterrupt:
            if refusals:
                raise refusals[0] from None
            raise
        finally:
            done.set()
            watcher.join()

    def wait_for(self, request: Request, workers: int = 1) -> None:
        """Until one such worker fits. Meanwhile the autoscaler sees a demand for so many.

        The demand is placement groups, which end with the job. One from `request_resources` would outlive a killed
        driver, and replace those of other jobs.
        """
        if self.check(request):
            return
        demand = [placement_group([dict(request)]) for _ in range(min(max(workers, 1), MAX_DEMAND))]
        try:
            while not self.check(request):
                time.sleep(0.5)
        finally:
            for group in demand:
                remove_placement_group(group)
