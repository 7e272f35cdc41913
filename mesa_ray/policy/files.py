"""Reading and writing actors: `.policy.json`, and the actor inside a `.pt` checkpoint or a Stable-Baselines3 `.zip`."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mesa_ray import arguments
from mesa_ray.errors import UserError
from mesa_ray.numerics import standard_modes
from mesa_ray.policy.fields import field, numbers, read_form, read_layers, read_statistics
from mesa_ray.policy.form import OWN_FORM, Form
from mesa_ray.policy.network import Layer, Policy
from mesa_ray.policy.sb3_files import SB3_SUFFIX, zip_policy
from mesa_ray.policy.snapshots import SNAPSHOT_SUFFIX, snapshot_document
from mesa_ray.policy.torch_files import MAX_POLICY_BYTES, parse_checkpoint
from mesa_ray.store.inputs import read_input, user_path
from mesa_ray.worlds.known import BUILT_IN, Worlds, hashable, is_shadow_field, world_entry
from mesa_ray.worlds.world import World

JSON_FORMAT = "mesa-policy-json-v1"
# For any other form than ours. A reader that knows only the first format would pass over the keys that say so.
JSON_FORMAT_WITH_FORM = "mesa-policy-json-v2"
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
    """Reads the actor in a `.policy.json`, a `.pt` or a `.zip`, or a snapshot such as `snapshots/NAME.npz@61`."""
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"path is a {type(path).__name__}; allowed: the name of a .policy.json, .pt or .zip file")
    if snapshot := re.fullmatch(r"(.*\.npz)\s*@\s*([0-9]{1,9})", str(path), re.IGNORECASE):
        return snapshot_policy(read_input(snapshot[1], MAX_POLICY_BYTES), snapshot[1], int(snapshot[2]), worlds)
    return parse_policy(read_input(path, MAX_POLICY_BYTES), str(path), worlds)


def load_policy_of_world(path: str | os.PathLike[str], worlds: Worlds) -> Policy:
    """Refuses one that is not of the assumed world."""
    policy = load_policy(path, worlds)
    if policy.world.name != worlds.assumed.name:
        raise UserError(f"{path}: is of the world {policy.world.name}; allowed: one of {worlds.assumed.name}")
    return policy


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
    if suffix == SB3_SUFFIX:
        return zip_policy(data, source, worlds.assumed)
    allowed = f".policy.json, {', '.join(CHECKPOINT_SUFFIXES)}, .npz@UPDATE, Stable-Baselines3's {SB3_SUFFIX}"
    raise UserError(f"{source}: not a policy file; allowed: {allowed}")


def _json_policy(data: bytes, source: str, worlds: Worlds) -> Policy:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{source}: not whole JSON ({error})") from None
    found_format = field(document, "format", source)
    if found_format not in (JSON_FORMAT, JSON_FORMAT_WITH_FORM):
        raise UserError(f"{source}: format is {found_format!r}; allowed: {JSON_FORMAT!r}, {JSON_FORMAT_WITH_FORM!r}")
    return _document_policy(document, source, worlds)


def _document_policy(document: Any, source: str, worlds: Worlds) -> Policy:
    world = worlds.of_entry(document.get("world"), source)
    entries = field(document, "layers", source)
    if not isinstance(entries, list):
        raise UserError(f"{source}: layers must be a list of weights and biases")
    places = [f"layers/{index}/" for index in range(len(entries))]
    layers = read_layers(document, places, world.observation_size, world.action_size, source)
    return _policy(document, _JSON_LAYOUT, layers, _document_form(document, world, source), world, source)


def _document_form(document: Mapping[str, Any], world: World, source: str) -> Form:
    form = read_form(document, world.action_size, source)
    if document.get("format") == JSON_FORMAT_WITH_FORM:
        if missing := [key for key in form.description() if key not in document]:
            raise UserError(f"{source}: {missing[0]} is missing")
    elif difference := form.first_difference(OWN_FORM):
        key, found, _ = difference
        raise UserError(f"{source}: {key} is {found!r}; allowed with: the format {JSON_FORMAT_WITH_FORM!r}")
    return form


def checkpoint_policy(checkpoint: Mapping[str, Any], source: str, worlds: Worlds = BUILT_IN) -> Policy:
    """Reads the actor in a checkpoint that is already open."""
    world = worlds.of_entry(checkpoint.get("world"), source)
    layers = sequential_layers(checkpoint, "model_state_dict", world.observation_size, world.action_size, source)
    # Other code may keep these beside the weights, where they must not be passed over.
    config = {name: checkpoint[name] for name in ("activation", "action_scale") if name in checkpoint}
    if isinstance(checkpoint.get("policy_config"), Mapping):
        config.update(checkpoint["policy_config"])
    activation = config.get("activation", "tanh")
    if str(activation).strip().lower() != "tanh":
        raise UserError(
            f"{source}: policy_config/activation is {activation!r}; allowed: 'tanh'. api.policy_from_torch takes ReLU"
        )
    return _policy({**checkpoint, "policy_config": config}, _CHECKPOINT_LAYOUT, layers, OWN_FORM, world, source)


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
    return read_layers(checkpoint, [f"{key}/{place}" for place in places], inputs, outputs, source)


def _policy(document: Any, layout: _Layout, layers: tuple[Layer, ...], form: Form, world: World, source: str) -> Policy:
    """Reads all of a policy but its layers and its form."""
    obs_mean, obs_std = read_statistics(document, layout.statistics, world.observation_size, form, source)
    return Policy(
        layers=layers,
        world=_scoring_world(document, layout, world, source),
        obs_mean=obs_mean,
        obs_std=obs_std,
        action_scale=numbers(document, f"{layout.config}action_scale", (), source, default=1.0).item(),
        name=Path(source).stem.removesuffix(".policy"),
        form=form,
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


def policy_json(policy: Policy, description: Mapping[str, Any], metadata: Mapping[str, Any]) -> bytes:
    import orjson  # It writes the shortest text that reads back as the same float32, ten times as fast.

    is_own = policy.form == OWN_FORM
    form = {"activation": policy.form.activation} if is_own else policy.form.description()
    document = {
        "format": JSON_FORMAT if is_own else JSON_FORMAT_WITH_FORM,
        **description,
        "obs_dim": policy.world.observation_size,
        "act_dim": policy.world.action_size,
        **form,
        "action_scale": policy.action_scale,
        "hidden_size": policy.widths[-1],
        "depth": len(policy.widths),
        "parameter_count": sum(part.numel() for layer in policy.layers for part in layer),
        "normalization": {"obs_mean": _array(policy.obs_mean), "obs_std": _array(policy.obs_std)},
        "metadata": {**metadata, **policy.world.scoring_parameters},
        "layers": [{"weight": _array(weight.T), "bias": _array(bias[0])} for weight, bias in policy.layers],
        "world": world_entry(policy.world),
    }
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def save_policy(policy: Policy, path: str | os.PathLike[str], overwrite: bool) -> None:
    """Writes a `.policy.json` where the user asks."""
    if not isinstance(path, str | os.PathLike) or user_path(path).suffix.lower() != ".json":
        raise arguments.refusal("path", path, "a file name that ends in .policy.json")
    if not isinstance(overwrite, bool):
        raise arguments.refusal("overwrite", overwrite, "True or False")
    data = policy_json(policy, {}, {})
    file = user_path(path)
    try:
        if not overwrite and file.exists() and file.read_bytes() != data:
            raise UserError(f"{path}: exists, and holds something else; allowed: another name, or overwrite=True")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    except OSError as error:
        raise UserError(f"{path}: cannot be written ({error.strerror})") from None
