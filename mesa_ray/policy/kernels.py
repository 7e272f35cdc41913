"""Numba kernels for stacked dense layers on a CPU, in float32.

A BLAS call on a 64-wide layer spends as long on packing and on the passes around it as on arithmetic. These fuse the
bias and the tanh into the product. A row's result never depends on the rows or the policies beside it.
"""

from functools import partial

import numpy as np
from numba import njit

from mesa_ray.policy.simd import LANES, clamp, fma, full, load, spread, store, total

Array = np.ndarray
kernel = partial(njit, cache=True, nogil=True, error_model="numpy")

_TANH, _THROUGH_TANH, _ADD = range(3)
_ROWS_IN_CACHE = 64


@njit(inline="always")
def _tanh(x: Array) -> Array:
    """The 13/6 rational approximation that Eigen and XLA use: within 4e-7 of tanh."""
    x = clamp(x, full(-7.9988117), full(7.9988117))
    square = x * x
    above = fma(square, full(-2.76076847742355e-16), full(2.00018790482477e-13))
    above = fma(square, above, full(-8.60467152213735e-11))
    above = fma(square, above, full(5.12229709037114e-08))
    above = fma(square, above, full(1.48572235717979e-05))
    above = fma(square, above, full(6.37261928875436e-04))
    above = fma(square, above, full(4.89352455891786e-03))
    below = fma(square, full(1.19825839466702e-06), full(1.18534705686654e-04))
    below = fma(square, below, full(2.26843463243900e-03))
    below = fma(square, below, full(4.89352518554385e-03))
    return x * above / below


@njit(inline="always")
def _product(a: Array, b: Array, extra: Array, out: Array, finish: int) -> None:
    """`out = tanh(a b + extra)`, `out = a b · (1 - extra²)` or `out = a b + extra`, four rows at a time."""
    last = a.shape[0] - 1
    for j in range(0, b.shape[1], LANES):
        for i0 in range(0, last + 1, 4):
            # A short last tile repeats its last row.
            i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
            if finish == _TANH:
                c0 = c1 = c2 = c3 = load(extra, 0, j)
            elif finish == _ADD:
                c0, c1, c2, c3 = load(extra, i0, j), load(extra, i1, j), load(extra, i2, j), load(extra, i3, j)
            else:
                c0 = c1 = c2 = c3 = full(0.0)
            for k in range(a.shape[1]):
                row = load(b, k, j)
                c0 = fma(spread(a, i0, k), row, c0)
                c1 = fma(spread(a, i1, k), row, c1)
                c2 = fma(spread(a, i2, k), row, c2)
                c3 = fma(spread(a, i3, k), row, c3)
            if finish == _TANH:
                c0, c1, c2, c3 = _tanh(c0), _tanh(c1), _tanh(c2), _tanh(c3)
            elif finish == _THROUGH_TANH:
                h0, h1, h2, h3 = load(extra, i0, j), load(extra, i1, j), load(extra, i2, j), load(extra, i3, j)
                c0, c1, c2, c3 = c0 - c0 * h0 * h0, c1 - c1 * h1 * h1, c2 - c2 * h2 * h2, c3 - c3 * h3 * h3
            store(out, i0, j, c0)
            store(out, i1, j, c1)
            store(out, i2, j, c2)
            store(out, i3, j, c3)


@njit(inline="always")
def _aligned(rows: int, columns: int) -> Array:
    """Scratch space whose rows start on a cache line."""
    memory = np.empty(rows * columns + 16, np.float32)
    start = np.intp(-memory.ctypes.data % 64) // 4
    return memory[start : start + rows * columns].reshape(rows, columns)


@njit(inline="always")
def _copy(source: Array, out: Array) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            out[i, j] = source[i, j]


@kernel("void(f4[:, :, :], f4[:, :, :], f4[:, :, :], f4[:, :, :])")
def dense_tanh(x: Array, weight: Array, bias: Array, out: Array) -> None:
    """`out[p] = tanh(x[p] weight[p] + bias[p])`, for an output width that LANES divides."""
    for p in range(len(x)):
        _product(x[p], weight[p], bias[p], out[p], _TANH)


