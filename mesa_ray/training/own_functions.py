"""What a user's shapes, task rewards and loss terms share: their names, and being known by what they compute."""

import hashlib
import re
from collections.abc import Collection, Mapping

from torch import Tensor

from mesa_ray.errors import UserError


def check_name(kind: str, name: object, built_in: Collection[str]) -> None:
    well_formed = isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_]{0,23}", name)
    if not well_formed or name in built_in:
        allowed = "up to 24 lower-case letters, digits and underscores, and no built-in name"
        raise UserError(f"{kind} name is {name!r}; allowed: {allowed}")


def values_digest(values: Tensor) -> str:
    """Hashes float64 values to five digits, so that every machine agrees."""
    text = " ".join(f"{value:.5g}" for value in values.flatten().tolist())
    return hashlib.sha256(text.encode()).hexdigest()


def find[Part](key: str, name: str, known: Mapping[str, Part], kind: str) -> Part:
    """The one that a grid key names, in any letter case."""
    if name.lower() not in known:
        raise UserError(f"{key} is {name!r}; allowed: {', '.join(known)}. A {kind} of your own comes with --plugin")
    return known[name.lower()]


def joined_by_name[Part](kind: str, known: Mapping[str, Part], new: Mapping[str, Part]) -> dict[str, Part]:
    if taken := known.keys() & new.keys():
        raise UserError(f"the {kind} {min(taken)} is there already; allowed: another name")
    return {**known, **new}
