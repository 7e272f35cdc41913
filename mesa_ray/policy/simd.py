"""A float32 vector type for Numba, whose own vectoriser will not keep a matrix tile in registers.

LLVM splits a vector over as many registers as the processor needs. Indexing is not bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, models, overload, register_model

# Four rows of this many lanes fill half of the vector registers.
LANES = 64 if "+avx512f" in (config.CPU_FEATURES or codegen.get_host_cpu_features()) else 16

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    matrix = context.make_array(signature.args[0])(context, builder, args[0])
    return cgutils.get_item_pointer(context, builder, signature.args[0], matrix, args[1:3], wraparound=False)


def _broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), scalar, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))


def _call(builder: Any, name: str, returns: Any, args: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), args, **flags)


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + LANES]`, of a matrix whose rows are contiguous."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.bitcast(_address(context, builder, signature, args), _VECTOR.as_pointer()), align=4)

    return vector(matrix, types.intp, types.intp), emit


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args), _VECTOR.as_pointer())
        builder.store(args[3], address, align=4)

    return types.void(matrix, types.intp, types.intp, vector), emit


@intrinsic
def spread(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column]` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(builder, builder.load(_address(context, builder, signature, args)))

    return vector(matrix, types.intp, types.intp), emit


@intrinsic
def full(_: Any, scalar: Any) -> Any:
    return vector(types.float32), lambda context, builder, signature, args: _broadcast(builder, args[0])


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c"""
    return vector(a, b, c), lambda context, builder, signature, args: _call(builder, "fmuladd", _VECTOR, args)


@intrinsic
def total(_: Any, a: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = ir.FloatType()(-0.0)
        return _call(builder, "vector.reduce.fadd", start.type, [start, args[0]], fastmath=("reassoc",))

    return types.float32(a), emit


@intrinsic
def clamp(_: Any, a: Any, low: Any, high: Any) -> Any:
    """NaN passes through, so that a diverged policy is still seen to have diverged."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        raised = builder.select(builder.fcmp_ordered(">", args[1], args[0]), args[1], args[0])
        return builder.select(builder.fcmp_ordered("<", args[2], raised), args[2], raised)

    return vector(a, low, high), emit


def _define(python_operator: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return vector(a, b), lambda context, builder, signature, args: getattr(builder, instruction)(*args)

    overload(python_operator)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == vector else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
