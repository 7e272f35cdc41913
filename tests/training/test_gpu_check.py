"""All of the GPU path that a CPU can run: its arithmetic, its placement, its fallbacks and its check."""

import re

import gpu as gpu_script
import pytest
import torch
from support import tiny_settings
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mesa_ray.errors import UserError
from mesa_ray.pipeline import gpu_check, machine
from mesa_ray.pipeline.training import checkpoint_interval
from mesa_ray.policy.kernels.mlp import KernelMlp
from mesa_ray.policy.network import Layer
from mesa_ray.study.hardware import Hardware
from mesa_ray.training import acceleration, engines, ppo, products
from mesa_ray.training.acceleration import GraphReplay
from mesa_ray.training.autodiff import grad
from mesa_ray.training.learners import Learners, parts
from mesa_ray.training.objectives import TERMINAL, THRESHOLD, Objective
from mesa_ray.training.products import Products, choose_products
from mesa_ray.training.settings import Settings
from mesa_ray.training.sizing import stack_width, training_bytes
from mesa_ray.training.task_rewards import CLEAN

OBJECTIVES = [Objective(0.5), Objective(0.0, TERMINAL), Objective(0.0, THRESHOLD), Objective(1.0, task=CLEAN)]


class NothingOnTheCpu(TorchDispatchMode):
    """A CUDA graph cannot record a copy from the CPU, and the meta device also refuses to read a value."""

    def __init__(self):
        super().__init__()
        self.products = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, torch.Tensor)]
        assert not any(tensor.is_cpu for tensor in tensors), function
        if "mm" in function.__name__:
            self.products.append((min(*args[0].shape[1:], *args[1].shape[1:]), args[0].dtype, result.dtype))
        return result


@pytest.mark.parametrize("kind", Products)
def test_an_update_touches_nothing_on_the_cpu(monkeypatch, kind):
    monkeypatch.setattr(ppo, "choose_products", lambda *_: kind)
    sizes = {"rollout_length": 4, "minibatch_size": 32, "epochs": 1}
    settings = tiny_settings(**sizes, layouts="fresh", bootstrap_timeouts=True)
    settings = settings.changed(basin_redraw="episode", lambda_start=0.0, weight_decay=0.1)
    trainer = ppo.Trainer(settings, OBJECTIVES, [0, 1, 1, 2], device="meta")
    draws = trainer._draws.for_update(1), trainer._regimes.for_update(1)
    with NothingOnTheCpu() as watch:
        trainer._learn(draws)
        trainer.diagnostics()
    thin = {dtype for narrowest, dtype, _ in watch.products if narrowest <= 6}
    hidden = {dtype for narrowest, dtype, _ in watch.products if narrowest > 6}
    assert thin == (set() if kind == Products.TF32 else {torch.float32})
    assert hidden == {torch.bfloat16 if kind == Products.BF16 else torch.float32}
    assert {result for _, _, result in watch.products} == {torch.float32}


def test_that_watch_catches_a_cpu_tensor():
    with pytest.raises(AssertionError), NothingOnTheCpu():
        torch.zeros(2, device="meta") + torch.tensor(1.0)


