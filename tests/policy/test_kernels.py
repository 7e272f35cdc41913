import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from mesa_ray.policy.kernels import dense as kernels
from mesa_ray.policy.network import Layer, hidden_layer, linear_head

# Our kernels follow these settings only where the user's own code has already used Numba with them.
NUMBA_FIRST = "import numba, pytest; numba.njit(lambda: 0)(); raise SystemExit(pytest.main())"


@given(st.integers(1, 3), st.integers(1, 70), st.sampled_from([6, 64, 192]), st.sampled_from([24, 64, 128]))
def test_layers_equal_float64(policies, rows, inputs, width):
    torch.manual_seed(rows)
    x = torch.randn(policies, rows, inputs)
    layer = Layer(torch.randn(policies, inputs, width) / inputs**0.5, torch.randn(policies, 1, width))
    head = Layer(torch.randn(policies, width, 2) / width**0.5, torch.randn(policies, 1, 2))
    hidden = hidden_layer(x, layer)
    torch.testing.assert_close(
        hidden.double(), (x.double() @ layer.weight.double() + layer.bias).tanh(), atol=3e-6, rtol=0
    )
    expected = (hidden.double() @ head.weight.double() + head.bias).permute(2, 0, 1)
    torch.testing.assert_close(linear_head(hidden, head).double(), expected, atol=3e-6, rtol=0)


@given(st.integers(1, 3), st.integers(1, 70), st.sampled_from([1, 2, 5]), st.sampled_from([24, 64, 128]))
def test_gradients_equal_float64(policies, rows, outputs, width):
    torch.manual_seed(rows)
    shapes = [(rows, 6), (6, width), (1, width), (width, outputs), (1, outputs)]
    ours = [(torch.randn(policies, *shape) / 4).requires_grad_() for shape in shapes]
    exact = [tensor.detach().double().requires_grad_() for tensor in ours]
    grad = torch.randn(outputs, policies, rows)
    linear_head(hidden_layer(ours[0], Layer(*ours[1:3])), Layer(*ours[3:])).backward(grad)
    x, weight, bias, head_weight, head_bias = exact
    ((x @ weight + bias).tanh() @ head_weight + head_bias).permute(2, 0, 1).backward(grad.double())
    torch.testing.assert_close([t.grad.double() for t in ours], [t.grad for t in exact], atol=2e-5, rtol=0)


@pytest.mark.parametrize(("rows", "width"), [(1, 64), (131, 64), (300, 192)])
def test_bf16_products_equal_those_of_the_rounded_operands(rows, width):
    torch.manual_seed(0)
    x, slope = torch.randn(2, 2, rows, width).tanh()
    weight, bias = torch.randn(2, width, width) / width**0.5, torch.randn(2, 1, width)
    x16, slope16, weight16 = (
        ((t.view(torch.int32) + 0x8000) & -0x10000).view(torch.float32) for t in (x, slope, weight)
    )
    out, back, weight_grad, bias_grad = torch.empty_like(x), x.clone(), torch.empty_like(weight), torch.empty_like(bias)
    kernels.dense_tanh(*(t.numpy() for t in (x, weight, bias, out)), True)
    kernels.dense_backward(*(t.numpy() for t in (back, weight, slope, weight_grad, bias_grad)), True, True)
    expected = (x16 @ weight16 + bias).tanh(), slope16 @ weight16.mT * (1 - x**2), x16.mT @ slope16, slope.sum(1, True)
    torch.testing.assert_close((out, back, weight_grad, bias_grad), expected, atol=5e-5, rtol=1e-5)
    torch.testing.assert_close(x16, x, atol=0, rtol=2**-8)


def test_tanh_is_close_everywhere_and_keeps_nan():
    x = torch.cat([torch.linspace(-12, 12, 200_001), torch.tensor([float("inf"), float("nan")])])
    found = hidden_layer(x[None, :, None], Layer(torch.ones(1, 1, 64), torch.zeros(1, 1, 64)))[0, :, 0]
    torch.testing.assert_close(found.double(), x.double().tanh(), atol=4e-7, rtol=0, equal_nan=True)
    assert found[:-1].abs().max() <= 1


@pytest.mark.skipif("NUMBA_CPU_NAME" in os.environ, reason="this is the inner run")
def test_the_narrow_vectors_of_other_processors_give_the_same(tmp_path):
    generic = os.environ | {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    if "x86" not in os.uname().machine:
        pytest.skip("this processor already uses the narrow vectors")
    tests = [__file__, "tests/training/test_gradients.py"]
    run = subprocess.run(
        [sys.executable, "-c", NUMBA_FIRST, "-q", *tests], env=generic, cwd=ROOT, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout
