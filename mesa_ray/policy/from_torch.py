"""A user's `torch.nn.Sequential` as a policy."""

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mesa_ray import arguments
from mesa_ray.errors import UserError
from mesa_ray.numerics import standard_modes
from mesa_ray.policy.fields import read_form, read_layers, read_statistics
from mesa_ray.policy.form import CLIP, OUTPUTS, RELU, TANH
from mesa_ray.policy.network import Layer, Policy
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.known import BUILT_IN
from mesa_ray.worlds.world import World

_ACTIVATIONS: dict[type, str] = {nn.Tanh: TANH, nn.ReLU: RELU}
_ALLOWED = "Linear layers with Tanh between them all or ReLU between them all, and perhaps a Tanh at the end"


class _Network(NamedTuple):
    linears: list[Any]
    activation: str
    ends_in_tanh: bool


@standard_modes()
def policy_from_torch(
    module: nn.Module,
    *,
    output: str | None = None,
    action_bounds: Sequence[Any] | None = None,
    obs_mean: Any = None,
    obs_std: Any = None,
    obs_clip: float | None = None,
    world: World | str = DEFAULT_WORLD,
    name: str = "policy",
) -> Policy:
    """Copies a `Sequential` that gives the mean action. It is shown `(observation - obs_mean) / obs_std`.

    `output` says what training did to the last Linear's result: `clip`, `tanh` or `linear`. `action_bounds` is the
    (low, high) that it was clipped or stretched to; by default, -1 and 1.
    """
    world = _world(world)
    if not isinstance(name, str) or not name.strip():
        raise arguments.refusal("name", name, "some text")
    network = _network(module, name)
    output = _output(output, network, name)
    if (obs_mean is None) != (obs_std is None):
        raise UserError(f"{name}: only one of obs_mean and obs_std is given; allowed: both, or neither")
    if obs_mean is None:
        obs_mean = torch.zeros(world.observation_size)
        obs_std = torch.ones(world.observation_size)
    if output == CLIP and action_bounds is None:
        action_bounds = (-1, 1)
    given = {
        "activation": network.activation,
        "output": output,
        "action_bounds": _bounds(action_bounds, world.action_size),
        "obs_clip": None if isinstance(obs_clip, Real) and obs_clip == np.inf else obs_clip,
        "obs_dtype": "float32" if _is_float32(obs_mean) and _is_float32(obs_std) else "float64",
        "obs_mean": _copied(obs_mean),
        "obs_std": _copied(obs_std),
    }
    form = read_form(given, world.action_size, name)
    layers = _layers(network.linears, world, name)
    mean, std = read_statistics(given, "", world.observation_size, form, name)
    return Policy(layers, mean, std, world=world, name=name, form=form)


def check_sizes(inputs: int, outputs: int, world: World, source: str) -> None:
    """The likeliest cause is a policy of another world."""
    if (inputs, outputs) != (world.observation_size, world.action_size):
        raise UserError(
            f"{source}: takes {inputs} observations and gives {outputs} actions; allowed: {world.observation_size} and "
            f"{world.action_size}, as the world {world.name} has. If it is of another world, name that"
        )


def _world(world: Any) -> World:
    if isinstance(world, str):
        return BUILT_IN.find(world)
    is_world = all(hasattr(world, part) for part in ("observation_size", "action_size", "step", "scoring_parameters"))
    if not is_world or isinstance(world, type):
        raise arguments.refusal("world", world, "a world, or the name of a built-in one")
    return world


def _is_sequential(module: Any) -> bool:
    return isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward


def _parts(module: nn.Module, source: str) -> Iterator[nn.Module]:
    """The modules in the order that they run, less those that do nothing."""
    if module._forward_hooks or module._forward_pre_hooks:
        raise UserError(f"{source}: its {type(module).__name__} has a hook, which may change it; allowed: no hooks")
    if _is_sequential(module):
        for part in module:  # type: ignore[attr-defined]
            yield from _parts(part, source)
    elif type(module) is not nn.Identity:
        yield module


def _network(module: Any, source: str) -> _Network:
    if not _is_sequential(module):
        raise UserError(
            f"{source}: is a {type(module).__name__}; allowed: a torch.nn.Sequential with no forward of its own, such "
            "as CleanRL's agent.actor_mean"
        )
    parts = list(_parts(module, source))
    # Exact types, because a subclass may compute anything.
    kinds = [type(part) for part in parts]
    for kind in kinds:
        if kind is not nn.Linear and kind not in _ACTIVATIONS:
            raise UserError(f"{source}: has a {kind.__name__}; allowed: {_ALLOWED}")
    ends_in_tanh = kinds[-1:] == [nn.Tanh]
    body = kinds[:-1] if ends_in_tanh else kinds
    for kind, activation in _ACTIVATIONS.items():
        if len(body) > 1 and body == [nn.Linear, kind] * (len(body) // 2) + [nn.Linear]:
            return _Network(parts[::2], activation, ends_in_tanh)
    found = ", ".join(kind.__name__ for kind in kinds) or "empty"
    raise UserError(f"{source}: is {found}; allowed: two or more {_ALLOWED}")


def _output(output: Any, network: _Network, source: str) -> str:
    if network.ends_in_tanh:
        if output not in (None, TANH):
            raise arguments.refusal("output", output, "tanh, since the module ends in a Tanh")
        return TANH
    if output not in OUTPUTS:  # None too: the module does not show it, and each choice is another policy.
        raise UserError(
            f"{source}: ends in a Linear, and output is {output!r}; allowed: what training did to that layer's result: "
            "'clip' (as CleanRL's PPO does), 'tanh' or 'linear' (nothing)"
        )
    return output


def _bounds(given: Any, size: int) -> dict[str, np.ndarray] | None:
    if given is None:
        return None
    try:
        low, high = (np.broadcast_to(np.asarray(_copied(end), float), (size,)) for end in given)
    except (TypeError, ValueError):
        raise arguments.refusal("action_bounds", given, f"(low, high), each one number or {size}") from None
    return {"low": low, "high": high}


def _is_float32(values: Any) -> bool:
    return str(getattr(values, "dtype", "")).endswith("float32")


def _copied(values: Any) -> Any:
    """So that training on does not change the policy."""
    return values.detach().to("cpu", copy=True) if isinstance(values, Tensor) else values


def _layers(linears: Sequence[nn.Linear], world: World, source: str) -> tuple[Layer, ...]:
    check_sizes(linears[0].in_features, linears[-1].out_features, world, source)
    entries = []
    for linear in linears:
        bias = torch.zeros(linear.out_features) if linear.bias is None else linear.bias
        entries.append({"weight": _copied(linear.weight), "bias": _copied(bias)})
    places = [f"layers/{index}/" for index in range(len(entries))]
    return read_layers({"layers": entries}, places, world.observation_size, world.action_size, source)
