"""How much work training is, and the stack widths and compilation that follow from it."""

from mesa_ray.training.settings import Settings

_CPU_STACK_PARAMETERS, _CPU_STACK_LIMIT = 2**20, 16
_GPU_STACK_BYTES, _GPU_STACK_LIMIT = 6 * 2**30, 512  # fits any card from 8 GB up
_STEPS_THAT_REPAY_COMPILING = 5000


def operations(settings: Settings) -> float:
    """Floating-point operations to train one policy: a forward pass, and each epoch's forward and backward ones."""
    return settings.updates * settings.samples * settings.parameter_count * (2 + 6 * settings.epochs)


def stack_width(settings: Settings, on_gpu: bool) -> int:
    """On a CPU, enough to share out Python's overhead and still leave a trial for every core; on a GPU, what fits."""
    hidden = settings.hidden_size * settings.depth * (settings.minibatch_size + settings.batch_envs)
    bytes_each = 4 * (8 * settings.parameter_count + 6 * hidden + 100 * settings.samples)
    if on_gpu:
        return max(min(_GPU_STACK_BYTES // bytes_each, _GPU_STACK_LIMIT), 1)
    return max(min(_CPU_STACK_PARAMETERS // settings.parameter_count, 2**30 // bytes_each, _CPU_STACK_LIMIT), 1)


def compiling_pays(settings: Settings) -> bool:
    """Compiled code rounds otherwise, and PPO amplifies that. So nothing but a policy's own settings may decide."""
    return settings.updates * settings.rollout_length >= _STEPS_THAT_REPAY_COMPILING
