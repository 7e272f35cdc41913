"""A trained policy's two files. The `.policy.json` is the result; the `.pt` is needed only to train on."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mesa_ray.errors import UserError
from mesa_ray.pipeline.policies import policy_of
from mesa_ray.pipeline.runs import Run, check_same_recipe
from mesa_ray.pipeline.worker import worlds_of
from mesa_ray.policy.files import checkpoint_policy, parse_policy, policy_json, snapshot_policy
from mesa_ray.policy.snapshots import parse_snapshots
from mesa_ray.policy.torch_files import parse_checkpoint
from mesa_ray.store.results import Record, Results, sha256
from mesa_ray.worlds.known import Worlds


def actor_file(checkpoint: Mapping[str, Any], recipe: Mapping[str, Any], source: str, worlds: Worlds) -> bytes:
    summary = {name: checkpoint[name] for name in ("family", "variant", "tier")}
    metadata = {
        "lambda": checkpoint["reward"]["lambda"],
        "seed": checkpoint["seed"],
        "run_label": checkpoint["run_label"],
        "recipe": recipe,
    }
    return policy_json(checkpoint_policy(checkpoint, source, worlds), summary, metadata)


def restore_policy_files(results: Results, record: Record) -> None:
    """Writes a `.policy.json` that is gone or cut off again, from its checkpoint."""
    policy = policy_of(record)
    if not policy or not policy.checkpoint_file:
        return
    if results.intact(record, [policy.policy_file]) or not results.intact(record, [policy.checkpoint_file]):
        return
    shown = results.shown(policy.checkpoint_file)
    checkpoint = parse_checkpoint(results.read(policy.checkpoint_file), shown)
    data = actor_file(checkpoint, policy.recipe, shown, worlds_of(results))
    if results.is_vacant(policy.policy_file) or data.startswith(results.read(policy.policy_file)):
        results.restore(record, policy.policy_file, data)


def adopt_policy(results: Results, run: Run) -> None:
    """Rebuilds a damaged record from the recipe in the policy's own file. The learning curve is not in there."""
    try:
        data = results.read(run.policy_file)
        policy = parse_policy(data, run.policy_file, run.worlds)
        recipe = json.loads(data)["metadata"]["recipe"]
    except (UserError, KeyError):
        return
    check_same_recipe(results, run, recipe, "move it away, or choose another --out")
    hashes = {run.policy_file: sha256(data)}
    with suppress(UserError):  # If it is gone or cut off, it is made again when a later stage needs it.
        saved = results.read(run.checkpoint_file)
        if parse_policy(saved, run.checkpoint_file, run.worlds).digest() == policy.digest():
            hashes[run.checkpoint_file] = sha256(saved)
    adopted = replace(run.planned_policy(), weights_sha256=policy.digest(), checkpoint_file=run.checkpoint_file)
    with suppress(UserError):  # There may be none.
        saved = results.read(run.snapshot_file)
        if snapshot_policy(saved, run.snapshot_file, run.settings.updates, run.worlds).digest() == policy.digest():
            hashes[run.snapshot_file] = sha256(saved)
            snapshots, _ = parse_snapshots(saved, run.snapshot_file)
            adopted = replace(adopted, snapshot_file=run.snapshot_file, snapshot_updates=list(snapshots))
    results.adopt(run.key, run.inputs, hashes, adopted.to_json())
