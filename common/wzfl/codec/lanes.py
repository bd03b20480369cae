"""Sixteen floats as one value, for kernels: a row.

LLVM maps each operation onto whatever vector instructions the processor has, and all of them are
exact IEEE operations, so every processor gives the same bits. Rows take `+ - * /`, also with a
scalar. A mask is a plain integer with one bit for each lane.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16

Row: TypeAlias = Any

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


class _RowType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Row({element})")


@register_model(_RowType)
class _RowModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, row: _RowType) -> None:
        super().__init__(manager, row, _vector(manager.lookup(row.element).get_value_type()))


_ROW, _WIDE_ROW = _RowType(types.float32), _RowType(types.float64)
_I16, _I32, _I64 = (ir.IntType(width) for width in (16, 32, 64))


def _vector(element: Any) -> Any:
    return ir.VectorType(element, LANES)


def _shuffle(builder: Any, value: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(_vector(_I32), lanes))


def _as_row(context: Any, builder: Any, value: Any, given: Any, row: _RowType = _ROW) -> Any:
    if isinstance(given, _RowType):
        return value
    scalar = context.cast(builder, value, given, row.element)
    first = builder.insert_element(ir.Constant(_vector(scalar.type), None), scalar, _I32(0))
    return _shuffle(builder, first, [0] * LANES)


def _lanewise(emit: Callable[..., Any], result: Any = _ROW) -> Any:
    """A function of two rows, either of which may be a scalar."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = (_as_row(context, builder, *each) for each in zip(args, signature.args, strict=True))
        return emit(builder, *rows)

    return intrinsic(lambda typing, a, b: (result(a, b), lower))


def _unary(emit: Callable[..., Any], result: Any = _ROW) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, _as_row(context, builder, args[0], signature.args[0]))

    return intrinsic(lambda typing, row: (result(row), lower))


def _llvm(name: str) -> Callable[[Any, Any], Any]:
    def emit(builder: Any, row: Any) -> Any:
        signature = ir.FunctionType(row.type, [row.type])
        function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v16f32")
        return builder.call(function, [row])

    return emit


def _define_operator(symbols: list[Any], instruction: str) -> None:
    def result(a: Any, b: Any) -> _RowType | None:
        return a if isinstance(a, _RowType) else b if isinstance(b, _RowType) else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = zip(args, signature.args, strict=True)
        rows = (_as_row(context, builder, *each, signature.return_type) for each in given)
        return getattr(builder, instruction)(*rows)

    for symbol in symbols:
        type_callable(symbol)(lambda typing: result)
        for operands in (_RowType, _RowType), (_RowType, types.Number), (types.Number, _RowType):
            lower_builtin(symbol, *operands)(lower)


_define_operator([operator.add, operator.iadd], "fadd")
_define_operator([operator.sub, operator.isub], "fsub")
_define_operator([operator.mul, operator.imul], "fmul")
_define_operator([operator.truediv], "fdiv")


def _butterflies(builder: Any, row: Any, combine: Callable[[Any, Any, int], Any]) -> Any:
    """Combine every lane with the one 1, 2, 4 and then 8 places away."""
    for distance in 1, 2, 4, 8:
        partner = _shuffle(builder, row, [lane ^ distance for lane in range(LANES)])
        row = combine(row, partner, distance)
    return row


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _below(builder: Any, a: Any, b: Any) -> Any:
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<", a, b), _I16), _I64)


def _least(builder: Any, row: Any) -> Any:
    return _butterflies(builder, row, lambda own, partner, _: _minimum(builder, own, partner))


def _total(builder: Any, row: Any) -> Any:
    sums = _butterflies(builder, row, lambda own, partner, _: builder.fadd(own, partner))
    return builder.extract_element(sums, _I32(0))


def _hadamard(builder: Any, row: Any) -> Any:
    def combine(own: Any, partner: Any, distance: int) -> Any:
        signs = ir.Constant(row.type, [-1.0 if lane & distance else 1.0 for lane in range(LANES)])
        return builder.fadd(partner, builder.fmul(own, signs))

    return _butterflies(builder, row, combine)


minimum = _lanewise(_minimum)
maximum = _lanewise(_maximum)
below = _lanewise(_below, types.int64)
"""The mask of the lanes in which a < b."""
spread = _unary(lambda builder, row: row)
"""A scalar in every lane."""
floor = _unary(_llvm("floor"))
nearest = _unary(_llvm("rint"))
root = _unary(_llvm("sqrt"))
least = _unary(_least)
"""The smallest lane, in every lane."""
hadamard = _unary(_hadamard)
widen = _unary(lambda builder, row: builder.fpext(row, _vector(ir.DoubleType())), _WIDE_ROW)
"""In float64, where squares neither overflow nor vanish."""


