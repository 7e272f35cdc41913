"""One env's step, recorded from the world's own tensor code and replayed on scalars."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mesa_ray.envs.scalar_code import ScalarCode, Scalars
from mesa_ray.envs.task import Task
from mesa_ray.numerics import standard_modes
from mesa_ray.training.autodiff import recorded
from mesa_ray.training.nests import flatten
from mesa_ray.worlds.seeds import SLATE
from mesa_ray.worlds.world import State

_MOST_VALUES = 256  # of a state and its observation. Beyond that, tensors are quicker.
_CHECKED_STEPS = 8
_WAYS_OUT_OF_TORCH = (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__, Tensor.data_ptr)


class Stepped(NamedTuple):
    state: Sequence[Scalars]
    observation: np.ndarray
    reward: float
    terminated: bool
    info: dict[str, Any]


def scalars_of(tensors: Sequence[Tensor]) -> list[Scalars]:
    return [tuple(tensor.numpy().ravel()) for tensor in tensors]


class _InTorchAlone(TorchFunctionMode):
    """What a world computes in NumPy would be recorded as a constant."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _WAYS_OUT_OF_TORCH:
            raise NotImplementedError(f"{function.__name__} cannot be recorded")
        return function(*args, **(kwargs or {}))


class QuickStep:
    """Making one raises `NotImplementedError` if the world's step cannot be replayed."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._lock = threading.Lock()  # Its code has buffers, and equal envs share it.
        start = task.start(SLATE[:1])
        self._make_state = start._make
        self._fields = len(start)
        examples = [*start, self._action(0), torch.tensor([False])]
        outputs = self._on_tensors(*examples)  # This also fills any cache of the world's.
        if sum(tensor.numel() for tensor in outputs) > _MOST_VALUES:
            raise NotImplementedError("the world is too large")
        with _InTorchAlone():
            module, _ = recorded(examples, self._on_tensors)
        self._function = ScalarCode(module, examples).function
        self._observation_type = outputs[self._fields].numpy().dtype
        self._channels = {name: tensor.shape[:-1] for name, tensor in task.channels(start, self._action(0)).items()}
        self._check(task.start(SLATE[1:2]))

    def _action(self, number: int) -> Tensor:
        drawn = np.random.default_rng(number).uniform(-1, 1, (self._task.world.action_size, 1))
        return torch.from_numpy(drawn.astype(np.float32))

    def _on_tensors(self, *inputs: Tensor) -> list[Tensor]:
        *fields, action, is_at_horizon = inputs
        move = self._task.move(self._make_state(fields), action, is_at_horizon)
        channels = self._task.channels(move.state, move.action)
        observation = self._task.world.observe(move.state)
        return flatten([move.state, observation, move.reward, move.terminated, list(channels.values())])

    def _check(self, state: State) -> None:
        fields = list(state)
        for number in range(1, _CHECKED_STEPS + 1):
            inputs = [*fields, self._action(number), torch.tensor([number == _CHECKED_STEPS])]
            outputs = self._on_tensors(*inputs)
            kinds = [(tensor.shape, tensor.dtype) for tensor in fields]
            fields = outputs[: self._fields]
            keeps_its_kinds = kinds == [(tensor.shape, tensor.dtype) for tensor in fields]
            with np.errstate(all="ignore"):
                if not keeps_its_kinds or list(self._function(*scalars_of(inputs))) != scalars_of(outputs):
                    raise NotImplementedError("the replay differs from the world")

    def __call__(self, state: Sequence[Scalars], action: Scalars, is_at_horizon: bool) -> Stepped:
        with self._lock, np.errstate(all="ignore"):  # Torch is silent about an overflow too.
            outputs = self._function(*state, action, (np.True_ if is_at_horizon else np.False_,))
        observation, (reward,), (terminated,), *channels = outputs[self._fields :]
        info = {}
        for (name, shape), values in zip(self._channels.items(), channels):
            info[name] = np.array(values).reshape(shape).T if shape else values[0]
        observed = np.array(observation, self._observation_type)
        return Stepped(outputs[: self._fields], observed, float(reward), bool(terminated), info)


@lru_cache(maxsize=32)
@standard_modes()
def quick_step(task: Task) -> QuickStep | None:
    """None if the world's step must run on tensors."""
    try:
        return QuickStep(task)
    except NotImplementedError:
        return None
