"""Numba kernels for stacked dense layers on a CPU.

A BLAS call on a 64-wide layer spends as long on packing and on the passes around it as on arithmetic. These fuse the
bias and the tanh into the product. A row's result never depends on the rows or the policies beside it.

Everything is float32. With `bf16`, the operands of the products between hidden layers are rounded first.
"""

import numpy as np

from mesa_ray.policy.kernels.jit import inlined, kernel
from mesa_ray.policy.kernels.simd import (
    LANES,
    TILE,
    clamp,
    fma,
    fma_pairs,
    full,
    load,
    paired,
    spread,
    store,
    store_as_pairs,
    totals,
    transpose_tile,
)

Array = np.ndarray

# How `_product` finishes each tile.
_TANH = 0
_THROUGH_TANH = 1
_ADD = 2

_ROWS_IN_CACHE = 64


@inlined
def _tanh(x: Array) -> Array:
    """A minimax rational fit of degree 9 over 8: within 4e-7 of tanh in float32."""
    x = clamp(x, full(-8.0), full(8.0))
    square = x * x
    above = fma(square, full(0.0175187234), full(26.0905323))
    above = fma(square, above, full(4338.8335))
    above = fma(square, above, full(164678.641))
    above = fma(square, above, full(1227731.62))
    below = fma(square, square + full(411.150238), full(31948.9434))
    below = fma(square, below, full(573922.375))
    below = fma(square, below, full(1227731.62))
    return x * above / below


@inlined
def _through_tanh(grad: Array, output: Array) -> Array:
    return grad * fma(full(-0.0) - output, output, full(1.0))


@inlined
def _product(a: Array, b: Array, extra: Array, out: Array, finish: int, scratch: Array, pairs: bool) -> None:
    """`out = tanh(a b + extra)`, `out = a b · (1 - extra²)` or `out = a b + extra`, six rows at a time.

    Their sums and a row of `b` just fit in the vector registers, which is why each has a name of its own.
    """
    last = a.shape[0] - 1
    for j in range(0, b.shape[1], LANES):
        # A strip of a wider matrix falls on few cache sets, so it is worth a copy.
        strip = b if b.shape[1] == LANES else scratch
        if b.shape[1] > LANES:
            for k in range(len(b)):
                store(scratch, k, 0, load(b, k, j))
        for i0 in range(0, last + 1, 6):
            # A short last tile repeats its last row.
            i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
            i4, i5 = min(i0 + 4, last), min(i0 + 5, last)
            if finish == _TANH:
                c0 = c1 = c2 = c3 = c4 = c5 = load(extra, 0, j)
            elif finish == _ADD:
                c0, c1, c2 = load(extra, i0, j), load(extra, i1, j), load(extra, i2, j)
                c3, c4, c5 = load(extra, i3, j), load(extra, i4, j), load(extra, i5, j)
            else:
                c0 = c1 = c2 = c3 = c4 = c5 = full(0.0)
            for k in range(a.shape[1]):
                row = load(strip, k, 0)
                if pairs:
                    c0, c1 = fma_pairs(spread(a, i0, k), row, c0), fma_pairs(spread(a, i1, k), row, c1)
                    c2, c3 = fma_pairs(spread(a, i2, k), row, c2), fma_pairs(spread(a, i3, k), row, c3)
                    c4, c5 = fma_pairs(spread(a, i4, k), row, c4), fma_pairs(spread(a, i5, k), row, c5)
                else:
                    c0, c1 = fma(spread(a, i0, k), row, c0), fma(spread(a, i1, k), row, c1)
                    c2, c3 = fma(spread(a, i2, k), row, c2), fma(spread(a, i3, k), row, c3)
                    c4, c5 = fma(spread(a, i4, k), row, c4), fma(spread(a, i5, k), row, c5)
            if finish == _TANH:
                c0, c1, c2 = _tanh(c0), _tanh(c1), _tanh(c2)
                c3, c4, c5 = _tanh(c3), _tanh(c4), _tanh(c5)
            elif finish == _THROUGH_TANH:
                c0, c1 = _through_tanh(c0, load(extra, i0, j)), _through_tanh(c1, load(extra, i1, j))
                c2, c3 = _through_tanh(c2, load(extra, i2, j)), _through_tanh(c3, load(extra, i3, j))
                c4, c5 = _through_tanh(c4, load(extra, i4, j)), _through_tanh(c5, load(extra, i5, j))
            store(out, i0, j, c0)
            store(out, i1, j, c1)
            store(out, i2, j, c2)
            store(out, i3, j, c3)
            store(out, i4, j, c4)
            store(out, i5, j, c5)


