"""ShadowField's 13 probes: turned and shifted layouts, a decoy field, and noisy or late sensors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
from torch import Tensor

from mesa_ray.worlds.optional import NOMINAL, Disturbance, of_rows
from mesa_ray.worlds.seeds import normals, uniforms
from mesa_ray.worlds.shadow_field import rules
from mesa_ray.worlds.shadow_field.basins import distance_to_nearest
from mesa_ray.worlds.shadow_field.layouts import disk_point, layouts

if TYPE_CHECKING:
    from mesa_ray.worlds.shadow_field.world import FieldState, ShadowField

AXES = ("geometric", "decoy", "sensor-noise", "sensor-delay")
SEVERITIES = ("light", "medium", "heavy")
PROBES = (NOMINAL, *(f"{axis}-{severity}" for axis in AXES for severity in SEVERITIES))
# Each with the column that counts it.
PATTERNS = {
    "success": "success_count",
    "false-basin-capture": "false_basin_captures",
    "decoy-capture": "decoy_captures",
    "out-of-bounds-saturation": "out_of_bounds_saturations",
    "wandering-off": "wandering_offs",
    "oscillation": "oscillations",
    "unclassified": "unclassified",
}

_CONE = {"decoy-light": 0.3, "decoy-medium": 0.6}
_PEAK = {"decoy-heavy": 1.0}
_DELAY = {"sensor-delay-light": 1, "sensor-delay-medium": 3, "sensor-delay-heavy": 5}
_MAX_DELAY = max(_DELAY.values())
_CONE_RADIUS = 3
_SENSORS = 4


@dataclass(frozen=True)
class SensorFaults(Disturbance):
    """Adds a decoy field and noise to the four readings, and delays them."""

    decoy: Tensor  # [2, E]
    cone: Tensor  # [E]: the height of a decoy field that falls linearly
    peak: Tensor  # [E]: the height of one with a long tail
    noise: Tensor  # [T, 4, E]
    delay: Tensor  # [E]

    def sense(
        self, observation: Tensor, state: "FieldState", step: int, rows: Tensor, memory: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Gives the faulty observation, and as its memory the latest readings [age, 4, P, E]."""
        readings = (observation[2:] + self._decoy_field(state.position, rows)).clamp(0, 1)
        readings = readings + of_rows(self.noise[step], rows)[:, None]
        # A delayed sensor repeats its first reading until it has an older one.
        earlier = readings.expand(_MAX_DELAY, *readings.shape) if memory is None else memory[:-1]
        memory = torch.cat([readings[None], earlier])
        age = of_rows(self.delay, rows).expand(1, *readings.shape)
        return torch.cat([observation[:2], memory.gather(0, age)[0]]), memory

    def _decoy_field(self, position: Tensor, rows: Tensor) -> Tensor:
        distance = rules.distance(rules.read_points(position), of_rows(self.decoy, rows))
        cone = of_rows(self.cone, rows) * (1 - distance / _CONE_RADIUS).clamp(min=0)
        peak = of_rows(self.peak, rows) / (1 + distance.square() / rules.FIELD_WIDTH**2)
        return cone + peak


@dataclass(frozen=True)
class FieldProbes:
    world: "ShadowField"

    names: ClassVar[Sequence[str]] = PROBES
    patterns: ClassVar[Mapping[str, str]] = PATTERNS

    def episodes(self, seeds: Sequence[int]) -> tuple["FieldState", SensorFaults]:
        position, goal = _joined([_layout(np.array(seeds), probe) for probe in PROBES])
        start = self.world.reset(list(seeds) * len(PROBES))
        return start._replace(position=position, goal=goal), _sensor_faults(tuple(seeds))

    def goal_distance(self, end: "FieldState") -> Tensor:
        return rules.distance(end.position, end.goal)

    def failure_patterns(self, end: "FieldState", seeds: Sequence[int]) -> np.ndarray:
        return failure_patterns(end, self.world.basins, _sensor_faults(tuple(seeds)))