@intrinsic
def total(typing: Any, row: Any) -> Any:
    return row.element(row), lambda context, builder, signature, args: _total(builder, args[0])


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes of the mask, and `b` in the others."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.bitcast(builder.trunc(args[0], _I16), _vector(ir.IntType(1)))
        rows = (_as_row(context, builder, args[i], signature.args[i]) for i in (1, 2))
        return builder.select(flags, *rows)

    return _ROW(types.int64, a, b), lower


def _address(context: Any, builder: Any, signature: Any, args: Any, items: int, kind: Any) -> Any:
    """Where group `args[1]` of an array starts, when each group has so many items."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    first = builder.mul(args[1], _I64(items))
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, first, array.nitems)
        cgutils.do_boundscheck(context, builder, builder.add(first, _I64(items - 1)), array.nitems)
    return builder.bitcast(builder.gep(array.data, [first]), kind.as_pointer())


def _from_stored(builder: Any, stored: Any) -> Any:
    if stored.type.element == _I16:
        stored = builder.shl(builder.zext(stored, _vector(_I32)), _vector(_I32)([16] * LANES))
    return builder.bitcast(stored, _vector(ir.FloatType()))


def _to_stored(builder: Any, row: Any, kind: Any) -> Any:
    if kind.element != _I16:
        return row
    leading = builder.lshr(builder.bitcast(row, _vector(_I32)), _vector(_I32)([16] * LANES))
    return builder.trunc(leading, kind)


def _row_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = _vector(context.get_data_type(signature.args[0].dtype))
    return _address(context, builder, signature, args, LANES, kind)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Row `index` of a flat array of float32, or of bfloat16 held as uint16."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _row_address(context, builder, signature, args)
        return _from_stored(builder, builder.load(address, align=1))

    return _ROW(array, types.int64), lower


@intrinsic
def store(typing: Any, array: Any, index: Any, row: Any) -> Any:
    """The reverse of `load`. bfloat16 is rounded toward zero."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _row_address(context, builder, signature, args)
        builder.store(_to_stored(builder, args[2], address.type.pointee), address, align=1)

    return types.void(array, types.int64, _ROW), lower


def _by_extent(
    context: Any, builder: Any, signature: Any, args: Any, whole: Any, part: Any
) -> None:
    """Emit `whole(address)` for a row within its array, and `part(address, bytes)` for others."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    first = builder.mul(args[1], _I64(LANES))
    left = builder.sub(array.nitems, first)
    address = builder.gep(array.data, [first])
    with builder.if_else(builder.icmp_signed(">=", left, _I64(LANES)), likely=True) as branches:
        with branches[0]:
            whole(builder.bitcast(address, _vector(address.type.pointee).as_pointer()))
        with branches[1], builder.if_then(builder.icmp_signed(">", left, _I64(0))):
            part(address, builder.mul(left, array.itemsize))


@intrinsic
def load_part(typing: Any, array: Any, index: Any) -> Any:
    """`load`, as if the array went on with zeros."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros = _vector(context.get_data_type(array.dtype))(None)
        result, spare = (
            cgutils.alloca_once_value(builder, zeros),
            cgutils.alloca_once(builder, zeros.type),
        )

        def part(address: Any, size: Any) -> None:
            builder.store(zeros, spare)
            cgutils.raw_memcpy(builder, spare, address, size, 1)
            builder.store(builder.load(spare), result)

        def whole(address: Any) -> None:
            builder.store(builder.load(address, align=1), result)

        _by_extent(context, builder, signature, args, whole, part)
        return _from_stored(builder, builder.load(result))

    return _ROW(array, types.int64), lower


@intrinsic
def store_part(typing: Any, array: Any, index: Any, row: Any) -> Any:
    """`store`, dropping what lies past the end of the array."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        stored = _to_stored(builder, args[2], _vector(context.get_data_type(array.dtype)))

        def part(address: Any, size: Any) -> None:
            spare = cgutils.alloca_once_value(builder, stored)
            cgutils.raw_memcpy(builder, address, spare, size, 1)

        def whole(address: Any) -> None:
            builder.store(stored, address, align=1)

        _by_extent(context, builder, signature, args, whole, part)

    return types.void(array, types.int64, _ROW), lower


@intrinsic
def load_mask(typing: Any, data: Any, index: Any) -> Any:
    """Mask `index` of an array of bytes, two to a mask."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, 2, _I16)
        return builder.zext(builder.load(address, align=1), _I64)

    return types.int64(data, types.int64), lower


@intrinsic
def store_mask(typing: Any, data: Any, index: Any, mask: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, 2, _I16)
        builder.store(builder.trunc(args[2], _I16), address, align=1)

    return types.void(data, types.int64, types.int64), lower
