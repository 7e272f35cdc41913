"""Opening a file that `torch.save` wrote, in our code or another's, without running any of its code."""

import io
import re
import warnings
import zipfile
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
import torch

from mesa_ray.errors import UserError
from mesa_ray.store.inputs import check_unpacked_size

MAX_POLICY_BYTES = 2**31

_NUMBER_TYPES = np.typecodes["AllInteger"] + np.typecodes["Float"] + "?"
_REBUILDERS = {"_reconstruct": np.zeros(0).__reduce__()[0], "scalar": np.float32(0).__reduce__()[0]}
# Arrays and scalars of plain numbers, as NumPy 1 and 2 pickle them. Arrays of objects stay refused.
_HARMLESS: list[Any] = [
    torch.torch_version.TorchVersion,
    np.ndarray,
    np.dtype,
    *(type(np.dtype(kind)) for kind in _NUMBER_TYPES),
    *(
        (rebuild, f"numpy.{core}.multiarray.{name}")
        for name, rebuild in _REBUILDERS.items()
        for core in ("core", "_core")
    ),
]
# What torch.compile and the data-parallel wrappers put before a parameter's name.
_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|module)\.")


def _allowing_harmless_classes() -> AbstractContextManager[Any]:
    """Leaving it takes them off torch's list, so those that the user's own code has allowed are left out."""
    allowed_before = torch.serialization.get_safe_globals()
    return torch.serialization.safe_globals([entry for entry in _HARMLESS if entry not in allowed_before])


def _pickle_protocol(data: bytes) -> int | None:
    return data[1] if data[:1] == b"\x80" and len(data) > 1 else None


def _why_unreadable(data: bytes) -> str:
    if data.startswith((b"\x1f\x8b", b"\xfd7zXZ", b"BZh", b"\x28\xb5\x2f\xfd")):
        return "is compressed; unpack it first"
    if _pickle_protocol(data):
        return (
            "is a plain pickle, or in torch's legacy format and not of tensors alone; allowed: what torch.save writes "
            "by default"
        )
    if data.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer and not the checkpoint itself; run `git lfs pull`"
    if data[8:10] == b'{"':
        return "is a safetensors file; allowed: what torch.save writes"
    with suppress(Exception):  # Each of these fails in its own way on a file that is cut off.
        members = zipfile.ZipFile(io.BytesIO(data)).namelist()
        if any(name.endswith("constants.pkl") for name in members):
            return "is a TorchScript program; allowed: a dictionary of tensors, from torch.save"
        if not any(name.endswith("data.pkl") for name in members):
            return f"is a zip archive of {', '.join(members[:4])}; allowed: what torch.save writes"
        pickled = zipfile.ZipFile(io.BytesIO(data)).read(next(name for name in members if name.endswith("data.pkl")))
        if (protocol := _pickle_protocol(pickled)) not in (2, 3):
            return f"was saved with pickle_protocol={protocol}, which torch cannot load safely; allowed: its default, 2"
        with _allowing_harmless_classes():
            classes = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data))
        objects = ", ".join(sorted(classes)[:4]) or "a NumPy array of other than numbers"
        if classes or b"numpy" in data:
            return f"holds {objects}, whose loading could run code; allowed: tensors, arrays, numbers and text"
    return "not a whole checkpoint of plain tensors, as torch.save writes one"


def parse_checkpoint(data: bytes, source: str, most_bytes: int = MAX_POLICY_BYTES) -> dict[str, Any]:
    """Opens a checkpoint's bytes, and undoes what other trainers add to the names of its parameters."""
    check_unpacked_size(data, source, most_bytes)
    try:
        with _allowing_harmless_classes(), warnings.catch_warnings(action="ignore"):
            checkpoint = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True, mmap=False)
    except Exception:  # A cut-off or foreign file fails in the zip reader, the unpickler or torch itself.
        raise UserError(f"{source}: {_why_unreadable(data)}") from None
    if not isinstance(checkpoint, Mapping):
        raise UserError(f"{source}: holds a {type(checkpoint).__name__}; allowed: a dictionary with model_state_dict")
    checkpoint = dict(checkpoint)
    for key in ("model_state_dict", "critic_state_dict"):
        if isinstance(checkpoint.get(key), Mapping):
            checkpoint[key] = {_WRAPPERS.sub("", str(name)): value for name, value in checkpoint[key].items()}
    actor = checkpoint.get("model_state_dict")
    if isinstance(actor, dict) and "log_std" in actor:
        checkpoint.setdefault("log_std", actor.pop("log_std"))
    return checkpoint


def checkpoint_bytes(checkpoint: Mapping[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    return buffer.getvalue()
