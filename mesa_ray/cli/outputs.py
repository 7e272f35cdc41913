"""Refusing, before any work, a command that would replace the results of another experiment in its `--out`."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from mesa_ray.errors import UserError
from mesa_ray.store.formats import Json, plain
from mesa_ray.store.results import Results

Summary = Mapping[str, Any]
Aspects = Callable[[Summary], Json]  # what a summary is about, under names that a user would know


def pair_aspects(summary: Summary) -> Json:
    return {f"{role} policy": summary.get(role, {}).get("sha256") for role in ("protected", "collapsed")}


def refusal(results: Results, name: str, difference: str) -> UserError:
    return UserError(
        f"{results.shown(name)}: is from a run with another {difference}, and would be replaced; choose another --out, "
        "or delete that run's files"
    )


def _summary(results: Results, name: str) -> Summary:
    try:
        return json.loads(results.read(name))
    except (UserError, ValueError):
        return {}


def check_only_adds(results: Results, command: str, name: str, asked: Summary, aspects: Aspects) -> None:
    """`name` is the summary file that the command writes. A run may repeat the earlier one, or cover more."""
    results.check_ours([name], f"command/{command}")
    if earlier := _summary(results, name):
        now = aspects(plain(asked))
        for aspect, value in aspects(earlier).items():
            if now.get(aspect) != value:
                raise refusal(results, name, aspect)
    # One notice speaks for a whole folder, so the bundled policies cannot share theirs with the user's.
    beside = (file for record in results.records("command") for file in record.files if file.endswith(".json"))
    for other in beside:
        if _summary(results, other).get("bundled_policies", asked["bundled_policies"]) != asked["bundled_policies"]:
            raise UserError(
                f"{results.shown(other)}: results about the bundled policies and about yours cannot share a folder; "
                "choose another --out"
            )
