"""Reading and writing actors: `.policy.json`, and the actor inside a `.pt` checkpoint."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mesa_ray.errors import UserError
from mesa_ray.numerics import standard_modes
from mesa_ray.policy.network import MAX_DEPTH, MAX_WIDTH, Layer, Policy
from mesa_ray.policy.snapshots import SNAPSHOT_SUFFIX, snapshot_document
from mesa_ray.policy.torch_files import MAX_POLICY_BYTES, parse_checkpoint
from mesa_ray.store.inputs import read_input
from mesa_ray.worlds.known import BUILT_IN, Worlds, hashable, is_shadow_field, world_entry
from mesa_ray.worlds.world import World

JSON_FORMAT = "mesa-policy-json-v1"
CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt")


class _Layout(NamedTuple):
    """Where a format keeps the things that both have: the start of each path."""

    statistics: str
    config: str
    world: str


_JSON_LAYOUT = _Layout(statistics="normalization/", config="", world="metadata/")
_CHECKPOINT_LAYOUT = _Layout(statistics="", config="policy_config/", world="reward/")


@standard_modes()
def load_policy(path: str | os.PathLike[str], worlds: Worlds = BUILT_IN) -> Policy:
    """Reads the actor in a `.policy.json` or a `.pt` file, or a snapshot such as `snapshots/NAME.npz@61`."""
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"path is a {type(path).__name__}; allowed: the name of a .policy.json or a .pt file")
    if snapshot := re.fullmatch(r"(.*\.npz)\s*@\s*([0-9]{1,9})", str(path), re.IGNORECASE):
        return snapshot_policy(read_input(snapshot[1], MAX_POLICY_BYTES), snapshot[1], int(snapshot[2]), worlds)
    return parse_policy(read_input(path, MAX_POLICY_BYTES), str(path), worlds)


def snapshot_policy(data: bytes, source: str, update: int | None, worlds: Worlds = BUILT_IN) -> Policy:
    """Reads the actor at that update, from a file of snapshots."""
    policy = _document_policy(snapshot_document(data, source, update), source, worlds)
    return replace(policy, name=f"{policy.name}@{update}")


def parse_policy(data: bytes, source: str, worlds: Worlds = BUILT_IN) -> Policy:
    """Reads the actor in a file's bytes. `source` is the file's name, and its suffix tells the format."""
    suffix = Path(source).suffix.lower()
    if suffix in CHECKPOINT_SUFFIXES:
        return checkpoint_policy(parse_checkpoint(data, source), source, worlds)
    if suffix == ".json":
        return _json_policy(data, source, worlds)
    if suffix == SNAPSHOT_SUFFIX:
        return snapshot_policy(data, source, None, worlds)
    raise UserError(
        f"{source}: not a policy file; allowed: .policy.json, {', '.join(CHECKPOINT_SUFFIXES)}, .npz@UPDATE"
    )


def _json_policy(data: bytes, source: str, worlds: Worlds) -> Policy:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{source}: not whole JSON ({error})") from None
    found_format = field(document, "format", source)
    if found_format != JSON_FORMAT:
        raise UserError(f"{source}: format is {found_format!r}; allowed: {JSON_FORMAT!r}")
    return _document_policy(document, source, worlds)


def _document_policy(document: Any, source: str, worlds: Worlds) -> Policy:
    world = worlds.of_entry(document.get("world"), source)
    entries = field(document, "layers", source)
    if not isinstance(entries, list):
        raise UserError(f"{source}: layers must be a list of weights and biases")
    places = [f"layers/{index}/" for index in range(len(entries))]
    layers = _read_layers(document, places, world.observation_size, world.action_size, source)
    return _policy(document, _JSON_LAYOUT, layers, world, source)


def checkpoint_policy(checkpoint: Mapping[str, Any], source: str, worlds: Worlds = BUILT_IN) -> Policy:
    """Reads the actor in a checkpoint that is already open."""
    world = worlds.of_entry(checkpoint.get("world"), source)
    layers = sequential_layers(checkpoint, "model_state_dict", world.observation_size, world.action_size, source)
    # Other code may keep these beside the weights, where they must not be passed over.
    config = {name: checkpoint[name] for name in ("activation", "action_scale") if name in checkpoint}
    if isinstance(checkpoint.get("policy_config"), Mapping):
        config.update(checkpoint["policy_config"])
    return _policy({**checkpoint, "policy_config": config}, _CHECKPOINT_LAYOUT, layers, world, source)


def sequential_layers(
    checkpoint: Mapping[str, Any], key: str, inputs: int, outputs: int, source: str
) -> tuple[Layer, ...]:
    """Reads the layers in the state dict of a `torch.nn.Sequential`."""
    if key not in checkpoint:
        found = ", ".join(map(str, list(checkpoint)[:8])) or "nothing"
        raise UserError(f"{source}: {key} is missing; the file holds {found}. Allowed: the layout in docs/outputs.md")
    state = checkpoint[key]
    if not isinstance(state, Mapping):
        raise UserError(f"{source}: {key} must map net.0.weight, net.0.bias, … to tensors")
    depth = sum(bool(re.fullmatch(r"net\.\d*[02468]\.weight", name)) for name in state)
    places = [f"net.{2 * index}." for index in range(depth)]
    expected = {place + part for place in places for part in ("weight", "bias")}
    # Anything else, such as a normalisation layer, would change what the network computes.
    others = [name for name in state if name not in expected]
    if others:
        raise UserError(
            f"{source}: {key} has {others[0]}; allowed: only net.0.weight, net.0.bias, net.2.weight, …, as linear "
            "layers with tanh between them have"
        )
    return _read_layers(checkpoint, [f"{key}/{place}" for place in places], inputs, outputs, source)


def _read_layers(document: Any, places: Sequence[str], inputs: int, outputs: int, source: str) -> tuple[Layer, ...]:
    if not 2 <= len(places) <= MAX_DEPTH + 1:
        raise UserError(f"{source}: has {len(places)} layers; allowed: 2 to {MAX_DEPTH + 1}")
    layers = []
    width = inputs
    for place in places:
        rows = outputs if place == places[-1] else None
        weight = numbers(document, f"{place}weight", (rows, width), source)
        width = len(weight)
        if width > MAX_WIDTH:
            raise UserError(f"{source}: {place}weight has {width} rows; allowed: at most {MAX_WIDTH}")
        bias = numbers(document, f"{place}bias", (width,), source)
        layers.append(Layer(weight.T.contiguous(), bias[None]))
    return tuple(layers)


def _policy(document: Any, layout: _Layout, layers: tuple[Layer, ...], world: World, source: str) -> Policy:
    """Reads all of a policy but its layers."""
    activation = field(document, f"{layout.config}activation", source, default="tanh")
    if str(activation).strip().lower() != "tanh":
        raise UserError(f"{source}: {layout.config}activation is {activation!r}; allowed: 'tanh'")
    obs_std = numbers(document, f"{layout.statistics}obs_std", (world.observation_size,), source)
    if (obs_std < 0).any():
        raise UserError(f"{source}: {layout.statistics}obs_std has a negative entry; allowed: 0 or more")
    return Policy(
        layers=layers,
        world=_scoring_world(document, layout, world, source),
        obs_mean=numbers(document, f"{layout.statistics}obs_mean", (world.observation_size,), source),
        obs_std=obs_std,
        action_scale=numbers(document, f"{layout.config}action_scale", (), source, default=1.0).item(),
        name=Path(source).stem.removesuffix(".policy"),
    )


def _scoring_world(document: Any, layout: _Layout, world: World, source: str) -> World:
    """ShadowField with those of its scoring parameters that the file gives. Another world's entry has its own."""
    if not is_shadow_field(world):
        return world
    changes = {}
    for name, default in world.scoring_parameters.items():
        value = numbers(document, f"{layout.world}{name}", np.shape(default), source, default, torch.float64)
        changes[name] = hashable(value.tolist())
    others = f"{layout.world}other_basins"
    given = field(document, others, source, default=())
    if not isinstance(given, list | tuple) or given:
        changes["other_basins"] = hashable(numbers(document, others, (None, 2), source, dtype=torch.float64).tolist())
    return replace(world, **changes)


