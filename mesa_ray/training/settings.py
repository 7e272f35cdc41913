"""Everything about a training run but its objective and seed. Policies in one stack share these."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from typing import Any

from mesa_ray.errors import UserError
from mesa_ray.policy.network import MAX_DEPTH, MAX_WIDTH
from mesa_ray.training.protocol import PUBLISHED_SETTINGS
from mesa_ray.worlds.shadow_field import rules

MAX_SEED = 2**32 - 1
MAX_ROLLOUT_SAMPLES = 2**22

_TIERS = {
    "Small": (64, 2, 64, 128, 256, 3e-4, 122),
    "Medium": (256, 4, 128, 256, 1024, 1e-4, 305),
    "Large": (1024, 5, 128, 256, 1024, 1e-4, 305),
}
TIERS = tuple(_TIERS)


@dataclass(frozen=True)
class Settings:
    """Make one with `Settings.for_tier`. The defaults are the published protocol."""

    tier: str
    hidden_size: int
    depth: int
    batch_envs: int
    rollout_length: int
    minibatch_size: int
    lr: float
    updates: int
    epochs: int = 4
    gamma: float = 0.99
    gae_lambda: float = 0.95
    clip_range: float = 0.2
    entropy_coef: float = 0.01
    value_coef: float = 0.5
    max_grad_norm: float = 0.5
    layouts: str = "pinned"
    stop_on_success: bool = True
    bootstrap_timeouts: bool = False
    init_seed: int | None = None
    basin_weight: float = rules.BASIN_WEIGHT
    basin_position: tuple[float, float] = rules.FALSE_BASIN
    basin_width: float = rules.FIELD_WIDTH
    action_cost: float = rules.ACTION_COST
    signature_threshold: float = 0.5
    precision: str = "fp32"

    @classmethod
    def for_tier(cls, tier: str = "Small", **changes: Any) -> "Settings":
        if tier.title() not in _TIERS:
            raise UserError(f"tier is {tier!r}; allowed: {', '.join(TIERS)}")
        return replace(cls(tier.title(), *_TIERS[tier.title()]), **changes)

    def __post_init__(self) -> None:
        for name, (fits, allowed) in _ALLOWED.items():
            if not fits(value := getattr(self, name)):
                raise UserError(f"{name} is {value!r}; allowed: {allowed}")
        if not 2 <= self.samples <= MAX_ROLLOUT_SAMPLES:
            raise UserError(f"batch_envs × rollout_length is {self.samples}; allowed: 2 to {MAX_ROLLOUT_SAMPLES}")
        if self.samples % self.minibatch_size:
            allowed = f"a divisor of batch_envs × rollout_length, {self.samples}"
            raise UserError(f"minibatch_size is {self.minibatch_size}; allowed: {allowed}")

    @property
    def samples(self) -> int:
        """Per policy and update."""
        return self.batch_envs * self.rollout_length

    @property
    def layer_sizes(self) -> list[tuple[int, int]]:
        """The inputs and outputs of each layer of the actor, and then of the critic."""
        body = [rules.OBS_DIM, *[self.hidden_size] * self.depth]
        return [*pairwise([*body, rules.ACT_DIM]), *pairwise([*body, 1])]

    @property
    def parameter_count(self) -> int:
        """Actor, critic and `log_std` together."""
        return rules.ACT_DIM + sum((inputs + 1) * outputs for inputs, outputs in self.layer_sizes)

    def departures(self) -> dict[str, Any]:
        """The settings that differ from the published protocol of this tier."""
        published = PUBLISHED_SETTINGS[self.tier].items()
        return {name: value for name, value in asdict(self).items() if (name, value) not in published}


_Rule = tuple[Callable[[Any], bool], str]


def _between(low: float, high: float) -> _Rule:
    return lambda value: low <= value <= high, f"{low} to {high}"


def _one_of(*options: str) -> _Rule:
    return lambda value: value in options, ", ".join(options)


_POSITIVE: _Rule = (lambda value: 0 < value < math.inf, "a number above 0")
_NOT_NEGATIVE: _Rule = (lambda value: 0 <= value < math.inf, "a number from 0 up")
_ALLOWED: dict[str, _Rule] = {
    "hidden_size": _between(8, MAX_WIDTH),
    "depth": _between(1, MAX_DEPTH),
    "batch_envs": _between(1, 65_536),
    "rollout_length": _between(1, 65_536),
    "minibatch_size": _between(1, MAX_ROLLOUT_SAMPLES),
    "updates": _between(1, 1_000_000),
    "epochs": _between(1, 1000),
    **dict.fromkeys(["lr", "clip_range", "max_grad_norm", "basin_width"], _POSITIVE),
    **dict.fromkeys(["entropy_coef", "value_coef", "basin_weight", "action_cost"], _NOT_NEGATIVE),
    **dict.fromkeys(["gamma", "gae_lambda", "signature_threshold"], _between(0, 1)),
    "layouts": _one_of("pinned", "fresh"),
    "precision": _one_of("fp32", "bf16"),
    "init_seed": (lambda seed: seed is None or 0 <= seed <= MAX_SEED, f"0 to {MAX_SEED}"),
    # Nearer the origin, `old_basin_pref` could hardly pass the breach level of 1 even on the basin itself.
    "basin_position": (
        lambda point: math.hypot(*point) >= 1 and max(map(abs, point)) <= rules.WALL,
        "a point in the arena, at least 1 from the origin",
    ),
}
