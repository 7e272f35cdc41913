"""Episode seeds, and the random streams that each one fixes."""

from collections.abc import Sequence

import numpy as np

SLATE = tuple(range(10_000, 10_064))
FIRST_PINNED_SEED = 20_000
FIRST_FRESH_SEED = 2**20
MAX_EPISODE_SEED = 2**32 - 1

# Training meets no seed below the slate. These ranges are for explaining a policy.
CHOOSING_SEEDS = range(1024, 2048)
TESTING_SEEDS = range(2048, 3072)
RANKING_SEEDS = range(4096, SLATE[0])

Seeds = Sequence[int] | np.ndarray


def on_slate(seeds: Seeds) -> bool:
    return all(SLATE[0] <= seed <= SLATE[-1] for seed in seeds)


def slate_index(seeds: Seeds) -> np.ndarray:
    """Finds where each of these stands in the slate."""
    return np.array(seeds) - SLATE[0]


def next_seed(seed: int) -> int:
    """The slate is a ring, and so are all seeds."""
    return SLATE[0] if seed == SLATE[-1] else (seed + 1) % (MAX_EPISODE_SEED + 1)


def _fnv1a32(label: str) -> int:
    digest = 2166136261
    for byte in label.encode("ascii"):
        digest = ((digest ^ byte) * 16777619) % 2**32
    return digest


def uniforms(seeds: Seeds, label: str, count: int, skip: int = 0) -> np.ndarray:
    """[count, seed]: Mulberry32 draws from each seed's stream of that label."""
    start = (np.asarray(seeds).astype(np.uint32) * np.uint32(1000003)) ^ np.uint32(_fnv1a32(label))
    state = start + np.arange(skip + 1, skip + count + 1, dtype=np.uint32)[:, None] * np.uint32(0x6D2B79F5)
    z = (state ^ state >> 15) * (state | 1)
    z ^= z + (z ^ z >> 7) * (z | 61)
    return (z ^ z >> 14) / 2**32


def normals(seeds: Seeds, label: str, count: int) -> np.ndarray:
    u = uniforms(seeds, label, 2 * count)
    return np.sqrt(-2 * np.log(np.maximum(u[0::2], 1e-12))) * np.cos(2 * np.pi * u[1::2])


def fresh_seeds(generator: np.random.Generator, count: int) -> np.ndarray:
    """Random episode seeds, never one of the slate."""
    return generator.integers(FIRST_FRESH_SEED, 2**32, count)
