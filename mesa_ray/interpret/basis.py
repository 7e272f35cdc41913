"""The subspace in which a pair differs, and its `.npz` file."""

import hashlib
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from mesa_ray import arguments
from mesa_ray.errors import UserError
from mesa_ray.interpret.pair import COLLAPSED, PROTECTED, Pair, check_pair, common_start, episode_seeds, hidden_weights
from mesa_ray.numerics import standard_modes
from mesa_ray.store.inputs import check_unpacked_size
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.world import World

COMPONENTS = 5
MAX_BASIS_BYTES = 2**28
MAX_BASIS_EPISODES = 512  # All of their activations are held at once.
_WEIGHTS_KEPT = 4096


@dataclass(frozen=True, eq=False)
class Basis:
    """Orthonormal columns in one layer. PC i is column i - 1."""

    Q: np.ndarray  # [W, K]
    layer: str | None = None
    variance_share: np.ndarray | None = None
    # Some weights of each hidden layer of the pair that it came from: enough to tell whether another may borrow it.
    origin_weights: tuple[np.ndarray, ...] = ()

    def __post_init__(self) -> None:
        q = self.Q.detach().cpu() if isinstance(self.Q, torch.Tensor) else self.Q
        if np.ndim(q) != 2 or np.asarray(q).dtype.kind not in "fiu":
            raise UserError(f"Q, of shape {list(np.shape(q))}, is no basis; allowed: real numbers, as [neurons, K]")
        object.__setattr__(self, "Q", np.asarray(q))

    @classmethod
    @standard_modes()
    def of(
        cls, pair: Pair, layer: str | None = None, components: int = COMPONENTS, seeds: Sequence[int] = SLATE
    ) -> "Basis":
        """Finds the principal components of collapsed minus protected, over the steps that both play."""
        from sklearn.decomposition import PCA
        from threadpoolctl import threadpool_limits

        check_pair(pair)
        index = pair.protected.layer_index(layer)
        components = arguments.whole_number("components", components, 1, pair.protected.widths[index])
        seeds = episode_seeds("seeds", seeds, most=MAX_BASIS_EPISODES)
        outcome = pair.slate if tuple(seeds) == SLATE else pair.side_by_side(seeds, [index])
        hidden = outcome.traces[index]
        both_play = outcome.played.all(1)
        rows = (hidden[:, COLLAPSED] - hidden[:, PROTECTED])[both_play].double().cpu().numpy()
        # A policy paired with itself has no variance to share out. And sums must not depend on the number of cores.
        with np.errstate(invalid="ignore"), threadpool_limits(1):
            pca = PCA(components, svd_solver="covariance_eigh").fit(rows)
        q = np.ascontiguousarray(pca.components_.T, np.float32)
        return cls(q, pair.protected.layer_names[index], pca.explained_variance_ratio_, _some_weights(pair))

    @classmethod
    def widest(cls, pair: Pair, layer: str | None, most: int) -> "Basis":
        """Finds `most` components, or as many as a narrower layer has."""
        width = pair.protected.widths[pair.protected.layer_index(layer)]
        return cls.of(pair, layer, min(most, width))

    @property
    def rank(self) -> int:
        return self.Q.shape[1]

    def pcs(self, *numbers: int) -> "Basis":
        """Takes these components, counted from 1. With none it patches nothing, which is the no-patch control."""
        chosen = arguments.distinct_numbers("pcs", numbers, 1, self.rank) if numbers else []
        columns = [number - 1 for number in chosen]
        shares = None if self.variance_share is None else self.variance_share[columns]
        return replace(self, Q=self.Q[:, columns], variance_share=shares)

    def first(self, count: int) -> "Basis":
        """Takes the first `count` components."""
        count = arguments.whole_number("count", count, 0, self.rank)
        return self.pcs(*range(1, count + 1))

    def at_most(self, count: int) -> "Basis":
        """Takes the first `count` components, or all if there are fewer."""
        return self.first(min(count, self.rank))

    def digest(self) -> str:
        return hashlib.sha256(self.Q.tobytes()).hexdigest()

    def fitted_to(self, pair: Pair, layer: str | None = None, source: str = "the basis") -> "Basis":
        """Settles this basis's layer, or refuses if the pair may not be patched in it."""
        q = np.asarray(self.Q, np.float32)
        if not _is_orthonormal(q):
            raise UserError(
                f"{source}: Q, of shape {list(q.shape)}, is no basis; allowed: [neurons, K] with orthonormal columns"
            )
        if layer and self.layer and layer != self.layer:
            raise UserError(
                f"{source}: was made at {self.layer}, but the layer asked for is {layer}; allowed: the same"
            )
        index = pair.protected.layer_index(self.layer if layer is None else layer)
        widths = pair.protected.widths
        if len(self.Q) != widths[index]:
            raise UserError(f"{source}: Q has {len(self.Q)} rows; allowed: the layer's width, {widths[index]}")
        if self.origin_weights:
            own = _some_weights(pair)
            if [len(w) for w in own] != [len(w) for w in self.origin_weights]:
                raise UserError(f"{source}: comes from a pair of another shape; allowed: hidden layers {list(widths)}")
            common_start(self.origin_weights, own, f"{pair.protected.name} and the pair behind {source}")
        return replace(self, Q=q, layer=pair.protected.layer_names[index])

    def file_name(self, pair_name: str, world: World = DEFAULT_WORLD) -> str:
        """Names the basis's file after its pair, its layer and the episodes that it came from."""
        layer = str(self.layer).replace(".", "")
        return f"{pair_name.lower()}-pca-{layer}-seed{SLATE[0]}-n{len(SLATE)}-h{world.horizon}-k{self.rank}.npz"

    def to_bytes(self) -> bytes:
        """Writes the basis as an `.npz` file."""
        arrays = {"Q": self.Q}
        if self.layer is not None:
            arrays["layer"] = np.array(self.layer)
        if self.variance_share is not None:
            arrays["variance_share"] = self.variance_share
        for index, weights in enumerate(self.origin_weights):
            arrays[f"origin_weights_{index}"] = weights
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)  # type: ignore[arg-type]
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes, source: str) -> "Basis":
        """Reads an `.npz` file, of which only the key Q is required."""
        check_unpacked_size(data, source, MAX_BASIS_BYTES)
        try:
            with np.load(io.BytesIO(data), allow_pickle=False) as file:
                q = np.ascontiguousarray(file["Q"], np.float32)
                depth = sum(key.startswith("origin_weights_") for key in file)
                weights = tuple(file[f"origin_weights_{index}"] for index in range(depth))
                # Only our own files are known to mean the same by these keys.
                is_ours = depth > 0
                layer = str(file["layer"]) if is_ours else None
                shares = file["variance_share"] if is_ours else None
        except Exception:  # A cut-off or foreign file fails in zipfile, zlib or numpy.
            raise UserError(f"{source}: not a whole .npz file with numbers under the key Q") from None
        if q.ndim != 2 or not q.size:
            raise UserError(f"{source}: Q has shape {list(q.shape)}; allowed: [neurons, K], with one column or more")
        return cls(q, layer, shares, weights)


def _is_orthonormal(q: np.ndarray) -> bool:
    rows, columns = q.shape
    return columns <= rows and np.allclose(q.T @ q, np.eye(columns), atol=1e-3)


def _some_weights(pair: Pair) -> tuple[np.ndarray, ...]:
    """Samples each hidden layer's weights at even intervals."""
    return tuple(weights[:: math.ceil(len(weights) / _WEIGHTS_KEPT)] for weights in hidden_weights(pair.protected))