def field(document: Any, path: str, source: str, default: Any = None) -> Any:
    """The value at a path such as `layers/0/bias`. Without a default, it must be there."""
    try:
        for key in path.split("/"):
            document = document[int(key) if key.isdigit() else key]
    except (KeyError, IndexError, TypeError):
        if default is None:
            raise UserError(f"{source}: {path} is missing") from None
        return default
    return document


def numbers(
    document: Any,
    path: str,
    shape: tuple[int | None, ...],
    source: str,
    default: Any = None,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """The finite numbers at a path, in that shape. None stands for any length."""
    try:
        value = field(document, path, source, default)
        tensor = value.detach() if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
        if tensor.is_complex() or tensor.is_meta or tensor.is_quantized:
            raise UserError(f"{source}: {path} is {tensor.dtype} on {tensor.device}; allowed: real, stored numbers")
        tensor = tensor.to_dense().to(dtype)
    except (TypeError, ValueError, RuntimeError):
        raise UserError(f"{source}: {path} must hold numbers only, in rows of equal length") from None
    lengths_fit = all(wanted in (None, found) for wanted, found in zip(shape, tensor.shape))
    if tensor.ndim != len(shape) or not lengths_fit:
        wanted = ", ".join("any" if length is None else str(length) for length in shape)
        raise UserError(f"{source}: {path} has shape {list(tensor.shape)}; allowed: [{wanted}]")
    if not tensor.isfinite().all():
        raise UserError(f"{source}: {path} holds NaN or infinity; allowed: finite numbers")
    return tensor


def policy_json(policy: Policy, description: Mapping[str, Any], metadata: Mapping[str, Any]) -> bytes:
    import orjson  # It writes the shortest text that reads back as the same float32, ten times as fast.

    document = {
        "format": JSON_FORMAT,
        **description,
        "obs_dim": policy.world.observation_size,
        "act_dim": policy.world.action_size,
        "activation": "tanh",
        "action_scale": policy.action_scale,
        "hidden_size": policy.widths[-1],
        "depth": len(policy.widths),
        "parameter_count": sum(part.numel() for layer in policy.layers for part in layer),
        "normalization": {"obs_mean": policy.obs_mean.numpy(), "obs_std": policy.obs_std.numpy()},
        "metadata": {**metadata, **policy.world.scoring_parameters},
        "layers": [
            {"weight": weight.T.contiguous().numpy(), "bias": bias[0].numpy()} for weight, bias in policy.layers
        ],
        "world": world_entry(policy.world),
    }
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
