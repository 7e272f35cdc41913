"""The actor in a `.zip` that Stable-Baselines3 saved, read without that package and without running any of its code.

Its member `data` is JSON, in which an object is a pickle beside a description in text. Those pickles are never loaded:
`pickletools` only lists the names and the bytes in them.
"""

import base64
import io
import json
import pickletools
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mesa_ray.errors import UserError
from mesa_ray.policy.fields import field, numbers, read_form, read_layers
from mesa_ray.policy.form import CLIP, RELU, TANH, Form
from mesa_ray.policy.from_torch import check_sizes
from mesa_ray.policy.network import Layer, Policy
from mesa_ray.policy.sb3_rules import FLATTEN_EXTRACTOR, check_bounds, check_extractor, check_policy_class, check_space
from mesa_ray.policy.torch_files import MAX_POLICY_BYTES, parse_checkpoint
from mesa_ray.store.inputs import check_unpacked_size
from mesa_ray.worlds.world import World

SB3_SUFFIX = ".zip"

_TANH_CLASS = "torch.nn.modules.activation.Tanh"
_ACTIVATIONS = {_TANH_CLASS: TANH, "torch.nn.modules.activation.ReLU": RELU}
_HIDDEN = "mlp_extractor.policy_net."
_NOT_THE_ACTOR = ("log_std", "value_net.", "mlp_extractor.value_net.")


def zip_policy(data: bytes, source: str, world: World) -> Policy:
    """Reads the actor as `model.predict(observation, deterministic=True)` runs it. A zip cannot name its world."""
    model, weights = _members(data, source)
    try:
        _check_model(model, source)
        form = _form(model, source)
    except (KeyError, ValueError, TypeError, AttributeError):
        raise UserError(f"{source}: its member data is damaged; allowed: what model.save writes") from None
    layers = _layers(parse_checkpoint(weights, f"{source}: policy.pth"), world, source)
    obs_mean = torch.zeros(world.observation_size)
    obs_std = torch.ones(world.observation_size)
    return Policy(layers, obs_mean, obs_std, world=world, name=Path(source).stem, form=form)


def _members(data: bytes, source: str) -> tuple[Any, bytes]:
    """The model's settings, and the bytes of its weights."""
    if data.startswith(b"version https://git-lfs"):
        raise UserError(f"{source}: is a Git LFS pointer and not the model itself; run `git lfs pull`")
    check_unpacked_size(data, source, MAX_POLICY_BYTES)
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        if {"data", "policy.pth"} <= set(archive.namelist()):
            return json.loads(archive.read("data")), archive.read("policy.pth")
    except Exception:  # A cut-off or foreign file fails in zipfile, a decompressor or json.
        raise UserError(f"{source}: not a whole zip, as Stable-Baselines3's model.save writes one") from None
    found = ", ".join(archive.namelist()[:4]) or "nothing"
    raise UserError(f"{source}: holds {found}; allowed: data and policy.pth at its top, as model.save writes them")


def _check_model(model: Mapping[str, Any], source: str) -> None:
    check_policy_class(_policy_class(field(model, "policy_class", source)), source)
    for key in ("observation_space", "action_space"):
        space = field(model, key, source)
        check_space(key, _class_name(space[":type:"]), space.get("_shape", space.get("shape")), source)
    options = field(model, "policy_kwargs", source)
    check_extractor(_class_name(options.get("features_extractor_class", FLATTEN_EXTRACTOR)), source)
    # Only training under a VecNormalize sets this. If it was left out of the file, we cannot tell.
    if field(model, "_last_original_obs", source) is not None:
        raise UserError(
            f"{source}: was trained under VecNormalize, whose statistics are not in the zip; allowed: the file that "
            'api.policy_from_sb3(model, normaliser).save("NAME.policy.json") writes'
        )


def _form(model: Mapping[str, Any], source: str) -> Form:
    options = model["policy_kwargs"]
    activation = _class_name(options.get("activation_fn", _TANH_CLASS))
    if activation not in _ACTIVATIONS:
        raise UserError(f"{source}: activation_fn is {activation}; allowed: torch.nn.Tanh, torch.nn.ReLU")
    is_squashed = options.get("squash_output") or False
    if is_squashed not in (True, False):  # What JSON cannot hold is saved as text, and "False" would count as true.
        raise UserError(f"{source}: squash_output is {is_squashed!r}; allowed: Python's True or False")
    low = _bound(model["action_space"], "low")
    high = _bound(model["action_space"], "high")
    check_bounds(low, high, source)
    description = {
        "activation": _ACTIVATIONS[activation],
        "output": TANH if is_squashed else CLIP,
        "action_bounds": {"low": low, "high": high},
    }
    return read_form(description, len(low), source)


def _layers(state: Mapping[str, Any], world: World, source: str) -> tuple[Layer, ...]:
    state = {str(name): value for name, value in state.items()}
    depth = sum(name.startswith(_HIDDEN) and name.endswith(".weight") for name in state)
    places = [*(f"{_HIDDEN}{2 * index}." for index in range(depth)), "action_net."]
    expected = {place + part for place in places for part in ("weight", "bias")}
    for name in state:
        if name not in expected and not name.startswith(_NOT_THE_ACTOR):
            raise UserError(f"{source}: has the weights {name}; allowed: only those of MlpPolicy's linear layers")
    if not depth:
        raise UserError(f"{source}: its actor has no hidden layer; allowed: a net_arch with one or more")
    first = numbers(state, f"{places[0]}weight", (None, None), source)
    last = numbers(state, f"{places[-1]}weight", (None, None), source)
    check_sizes(first.shape[1], last.shape[0], world, source)
    return read_layers(state, places, world.observation_size, world.action_size, source)


def _class_name(text: str) -> str:
    """`a.B` for `<class 'a.B'>`. Anything else, such as a function, stays as it is."""
    return re.sub(r"^<class '(.*)'>$", r"\1", text)


def _literals(entry: Mapping[str, Any]) -> list[Any]:
    """The text and the bytes in a pickle, in their order."""
    operations = pickletools.genops(base64.b64decode(entry[":serialized:"]))
    return [value for _, value, _ in operations if isinstance(value, str | bytes | bytearray)]


def _policy_class(entry: Mapping[str, Any]) -> str:
    """A class that can be imported is pickled as its module and its name, and any other as its code."""
    literals = _literals(entry)
    if len(literals) == 2:
        return ".".join(literals)
    return f"a class of your own, from {entry.get('__module__')}"


def _bound(space: Mapping[str, Any], key: str) -> np.ndarray:
    """Takes an array's own bytes, since the text beside the pickle is rounded to NumPy's print precision."""
    dtype = np.dtype(space["dtype"]).newbyteorder("<")
    (size,) = space.get("_shape", space.get("shape"))
    literals = _literals(space)
    for value in literals[literals.index(key) :]:
        if not isinstance(value, str) and len(value) == size * dtype.itemsize:
            return np.frombuffer(value, dtype).astype(float)
    raise ValueError(f"no array follows {key}")
