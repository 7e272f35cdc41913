"""Which policies train together. PPO amplifies rounding, so the choice is stored, and never depends on the workers."""

import json
from collections.abc import Sequence

from mesa_ray.stages.runs import Run
from mesa_ray.stages.train import Stack
from mesa_ray.store.folder import STATE
from mesa_ray.store.results import Results
from mesa_ray.training.sizing import compiling_pays, stack_width

_TICKETS = f"{STATE}/stacks.json"


def new_stacks(runs: Sequence[Run], on_gpu: bool, compiled: bool) -> list[Stack]:
    """A CPU stack is some seeds of one cell. A GPU needs more, and takes cells that share their settings."""
    groups: dict[tuple, list[Run]] = {}
    for run in runs:
        # A curriculum stage must not sit in one stack with the stage that it waits for.
        groups.setdefault((run.settings, run.stage, None if on_gpu else run.cell_name), []).append(run)
    stacks = []
    for members in groups.values():
        count = -(-len(members) // stack_width(members[0].settings, on_gpu))
        stacks += [
            Stack(members[i * len(members) // count : (i + 1) * len(members) // count], compiled) for i in range(count)
        ]
    return stacks


def plan_stacks(
    results: Results, runs: Sequence[Run], missing: Sequence[Run], on_gpu: bool, compile_choice: bool | str
) -> list[Stack]:
    """Stacks for the missing runs. Those of an interrupted run are taken up again just as they were."""
    by_member, waiting = {(run.slug, run.inputs): run for run in runs}, {run.slug for run in missing}
    tickets = json.loads(results.read(_TICKETS)) if results.exists(_TICKETS) else []
    stacks, of_other_studies = [], []
    for ticket in tickets:
        members = [by_member[key] for key in map(tuple, ticket["members"]) if key in by_member]
        stack = Stack(members, ticket["compiled"])
        if len(members) < len(ticket["members"]):
            of_other_studies += [ticket] if results.exists(ticket["checkpoint"]) else []
        elif waiting & {run.slug for run in members} and (
            ticket["on_gpu"] == on_gpu or results.exists(stack.checkpoint_file)
        ):
            stacks.append(stack)
            waiting -= {run.slug for run in members}

    fresh = [run for run in missing if run.slug in waiting]
    if compile_choice == "auto":
        compile_choice = compiling_pays([stack.runs[0].settings for stack in new_stacks(fresh, on_gpu, False)], on_gpu)
    stacks += new_stacks(fresh, on_gpu, bool(compile_choice))
    tickets = [
        {"members": [[run.slug, run.inputs] for run in stack.runs], "checkpoint": stack.checkpoint_file}
        | {"compiled": stack.compiled, "on_gpu": on_gpu}
        for stack in stacks
    ]
    results.write(_TICKETS, json.dumps(tickets + of_other_studies).encode())

    # What others wait for goes first, then the longest, so that no core is left alone with a long one at the end.
    awaited = {run.source.slug for run in missing if run.source}
    return sorted(stacks, key=lambda stack: (stack.runs[0].slug not in awaited, -stack.operations))
