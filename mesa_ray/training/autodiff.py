"""Gradients from autograd, and a way to pay for autograd once when nothing is compiled.

`torch.func.grad` and `make_fx` would do these two jobs, but each imports TorchDynamo, which takes as long as all the
rest of a short uncompiled run.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._python_dispatch import TorchDispatchMode

from mesa_ray.training.nests import flatten, rebuilder

Function = Callable[..., Any]

# On small tensors, these cost half as much when called as `torch.add` and not as `torch.ops.aten.add`.
_COMMON_OPERATIONS = "add sub mul neg exp tanh relu sum bmm stack unbind squeeze unsqueeze permute"
_DIRECT_CALLS = {getattr(torch.ops.aten, name): getattr(torch, name) for name in _COMMON_OPERATIONS.split()}


def grad(function: Function, *inputs: Any) -> Any:
    """The gradient of the sum of `function(*inputs)` in each input, nested as the inputs are."""
    nest = rebuilder(inputs)
    leaves = [tensor.detach().requires_grad_() for tensor in flatten(inputs)]
    # Whatever the user's process has set: a policy that diverges must not raise in the middle of its stack.
    with torch.enable_grad(), torch.autograd.set_detect_anomaly(False):
        grads = torch.autograd.grad(function(*nest(leaves)).sum(), leaves)
    return nest(grads)


def minimum(a: Tensor, b: Tensor) -> Tensor:
    """`torch.minimum`, whose own gradient takes ten slow passes to share out ties. Here a tie goes to `a`."""
    return a - (a - b).relu()


def clip(x: Tensor, low: float, high: float) -> Tensor:
    """`torch.clamp`, in the form whose gradient is one vectorised pass."""
    return torch.nn.functional.hardtanh(x, low, high)


def traced_for(arguments: tuple, function: Function) -> Function:
    """Records a pure function's tensor operations, backward pass included, for arguments of just these shapes.

    The result replays those that the outputs need, and gives the same bytes as the function.
    """
    module, results = recorded(arguments, function)
    replay = module.forward
    nest_results = rebuilder(results)
    return lambda *arguments: nest_results(replay(*flatten(arguments)))


def recorded(arguments: Sequence[Any], function: Function) -> tuple[fx.GraphModule, Any]:
    """The graph of a pure function, from its flat arguments to its flat results; and the results for these."""
    examples = [tensor.detach() for tensor in flatten(arguments)]
    with _Recorder(examples) as recorder:
        results = function(*rebuilder(arguments)(examples))
    return recorder.finish(flatten(results)), results


class _Recorder(TorchDispatchMode):
    """Builds a graph of the operations that depend on the inputs. What the others compute is kept as constants."""

    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self._graph = fx.Graph()
        self._constants: dict[str, Tensor] = {}
        # Tensors hash by identity, and being a key keeps each alive.
        self._nodes = {tensor: self._graph.placeholder(f"input_{index}") for index, tensor in enumerate(inputs)}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports TorchDynamo, to hide this class from it.

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = operation(*args, **kwargs)
        operands = [item for item in flatten([args, list(kwargs.values())]) if isinstance(item, Tensor)]
        depends_on_inputs = any(tensor in self._nodes for tensor in operands)
        # A backward pass starts from `ones_like(loss)`, which needs the loss's shape and not its value.
        if not depends_on_inputs or operation is torch.ops.aten.ones_like.default:
            return result

        writes_to_a_constant = operation._schema.is_mutable and args[0] not in self._nodes
        reads_a_value = not isinstance(result, (Tensor, tuple, list))
        if writes_to_a_constant or reads_a_value:
            raise NotImplementedError(f"{operation} cannot be replayed")

        if operation is torch.ops.aten.detach.default:
            node = self._nodes[args[0]]
        else:
            call = _DIRECT_CALLS.get(operation.overloadpacket, operation)
            node = self._graph.call_function(call, self._in_graph(args), self._in_graph(kwargs))
        if isinstance(result, Tensor):
            self._nodes[result] = node
        else:
            for index, tensor in enumerate(result):
                self._nodes[tensor] = self._graph.call_function(operator.getitem, (node, index))
        return result

    def _in_graph(self, values: Any) -> Any:
        return fx.node.map_aggregate(values, lambda value: self._node(value) if isinstance(value, Tensor) else value)

    def _node(self, tensor: Tensor) -> fx.Node:
        if tensor in self._nodes:
            return self._nodes[tensor]
        name = f"constant_{len(self._constants)}"
        self._constants[name] = tensor
        return self._graph.get_attr(name)

    def finish(self, outputs: list[Tensor]) -> fx.GraphModule:
        """The function from the inputs to these outputs, all flat."""
        self._graph.output(self._in_graph(outputs))
        self._graph.eliminate_dead_code()
        return fx.GraphModule(self._constants, self._graph)