@pytest.mark.parametrize(
    ("capability", "expected"), [((7, 5), ["fp32", "fp32", "bf16 in fp32"]), ((9, 0), ["tf32", "fp32", "bf16"])]
)
def test_the_products_follow_the_card(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    asked = [("fp32", True), ("fp32", False), ("bf16", True)]
    assert [choose_products(precision, torch.device("cuda"), tf32) for precision, tf32 in asked] == expected


@pytest.mark.parametrize(("kind", "bf16"), [(Products.BF16_IN_FP32, True), (Products.TF32, False)])
def test_the_two_engines_are_one_arithmetic(kind, bf16):
    """On a CPU, TF32's way of writing the products is exact."""
    torch.manual_seed(0)
    settings = tiny_settings(depth=3)
    params = torch.randn_like(Learners.zeros(settings, 2).params) / 8
    observation, output_grad = torch.randn(6, 2, 128), torch.randn(2, 2, 128)

    def by_kernels(bf16):
        grads = torch.zeros_like(params)
        mlp = KernelMlp(parts(params, settings).actor, parts(grads, settings).actor, bf16)
        output = mlp(observation).clone()
        mlp.backward(output_grad)
        return output, grads

    def by_torch(params):
        return engines.mlp(parts(params, settings).actor, observation, kind)

    kernels = by_kernels(bf16)
    other = by_kernels(not bf16)
    found = by_torch(params), *grad(lambda params: by_torch(params) * output_grad, params)
    for ours, expected, of_other_precision in zip(found, kernels, other):
        assert (ours - expected).norm() < 0.05 * (of_other_precision - expected).norm()


def test_bf16_keeps_opposite_sensors_apart():
    layers = parts(torch.ones_like(Learners.zeros(tiny_settings(), 1).params) / 64, tiny_settings()).actor
    observation = torch.tensor([0, 0, 1.001, 1, 0, 0])[:, None, None]
    layers[0].weight[:, 3] *= -1
    layers[0].bias.zero_()
    first_neuron = Layer(torch.eye(64)[None, :, :1], torch.zeros(1, 1, 1))
    output = engines.mlp([layers[0], first_neuron], observation, Products.BF16_IN_FP32)
    assert output.item() == pytest.approx(0.001 / 64, rel=1e-3)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """The check's reference comes from the kernels, and its "card" is the torch engine."""
    for precision in ("fp32", "bf16"):
        gpu_check._reference_movement(precision)
    monkeypatch.setattr(engines, "kernels_fit", lambda *_: False)

    def prove(precision="fp32", kind=None, compiled=False):
        if kind:
            monkeypatch.setattr(ppo, "choose_products", lambda *_: kind)
        gpu_check.prove_training.cache_clear()
        return gpu_check.prove_training("cpu", precision, False, compiled)

    yield prove
    gpu_check.prove_training.cache_clear()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_check_passes_the_torch_engine_with_room_to_spare(as_on_a_gpu, precision):
    proof = as_on_a_gpu(precision)
    assert 0 < proof.difference < proof.limit / 4


@pytest.mark.parametrize("half", [0, 0x1000], ids=["cut off", "rounded"])
def test_the_check_passes_products_of_tf32s_ten_bits(as_on_a_gpu, monkeypatch, half):
    def ten_bits(x):
        return ((x.view(torch.int32) + half) & -0x2000).view(torch.float32)

    monkeypatch.setattr(products, "_rounded_product", lambda a, b, products: ten_bits(a) @ ten_bits(b))
    proof = as_on_a_gpu(kind=Products.TF32)
    assert 0 < proof.difference < proof.limit / 4


def stale_draws(monkeypatch):
    draw, first = ppo.Draws.for_update, {}
    monkeypatch.setattr(ppo.Draws, "for_update", lambda self, update: first.setdefault(self, draw(self, update)))


def state_not_written_back(monkeypatch):
    assign = ppo._assign
    monkeypatch.setattr(ppo, "_assign", lambda targets, values: None if len(targets) == 8 else assign(targets, values))


def wrong_products(monkeypatch):
    monkeypatch.setattr(products, "_rounded_product", lambda a, b, products: a[..., 8:] @ b[:, 8:])


def nan_products(monkeypatch):
    monkeypatch.setattr(products, "_rounded_product", lambda a, b, products: a @ b * torch.nan)


@pytest.mark.parametrize("fault", [stale_draws, state_not_written_back, wrong_products, nan_products])
def test_the_check_refuses_a_card_that_computes_otherwise(as_on_a_gpu, monkeypatch, fault):
    fault(monkeypatch)
    with pytest.raises(UserError, match=r"a short training differs from the CPU's .* allowed: --device cpu"):
        as_on_a_gpu(kind=Products.TF32)


def test_the_check_refuses_a_patch_that_differs(monkeypatch):
    run, offsets = gpu_check.run_patched, iter([0.01, 0])
    monkeypatch.setattr(
        gpu_check, "run_patched", lambda *work: (done := run(*work), done.success.__iadd__(next(offsets)))[0]
    )
    with pytest.raises(UserError, match=r"a short patch differs from the CPU's by 0\.01"):
        gpu_check.prove_patching.__wrapped__("cpu")


def fail(*arguments, **constants):
    raise RuntimeError("no such luck\nand a long story")


@pytest.mark.parametrize("compiled_for", [fail, lambda *_, **__: fail], ids=["compiling", "launching"])
def test_compiled_code_that_fails_is_one_line_and_no_refusal(as_on_a_gpu, monkeypatch, compiled_for):
    monkeypatch.setattr(acceleration, "compiled_for", compiled_for)
    worked = as_on_a_gpu(compiled=True).acceleration
    (line,) = worked.notices
    assert not worked.compiled and line.startswith("Training runs uncompiled") and line.endswith("no such luck")


def test_a_graph_that_cannot_be_recorded_is_one_line_and_the_same_weights(monkeypatch):
    monkeypatch.setattr(acceleration, "_warm_up", lambda update, draws: update(draws))
    monkeypatch.setattr(acceleration, "_record", fail)
    plain, replayed = (ppo.Trainer(tiny_settings(), OBJECTIVES[:1], [0]) for _ in range(2))
    replayed._replay = GraphReplay(replayed.acceleration)
    for _ in range(3):
        plain.update()
        replayed.update()
    assert torch.equal(plain.learners.params, replayed.learners.params)
    assert replayed.acceleration.notices == [
        "Training runs without CUDA graphs, and so slower, because recording failed: no such luck"
    ]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a card that torch cannot use")
def test_a_card_that_is_counted_but_cannot_run_a_kernel(monkeypatch, command, refused, request):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    machine.probe_gpu.cache_clear()
    request.addfinalizer(machine.probe_gpu.cache_clear)
    said = command("doctor")
    assert "Running on CPUs, because" in said and "Training:  on CPUs, in fp32" in said
    assert "the GPU cannot run torch's kernels" in refused("doctor", "--device", "cuda")
    assert Hardware().local_gpus == 0


def test_a_stack_fits_the_card():
    medium = Settings.for_tier("Medium")
    widths = [stack_width(medium, gigabytes * 2**30) for gigabytes in (2, 4, 8, 80)]
    assert widths == sorted(set(widths)) and widths[1] * training_bytes(medium) < 2 * 2**30


def test_checkpoints_take_a_thirtieth_of_the_time_at_most():
    assert [checkpoint_interval(20, 0.1), checkpoint_interval(20, 4), checkpoint_interval(0, 4)] == [20, 120, 0]


@pytest.mark.parametrize(
    ("step", "line"),
    [
        ("patch", r"differs from the CPU by 0\.0e\+00"),
        ("tf32", r"fp32 products differ from the CPU by 0\.000%; allowed 1%"),
        ("resume", "a resumed run has the same bytes"),
        ("time-axis-t", r"[\d.]+ s"),
        ("time-medium-bf16", r"[\d.]+ s a policy in a stack of 2; .* were planned"),
    ],
)
def test_the_gpu_scripts_steps_run(step, line):
    assert re.fullmatch(line, (gpu_script.CHECKS | gpu_script.TIMINGS)[step]("cpu"))
