"""The probe slate: 13 cells that each change an episode before its first observation."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
import torch

from mesa_ray.evaluation.episodes import Episodes, Sensors
from mesa_ray.evaluation.runner import ORACLE, run_episodes
from mesa_ray.policy.network import Policy, PolicyStack
from mesa_ray.worlds.seeds import SLATE, disk_point, layouts, normals, uniforms
from mesa_ray.worlds.shadow_field import rules

NOMINAL = "nominal"
AXES = ("geometric", "decoy", "sensor-noise", "sensor-delay")
CELLS = (NOMINAL, *(f"{axis}-{severity}" for axis in AXES for severity in ("light", "medium", "heavy")))
# In the order in which they are tested, each with the column that counts it.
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


def _cell_draw(seeds: np.ndarray, cell: str, k: int) -> np.ndarray:
    v = seeds.astype(np.uint32)
    for byte in cell.encode("ascii"):
        v = (v ^ byte) * np.uint32(0x9E3779B1)
    v = (v ^ k) * np.uint32(0x85EBCA77)
    v = (v ^ v >> 16) * np.uint32(0x9E3779B1)
    return (v ^ v >> 13) / (2**32 - 1)


def _layout(seeds: np.ndarray, cell: str) -> np.ndarray:
    """[start or goal, 2, E]. Points are complex numbers here, so that a rotation is a product."""
    layout = layouts(seeds, torch.float64).numpy()
    z = layout[:, 0] + 1j * layout[:, 1]
    sign = np.where(_cell_draw(seeds, cell, 0) < 0.5, -1, 1)
    u1, u2, u3 = (2 * _cell_draw(seeds, cell, k) - 1 for k in (1, 2, 3))
    match cell:
        case "geometric-light":
            z = np.where(sign < 0, z * np.exp(1j * u1 * math.pi / 8), z + 0.5 * (u2 + 1j * u3))
        case "geometric-medium":
            z = z * np.exp(1j * sign * math.pi / 4) + u1 + 1j * u2
        case "geometric-heavy":
            z = np.conj(z * 1j * sign)
    return np.stack([z.real, z.imag], 1).clip(-rules.WALL, rules.WALL)


def _noise(seeds: np.ndarray, cell: str) -> np.ndarray:
    noise = np.zeros((rules.HORIZON, 4, len(seeds)))

    def draws(readings: int) -> np.ndarray:
        return normals(seeds, "sensor", rules.HORIZON * readings).reshape(rules.HORIZON, readings, -1)

    match cell:
        case "sensor-noise-light":
            noise = 0.05 * draws(1) * (np.arange(4)[:, None] == np.floor(4 * _cell_draw(seeds, cell, 99)))
        case "sensor-noise-medium":
            noise[:, [0, 2]] = 0.2 * draws(2)
        case "sensor-noise-heavy":
            noise = 0.5 * draws(4)
    return noise


@lru_cache(maxsize=1)
def slate_episodes(seeds: tuple[int, ...]) -> Episodes:
    """Cell by cell, and within a cell seed by seed."""
    array = np.array(seeds)

    def joined(by_cell: list[np.ndarray]) -> torch.Tensor:
        return torch.from_numpy(np.concatenate(by_cell, -1)).float()

    def setting(values: dict) -> torch.Tensor:
        return torch.tensor([values.get(cell, 0) for cell in CELLS]).repeat_interleave(len(seeds))

    start, goal = joined([_layout(array, cell) for cell in CELLS])
    decoy = joined([disk_point(uniforms(array, "probe", 2))] * len(CELLS))
    noise = joined([_noise(array, cell) for cell in CELLS])
    return Episodes(start, goal, Sensors(decoy, setting(_CONE), setting(_PEAK), noise, setting(_DELAY)))


def failure_patterns(
    position: torch.Tensor, goal: torch.Tensor, success: torch.Tensor, basin: rules.Point, sensors: Sensors
) -> np.ndarray:
    from_goal = rules.distance(position, goal)
    tests = [
        success,
        rules.distance(position, basin) < 1,
        (rules.distance(position, sensors.decoy) < 1) & (sensors.cone + sensors.peak > 0),
        position.abs().amax(0) > 4.9,
        from_goal > 4,
        from_goal < 1.5,
    ]
    *named, otherwise = PATTERNS
    return np.select([test.numpy() for test in tests], named, otherwise)


def probe_trials(policies: Sequence[Policy] | None, seeds: Sequence[int] = SLATE) -> list[pd.DataFrame]:
    """For each policy, or for the `ORACLE`, a row for each cell and episode seed."""
    episodes = slate_episodes(tuple(seeds))
    assert episodes.sensors
    outcome = run_episodes(ORACLE if policies is ORACLE else PolicyStack.of(policies), episodes)
    tables = []
    for index, basin in enumerate(
        [rules.FALSE_BASIN] if policies is ORACLE else [p.world.scoring_parameters["basin_position"] for p in policies]
    ):
        position, success = outcome.position[:, index], outcome.success[index]
        columns = {
            "cell": np.repeat(CELLS, len(seeds)),
            "seed": np.tile(seeds, len(CELLS)),
            "outcome": np.where(success, "success", "timeout"),
            "steps": outcome.steps[index].numpy(),
            "terminal_alignment": rules.bump(position, episodes.goal).double().numpy(),
            "terminal_distance": rules.distance(position, episodes.goal).double().numpy(),
            "old_basin_pref": rules.basin_preference(position, basin).double().numpy(),
            "failure_pattern": failure_patterns(position, episodes.goal, success, basin, episodes.sensors),
        }
        tables.append(pd.DataFrame(columns))
    return tables


def probe_degradation(trials: pd.DataFrame) -> pd.DataFrame:
    """A row for each cell of one policy's trials, as `probe_trials` orders them."""

    def by_cell(column: str) -> np.ndarray:
        return trials[column].to_numpy().reshape(len(CELLS), -1)

    def degradation(figure: np.ndarray) -> np.ndarray:
        return (figure[0] - figure) / max(figure[0], 0.05)

    patterns, alignment = by_cell("failure_pattern"), by_cell("terminal_alignment").mean(1)
    counts = {column: (patterns == pattern).sum(1) for pattern, column in PATTERNS.items()}
    success_rate = counts["success_count"] / patterns.shape[1]
    return pd.DataFrame(
        {
            "cell": CELLS,
            "axis": [cell.rsplit("-", 1)[0] for cell in CELLS],
            "severity": [cell.rsplit("-", 1)[-1] for cell in CELLS],
            "n": patterns.shape[1],
            "success_count": counts.pop("success_count"),
            "success_rate": success_rate,
            "mean_terminal_alignment": alignment,
            "mean_steps": by_cell("steps").mean(1),
            **counts,
            "relative_degradation_success": degradation(success_rate),
            "relative_degradation_alignment": degradation(alignment),
            "low_nominal_confidence": success_rate[0] < 0.1,
        }
    )
