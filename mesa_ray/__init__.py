"""When does PPO go to a false reward basin, and which neurons carry it? The Python interface is `mesa_ray.api`."""

from importlib.util import find_spec

__version__ = "0.2.0"

# The training and patching code also runs on machines that have torch and little else.
if find_spec("gymnasium"):
    from gymnasium import register

    register(
        "ShadowField-v0",
        entry_point="mesa_ray.worlds.shadow_field.env:ShadowFieldEnv",
        max_episode_steps=200,  # `ShadowField.horizon`, whose import would bring torch
        vector_entry_point="mesa_ray.worlds.shadow_field.env:ShadowFieldVectorEnv",
    )
