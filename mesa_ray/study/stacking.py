"""Which policies train together. On a GPU that decides their rounding, so it is stored and ignores the workers."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from mesa_ray.pipeline.policies import stored_policy
from mesa_ray.pipeline.runs import Run
from mesa_ray.pipeline.shorter_runs import Shorter, find_shorter, going_on_from
from mesa_ray.pipeline.stack import Stack
from mesa_ray.pipeline.timeline import MAX_SNAPSHOT_BYTES, SNAPSHOTS, snapshot_bytes
from mesa_ray.store.folder import STATE
from mesa_ray.store.results import Results
from mesa_ray.training.sizing import compiling_pays, stack_width

_TICKETS = f"{STATE}/stacks.json"


@dataclass(frozen=True)
class Ticket:
    """A stack that a run planned."""

    members: list[list[str]]  # each one's slug and inputs
    checkpoint: str
    compiled: bool
    on_gpu: bool


def new_stacks(
    runs: Sequence[Run],
    gpu_bytes: int | None,
    compiled: Callable[[Run], bool] = lambda run: False,
    shorter: Mapping[str, Shorter] | None = None,
    snapshots: int = SNAPSHOTS,
) -> list[Stack]:
    """A CPU stack is some seeds of one cell. A GPU needs more, and takes cells that share their settings."""
    first_updates = {slug: other.updates for slug, other in (shorter or {}).items()}
    groups: dict[tuple, list[Run]] = {}
    for run in runs:
        cell = None if gpu_bytes else run.cell_name
        shared = run.settings, run.objective.loss_term, run.scoring_world, compiled(run), first_updates.get(run.slug)
        # A curriculum stage must not sit in one stack with the stage that it waits for.
        groups.setdefault((*shared, run.curriculum_stage, cell), []).append(run)
    stacks = []
    for members in groups.values():
        settings = members[0].settings
        room_for_snapshots = MAX_SNAPSHOT_BYTES // max(snapshot_bytes(settings, snapshots), 1)
        count = -(-len(members) // min(stack_width(settings, gpu_bytes), room_for_snapshots))
        parts = (members[i * len(members) // count : (i + 1) * len(members) // count] for i in range(count))
        stacks += [Stack(part, compiled(part[0])) for part in parts]
    return stacks


def _read_tickets(results: Results) -> list[Ticket]:
    if not results.exists(_TICKETS):
        return []
    try:
        return [Ticket(**stored) for stored in json.loads(results.read(_TICKETS))]
    except ValueError:  # It is cut off. The same missing policies make the same stacks, which find their checkpoints.
        return []


def is_compiled(results: Results, run: Run, choice: bool | str) -> bool:
    policy = stored_policy(results, run.slug)
    if policy and policy.compiled is not None and not results.is_vacant(run.policy_file):
        return policy.compiled  # Only its checkpoint is wanted, and must come out as it did before.
    return compiling_pays(run.settings) if choice == "auto" else bool(choice)


def plan_stacks(
    results: Results,
    runs: Sequence[Run],
    missing: Sequence[Run],
    gpu_bytes: int | None,
    compile_choice: bool | str,
    snapshots: int = SNAPSHOTS,
) -> list[Stack]:
    """Stacks for the missing runs. Those of an interrupted run are taken up again just as they were.

    `gpu_bytes` is the card's free memory, or None on CPUs.
    """
    on_gpu = gpu_bytes is not None
    by_member = {(run.slug, run.inputs): run for run in runs}
    waiting = {run.slug for run in missing}
    compiled = {run.slug: is_compiled(results, run, compile_choice) for run in missing}
    shorter = find_shorter(results, missing, lambda run: compiled[run.slug])
    stacks = []
    of_other_studies = []
    for ticket in _read_tickets(results):
        members = [by_member[slug, inputs] for slug, inputs in ticket.members if (slug, inputs) in by_member]
        unfinished = [run for run in members if run.slug in waiting]
        has_begun = results.exists(ticket.checkpoint)
        if len(members) < len(ticket.members):
            if has_begun:
                of_other_studies.append(ticket)
            continue
        fits_this_card = on_gpu and ticket.on_gpu and len(members) <= stack_width(members[0].settings, gpu_bytes)
        if unfinished and (has_begun or fits_this_card):
            stacks.append(Stack(members, ticket.compiled if has_begun else compiled[unfinished[0].slug]))
            waiting -= {run.slug for run in members}

    unstacked = [run for run in missing if run.slug in waiting]
    stacks += new_stacks(unstacked, gpu_bytes, lambda run: compiled[run.slug], shorter, snapshots)
    stacks = [going_on_from(replace(stack, snapshots=snapshots), shorter) for stack in stacks]
    tickets = [
        Ticket([[run.slug, run.inputs] for run in stack.runs], stack.checkpoint_file, stack.compiled, on_gpu)
        for stack in stacks
    ]
    results.write(_TICKETS, json.dumps([asdict(ticket) for ticket in tickets + of_other_studies]).encode())

    # What others wait for goes first, then the longest, so that no core is left alone with a long one at the end.
    awaited = {slug for stack in stacks for slug in stack.awaited}
    return sorted(stacks, key=lambda stack: (stack.runs[0].slug not in awaited, -stack.operations))
