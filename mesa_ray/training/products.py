"""The torch engine's matrix products. Only those between two hidden layers are ever less than fp32."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import Any

import torch
from torch import Tensor

Product = Callable[[Tensor, Tensor], Tensor]  # [P, rows, columns] from [P, rows, inner] and [P, inner, columns]


class Products(StrEnum):
    FP32 = "fp32"
    TF32 = "tf32"  # under `numerics.matrix_products(tf32=True)`
    BF16 = "bf16"  # on a GPU's tensor cores
    BF16_IN_FP32 = "bf16 in fp32"  # the same arithmetic, where there are none for it


def choose_products(precision: str, device: torch.device, tf32: bool) -> Products:
    has_tensor_cores = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    if precision == "bf16":
        return Products.BF16 if has_tensor_cores else Products.BF16_IN_FP32
    return Products.TF32 if tf32 and has_tensor_cores else Products.FP32


def first_layer_product(x: Tensor, weight: Tensor, products: Products) -> Tensor:
    exact = partial(_exact_product, products=products)
    return _DenseProduct.apply(x, weight, exact, exact)


def hidden_layer_product(x: Tensor, weight: Tensor, products: Products) -> Tensor:
    rounded = partial(_rounded_product, products=products)
    return _DenseProduct.apply(x, weight, rounded, rounded)


def head_product(x: Tensor, weight: Tensor, products: Products) -> Tensor:
    exact = partial(_exact_product, products=products)
    return _DenseProduct.apply(x, weight, _product_of_few_columns, exact)


class _DenseProduct(torch.autograd.Function):
    """`x @ weight`, where the caller chooses the arithmetic of the forward product and of the two backward ones."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, forward_product: Product, backward_product: Product) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.product = backward_product
        return forward_product(x, weight)

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, Tensor, None, None]:  # type: ignore[override]
        x, weight = ctx.saved_tensors
        weight_grad = ctx.product(x.mT, output_grad)
        x_grad = ctx.product(output_grad, weight.mT) if ctx.needs_input_grad[0] else None
        return x_grad, weight_grad, None, None


def _nearest_bf16(x: Tensor) -> Tensor:
    """Rounds in bits, as the CPU kernels do. A compiler would drop a cast there and back."""
    return ((x.view(torch.int32) + 0x8000) & -0x10000).view(torch.float32)


def _rounded_product(a: Tensor, b: Tensor, products: Products) -> Tensor:
    """Multiplies operands that may be rounded. The sums and the result are fp32."""
    if products in (Products.FP32, Products.TF32):
        return torch.bmm(a, b)
    a = _nearest_bf16(a)
    b = _nearest_bf16(b)
    if products == Products.BF16:
        return torch.bmm(a.bfloat16(), b.bfloat16(), out_dtype=torch.float32)
    return torch.bmm(a, b)


def _exact_product(a: Tensor, b: Tensor, products: Products) -> Tensor:
    """Multiplies in fp32. TF32 is one switch for all of a GPU's matrix products, so under it this uses none."""
    # With a vector, BLAS would add in one order for a single policy and in another for a stack.
    has_a_vector = a.shape[1] == 1 or b.shape[2] == 1
    if products == Products.TF32 or has_a_vector:
        return (a[..., None] * b[:, None]).sum(2)
    return torch.bmm(a, b)


def _product_of_few_columns(a: Tensor, b: Tensor) -> Tensor:
    """Multiplies in fp32, and leaves each column of the result contiguous."""
    columns = (a[None] * b.permute(2, 0, 1)[:, :, None]).sum(-1)
    return columns.permute(1, 2, 0)
