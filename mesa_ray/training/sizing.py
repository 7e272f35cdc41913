"""How much work training is, and the stack widths and compilation that follow from it."""

from mesa_ray.training.settings import Settings

_CPU_STACK_PARAMETERS, _CPU_STACK_LIMIT, _CPU_STACK_BYTES = 2**20, 16, 2**30
_GPU_STACK_PARAMETERS, _GPU_STACK_LIMIT = 2**26, 512  # Wider stacks gain little, and would leave other cards idle.
_GPU_SHARE = 0.4  # of its free memory: a recorded graph keeps its own copy of an update's tensors
_STEPS_THAT_REPAY_COMPILING = 5000


def operations(settings: Settings) -> float:
    """Floating-point operations to train one policy: a forward pass, and each epoch's forward and backward ones."""
    return settings.updates * settings.samples * settings.parameter_count * (2 + 6 * settings.epochs)


def training_bytes(settings: Settings) -> int:
    """The memory that one policy takes while it trains."""
    hidden = settings.hidden_size * settings.depth * (settings.minibatch_size + settings.batch_envs)
    return 4 * (8 * settings.parameter_count + 6 * hidden + 100 * settings.samples)


def stack_width(settings: Settings, gpu_bytes: int | None = None) -> int:
    """On a CPU, enough to share out Python's overhead and still leave a trial for every core; on a GPU, what fits."""
    if gpu_bytes is None:
        parameters, limit, memory = _CPU_STACK_PARAMETERS, _CPU_STACK_LIMIT, _CPU_STACK_BYTES
    else:
        parameters, limit, memory = _GPU_STACK_PARAMETERS, _GPU_STACK_LIMIT, int(_GPU_SHARE * gpu_bytes)
    return max(min(parameters // settings.parameter_count, memory // training_bytes(settings), limit), 1)


def compiling_pays(settings: Settings) -> bool:
    """Compiled code rounds otherwise, and PPO amplifies that. So nothing but a policy's own settings may decide."""
    return settings.updates * settings.rollout_length >= _STEPS_THAT_REPAY_COMPILING
