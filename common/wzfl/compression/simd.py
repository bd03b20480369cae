"""A row of sixteen floats as one value, for kernels.

LLVM maps each operation onto whatever vector instructions the processor has. All are exact IEEE
operations, so every processor gives the same bits. Rows take `+ - * /`, and a scalar can stand for
a row anywhere. A mask is a plain integer with one bit for each lane.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from wzfl.arrays import Vector
from wzfl.compression.compiled import helper

LANES = 16

Row: TypeAlias = Any
_Operation: TypeAlias = Callable[..., Any]


class _RowType(types.Type):  # type: ignore[misc]
    def __init__(self, element: types.Float) -> None:
        self.element = element
        super().__init__(f"Row({element})")


@register_model(_RowType)
class _RowModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, row: _RowType) -> None:
        element = manager.lookup(row.element).get_value_type()
        super().__init__(manager, row, ir.VectorType(element, LANES))


_ROW, _WIDE_ROW = _RowType(types.float32), _RowType(types.float64)
_MASK = _INDEX = types.int64
_I16, _I32, _I64 = (ir.IntType(width) for width in (16, 32, 64))
_FLAGS, _HALVES, _WORDS, _FLOATS, _DOUBLES = (
    ir.VectorType(item, LANES)
    for item in (ir.IntType(1), _I16, _I32, ir.FloatType(), ir.DoubleType())
)


def _operation(result: types.Type, *wanted: types.Type) -> Callable[[_Operation], _Operation]:
    """Make a function that emits LLVM instructions callable from kernels."""

    def define(emit: _Operation) -> _Operation:
        def lower(context: Any, builder: IRBuilder, signature: Any, values: list[Value]) -> Value:
            arguments = zip(values, signature.args, wanted, strict=True)
            return emit(builder, *(_convert(context, builder, *each) for each in arguments))

        # numba reads the number of arguments off the typing function's own signature.
        typings = (
            lambda typing, a: (result(a), lower),
            lambda typing, a, b: (result(a, b), lower),
            lambda typing, a, b, c: (result(a, b, c), lower),
            lambda typing, a, b, c, d: (result(a, b, c, d), lower),
        )
        compiled: _Operation = intrinsic(typings[len(wanted) - 1])
        return compiled

    return define


def _convert(context: Any, builder: IRBuilder, value: Value, given: Any, wanted: Any) -> Value:
    if wanted is types.Array:
        return context.make_array(given)(context, builder, value)
    if isinstance(wanted, _RowType) and not isinstance(given, _RowType):
        scalar = context.cast(builder, value, given, wanted.element)
        first = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _I32(0))
        return builder.shuffle_vector(first, first, _WORDS([0] * LANES))
    return context.cast(builder, value, given, wanted)


def _define_operator(instruction: str, *symbols: _Operation) -> None:
    def result(a: types.Type, b: types.Type) -> _RowType | None:
        return a if isinstance(a, _RowType) else b if isinstance(b, _RowType) else None

    def lower(context: Any, builder: IRBuilder, signature: Any, values: list[Value]) -> Value:
        arguments = zip(values, signature.args, strict=True)
        rows = (_convert(context, builder, *each, signature.return_type) for each in arguments)
        return getattr(builder, instruction)(*rows)

    for symbol in symbols:
        type_callable(symbol)(lambda typing: result)
        for operands in (_RowType, _RowType), (_RowType, types.Number), (types.Number, _RowType):
            lower_builtin(symbol, *operands)(lower)


def _from_llvm(name: str) -> _Operation:
    def emit(builder: IRBuilder, row: Value) -> Value:
        signature = ir.FunctionType(_FLOATS, [_FLOATS])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [row])

    return _operation(_ROW, _ROW)(emit)


def _butterflies(builder: IRBuilder, row: Value, combine: _Operation) -> Value:
    """Combine every lane with the one 1, 2, 4 and then 8 places away."""
    for distance in 1, 2, 4, 8:
        partners = _WORDS([lane ^ distance for lane in range(LANES)])
        row = combine(row, builder.shuffle_vector(row, row, partners), distance)
    return row


def _choose(builder: IRBuilder, a: Value, comparison: str, b: Value) -> Value:
    return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)
floor = _from_llvm("llvm.floor.v16f32")
rint = _from_llvm("llvm.rint.v16f32")
sqrt = _from_llvm("llvm.sqrt.v16f32")
minimum = _operation(_ROW, _ROW, _ROW)(lambda builder, a, b: _choose(builder, a, "<", b))
maximum = _operation(_ROW, _ROW, _ROW)(lambda builder, a, b: _choose(builder, a, ">", b))


@_operation(_ROW, _ROW)
def splat(builder: IRBuilder, scalar: Value) -> Value:
    """The same in every lane."""
    return scalar


@_operation(_WIDE_ROW, _ROW)
def widen(builder: IRBuilder, row: Value) -> Value:
    """In float64, where squares neither overflow nor vanish."""
    return builder.fpext(row, _DOUBLES)


@_operation(types.float64, _WIDE_ROW)
def lane_sum(builder: IRBuilder, row: Value) -> Value:
    """Of a widened row."""
    sums = _butterflies(builder, row, lambda own, partner, _: builder.fadd(own, partner))
    return builder.extract_element(sums, _I32(0))


@_operation(_ROW, _ROW)
def lane_min(builder: IRBuilder, row: Value) -> Value:
    """The smallest lane, in every lane."""
    return _butterflies(builder, row, lambda own, partner, _: _choose(builder, own, "<", partner))


@_operation(_ROW, _ROW)
def hadamard(builder: IRBuilder, row: Value) -> Value:
    def combine(own: Value, partner: Value, distance: int) -> Value:
        signs = _FLOATS([-1.0 if lane & distance else 1.0 for lane in range(LANES)])
        return builder.fadd(partner, builder.fmul(own, signs))

    return _butterflies(builder, row, combine)


@_operation(_MASK, _ROW, _ROW)
def less(builder: IRBuilder, a: Value, b: Value) -> Value:
    """The mask of the lanes in which a < b."""
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<", a, b), _I16), _I64)


@_operation(_ROW, _MASK, _ROW, _ROW)
def where(builder: IRBuilder, mask: Value, a: Value, b: Value) -> Value:
    """`a` in the lanes of the mask, and `b` in the others."""
    return builder.select(builder.bitcast(builder.trunc(mask, _I16), _FLAGS), a, b)


@_operation(_ROW, types.Array, _INDEX)
def load(builder: IRBuilder, array: Any, index: Value) -> Value:
    """Row `index` of a flat array of float32."""
    return builder.load(_address(builder, array, index, LANES, _FLOATS), align=1)


@_operation(types.void, types.Array, _INDEX, _ROW)
def store(builder: IRBuilder, array: Any, index: Value, row: Value) -> None:
    builder.store(row, _address(builder, array, index, LANES, _FLOATS), align=1)


@_operation(types.int64, _MASK)
def lane_count(builder: IRBuilder, mask: Value) -> Value:
    return builder.ctpop(mask)


@_operation(types.void, types.Array, _INDEX, types.uint32, types.int64)
def store_offsets(builder: IRBuilder, array: Any, index: Value, base: Value, word: Value) -> None:
    """From item `index` on, eight uint32: `base` plus each byte of the word."""
    eight = ir.VectorType(_I32, 8)
    offsets = builder.zext(builder.bitcast(word, ir.VectorType(ir.IntType(8), 8)), eight)
    first = builder.insert_element(eight(None), base, _I32(0))
    sums = builder.add(builder.shuffle_vector(first, first, eight([0] * 8)), offsets)
    builder.store(sums, _address(builder, array, index, 8, eight, stride=1), align=1)


@_operation(_MASK, types.Array, _INDEX)
def load_mask(builder: IRBuilder, data: Any, index: Value) -> Value:
    """Mask `index` of an array of bytes, two to a mask."""
    return builder.zext(builder.load(_address(builder, data, index, 2, _I16), align=1), _I64)


@_operation(types.void, types.Array, _INDEX, _MASK)
def store_mask(builder: IRBuilder, data: Any, index: Value, mask: Value) -> None:
    builder.store(builder.trunc(mask, _I16), _address(builder, data, index, 2, _I16), align=1)


@_operation(types.int64, types.Array, _INDEX)
def load_word(builder: IRBuilder, data: Any, index: Value) -> Value:
    """The eight bytes from `index` on."""
    return builder.load(_address(builder, data, index, 8, _I64, stride=1), align=1)


def _address(
    builder: IRBuilder, array: Any, index: Value, items: int, kind: ir.Type, stride: int = 0
) -> Value:
    first = builder.mul(index, _I64(stride or items))
    if config.BOUNDSCHECK:
        for item in first, builder.add(first, _I64(items - 1)):
            cgutils.do_boundscheck(array._context, builder, item, array.nitems)
    return builder.bitcast(builder.gep(array.data, [first]), kind.as_pointer())


@_operation(_ROW, types.Array, _INDEX)
def load_part(builder: IRBuilder, array: Any, index: Value) -> Value:
    """`load`, as if the array went on with zeros. An array of uint16 holds bfloat16."""
    kind = ir.VectorType(array.data.type.pointee, LANES)
    result = cgutils.alloca_once_value(builder, kind(None))
    spare = cgutils.alloca_once(builder, kind)

    def whole(address: Value) -> None:
        builder.store(builder.load(address, align=1), result)

    def part(address: Value, size: Value) -> None:
        builder.store(kind(None), spare)
        cgutils.raw_memcpy(builder, spare, address, size, 1)
        whole(spare)

    _by_extent(builder, array, index, whole, part)
    row = builder.load(result)
    if kind == _HALVES:
        row = builder.shl(builder.zext(row, _WORDS), _WORDS([16] * LANES))
    return builder.bitcast(row, _FLOATS)


@_operation(types.void, types.Array, _INDEX, _ROW)
def store_part(builder: IRBuilder, array: Any, index: Value, row: Value) -> None:
    """`store`, dropping what lies past the end of the array. bfloat16 is rounded toward zero."""
    if array.data.type.pointee == _I16:
        row = builder.lshr(builder.bitcast(row, _WORDS), _WORDS([16] * LANES))
        row = builder.trunc(row, _HALVES)

    def part(address: Value, size: Value) -> None:
        cgutils.raw_memcpy(builder, address, cgutils.alloca_once_value(builder, row), size, 1)

    _by_extent(builder, array, index, lambda address: builder.store(row, address, align=1), part)


def _by_extent(
    builder: IRBuilder, array: Any, index: Value, whole: _Operation, part: _Operation
) -> None:
    """Emit `whole(address)` for a row within its array, and `part(address, bytes)` for others."""
    first = builder.mul(index, _I64(LANES))
    left, address = builder.sub(array.nitems, first), builder.gep(array.data, [first])
    with builder.if_else(builder.icmp_signed(">=", left, _I64(LANES)), likely=True) as branches:
        with branches[0]:
            whole(builder.bitcast(address, ir.VectorType(address.type.pointee, LANES).as_pointer()))
        with branches[1], builder.if_then(builder.icmp_signed(">", left, _I64(0))):
            part(address, builder.mul(left, array.itemsize))


@helper
def aligned(size: int) -> Vector:
    """An empty array whose rows do not straddle cache lines."""
    room = np.empty(size + LANES, np.float32)
    first = -np.int64(room.ctypes.data) // 4 % LANES
    return room[first : first + size]
