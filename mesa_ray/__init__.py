"""When does PPO go to a false reward basin, and which neurons carry it? The Python interface is `mesa_ray.api`."""

from importlib.util import find_spec

__version__ = "0.2.0"

# The training and patching code also runs on machines that have torch and little else.
if find_spec("gymnasium"):
    from gymnasium import register

    for _env_id, _world in {"ShadowField-v0": "shadow_field", "Beacon-v0": "beacon"}.items():
        register(
            _env_id,
            entry_point="mesa_ray.envs.single:WorldEnv",
            vector_entry_point="mesa_ray.envs.vector:WorldVectorEnv",
            max_episode_steps=200,  # the horizon of both, whose import would bring torch
            kwargs={"world": _world},
        )
