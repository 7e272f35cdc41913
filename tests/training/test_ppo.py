import io

import pytest
import torch
from support import DATA, tiny_settings

from mesa_ray.training.acceleration import Acceleration, compiler_problem
from mesa_ray.training.checkpoints import export_checkpoint, import_checkpoint
from mesa_ray.training.learners import Learners
from mesa_ray.training.objectives import TERMINAL, Objective
from mesa_ray.training.ppo import Trainer
from mesa_ray.training.settings import Settings

MIXED = Objective(0.5)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def trained(settings, objectives=(MIXED,), seeds=(0,), updates=1, **options):
    trainer = Trainer(settings, objectives, seeds, **options)
    for _ in range(updates):
        trainer.update()
    return trainer


@pytest.mark.parametrize("device", DEVICES)
def test_two_updates_from_seed_0_give_the_original_weights(device):
    original = torch.load(DATA / "original-format.pt", weights_only=True)
    ours = export_checkpoint(
        trained(Settings.for_tier("Small"), [Objective(1.0)], updates=2, device=device).learners, 0
    )
    for key in ("model_state_dict", "critic_state_dict", "log_std", "obs_mean", "obs_std", "obs_rms_count"):
        torch.testing.assert_close(ours[key], original[key], atol=1e-5, rtol=0)
    torch.testing.assert_close(
        ours["optimizer_state_dict"]["state"], original["optimizer_state_dict"]["state"], atol=1e-5, rtol=0
    )
    assert ours["policy_config"] == original["policy_config"]


@pytest.mark.parametrize("changes", [{}, {"hidden_size": 24}, {"layouts": "fresh", "bootstrap_timeouts": True}])
def test_stacked_equals_single(changes):
    settings, members = tiny_settings(**changes), [(MIXED, 3), (Objective(0, TERMINAL), 1), (Objective(1.0), 3)]
    stack = trained(settings, *zip(*members), updates=2).learners
    for index, (objective, seed) in enumerate(members):
        single = trained(settings, [objective], [seed], updates=2).learners
        assert torch.equal(stack.params[index], single.params[0])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("changes", [{}, {"hidden_size": 24, "layouts": "fresh"}])
def test_resumed_equals_unbroken(changes, device):
    settings = tiny_settings(**changes)
    torch.save(trained(settings, updates=2, device=device).snapshot(), saved := io.BytesIO())
    resumed = Trainer(settings, [MIXED], [0], device=device)
    resumed.restore(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    resumed.update(), resumed.update()
    unbroken = trained(settings, updates=4, device=device)
    assert all(map(torch.equal, resumed.learners.tensors(), unbroken.learners.tensors()))


def test_a_run_that_an_earlier_release_interrupted_goes_on():
    saved = torch.load(DATA / "format-1-snapshot.pt", weights_only=True)
    resumed = Trainer(tiny_settings(hidden_size=8), [MIXED], [0])
    resumed.restore(saved["snapshot"])
    resumed.update()
    torch.testing.assert_close(resumed.snapshot()["tensors"], saved["next_tensors"], atol=1e-5, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("width", [64, 24])
def test_compiled_equals_eager(width, device):
    if problem := compiler_problem(device):
        pytest.skip(problem)
    settings = tiny_settings(hidden_size=width)
    compiled, eager = (
        trained(settings, [MIXED] * 2, [0, 1], 2, acceleration=Acceleration(c), device=device) for c in (True, False)
    )
    assert not compiled.acceleration.notices
    torch.testing.assert_close(compiled.learners.params, eager.learners.params, atol=1e-5, rtol=0)
    torch.testing.assert_close(compiled.diagnostics(), eager.diagnostics(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("width", [64, 24])
def test_bf16_goes_the_way_that_fp32_goes(width):
    start = Trainer(tiny_settings(hidden_size=width), [MIXED], [0]).learners.params
    exact, rounded = (
        trained(tiny_settings(hidden_size=width, precision=p)).learners.params - start for p in ("fp32", "bf16")
    )
    assert not torch.equal(exact, rounded)
    assert torch.cosine_similarity(exact, rounded) > 0.98


def test_init_seed_fixes_the_weights_and_leaves_the_noise():
    trainer = Trainer(tiny_settings(init_seed=0), [MIXED] * 2, [0, 1])
    assert torch.equal(*trainer.learners.params)
    trainer.update()
    assert not torch.equal(*trainer.learners.params)
    torch.testing.assert_close(
        trainer.learners.params[0], trained(tiny_settings()).learners.params[0], atol=1e-6, rtol=0
    )


@pytest.mark.parametrize("width", [64, 24])
def test_a_nan_stays_in_its_own_row(width):
    settings = tiny_settings(hidden_size=width)
    broken = Trainer(settings, [MIXED] * 3, [0, 1, 2])
    broken.learners.params[1, 20] = float("nan")
    broken.update()
    assert broken.learners.finite() == [True, False, True]
    assert torch.equal(broken.learners.params[::2], trained(settings, [MIXED] * 3, [0, 1, 2]).learners.params[::2])


def test_a_checkpoint_keeps_everything_and_torch_adam_loads_it():
    settings = tiny_settings()
    learners, again = trained(settings).learners, Learners.zeros(settings, 1)
    import_checkpoint(checkpoint := export_checkpoint(learners, 0), again, 0, False, "test")
    torch.testing.assert_close(again.tensors(), learners.tensors(), atol=1e-12, rtol=0)

    import_checkpoint(checkpoint, reset := Learners.zeros(settings, 1), 0, True, "test")
    assert torch.equal(reset.params, learners.params) and not reset.grad_square.any() and not reset.steps.any()

    weights = [
        torch.tensor(checkpoint["log_std"]),
        *checkpoint["model_state_dict"].values(),
        *checkpoint["critic_state_dict"].values(),
    ]
    adam = torch.optim.Adam([weight.requires_grad_() for weight in weights])
    adam.load_state_dict(checkpoint["optimizer_state_dict"])
    sum(weight.sum() for weight in weights).backward()
    adam.step()
    assert adam.state[weights[0]]["step"] == 4 * 2 + 1
