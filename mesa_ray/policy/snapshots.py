"""One policy's actor at several updates, in one `.npz` file. Each array has the snapshots on its first axis."""

import io
import json
import zipfile
from typing import Any

import numpy as np

from mesa_ray.errors import UserError
from mesa_ray.policy.network import PolicyStack
from mesa_ray.policy.torch_files import MAX_POLICY_BYTES
from mesa_ray.store.inputs import check_unpacked_size
from mesa_ray.worlds.known import is_shadow_field, world_entry
from mesa_ray.worlds.world import World

SNAPSHOT_SUFFIX = ".npz"
_WORLD = "world_"
_ENTRY = "world"

Actor = dict[str, np.ndarray]  # obs_mean, obs_std, and weight_0, bias_0, … in the shapes of `torch.nn.Linear`
Snapshots = dict[int, Actor]  # by update


def actor_arrays(policies: PolicyStack) -> Actor:
    """Copies a stack's actors, with the policies on the first axis of each array."""
    tensors = {"obs_mean": policies.obs_mean[..., 0].T, "obs_std": policies.obs_std[..., 0].T}
    for index, (weight, bias) in enumerate(policies.layers):
        tensors[f"weight_{index}"] = weight.mT
        tensors[f"bias_{index}"] = bias[:, 0]
    return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}


def snapshots_bytes(snapshots: Snapshots, world: World) -> bytes:
    updates = sorted(snapshots)
    arrays: dict[str, Any] = {"updates": np.array(updates)}
    for name in snapshots[updates[0]]:
        arrays[name] = np.stack([snapshots[update][name] for update in updates])
    if is_shadow_field(world):
        arrays |= {_WORLD + name: np.array(value) for name, value in world.scoring_parameters.items()}
    arrays[_ENTRY] = np.array(json.dumps(world_entry(world)))
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def parse_snapshots(data: bytes, source: str) -> tuple[Snapshots, dict[str, Any]]:
    """Gives the snapshots, and what a `.policy.json` would say of their world."""
    check_unpacked_size(data, source, MAX_POLICY_BYTES)
    try:
        arrays = dict(np.load(io.BytesIO(data)))
        updates = [int(update) for update in arrays.pop("updates")]
        entry = json.loads(str(arrays.pop(_ENTRY, "null")))
        scoring = {name.removeprefix(_WORLD): arrays.pop(name) for name in list(arrays) if name.startswith(_WORLD)}
        snapshots = {
            update: {name: array[index] for name, array in arrays.items()} for index, update in enumerate(updates)
        }
    except (ValueError, KeyError, IndexError, TypeError, EOFError, OSError, zipfile.BadZipFile):
        raise UserError(f"{source}: is no whole file of snapshots; allowed: one from a run's snapshots/") from None
    return snapshots, {"world": entry, "metadata": scoring}


def snapshot_document(data: bytes, source: str, update: int | None) -> dict[str, Any]:
    """One snapshot, laid out as a `.policy.json` is."""
    snapshots, world = parse_snapshots(data, source)
    if update is None or update not in snapshots:
        fault = "holds several snapshots" if update is None else f"has no snapshot at update {update}"
        raise UserError(f"{source}: {fault}; allowed after its name: {', '.join(f'@{kept}' for kept in snapshots)}")
    actor = snapshots[update]
    depth = sum(name.startswith("weight_") for name in actor)
    layers = [{"weight": actor.get(f"weight_{index}"), "bias": actor.get(f"bias_{index}")} for index in range(depth)]
    return {"normalization": actor, "layers": layers, **world}
