"""The dense kernels as a torch operation that has a gradient."""

from typing import Any

import torch
from torch import Tensor

from mesa_ray.policy.kernels import dense as kernels


def dense(x: Tensor, weight: Tensor, bias: Tensor, tanh: bool) -> Tensor:
    """Computes `x @ weight + bias` for each policy, and with `tanh` the tanh of that: [P, E, outputs]."""
    if torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad or bias.requires_grad):
        return _Dense.apply(x, weight, bias, tanh)
    return _forward(x, weight, bias, tanh)


def _forward(x: Tensor, weight: Tensor, bias: Tensor, tanh: bool) -> Tensor:
    policies, rows, _ = x.shape
    shape = (policies, rows, weight.shape[2])
    if tanh:
        out = x.new_empty(shape)
        kernels.dense_tanh(x.numpy(), weight.numpy(), bias.numpy(), out.numpy(), False)
    else:
        # Each output is one contiguous array, which is how a world takes its actions.
        out = x.new_empty_strided(shape, (rows, 1, policies * rows))
        kernels.head(x.contiguous().numpy(), weight.numpy(), bias.numpy(), out.numpy())
    return out


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, tanh: bool) -> Tensor:
        out = _forward(x, weight, bias, tanh)
        # Whatever is saved stays in memory for every step of an episode.
        ctx.save_for_backward(x if weight.requires_grad else None, weight, out if tanh else None)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, tanh_out = ctx.saved_tensors
        for_x, for_weight, for_bias, _ = ctx.needs_input_grad
        if tanh_out is not None:
            grad = torch.ops.aten.tanh_backward(grad, tanh_out)
        x_grad = grad @ weight.mT if for_x else None
        weight_grad = x.mT @ grad if for_weight else None
        bias_grad = grad.sum(1, keepdim=True) if for_bias else None
        return x_grad, weight_grad, bias_grad, None