@kernel("void(f4[:, :, :], f4[:, :, :], f4[:, :, :], f4[:, :, :])")
def dense_linear(x: Array, weight: Array, bias: Array, out: Array) -> None:
    """`out[p] = x[p] weight[p] + bias[p]`, for few outputs and an input width that LANES divides."""
    by_output = _aligned(weight.shape[2], weight.shape[1])
    for p in range(len(x)):
        _copy(weight[p].T, by_output)
        rows = x[p]
        for i in range(len(rows)):
            for o in range(len(by_output)):
                sums = full(0.0)
                for k in range(0, rows.shape[1], LANES):
                    sums = fma(load(rows, i, k), load(by_output, o, k), sums)
                out[p, i, o] = total(sums) + bias[p, 0, o]


@kernel("void(f4[:, :], f4[:, :], f4[:, :])")
def _transposed_product(a: Array, b: Array, out: Array) -> None:
    """`out = aᵀ b`"""
    for i in range(out.shape[0]):
        for j in range(0, out.shape[1], LANES):
            store(out, i, j, full(0.0))
    for start in range(0, len(a), _ROWS_IN_CACHE):
        _product(a[start : start + _ROWS_IN_CACHE].T, b[start : start + _ROWS_IN_CACHE], out, out, _ADD)


@kernel("void(f4[:, :, :], f4[:, :, :], f4[:, :, :], f4[:, :, :], f4[:, :, :], b1)")
def dense_backward(x: Array, weight: Array, slope: Array, weight_grad: Array, bias_grad: Array, deeper: bool) -> None:
    """The gradients of one layer, given the `slope` of the loss in its linear output.

    With `deeper`, x is a tanh layer's output, and is overwritten by that layer's own slope.
    """
    inputs, outputs = weight.shape[1:]
    by_output = _aligned(outputs, inputs)
    for p in range(len(x)):
        rows, slopes = x[p], slope[p]
        if outputs % LANES == 0:
            _transposed_product(rows, slopes, weight_grad[p])
            for j in range(0, outputs, LANES):
                sums = full(0.0)
                for i in range(len(slopes)):
                    sums = sums + load(slopes, i, j)
                store(bias_grad[p], 0, j, sums)
        else:
            _transposed_product(slopes, rows, by_output)
            _copy(by_output.T, weight_grad[p])
            for o in range(outputs):
                bias_grad[p, 0, o] = slopes[:, o].sum()
        if deeper:
            _copy(weight[p].T, by_output)
            _product(slopes, by_output, rows, rows, _THROUGH_TANH)


@kernel("void(f4[:, ::1], f4[:, ::1], f4[:, ::1], f4[:, ::1], f8[::1], f8, f8, f8, f8, f8)", fastmath={"reassoc"})
def clipped_adam(
    params: Array, grads: Array, mean: Array, square: Array, steps: Array,
    rate: float, max_norm: float, beta1: float, beta2: float, epsilon: float,
) -> None:  # fmt: skip
    """One Adam step for each row, after clipping that row's gradient to `max_norm`."""
    f4 = np.float32
    for p in range(len(params)):
        w, g, m, v = params[p], grads[p], mean[p], square[p]
        squared_norm = f4(0)
        for i in range(len(g)):
            squared_norm += g[i] * g[i]
        scale = f4(max_norm / max(np.sqrt(squared_norm) + 1e-6, max_norm))
        steps[p] += 1
        stride, unbias = f4(rate / (1 - beta1 ** steps[p])), f4((1 - beta2 ** steps[p]) ** -0.5)
        for i in range(len(g)):
            clipped = g[i] * scale
            first = f4(beta1) * m[i] + f4(1 - beta1) * clipped
            second = f4(beta2) * v[i] + f4(1 - beta2) * clipped * clipped
            m[i], v[i] = first, second
            w[i] -= stride * first / (np.sqrt(second) * unbias + f4(epsilon))
