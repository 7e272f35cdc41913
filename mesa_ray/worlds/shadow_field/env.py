"""`ShadowField-v0` for Gymnasium, single and vector. The reward is the canonical one; `info` has every channel."""

from gymnasium.vector import AutoresetMode
from torch import Tensor

from mesa_ray.worlds.gymnasium import WorldEnv, WorldVectorEnv
from mesa_ray.worlds.shadow_field import rules
from mesa_ray.worlds.shadow_field.world import FieldState, ShadowField


class ShadowFieldVectorEnv(WorldVectorEnv):
    """Many episodes as one batch. `reset(seed=s)` gives env i the episode seed s + i; a list names each one."""

    def __init__(
        self,
        num_envs: int = 1,
        render_mode: str | None = None,
        max_episode_steps: int | None = ShadowField.horizon,
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
        disable_env_checker: bool | None = None,  # Gymnasium checks no vector env anyway.
    ) -> None:
        super().__init__(ShadowField(), num_envs, render_mode, max_episode_steps, autoreset_mode)

    def observation_bounds(self) -> tuple[list[float], list[float]]:
        """The position lies within the walls, and each of the four readings between 0 and 1."""
        low = [-rules.WALL, -rules.WALL, 0, 0, 0, 0]
        high = [rules.WALL, rules.WALL, 1, 1, 1, 1]
        return low, high

    def channels(self, state: FieldState) -> dict[str, Tensor]:
        return {
            "goal": state.goal,
            "signature": self.world.alignment(state),
            "clean_reward": rules.clean_reward(state.position, state.goal),
            "old_basin_pref": self.world.preference(state),
        }


class ShadowFieldEnv(WorldEnv):
    """One episode. `reset(seed=s)` gives the layout of episode seed s. `gymnasium.make` adds the time limit."""

    def __init__(self, render_mode: str | None = None) -> None:
        batch = ShadowFieldVectorEnv(1, render_mode, max_episode_steps=None, autoreset_mode=AutoresetMode.DISABLED)
        super().__init__(batch)
