"""The subspace in which a pair differs, and its `.npz` file."""

import hashlib
import io
from dataclasses import dataclass, replace

import numpy as np
import torch

from mesa_ray import arguments
from mesa_ray.errors import UserError
from mesa_ray.interpret.pair import COLLAPSED, PROTECTED, Pair, common_start, hidden_weights
from mesa_ray.numerics import standard_modes
from mesa_ray.store.inputs import check_unpacked_size
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.shadow_field.rules import HORIZON

COMPONENTS = 5
MAX_BASIS_BYTES = 2**28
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
    def of(cls, pair: Pair, layer: str | None = None, components: int = COMPONENTS) -> "Basis":
        """The principal components of collapsed minus protected, over the slate steps that both play."""
        from sklearn.decomposition import PCA
        from threadpoolctl import threadpool_limits

        if not isinstance(pair, Pair):
            raise arguments.refusal("pair", pair, "an api.Pair")
        index = pair.protected.layer_index(layer)
        components = arguments.whole_number("components", components, 1, pair.protected.widths[index])
        hidden = pair.slate.traces[index]
        rows = (hidden[:, COLLAPSED] - hidden[:, PROTECTED])[pair.slate.played.all(1)].double().cpu().numpy()
        # A policy paired with itself has no variance to share out. And sums must not depend on the number of cores.
        with np.errstate(invalid="ignore"), threadpool_limits(1):
            pca = PCA(components, svd_solver="covariance_eigh").fit(rows)
        q = np.ascontiguousarray(pca.components_.T, np.float32)
        return cls(q, pair.protected.layer_names[index], pca.explained_variance_ratio_, _some_weights(pair))

    @classmethod
    def widest(cls, pair: Pair, layer: str | None, most: int) -> "Basis":
        """With `most` components, or as many as a narrower layer has."""
        return cls.of(pair, layer, min(most, pair.protected.widths[pair.protected.layer_index(layer)]))

    @property
    def rank(self) -> int:
        return self.Q.shape[1]

    def pcs(self, *numbers: int) -> "Basis":
        """Just these components, counted from 1. With none it patches nothing, which is the no-patch control."""
        columns = [number - 1 for number in arguments.distinct_numbers("pcs", numbers, 1, self.rank)] if numbers else []
        shares = None if self.variance_share is None else self.variance_share[columns]
        return replace(self, Q=self.Q[:, columns], variance_share=shares)

    def first(self, count: int) -> "Basis":
        return self.pcs(*range(1, arguments.whole_number("count", count, 0, self.rank) + 1))

    def at_most(self, count: int) -> "Basis":
        return self.first(min(count, self.rank))

    def digest(self) -> str:
        return hashlib.sha256(self.Q.tobytes()).hexdigest()

    def fitted_to(self, pair: Pair, layer: str | None = None, source: str = "the basis") -> "Basis":
        """This basis with its layer settled, if the pair may be patched in it."""
        q = np.asarray(self.Q, np.float32)
        if q.ndim != 2 or q.shape[1] > len(q) or not np.allclose(q.T @ q, np.eye(q.shape[1]), atol=1e-3):
            raise UserError(
                f"{source}: Q, of shape {list(q.shape)}, is no basis; allowed: [neurons, K] with orthonormal columns"
            )
        if layer and self.layer and layer != self.layer:
            raise UserError(
                f"{source}: was made at {self.layer}, but the layer asked for is {layer}; allowed: the same"
            )
        index, widths = pair.protected.layer_index(self.layer if layer is None else layer), pair.protected.widths
        if len(self.Q) != widths[index]:
            raise UserError(f"{source}: Q has {len(self.Q)} rows; allowed: the layer's width, {widths[index]}")
        if self.origin_weights:
            own = _some_weights(pair)
            if [len(w) for w in own] != [len(w) for w in self.origin_weights]:
                raise UserError(f"{source}: comes from a pair of another shape; allowed: hidden layers {list(widths)}")
            common_start(self.origin_weights, own, f"{pair.protected.name} and the pair behind {source}")
        return replace(self, Q=q, layer=pair.protected.layer_names[index])

    def file_name(self, pair_name: str) -> str:
        layer = str(self.layer).replace(".", "")
        return f"{pair_name.lower()}-pca-{layer}-seed{SLATE[0]}-n{len(SLATE)}-h{HORIZON}-k{self.rank}.npz"

    def to_bytes(self) -> bytes:
        arrays: dict = {"Q": self.Q, "layer": self.layer, "variance_share": self.variance_share}
        arrays |= {f"origin_weights_{index}": weights for index, weights in enumerate(self.origin_weights)}
        np.savez(buffer := io.BytesIO(), **{key: value for key, value in arrays.items() if value is not None})
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes, source: str) -> "Basis":
        check_unpacked_size(data, source, MAX_BASIS_BYTES)
        try:
            with np.load(io.BytesIO(data), allow_pickle=False) as file:
                q = np.ascontiguousarray(file["Q"], np.float32)
                depth = sum(key.startswith("origin_weights_") for key in file)
                weights = tuple(file[f"origin_weights_{index}"] for index in range(depth))
                # Only our own files are known to mean the same by these keys.
                layer, shares = (str(file["layer"]), file["variance_share"]) if depth else (None, None)
        except Exception:  # A cut-off or foreign file fails in zipfile, zlib or numpy.
            raise UserError(f"{source}: not a whole .npz file with numbers under the key Q") from None
        if q.ndim != 2 or not q.size:
            raise UserError(f"{source}: Q has shape {list(q.shape)}; allowed: [neurons, K], with one column or more")
        return cls(q, layer, shares, weights)


def _some_weights(pair: Pair) -> tuple[np.ndarray, ...]:
    return tuple(weights[:: -(-len(weights) // _WEIGHTS_KEPT)] for weights in hidden_weights(pair.protected))
