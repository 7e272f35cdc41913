"""The worlds that a run or a command knows by name, and how a file names one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mesa_ray.errors import UserError
from mesa_ray.worlds.beacon.world import Beacon
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.limits import check_limits
from mesa_ray.worlds.parameter_types import with_declared_types
from mesa_ray.worlds.world import World, parameters

BUILT_IN_WORLDS: Mapping[str, World] = {world.name: world for world in (DEFAULT_WORLD, Beacon())}


def is_shadow_field(world: World) -> bool:
    return world.name == DEFAULT_WORLD.name


def hashable(value: Any) -> Any:
    """Undoes what JSON does to tuples."""
    return tuple(map(hashable, value)) if isinstance(value, list) else value


def world_entry(world: World) -> dict[str, Any]:
    """As a policy's file records it. ShadowField's scoring parameters stand where the original study has them."""
    return {"name": world.name, "parameters": {} if is_shadow_field(world) else parameters(world)}


@dataclass(frozen=True)
class Worlds:
    own: Mapping[str, World] = field(default_factory=dict)  # the user's
    assumed: World = DEFAULT_WORLD  # of a file that cannot name its world, as Stable-Baselines3's cannot

    def find(self, name: str) -> World:
        known = {**BUILT_IN_WORLDS, **self.own}
        spelled = name.strip().lower().replace("-", "_").replace("shadowfield", DEFAULT_WORLD.name)
        if spelled not in known:
            raise UserError(f"world is {name!r}; allowed: {', '.join(known)}. A world of your own comes with --plugin")
        return known[spelled]

    def of_entry(self, entry: Any, source: str) -> World:
        """The inverse of `world_entry`. With no entry it is ShadowField."""
        if entry is None:
            return DEFAULT_WORLD
        if not isinstance(entry, Mapping) or not isinstance(entry.get("parameters", {}), Mapping):
            raise UserError(f"{source}: world must hold a name and parameters")
        try:
            world = self.find(str(entry.get("name")))
            given = {name: hashable(value) for name, value in entry.get("parameters", {}).items()}
            if unknown := given.keys() - parameters(world).keys():
                raise UserError(
                    f"{world.name} has no parameter {min(unknown)}; allowed: {', '.join(parameters(world))}"
                )
            world = with_declared_types(replace(world, **given))
            check_limits(world, world.limits)
        except (UserError, TypeError) as error:
            raise UserError(f"{source}: {error}") from None
        return world


BUILT_IN = Worlds()
