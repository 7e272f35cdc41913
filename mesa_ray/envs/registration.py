"""Giving a user's world a Gymnasium id. `mesa_ray/__init__.py` registers the built-in ones."""

from mesa_ray.worlds.checking import check_world
from mesa_ray.worlds.world import World, has_fixed_horizon


def register_env(world: World) -> str:
    """Checks the world, and gives its id for `gymnasium.make` and `make_vec`. It replaces one of the same name."""
    import gymnasium  # The rest of `api` also runs on machines without it.

    check_world(world)
    env_id = f"mesa_ray/{world.name}-v0"  # The namespace keeps it clear of other packages' envs.
    gymnasium.registry.pop(env_id, None)
    gymnasium.register(
        env_id,
        entry_point="mesa_ray.envs.single:WorldEnv",
        vector_entry_point="mesa_ray.envs.vector:WorldVectorEnv",
        max_episode_steps=world.horizon if has_fixed_horizon(world) else None,
        kwargs={"world": world},
    )
    return env_id
