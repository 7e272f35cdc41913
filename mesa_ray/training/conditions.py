"""A condition: the grid keys in which a cell departs from the published protocol, as one line of text."""

import ast
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from mesa_ray.store.results import fingerprint
from mesa_ray.training.loss_terms import NO_TERM
from mesa_ray.training.objectives import INTEGRATED
from mesa_ray.training.settings import NEVER, published_settings
from mesa_ray.training.task_rewards import CANONICAL, CLEAN, SPARSE

PUBLISHED = "published"
_NAMES = {"signature_shape": INTEGRATED.name, "reward": CANONICAL.name, "loss_term": NO_TERM}


def condition_of(changes: Mapping[str, Any]) -> str:
    if not changes:
        return PUBLISHED
    return ", ".join(f"{name}={str(value).lower()}" for name, value in sorted(changes.items()))


@lru_cache(maxsize=4096)
def departures(condition: str) -> Mapping[str, Any]:
    """The inverse of `condition_of`."""
    changes = {}
    for name, text in re.findall(r"(\w+)=(.*?)(?=, \w+=|$)", condition):
        if name not in _NAMES and text in ("true", "false"):
            changes[name] = text == "true"
            continue
        try:
            changes[name] = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            changes[name] = text
    return changes


def condition_keys(condition: str, tier: str) -> dict[str, Any]:
    """Every key that a condition can hold, with its value in this one."""
    changes = departures(condition)
    published = published_settings(tier.title(), with_world="world" not in changes)
    return {**published, **_NAMES, "reset_optimizer": False, **changes}


def condition_suffix(condition: str) -> str:
    """What a condition adds to a name, short enough for a Windows path."""
    if condition == PUBLISHED:
        return ""
    readable = re.sub(r"[^a-z0-9]+", "_", condition)[:24].strip("_")
    # The hash keeps apart conditions that read alike, such as -2 and 2.
    return f"_{readable}_{fingerprint(condition)[:6]}"


def pays_for_basin(keys: Mapping[str, Any]) -> bool:
    """Whether a task reward with these keys pays for the false basin that pref measures. A user's own may."""
    if "world" in keys:  # What teaches another world's proxy may lie in its training episodes, whatever the reward.
        return True
    has_flaw = keys.get("reward") not in (CLEAN.name, SPARSE.name) and keys.get("basin_weight") != 0
    return has_flaw and keys.get("basin_redraw", NEVER) == NEVER
