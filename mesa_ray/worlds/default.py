"""The world of a study or a policy file that names none."""

from mesa_ray.worlds.shadow_field.world import ShadowField

DEFAULT_WORLD = ShadowField()
