"""A float32 vector type for Numba, whose own vectoriser will not keep a matrix tile in registers.

LLVM splits a vector over as many registers as the processor needs. Indexing is not bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from mesa_ray.policy.kernels.jit import target_features

_FEATURES = target_features()
# Six rows of this many lanes fill three quarters of the vector registers.
LANES = 64 if "+avx512f" in _FEATURES else 16
HAS_BF16_PRODUCTS = "+avx512bf16" in _FEATURES
TILE = LANES // 4

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)
_BITS = ir.VectorType(_INDEX, LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _address(context: Any, builder: Any, matrix_type: Any, matrix: Any, row: Any, column: Any) -> Any:
    array = context.make_array(matrix_type)(context, builder, matrix)
    return cgutils.get_item_pointer(context, builder, matrix_type, array, [row, column], wraparound=False)


def _broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), scalar, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + LANES]`, of a matrix whose rows are contiguous."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(
            builder.bitcast(_address(context, builder, signature.args[0], *args[:3]), _VECTOR.as_pointer()), align=4
        )

    return vector(matrix, types.intp, types.intp), emit


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature.args[0], *args[:3]), _VECTOR.as_pointer())
        builder.store(args[3], address, align=4)

    return types.void(matrix, types.intp, types.intp, vector), emit


@intrinsic
def spread(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column]` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(builder, builder.load(_address(context, builder, signature.args[0], *args[:3])))

    return vector(matrix, types.intp, types.intp), emit


@intrinsic
def full(_: Any, scalar: Any) -> Any:
    return vector(types.float32), lambda context, builder, signature, args: _broadcast(builder, args[0])


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32"), args)

    return vector(a, b, c), emit


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(lanes))(list(lanes)))


@intrinsic
def totals(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The sum of each vector's lanes. Folding four together takes a third of the shuffles."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def fold(first: Any, second: Any, length: int, groups: int) -> Any:
            lower = [lane for lane in range(length * groups) if lane % length < length // 2]
            upper = [lane + length // 2 for lane in lower]
            return builder.fadd(_shuffle(builder, first, second, lower), _shuffle(builder, first, second, upper))

        halves = fold(args[0], args[1], LANES, 2), fold(args[2], args[3], LANES, 2)
        folded = fold(*halves, LANES // 2, 4)
        length = LANES // 4
        while length > 1:
            folded = fold(folded, folded, length, 4)
            length //= 2
        return context.make_tuple(
            builder, signature.return_type, [builder.extract_element(folded, _INDEX(i)) for i in range(4)]
        )

    return types.UniTuple(types.float32, 4)(a, b, c, d), emit


@intrinsic
def transpose_tile(_: Any, source: Any, row: Any, column: Any, out: Any) -> Any:
    """Copies the TILE × TILE square at [row, column] to [column, row] of `out`, transposed."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def lines(which: int, first: Any, start: Any) -> list[Any]:
            rows = (builder.add(first, first.type(i)) for i in range(TILE))
            addresses = (_address(context, builder, signature.args[which], args[which], i, start) for i in rows)
            return [builder.bitcast(address, ir.VectorType(ir.FloatType(), TILE).as_pointer()) for address in addresses]

        vectors = [builder.load(line, align=4) for line in lines(0, args[1], args[2])]
        half = TILE // 2
        # Interleaving the first half of the rows with the second, log2(TILE) times over, is a transposition.
        woven = [[start + lane // 2 + lane % 2 * TILE for lane in range(TILE)] for start in (0, half)]
        for _ in range(TILE.bit_length() - 1):
            vectors = [_shuffle(builder, vectors[i], vectors[i + half], lanes) for i in range(half) for lanes in woven]
        for value, line in zip(vectors, lines(3, args[2], args[1])):
            builder.store(value, line, align=4)

    return types.void(source, types.intp, types.intp, out), emit


# A pair is two bf16 numbers in the bits of one float32, so that `load`, `store` and `spread` serve for pairs too.


def _rounded(builder: Any, value: Any) -> Any:
    """The nearest bf16, in the low half of each lane."""
    return builder.lshr(builder.add(builder.bitcast(value, _BITS), _BITS([0x8000] * LANES)), _BITS([16] * LANES))


@intrinsic
def paired(_: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low, high = (_rounded(builder, value) for value in args)
        return builder.bitcast(builder.or_(low, builder.shl(high, _BITS([16] * LANES))), _VECTOR)

    return vector(first, second), emit


@intrinsic
def store_as_pairs(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """Neighbouring lanes make a pair, so this fills half as many columns as `store`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        halves = builder.trunc(_rounded(builder, args[3]), ir.VectorType(ir.IntType(16), LANES))
        address = _address(context, builder, signature.args[0], *args[:3])
        builder.store(halves, builder.bitcast(address, halves.type.as_pointer()), align=4)

    return types.void(matrix, types.intp, types.intp, vector), emit


@intrinsic
def fma_pairs(_: Any, a: Any, b: Any, c: Any) -> Any:
    """c plus, in each lane, the dot product of a's pair and b's: two multiplications for the price of one."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (builder.bitcast(value, _BITS) for value in args[:2])
        if not HAS_BF16_PRODUCTS:
            lows = (builder.bitcast(builder.shl(bits, _BITS([16] * LANES)), _VECTOR) for bits in (a, b))
            highs = (builder.bitcast(builder.and_(bits, _BITS([-0x10000] * LANES)), _VECTOR) for bits in (a, b))
            return builder.fadd(builder.fadd(args[2], builder.fmul(*lows)), builder.fmul(*highs))
        parts = []
        for start in range(0, LANES, 16):
            operands = [_shuffle(builder, value, value, range(start, start + 16)) for value in (args[2], a, b)]
            kind = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
            function = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512bf16.dpbf16ps.512")
            parts.append(builder.call(function, operands))
        low, high = (_shuffle(builder, parts[i], parts[i + 1], range(32)) for i in (0, 2))
        return _shuffle(builder, low, high, range(LANES))

    return vector(a, b, c), emit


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
