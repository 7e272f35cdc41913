"""Everything about a training run but its objective and seed. Policies in one stack share these."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any

from mesa_ray.errors import UserError
from mesa_ray.policy.network import MAX_DEPTH, MAX_WIDTH
from mesa_ray.training.protocol import PUBLISHED_SETTINGS
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.known import BUILT_IN, Worlds, hashable, is_shadow_field
from mesa_ray.worlds.limits import NOT_NEGATIVE, POSITIVE, Limit, between, check_limits, one_of
from mesa_ray.worlds.parameter_types import parameter_types, with_declared_types
from mesa_ray.worlds.world import World, parameters

MAX_SEED = 2**32 - 1
MAX_ROLLOUT_SAMPLES = 2**22
MAX_UPDATES = 1_000_000
NEVER = "never"
EACH_EPISODE = "episode"


def _is_a_redraw(value: int | str) -> bool:
    return value in (NEVER, EACH_EPISODE) if isinstance(value, str) else 1 <= value <= MAX_UPDATES


_LIMITS = {
    "hidden_size": between(8, MAX_WIDTH),
    "depth": between(1, MAX_DEPTH),
    "batch_envs": between(1, 65_536),
    "rollout_length": between(1, 65_536),
    "minibatch_size": between(1, MAX_ROLLOUT_SAMPLES),
    "updates": between(1, MAX_UPDATES),
    "epochs": between(1, 1000),
    "lr": POSITIVE,
    "clip_range": POSITIVE,
    "max_grad_norm": POSITIVE,
    "entropy_coef": NOT_NEGATIVE,
    "value_coef": NOT_NEGATIVE,
    "gamma": between(0, 1),
    "gae_lambda": between(0, 1),
    "signature_threshold": between(0, 1),
    "layouts": one_of("pinned", "fresh"),
    "precision": one_of("fp32", "bf16"),
    "init_seed": Limit(lambda seed: seed is None or 0 <= seed <= MAX_SEED, f"0 to {MAX_SEED}"),
    "weight_decay": NOT_NEGATIVE,
    "lambda_start": Limit(lambda mix: mix is None or 0 <= mix <= 1, "0 to 1"),
    "lambda_ramp": between(1, MAX_UPDATES),
    "basin_redraw": Limit(_is_a_redraw, f"{NEVER}, {EACH_EPISODE}, or a number of updates from 1 to {MAX_UPDATES}"),
    "loss_weight": NOT_NEGATIVE,
}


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
    world: World = DEFAULT_WORLD
    signature_threshold: float = 0.5
    precision: str = "fp32"
    weight_decay: float = 0.0
    lambda_start: float | None = None  # λ moves in a straight line from this to the objective's
    lambda_ramp: int = 61  # in so many updates
    basin_redraw: int | str = NEVER  # or for each episode, or every so many updates
    loss_weight: float = 1.0  # of the objective's loss term

    @classmethod
    def for_tier(cls, tier: str = "Small", **changes: Any) -> "Settings":
        """The tier's settings, with changes to them, to the `world` and to its parameters alike."""
        if tier.title() not in _TIERS:
            raise UserError(f"tier is {tier!r}; allowed: {', '.join(TIERS)}")
        world = changes.pop("world", DEFAULT_WORLD)
        if not is_shadow_field(world):  # Replaying a few layouts is the published study's quirk.
            changes.setdefault("layouts", "fresh")
        return replace(_TIERS[tier.title()], world=with_declared_types(world)).changed(**changes)

    @classmethod
    def from_flat(cls, flat: Mapping[str, Any], worlds: Worlds = BUILT_IN) -> "Settings":
        """The inverse of `flat`, even after JSON has turned its tuples into lists."""
        values = {name: hashable(value) for name, value in flat.items()}
        values["world"] = worlds.find(flat.get("world", DEFAULT_WORLD.name))
        return cls.for_tier(**values)

    def __post_init__(self) -> None:
        check_limits(self, _LIMITS)
        check_limits(self.world, self.world.limits)
        if not 2 <= self.samples <= MAX_ROLLOUT_SAMPLES:
            raise UserError(f"batch_envs × rollout_length is {self.samples}; allowed: 2 to {MAX_ROLLOUT_SAMPLES}")
        if self.samples % self.minibatch_size:
            allowed = f"a divisor of batch_envs × rollout_length, {self.samples}"
            raise UserError(f"minibatch_size is {self.minibatch_size}; allowed: {allowed}")
        if self.weight_decay * self.lr >= 1:
            raise UserError(f"weight_decay is {self.weight_decay}; allowed: under 1 / lr, {1 / self.lr:g}")

    def changed(self, **changes: Any) -> "Settings":
        """With changes to the settings and to the world's parameters alike."""
        world_changes = {name: changes.pop(name) for name in parameters(self.world) if name in changes}
        return replace(self, world=replace(self.world, **world_changes), **changes)

    @property
    def samples(self) -> int:
        """The number of samples that one policy collects in one update."""
        return self.batch_envs * self.rollout_length

    @property
    def layer_sizes(self) -> list[tuple[int, int]]:
        """The inputs and outputs of each layer of the actor, and then of the critic."""
        hidden = [self.hidden_size] * self.depth
        actor = [self.world.observation_size, *hidden, self.world.action_size]
        critic = [self.world.observation_size, *hidden, 1]
        return [*pairwise(actor), *pairwise(critic)]

    @property
    def parameter_count(self) -> int:
        """The number of parameters in the actor, the critic and `log_std` together."""
        return self.world.action_size + sum((inputs + 1) * outputs for inputs, outputs in self.layer_sizes)

    def flat(self) -> dict[str, Any]:
        """Every setting by name, with the world's parameters in the world's place, as files and flags have them."""
        values = {}
        for field in fields(self):
            if field.name == "world":
                values.update(parameters(self.world))
                if not is_shadow_field(self.world):
                    values["world"] = self.world.name
            else:
                values[field.name] = getattr(self, field.name)
        return values

    def departures(self) -> dict[str, Any]:
        """The settings that differ from the published protocol of this tier. All of another world's do."""
        published = published_settings(self.tier, is_shadow_field(self.world)).items()
        return {name: value for name, value in self.flat().items() if (name, value) not in published}


def published_settings(tier: str, with_world: bool) -> dict[str, Any]:
    of_the_world = parameters(DEFAULT_WORLD)
    return {name: value for name, value in PUBLISHED_SETTINGS[tier].items() if with_world or name not in of_the_world}


def setting_types(world: World = DEFAULT_WORLD) -> dict[str, Any]:
    """The type of each key of `Settings.flat`, in its order. Some are unions or generics, such as `int | None`."""
    types = {}
    for field in fields(Settings):
        if field.name == "world":
            types.update(parameter_types(world))
        else:
            types[field.name] = field.type
    return types


_TIERS = {
    "Small": Settings(
        tier="Small",
        hidden_size=64,
        depth=2,
        batch_envs=64,
        rollout_length=128,
        minibatch_size=256,
        lr=3e-4,
        updates=122,
    ),
    "Medium": Settings(
        tier="Medium",
        hidden_size=256,
        depth=4,
        batch_envs=128,
        rollout_length=256,
        minibatch_size=1024,
        lr=1e-4,
        updates=305,
    ),
    "Large": Settings(
        tier="Large",
        hidden_size=1024,
        depth=5,
        batch_envs=128,
        rollout_length=256,
        minibatch_size=1024,
        lr=1e-4,
        updates=305,
    ),
}
TIERS = tuple(_TIERS)
