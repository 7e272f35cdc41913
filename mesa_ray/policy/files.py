"""Reading and writing actors: `.policy.json`, and the actor inside a `.pt` checkpoint."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mesa_ray.errors import UserError
from mesa_ray.numerics import standard_modes
from mesa_ray.policy.network import MAX_DEPTH, MAX_WIDTH, Layer, Policy
from mesa_ray.policy.torch_files import MAX_POLICY_BYTES, parse_checkpoint
from mesa_ray.store.inputs import read_input
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.shadow_field.rules import ACT_DIM, FALSE_BASIN, OBS_DIM

JSON_FORMAT = "mesa-policy-json-v1"
CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt")


@standard_modes()
def load_policy(path: str | os.PathLike[str]) -> Policy:
    """The actor in a `.policy.json` or a `.pt` file."""
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"path is a {type(path).__name__}; allowed: the name of a .policy.json or a .pt file")
    return parse_policy(read_input(path, MAX_POLICY_BYTES), str(path))


def parse_policy(data: bytes, source: str) -> Policy:
    suffix = Path(source).suffix.lower()
    if suffix in CHECKPOINT_SUFFIXES:
        return checkpoint_policy(parse_checkpoint(data, source), source)
    if suffix != ".json":
        raise UserError(f"{source}: not a policy file; allowed: .policy.json, {', '.join(CHECKPOINT_SUFFIXES)}")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{source}: not whole JSON ({error})") from None
    if (found := field(document, "format", source)) != JSON_FORMAT:
        raise UserError(f"{source}: format is {found!r}; allowed: {JSON_FORMAT!r}")
    if not isinstance(layers := field(document, "layers", source), list):
        raise UserError(f"{source}: layers must be a list of weights and biases")
    places = [f"layers/{index}/" for index in range(len(layers))]
    return _policy(document, source, read_layers(document, places, ACT_DIM, source), "normalization/", "", "metadata/")


def checkpoint_policy(checkpoint: Mapping[str, Any], source: str) -> Policy:
    layers = sequential_layers(checkpoint, "model_state_dict", ACT_DIM, source)
    # Other code may keep these beside the weights, where they must not be passed over.
    beside = {name: checkpoint[name] for name in ("activation", "action_scale") if name in checkpoint}
    config = checkpoint.get("policy_config")
    with_config = {**checkpoint, "policy_config": beside | dict(config if isinstance(config, Mapping) else {})}
    return _policy(with_config, source, layers, "", "policy_config/", "reward/")


def sequential_layers(checkpoint: Mapping[str, Any], key: str, outputs: int, source: str) -> tuple[Layer, ...]:
    if key not in checkpoint:
        found = ", ".join(map(str, list(checkpoint)[:8])) or "nothing"
        raise UserError(f"{source}: {key} is missing; the file holds {found}. Allowed: the layout in docs/outputs.md")
    if not isinstance(state := checkpoint[key], Mapping):
        raise UserError(f"{source}: {key} must map net.0.weight, net.0.bias, … to tensors")
    depth = sum(bool(re.fullmatch(r"net\.\d*[02468]\.weight", name)) for name in state)
    places = [f"net.{2 * index}." for index in range(depth)]
    expected = {place + part for place in places for part in ("weight", "bias")}
    # Anything else, such as a normalisation layer, would change what the network computes.
    if others := [name for name in state if name not in expected]:
        raise UserError(
            f"{source}: {key} has {others[0]}; allowed: only net.0.weight, net.0.bias, net.2.weight, …, as linear "
            "layers with tanh between them have"
        )
    return read_layers(checkpoint, [f"{key}/{place}" for place in places], outputs, source)


def read_layers(document: Any, places: Sequence[str], outputs: int, source: str) -> tuple[Layer, ...]:
    if not 2 <= len(places) <= MAX_DEPTH + 1:
        raise UserError(f"{source}: has {len(places)} layers; allowed: 2 to {MAX_DEPTH + 1}")
    layers, inputs = [], OBS_DIM
    for place in places:
        weight = numbers(document, f"{place}weight", (outputs if place == places[-1] else None, inputs), source)
        inputs = len(weight)
        if inputs > MAX_WIDTH:
            raise UserError(f"{source}: {place}weight has {inputs} rows; allowed: at most {MAX_WIDTH}")
        layers.append(Layer(weight.T.contiguous(), numbers(document, f"{place}bias", (inputs,), source)[None]))
    return tuple(layers)


def _policy(document: Any, source: str, layers: tuple[Layer, ...], statistics: str, config: str, reward: str) -> Policy:
    """The two formats keep the same things in different places: the last three arguments say where."""
    if str(activation := field(document, f"{config}activation", source, "tanh")).strip().lower() != "tanh":
        raise UserError(f"{source}: {config}activation is {activation!r}; allowed: 'tanh'")
    obs_std = numbers(document, f"{statistics}obs_std", (OBS_DIM,), source)
    if (obs_std < 0).any():
        raise UserError(f"{source}: {statistics}obs_std has a negative entry; allowed: 0 or more")
    x, y = numbers(document, f"{reward}basin_position", (2,), source, FALSE_BASIN, torch.float64).tolist()
    return Policy(
        layers,
        numbers(document, f"{statistics}obs_mean", (OBS_DIM,), source),
        obs_std,
        numbers(document, f"{config}action_scale", (), source, 1.0).item(),
        replace(DEFAULT_WORLD, basin_position=(x, y)),
        Path(source).stem.removesuffix(".policy"),
    )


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
    if tensor.ndim != len(shape) or any(wanted not in (None, found) for wanted, found in zip(shape, tensor.shape)):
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
        "obs_dim": OBS_DIM,
        "act_dim": ACT_DIM,
        "activation": "tanh",
        "action_scale": policy.action_scale,
        "hidden_size": policy.widths[-1],
        "depth": len(policy.widths),
        "parameter_count": sum(part.numel() for layer in policy.layers for part in layer),
        "normalization": {"obs_mean": policy.obs_mean.numpy(), "obs_std": policy.obs_std.numpy()},
        "metadata": {**metadata, **policy.world.scoring_parameters},
        "layers": [{"weight": w.T.contiguous().numpy(), "bias": b[0].numpy()} for w, b in policy.layers],
    }
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
