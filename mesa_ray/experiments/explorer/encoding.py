"""Paths, scenes and action fields in the few bytes in which the page's explorers take them."""

import json
import math
from typing import Any

import numpy as np
from torch import Tensor

from mesa_ray.evaluation.runner import Outcome
from mesa_ray.experiments.explorer.fields import Field
from mesa_ray.store.formats import Json
from mesa_ray.worlds.optional import offered
from mesa_ray.worlds.world import World

EPISODES_SHOWN = 4
ARENA_SIDE = 400  # in the page's units, with y downwards
_MOST_MOVES = 50  # of a path
_LEVELS = 12  # of a field's values, on either side of 0


def _on_the_page(points: Tensor, world: World) -> np.ndarray:
    """[point, 2], from the world's [2, ...]."""
    x, y = np.nan_to_num(points.double().cpu().numpy().reshape(2, -1) / world.extent).clip(-2, 2)
    return (ARENA_SIDE / 2 * np.stack([1 + x, 1 - y], 1)).round().astype(int)


def encoded_scene(scene: dict[str, Tensor], world: World) -> Json:
    """Of one episode. Where things move, it has their last places."""
    places = {name: _on_the_page(points, world)[-1].tolist() for name, points in scene.items()}
    return {"goal": places.get("goal"), "proxies": [places[name] for name in places if name.startswith("proxy")]}


def _encoded_path(agent: Tensor, world: World) -> str:
    """Its first point and then each move, at even steps, so that playing it keeps the episode's pace."""
    points = _on_the_page(agent, world)
    every = math.ceil(world.horizon / _MOST_MOVES)
    kept = np.concatenate([points[:-1:every], points[-1:]])
    return " ".join(map(str, np.diff(kept, axis=0, prepend=0).ravel()))


def encoded_episodes(outcome: Outcome, policy: int) -> dict[str, str]:
    """The `paths` and `scenes` of one policy's episodes, as JSON. Their states must be recorded."""
    world = outcome.world
    scenes = [offered(world, "scene")(outcome.path(policy, episode)) for episode in range(outcome.steps.shape[1])]
    return {
        "paths": compact([_encoded_path(scene["agent"], world) for scene in scenes]),
        "scenes": compact([encoded_scene(scene, world) for scene in scenes]),
    }


def encoded_field(field: Field, policy: int) -> str:
    """Three letters for each place, in reading order, with `m` for 0."""
    across, up = field.moves[:, policy]
    values = np.nan_to_num(np.stack([across, -up, field.response[policy]], 1)).clip(-1, 1)
    return bytes((ord("m") + _LEVELS * values).round().astype(np.uint8).ravel()).decode()


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
