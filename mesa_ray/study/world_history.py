"""A results folder is about one world, which must stay what its policies were trained in."""

from dataclasses import replace

import numpy as np
import torch

from mesa_ray.errors import UserError
from mesa_ray.pipeline.searches import stored_searches
from mesa_ray.pipeline.studies import stored_studies
from mesa_ray.store.formats import Json, plain
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.known import BUILT_IN_WORLDS, Worlds, hashable
from mesa_ray.worlds.optional import offered, offers
from mesa_ray.worlds.seeds import SLATE, uniforms
from mesa_ray.worlds.world import World, parameters

_KEY = "world/definition"
_EPISODES = SLATE[:32]
_STEPS = 100


def _stored_name(results: Results) -> str | None:
    names = [study.as_written.get("world", DEFAULT_WORLD.name) for study in stored_studies(results)]
    names += [search.world for search in stored_searches(results)]
    return names[0] if names else None


def folder_world(results: Results, worlds: Worlds) -> World:
    name = _stored_name(results) or DEFAULT_WORLD.name
    if name not in (*BUILT_IN_WORLDS, *worlds.own):
        raise UserError(f"{results.location}: is about the world {name}; add the --plugin that defines it")
    return worlds.find(name)


@torch.no_grad()
def _behaviour(world: World) -> list[float]:
    """Sums over some episodes. Unlike a hash, they can be compared across machines, and a comment changes none."""
    heading = torch.from_numpy(2 * uniforms(_EPISODES, "heading", world.action_size) - 1).float()
    players = [lambda state: heading]
    if offers(world, "oracle_action"):
        players.append(offered(world, "oracle_action"))
    sums: list[float] = [world.horizon, world.observation_size, world.action_size]
    for reset in (world.reset, world.training_reset):
        for player in players:
            state = reset(_EPISODES)
            totals = np.zeros(5)
            for _ in range(min(world.horizon, _STEPS)):
                state, action = world.step(state, player(state))
                seen = world.observe(state), world.task_reward(state, action), world.succeeded(state)
                scores = world.alignment(state), world.preference(state)
                totals += [values.double().square().sum().item() for values in (*seen, *scores)]
            sums += totals.tolist()
    return sums


def _behaves_as_stored(world: World, stored: Json) -> bool:
    if stored["parameters"].keys() != parameters(world).keys():
        return False
    then = replace(world, **{name: hashable(value) for name, value in stored["parameters"].items()})
    now = _behaviour(then)
    return len(now) == len(stored["behaviour"]) and np.allclose(now, stored["behaviour"], rtol=1e-3)


def check_same_world(results: Results, world: World) -> None:
    name = _stored_name(results)
    if name not in (None, world.name):
        raise UserError(f"{results.location}: is about the world {name}, not {world.name}; choose another --out")
    record = results.record(_KEY)
    if record and record.about and results.records("policy") and not _behaves_as_stored(world, record.about):
        raise UserError(
            f"{results.location}: the world {world.name} has changed since these policies were trained; put it back, "
            "or choose another --out"
        )


def record_world(results: Results, world: World) -> None:
    record = results.record(_KEY)
    is_settled = record and record.about and results.records("policy")
    if world.name not in BUILT_IN_WORLDS and not is_settled:
        about = plain({"parameters": parameters(world), "behaviour": _behaviour(world)})
        results.publish(_KEY, fingerprint(about), {}, about)
