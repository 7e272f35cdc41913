"""Python code that does a recorded graph's arithmetic one NumPy scalar at a time, to the same bytes.

On tensors of a few values, a torch operation takes fifty times as long as its arithmetic. What IEEE 754 defines exactly
is written out. All else is still computed by torch, whose rounding no other library has.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx

Scalars = Sequence[Any] | np.ndarray  # a tensor's values, flattened

# These only move values about.
_MOVES = (
    "alias", "cat", "clone", "expand", "flip", "permute", "repeat", "select", "slice", "split", "split_with_sizes",
    "squeeze", "stack", "t", "transpose", "unbind", "unsqueeze", "view", "_unsafe_view",
)  # fmt: skip
_EXACT = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "rsub": "{1} - {0}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "abs": "abs({})",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "gt": "{} > {}",
    "ge": "{} >= {}",
    "bitwise_and": "{} & {}",
    "bitwise_or": "{} | {}",
    "bitwise_not": "~{}",
}
# Each of these is called once, for all the values that are ready for it.
_OF_ONE_VALUE = ("cos", "exp", "log", "sin", "sqrt", "tanh")


@dataclass(frozen=True)
class _Symbolic:
    example: Tensor
    variables: Tensor  # of the same shape: the number of the variable that holds each value


def _numpy_type(dtype: torch.dtype) -> type:
    return torch.empty(0, dtype=dtype).numpy().dtype.type


def _names(variables: Tensor) -> str:
    return "".join(f"v{number}, " for number in variables.flatten().tolist())


class ScalarCode:
    """A function from each input's scalars to each output's. It raises `NotImplementedError` if there can be none."""

    def __init__(self, module: fx.GraphModule, examples: Sequence[Tensor]) -> None:
        self._globals: dict[str, Any] = {}
        self._rounds: list[int] = []  # of each variable: how many calls of torch it waits for, one after the other
        self._lines: dict[int, list[str]] = defaultdict(list)  # by round
        self._waiting: dict[tuple[int, str, torch.dtype], dict[int, int]] = defaultdict(dict)  # argument -> result
        self._known: dict[object, int] = {}  # so that nothing is computed twice

        inputs = [self._new_tensor(example, 0) for example in examples]
        outputs = self._translate(module, inputs)
        parameters = [f"input_{index}" for index in range(len(inputs))]
        lines = [f"{_names(tensor.variables)} = {name}" for tensor, name in zip(inputs, parameters)]
        for number in range(max(self._rounds) + 1):
            lines += self._calls_before(number) + self._lines[number]
        lines.append("return " + "".join(f"({_names(output.variables)}), " for output in outputs))
        exec("\n    ".join([f"def function({', '.join(parameters)}):", *lines]), self._globals)
        self.function: Callable[..., Sequence[Scalars]] = self._globals["function"]

    def _translate(self, module: fx.GraphModule, inputs: list[_Symbolic]) -> list[_Symbolic]:
        values: dict[fx.Node, Any] = {}
        placeholders = iter(inputs)
        for node in module.graph.nodes:
            arguments, options = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                return arguments[0]
            if node.op == "placeholder":
                values[node] = next(placeholders)
            elif node.op == "get_attr":
                values[node] = self._constant(getattr(module, str(node.target)))
            elif node.target is operator.getitem:
                values[node] = operator.getitem(*arguments)
            else:
                values[node] = self._operation(node.target, arguments, options)
        raise NotImplementedError("the graph has no output")

    def _operation(self, operation: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        name = getattr(operation, "overloadpacket", operation).__name__
        if name.endswith("_") or "out" in options or torch.Tag.dynamic_output_shape in getattr(operation, "tags", ()):
            raise NotImplementedError(f"{name} writes in place, or has no fixed shape")

        def called_on(part: Callable[[_Symbolic], Any]) -> Any:
            given = fx.node.map_aggregate((arguments, options), lambda x: part(x) if isinstance(x, _Symbolic) else x)
            return operation(*given[0], **given[1])

        result = called_on(lambda tensor: tensor.example)
        if name in _MOVES:
            dtype = (result if isinstance(result, Tensor) else result[0]).dtype
            moved = called_on(lambda tensor: self._cast(tensor, dtype))
            return _Symbolic(result, moved) if isinstance(result, Tensor) else list(map(_Symbolic, result, moved))
        if not isinstance(result, Tensor):
            raise NotImplementedError(f"{name} gives several tensors")
        variables = None if options else self._each_value(name, arguments, result.dtype)
        if variables is None:
            return self._by_torch(operation, arguments, options, result)
        return _Symbolic(result, variables)

    def _each_value(self, name: str, arguments: Sequence[Any], dtype: torch.dtype) -> Tensor | None:
        """None unless the operation is one of those that are written out."""
        if name in _OF_ONE_VALUE:
            return self._cast(arguments[0], dtype).clone().apply_(lambda value: self._awaited(name, dtype, value))
        if name == "clamp" and dtype.is_floating_point:
            value, low, high = (*arguments, None, None)[:3]
            variables = self._cast(value, dtype)
            for bound, template in ((low, "{1} if {0} < {1} else {0}"), (high, "{1} if {0} > {1} else {0}")):
                if isinstance(bound, _Symbolic):
                    return None
                if bound is not None:
                    variables = self._written(template, [variables, self._cast(bound, dtype)])
            return variables
        if name not in _EXACT or len(arguments) != _EXACT[name].count("{"):
            return None
        if dtype == torch.bool and len(arguments) == 2:  # A comparison's operands have another type than its result.
            dtype = torch.result_type(*(getattr(argument, "example", argument) for argument in arguments))
        return self._written(_EXACT[name], [self._cast(argument, dtype) for argument in arguments])

    def _written(self, template: str, operands: list[Tensor]) -> Tensor:
        operands = list(torch.broadcast_tensors(*operands))
        variables = []
        for numbers in zip(*(operand.flatten().tolist() for operand in operands)):
            expression = template.format(*(f"v{number}" for number in numbers))
            if expression not in self._known:
                round_ = max(self._rounds[number] for number in numbers)
                self._known[expression] = self._new_variable(round_)
                self._lines[round_].append(f"v{self._known[expression]} = {expression}")
            variables.append(self._known[expression])
        return torch.tensor(variables, dtype=torch.int64).view(operands[0].shape)

    def _cast(self, value: Any, dtype: torch.dtype) -> Tensor:
        if not isinstance(value, _Symbolic):
            return self._constant(torch.tensor(value, dtype=dtype)).variables
        if value.example.dtype == dtype:
            return value.variables
        if value.example.dtype == torch.bool:  # Choosing is quicker than converting.
            return self._written("{1} if {0} else {2}", [value.variables, self._cast(1, dtype), self._cast(0, dtype)])
        return self._written(self._global(_numpy_type(dtype)) + "({})", [value.variables])

    def _constant(self, tensor: Tensor) -> _Symbolic:
        variables = []
        for value in tensor.detach().numpy().ravel():
            key = value.dtype, value.tobytes()
            if key not in self._known:
                self._known[key] = self._new_variable(0)
                self._globals[f"v{self._known[key]}"] = value
            variables.append(self._known[key])
        return _Symbolic(tensor, torch.tensor(variables, dtype=torch.int64).view(tensor.shape))

    def _awaited(self, name: str, dtype: torch.dtype, argument: int) -> int:
        round_ = self._rounds[argument] + 1
        results = self._waiting[round_, name, dtype]
        if argument not in results:
            results[argument] = self._new_variable(round_)
        return results[argument]

    def _calls_before(self, round_: int) -> list[str]:
        lines = []
        for (number, name, dtype), results in self._waiting.items():
            if number == round_:
                buffer = torch.empty(len(results), dtype=dtype)
                array = self._global(buffer.numpy())
                lines += [f"{array}[{place}] = v{argument}" for place, argument in enumerate(results)]
                lines.append(f"{self._global(getattr(buffer, f'{name}_'))}()")
                lines += [f"v{result} = {array}[{place}]" for place, result in enumerate(results.values())]
        return lines

    def _by_torch(self, operation: Any, arguments: Sequence[Any], options: dict[str, Any], result: Tensor) -> _Symbolic:
        filling = []
        rounds = [0]

        def buffer_for(argument: Any) -> Any:
            if not isinstance(argument, _Symbolic):
                return argument
            buffer = torch.empty_like(argument.example)
            filling.append(f"{self._global(buffer.numpy())}.flat = ({_names(argument.variables)})")
            rounds.extend(self._rounds[number] for number in argument.variables.flatten().tolist())
            return buffer

        given, named = fx.node.map_aggregate((arguments, options), buffer_for)
        call = self._global(lambda: operation(*given, **named).numpy().flat)
        output = self._new_tensor(result, max(rounds))
        self._lines[max(rounds)] += [*filling, f"{_names(output.variables)} = {call}()"]
        return output

    def _new_tensor(self, example: Tensor, round_: int) -> _Symbolic:
        if not example.numel():
            raise NotImplementedError("a tensor is empty")
        variables = [self._new_variable(round_) for _ in range(example.numel())]
        return _Symbolic(example, torch.tensor(variables).view(example.shape))

    def _new_variable(self, round_: int) -> int:
        self._rounds.append(round_)
        return len(self._rounds) - 1

    def _global(self, value: Any) -> str:
        name = f"g{len(self._globals)}"
        self._globals[name] = value
        return name