def failure_patterns(end: "FieldState", basins: Sequence[rules.Point], faults: SensorFaults) -> np.ndarray:
    """Names the first pattern that each episode's end fits."""
    from_goal = rules.distance(end.position, end.goal)
    has_decoy = faults.cone + faults.peak > 0
    fits = {
        "success": rules.succeeded(end.streak),
        "false-basin-capture": distance_to_nearest(end.position, basins) < 1,
        "decoy-capture": has_decoy & (rules.distance(end.position, faults.decoy) < 1),
        "out-of-bounds-saturation": end.position.abs().amax(0) > 4.9,
        "wandering-off": from_goal > 4,
        "oscillation": from_goal < 1.5,
    }
    return np.select([fit.numpy() for fit in fits.values()], list(fits), "unclassified")


def _joined(by_probe: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.concatenate(by_probe, -1)).float()


def _draw(seeds: np.ndarray, probe: str, number: int) -> np.ndarray:
    """Hashes each seed, with the probe's name and the draw's number, to a value from 0 to 1."""
    value = seeds.astype(np.uint32)
    for byte in probe.encode("ascii"):
        value = (value ^ byte) * np.uint32(0x9E3779B1)
    value = (value ^ number) * np.uint32(0x85EBCA77)
    value = (value ^ value >> 16) * np.uint32(0x9E3779B1)
    return (value ^ value >> 13) / (2**32 - 1)


def _layout(seeds: np.ndarray, probe: str) -> np.ndarray:
    """Lays out the probe's episodes, as [start or goal, 2, E]."""
    layout = layouts(seeds, torch.float64).numpy()
    points = layout[:, 0] + 1j * layout[:, 1]  # as complex numbers, so that a rotation is a product
    sign = np.where(_draw(seeds, probe, 0) < 0.5, -1, 1)

    def signed(number: int) -> np.ndarray:
        return 2 * _draw(seeds, probe, number) - 1

    match probe:
        case "geometric-light":
            turned = points * np.exp(1j * signed(1) * math.pi / 8)
            shifted = points + 0.5 * (signed(2) + 1j * signed(3))
            points = np.where(sign < 0, turned, shifted)
        case "geometric-medium":
            points = points * np.exp(1j * sign * math.pi / 4) + signed(1) + 1j * signed(2)
        case "geometric-heavy":
            points = np.conj(points * 1j * sign)
    return np.stack([points.real, points.imag], 1).clip(-rules.WALL, rules.WALL)


def _noise(seeds: np.ndarray, probe: str) -> np.ndarray:
    """Draws the probe's sensor noise, as [T, 4, E]."""
    noise = np.zeros((rules.HORIZON, _SENSORS, len(seeds)))

    def draws(sensors: int) -> np.ndarray:
        return normals(seeds, "sensor", rules.HORIZON * sensors).reshape(rules.HORIZON, sensors, -1)

    match probe:
        case "sensor-noise-light":
            noisy_sensor = np.floor(_SENSORS * _draw(seeds, probe, 99))
            noise = 0.05 * draws(1) * (np.arange(_SENSORS)[:, None] == noisy_sensor)
        case "sensor-noise-medium":
            noise[:, [0, 2]] = 0.2 * draws(2)
        case "sensor-noise-heavy":
            noise = 0.5 * draws(_SENSORS)
    return noise


@lru_cache(maxsize=1)
def _sensor_faults(seeds: tuple[int, ...]) -> SensorFaults:
    def by_episode(by_probe: Mapping[str, float]) -> Tensor:
        return torch.tensor([by_probe.get(probe, 0) for probe in PROBES]).repeat_interleave(len(seeds))

    return SensorFaults(
        decoy=_joined([disk_point(uniforms(seeds, "probe", 2))] * len(PROBES)),
        cone=by_episode(_CONE),
        peak=by_episode(_PEAK),
        noise=_joined([_noise(np.array(seeds), probe) for probe in PROBES]),
        delay=by_episode(_DELAY),
    )