@inlined
def _aligned(rows: int, columns: int) -> Array:
    """Scratch space whose rows start on a cache line."""
    memory = np.empty(rows * columns + 16, np.float32)
    start = np.intp(-memory.ctypes.data % 64) // 4
    return memory[start : start + rows * columns].reshape(rows, columns)


@inlined
def _copy(source: Array, out: Array) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            out[i, j] = source[i, j]


@inlined
def _transpose(source: Array, out: Array) -> None:
    for i in range(0, source.shape[0], TILE):
        for j in range(0, source.shape[1], TILE):
            transpose_tile(source, i, j, out)


@inlined
def _pair_columns(source: Array, out: Array) -> Array:
    for i in range(len(source)):
        for j in range(0, source.shape[1], LANES):
            store_as_pairs(out, i, j // 2, load(source, i, j))
    return out


@inlined
def _pair_rows(source: Array, out: Array) -> Array:
    for i in range(0, len(source), 2):
        for j in range(0, source.shape[1], LANES):
            second = load(source, i + 1, j) if i + 1 < len(source) else full(0.0)
            store(out, i // 2, j, paired(load(source, i, j), second))
    return out[: (len(source) + 1) // 2]


@kernel("void(f4[:, :, :], f4[:, :, :], f4[:, :, :], f4[:, :, :], b1)")
def dense_tanh(x: Array, weight: Array, bias: Array, out: Array, bf16: bool) -> None:
    """`out[p] = tanh(x[p] weight[p] + bias[p])`, for an output width that LANES divides."""
    inputs, outputs = weight.shape[1:]
    scratch = _aligned(inputs, LANES)
    if bf16:
        left = _aligned(x.shape[1], inputs // 2)
        right = _aligned(inputs // 2, outputs)
        for p in range(len(x)):
            _product(_pair_columns(x[p], left), _pair_rows(weight[p], right), bias[p], out[p], _TANH, scratch, True)
    else:
        for p in range(len(x)):
            _product(x[p], weight[p], bias[p], out[p], _TANH, scratch, False)


@kernel("void(f4[:, :, ::1], f4[:, :, :], f4[:, :, :], f4[:, :, :])")
def head(x: Array, weight: Array, bias: Array, out: Array) -> None:
    """`out[p] = x[p] weight[p] + bias[p]`, for few outputs and an input width that LANES divides."""
    by_output = _aligned(weight.shape[2], weight.shape[1])
    last = x.shape[1] - 1
    for p in range(len(x)):
        _copy(weight[p].T, by_output)
        rows = x[p]
        result = out[p]
        for o in range(len(by_output)):
            offset = bias[p, 0, o]
            for i0 in range(0, last + 1, 4):
                i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
                c0 = c1 = c2 = c3 = full(0.0)
                for k in range(0, rows.shape[1], LANES):
                    w = load(by_output, o, k)
                    c0, c1 = fma(load(rows, i0, k), w, c0), fma(load(rows, i1, k), w, c1)
                    c2, c3 = fma(load(rows, i2, k), w, c2), fma(load(rows, i3, k), w, c3)
                for i, value in zip((i0, i1, i2, i3), totals(c0, c1, c2, c3)):
                    result[np.uintp(i), o] = value + offset


@kernel("void(f4[:, :, ::1], f4[:, :, :], f4[:, :, :], f4[:, :, :], f4[:, :, :])")
def head_backward(x: Array, weight: Array, out_grad: Array, weight_grad: Array, bias_grad: Array) -> None:
    """As `dense_backward`, for a head of one or two outputs, in one pass over x."""
    last = weight.shape[2] - 1
    by_output = _aligned(2, weight.shape[1])
    sums = _aligned(2, weight.shape[1])
    by_output[:] = 0  # With one output, the second is the first again at a weight of 0.
    for p in range(len(x)):
        _copy(weight[p].T, by_output)
        rows = x[p]
        row_grads = out_grad[p]
        for j in range(0, rows.shape[1], LANES):
            w0 = load(by_output, 0, j)
            w1 = load(by_output, 1, j)
            g0 = g1 = full(0.0)
            b0 = b1 = np.float32(0)
            for i in range(len(rows)):
                h = load(rows, i, j)
                out_grad0 = spread(row_grads, i, 0)
                out_grad1 = spread(row_grads, i, last)
                g0 = fma(out_grad0, h, g0)
                g1 = fma(out_grad1, h, g1)
                back = fma(out_grad0, w0, out_grad1 * w1)
                b0 = b0 + row_grads[i, 0]
                b1 = b1 + row_grads[i, last]
                store(rows, i, j, _through_tanh(back, h))
            store(sums, 0, j, g0)
            store(sums, 1, j, g1)
            bias_grad[p, 0, 0] = b0
            bias_grad[p, 0, last] = b1
        _copy(sums[: last + 1].T, weight_grad[p])


@kernel("void(f4[:, :, :], f4[:, :, :], f4[:, :, ::1], f4[:, :, :], f4[:, :, :], b1, b1)")
def dense_backward(
    x: Array, weight: Array, out_grad: Array, weight_grad: Array, bias_grad: Array, deeper: bool, bf16: bool
) -> None:
    """Sets the gradients of one layer, given the gradient of the loss in its linear output.

    With `deeper`, x is a tanh layer's output, and is overwritten by the gradient in that layer's linear output.
    """
    inputs, outputs = weight.shape[1:]
    by_output = _aligned(outputs, inputs)
    scratch = _aligned(max(outputs, _ROWS_IN_CACHE), LANES)
    step = _ROWS_IN_CACHE * (2 if bf16 else 1)
    if bf16:
        row_pairs = _aligned(step // 2, inputs)
        grad_pairs = _aligned(step // 2, outputs)
        left = _aligned(x.shape[1], outputs // 2)
        right = _aligned(outputs // 2, inputs)
    for p in range(len(x)):
        rows = x[p]
        row_grads = out_grad[p]
        grad = weight_grad[p]
        for j in range(0, outputs, LANES):
            store(bias_grad[p], 0, j, full(0.0))
            for i in range(inputs):
                store(grad, i, j, full(0.0))
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            block = row_grads[start : start + step]
            if bf16:
                _product(_pair_rows(some, row_pairs).T, _pair_rows(block, grad_pairs), grad, grad, _ADD, scratch, True)
            else:
                _product(some.T, block, grad, grad, _ADD, scratch, False)
            for j in range(0, outputs, LANES):
                sums = load(bias_grad[p], 0, j)
                for i in range(len(block)):
                    sums = sums + load(block, i, j)
                store(bias_grad[p], 0, j, sums)
        if deeper:
            _transpose(weight[p], by_output)
            if bf16:
                _product(
                    _pair_columns(row_grads, left),
                    _pair_rows(by_output, right),
                    rows,
                    rows,
                    _THROUGH_TANH,
                    scratch,
                    True,
                )
            else:
                _product(row_grads, by_output, rows, rows, _THROUGH_TANH, scratch, False)


@kernel("void(f4[:, ::1], f4[:, ::1], f4[:, ::1], f4[:, ::1], f8[::1], f8, f8, f8, f8, f8)", fastmath={"reassoc"})
def clipped_adam(
    params: Array, grads: Array, mean: Array, square: Array, steps: Array,
    rate: float, max_norm: float, beta1: float, beta2: float, epsilon: float,
) -> None:  # fmt: skip
    """One Adam step for each row, after clipping that row's gradient to `max_norm`."""
    f4 = np.float32
    for p in range(len(params)):
        w = params[p]
        g = grads[p]
        m = mean[p]
        v = square[p]
        squared_norm = f4(0)
        for i in range(len(g)):
            squared_norm += g[i] * g[i]
        scale = f4(max_norm / max(np.sqrt(squared_norm) + 1e-6, max_norm))
        steps[p] += 1
        stride = f4(rate / (1 - beta1 ** steps[p]))
        unbias = f4((1 - beta2 ** steps[p]) ** (-0.5))
        for i in range(len(g)):
            clipped = g[i] * scale
            first = f4(beta1) * m[i] + f4(1 - beta1) * clipped
            second = f4(beta2) * v[i] + f4(1 - beta2) * clipped * clipped
            m[i] = first
            v[i] = second
            w[i] -= stride * first / (np.sqrt(second) * unbias + f4(epsilon))
