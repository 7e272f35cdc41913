import subprocess
import sys
from functools import partial

import pytest
import torch

from mesa_ray.training.autodiff import clip, grad, minimum, traced_for


def gradient(a, b, smaller=torch.minimum, limited=torch.clamp):
    def function(a, b):
        first, second = (a * b).unbind()
        return smaller(first, limited(second, -0.5, 0.5)).mean(-1)

    return grad(function, a, b)


def test_a_trace_gives_the_functions_bytes_on_other_values():
    torch.manual_seed(0)
    replay = traced_for(tuple(torch.randn(2, 2, 50)), gradient)
    for a, b in torch.randn(3, 2, 2, 50):
        assert all(map(torch.equal, replay(a, b), gradient(a, b)))


def test_the_quick_minimum_and_clip_have_the_gradients_of_torchs():
    torch.manual_seed(0)
    a, b = torch.randn(2, 2, 50)
    assert all(map(torch.equal, gradient(a, b, minimum, clip), gradient(a, b)))


@pytest.mark.parametrize("function", [lambda x: [x * x.sum().item()], lambda x: [torch.zeros(3).add_(x)]])
def test_what_a_replay_would_get_wrong_is_refused(function):
    with pytest.raises(NotImplementedError, match="cannot be replayed"):
        traced_for((torch.ones(3),), function)


@pytest.mark.filterwarnings("ignore:Anomaly")
@pytest.mark.parametrize("mode", [torch.no_grad, partial(torch.autograd.set_detect_anomaly, True)])
def test_the_users_autograd_modes_do_not_matter(mode):
    with mode():
        (found,) = grad(lambda x: x * x, torch.tensor([3, torch.nan]))
    assert found[0] == 6


@pytest.mark.parametrize("width", [64, 24])
def test_uncompiled_training_never_imports_the_compiler(width):
    code = f"""
import sys
from mesa_ray.training import objectives, ppo, settings
tiny = settings.Settings.for_tier(hidden_size={width}, batch_envs=8, rollout_length=32)
ppo.Trainer(tiny, [objectives.Objective(0.5)], [0]).update()
print(sorted({{"torch._dynamo", "sympy"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
