"""The torch engine's matrix products. Only those between two hidden layers are ever less than fp32."""

from enum import StrEnum

import torch
from torch import Tensor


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


def _nearest_bf16(x: Tensor) -> Tensor:
    """In bits, as the CPU kernels round. A compiler would drop a cast there and back."""
    return ((x.view(torch.int32) + 0x8000) & -0x10000).view(torch.float32)


def hidden_product(a: Tensor, b: Tensor, products: Products) -> Tensor:
    """Its operands may be rounded. Its sums and its result are fp32."""
    if products in (Products.FP32, Products.TF32):
        return a @ b
    a, b = _nearest_bf16(a), _nearest_bf16(b)
    if products == Products.BF16:
        return torch.bmm(a.bfloat16(), b.bfloat16(), out_dtype=torch.float32)
    return a @ b


def exact_product(a: Tensor, b: Tensor, products: Products) -> Tensor:
    """For the first layer and the heads. TF32 is one switch for all of a GPU's matrix products, so this is none."""
    if products == Products.TF32:
        return (a[..., None] * b[:, None]).sum(2)
    return a @ b
