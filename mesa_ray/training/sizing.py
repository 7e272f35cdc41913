"""How much work training is, and the stack widths and compilation that follow from it."""

from collections.abc import Sequence
from itertools import pairwise

from mesa_ray.training.settings import Settings
from mesa_ray.worlds.world import World

CORE_SPEED = 1e11  # the operations a second that a laptop's core sustains

_CPU_STACK_PARAMETERS = 2**20
_CPU_STACK_LIMIT = 16
_CPU_STACK_BYTES = 2**30
_GPU_STACK_PARAMETERS = 2**26
_GPU_STACK_LIMIT = 512  # Wider stacks gain little, and would leave other cards idle.
_GPU_SHARE = 0.4  # of its free memory: a recorded graph keeps its own copy of an update's tensors
_STEPS_THAT_REPAY_COMPILING = 5000
_USUAL_SHARE_OF_THE_HORIZON = 0.8


def operations(settings: Settings) -> float:
    """Floating-point operations to train one policy: a forward pass, and each epoch's forward and backward ones."""
    return settings.updates * settings.samples * settings.parameter_count * (2 + 6 * settings.epochs)


def playing_operations(world: World, widths: Sequence[int], episodes: int) -> float:
    """To play so many episodes with an actor that has these hidden layers."""
    layers = pairwise((world.observation_size, *widths, world.action_size))
    products = sum(inputs * outputs for inputs, outputs in layers)
    return episodes * _USUAL_SHARE_OF_THE_HORIZON * world.horizon * 2 * products


def training_bytes(settings: Settings) -> int:
    """The memory that one policy takes while it trains."""
    weights = 8 * settings.parameter_count
    activations = 6 * settings.hidden_size * settings.depth * (settings.minibatch_size + settings.batch_envs)
    per_sample = 20 + 10 * (settings.world.observation_size + settings.world.action_size)
    return 4 * (weights + activations + per_sample * settings.samples)


def stack_width(settings: Settings, gpu_bytes: int | None = None) -> int:
    """How many policies train together.

    On a CPU, enough to share out Python's overhead and still leave a trial for every core. On a GPU, what fits.
    """
    if gpu_bytes is None:
        by_parameters = _CPU_STACK_PARAMETERS // settings.parameter_count
        by_memory = _CPU_STACK_BYTES // training_bytes(settings)
        limit = _CPU_STACK_LIMIT
    else:
        by_parameters = _GPU_STACK_PARAMETERS // settings.parameter_count
        by_memory = int(_GPU_SHARE * gpu_bytes) // training_bytes(settings)
        limit = _GPU_STACK_LIMIT
    return max(min(by_parameters, by_memory, limit), 1)


def compiling_pays(settings: Settings) -> bool:
    """Whether a policy is trained by compiled code.

    Compiled code rounds otherwise, and PPO amplifies that. So nothing but a policy's own settings may decide.
    """
    return settings.updates * settings.rollout_length >= _STEPS_THAT_REPAY_COMPILING
