"""A stack of tanh networks, run forward and backward by the dense kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mesa_ray.policy.kernels import dense

Layers = Sequence[tuple[Tensor, Tensor]]  # each one's weight [P, inputs, outputs] and bias [P, 1, outputs]

_MOST_OUTPUTS_OF_THE_HEAD_KERNEL = 2


class _Buffers(NamedTuple):
    """Room for one batch size."""

    hidden: list[np.ndarray]  # [P, E, W] for each hidden layer
    output: Tensor  # [outputs, P, E]
    output_rows: np.ndarray  # the same memory, as [P, E, outputs]


class _LayerArrays(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray
    weight_grad: np.ndarray
    bias_grad: np.ndarray
    deeper: bool  # whether its input is a hidden layer, and not the observation
    bf16: bool


class KernelMlp:
    """It reads `layers` and writes `grads` in place. The hidden width must be a multiple of `simd.LANES`.

    With `bf16`, the operands of the products between two hidden layers are rounded.
    """

    def __init__(self, layers: Layers, grads: Layers, bf16: bool) -> None:
        arrays = []
        for index, (layer, grad) in enumerate(zip(layers, grads)):
            views = [tensor.numpy() for tensor in (*layer, *grad)]
            arrays.append(_LayerArrays._make([*views, index > 0, bf16 and index > 0]))
        self._body = arrays[:-1]
        self._head = arrays[-1]
        has_wide_head = self._head.weight.shape[2] > _MOST_OUTPUTS_OF_THE_HEAD_KERNEL
        self._head_backward = _wide_head_backward if has_wide_head else dense.head_backward
        self._buffers: dict[int, _Buffers] = {}  # by batch size
        self._inputs: list[np.ndarray] = []  # of each layer, in the last call

    def __call__(self, observation: Tensor) -> Tensor:
        """The outputs [outputs, P, E] for the observations [observations, P, E]. The next call overwrites them."""
        x = observation.numpy().transpose(1, 2, 0)
        batch = x.shape[1]
        if batch not in self._buffers:
            self._buffers[batch] = self._new_buffers(batch)
        hidden, output, output_rows = self._buffers[batch]
        self._inputs = [x, *hidden]
        for layer, out in zip(self._body, hidden):
            dense.dense_tanh(x, layer.weight, layer.bias, out, layer.bf16)
            x = out
        dense.head(x, self._head.weight, self._head.bias, output_rows)
        return output

    def backward(self, output_grad: Tensor) -> None:
        """Sets the gradients, given the loss's gradient in the outputs of the last call.

        Each kernel replaces its layer's input with the gradient that the layer below needs.
        """
        head = self._head
        x = self._inputs.pop()
        self._head_backward(x, head.weight, output_grad.numpy().transpose(1, 2, 0), head.weight_grad, head.bias_grad)
        for layer in reversed(self._body):
            grad = x
            x = self._inputs.pop()
            dense.dense_backward(x, layer.weight, grad, layer.weight_grad, layer.bias_grad, layer.deeper, layer.bf16)

    def _new_buffers(self, batch: int) -> _Buffers:
        policies, width, outputs = self._head.weight.shape
        hidden = [torch.empty(policies, batch, width).numpy() for _ in self._body]  # torch aligns them to cache lines.
        output = torch.empty(outputs, policies, batch)
        return _Buffers(hidden, output, output.numpy().transpose(1, 2, 0))


def _wide_head_backward(
    x: np.ndarray, weight: np.ndarray, output_grad: np.ndarray, weight_grad: np.ndarray, bias_grad: np.ndarray
) -> None:
    """`dense.head_backward` for any number of outputs: the sum of its results for each two of them."""
    x_grad = np.zeros_like(x)
    share = np.empty_like(x)
    for first in range(0, weight.shape[2], _MOST_OUTPUTS_OF_THE_HEAD_KERNEL):
        some = np.s_[..., first : first + _MOST_OUTPUTS_OF_THE_HEAD_KERNEL]
        share[:] = x
        dense.head_backward(share, weight[some], output_grad[some], weight_grad[some], bias_grad[some])
        x_grad += share
    x[:] = x_grad
