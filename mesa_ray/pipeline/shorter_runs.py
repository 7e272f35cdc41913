"""Training on: a policy with more updates goes on from a shorter run of the same recipe, to the same bytes."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from mesa_ray.errors import UserError
from mesa_ray.pipeline.policies import PolicyRecord, policy_key, policy_of, stored_policy
from mesa_ray.pipeline.runs import Run
from mesa_ray.pipeline.stack import Stack
from mesa_ray.pipeline.timeline import Curve, curve_updates, evenly_spaced, inherited
from mesa_ray.policy.snapshots import Snapshots, parse_snapshots
from mesa_ray.policy.torch_files import parse_checkpoint
from mesa_ray.store.formats import Json
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.training.conditions import departures


class Shorter(NamedTuple):
    updates: int
    slug: str


def _lineage(policy: PolicyRecord, compiled: bool | None) -> str:
    """The same for runs that differ only in length. Compiled code rounds otherwise, so that must be the same too."""
    recipe = {name: value for name, value in policy.recipe.items() if name != "updates"}
    cell = {name: value for name, value in departures(policy.condition).items() if name != "updates"}
    return fingerprint(recipe, compiled, policy.axis, cell)


def _can_be_trained_on(results: Results, slug: str) -> bool:
    record = results.record(policy_key(slug))
    policy = policy_of(record)
    if not record or not policy or not policy.checkpoint_file or not policy.has_continuation:
        return False
    return results.intact(record, [policy.checkpoint_file])


def find_shorter(results: Results, missing: Sequence[Run], compiled: Callable[[Run], bool]) -> dict[str, Shorter]:
    """For each run that has one, by slug: its longest shorter run, in the folder or among these."""
    if not missing:
        return {}
    planned = {run.slug: run.planned_policy() for run in missing}
    lineages = {run.slug: _lineage(planned[run.slug], compiled(run)) for run in missing}
    relatives: dict[str, list[Shorter]] = defaultdict(list)
    for run in missing:
        relatives[lineages[run.slug]].append(Shorter(run.settings.updates, run.slug))
    for record in results.records("policy"):
        if (policy := policy_of(record)) and policy.has_continuation:
            relatives[_lineage(policy, policy.compiled)].append(
                Shorter(policy.settings["updates"], policy.training_slug)
            )
    found = {}
    for run in missing:
        for other in sorted(relatives[lineages[run.slug]], reverse=True):
            if other.updates < run.settings.updates and (
                other.slug in planned or _can_be_trained_on(results, other.slug)
            ):
                found[run.slug] = other
                break
    return found


def going_on_from(stack: Stack, shorter: Mapping[str, Shorter]) -> Stack:
    """The stack, told of its runs' shorter ones if all have one of the same length."""
    own = [shorter[run.slug] for run in stack.runs if run.slug in shorter]
    if len(own) < len(stack.runs) or len({other.updates for other in own}) > 1:
        return stack
    return replace(stack, shorter=[other.slug for other in own], first_update=own[0].updates)


def shorter_checkpoints(results: Results, stack: Stack) -> list[Json]:
    """One for each run, or none at all if any is lost. Training from the start then ends on the same weights."""
    if not all(_can_be_trained_on(results, slug) for slug in stack.shorter):
        return []
    policies = [stored_policy(results, slug) for slug in stack.shorter]
    files = [policy.checkpoint_file for policy in policies if policy and policy.checkpoint_file]
    return [parse_checkpoint(results.read(file), results.shown(file)) for file in files]


def inheritance(results: Results, slug: str, total: int, snapshot_count: int) -> tuple[Curve, Snapshots]:
    """The start of the curve, and the first snapshots, of a run of `total` updates that went on from this policy."""
    shorter = stored_policy(results, slug)
    if not shorter:
        return [], {}
    until = shorter.settings["updates"]
    kept: Snapshots = {}
    if shorter.snapshot_file:
        with suppress(UserError):  # They may have been deleted to save room.
            kept, _ = parse_snapshots(results.read(shorter.snapshot_file), shorter.snapshot_file)
    snapshots = {update: kept[update] for update in inherited(evenly_spaced(total, snapshot_count), kept, until)}
    points = {int(point["update"]): point for point in shorter.history}
    on_curve = {*inherited(curve_updates(total, snapshot_count), points, until), *(snapshots.keys() & points.keys())}
    return [points[update] for update in sorted(on_curve)], snapshots
