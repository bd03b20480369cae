"""A block: a power of two of rows that share a rotation, a quantizer and a scale.

In a split block the last `coarse` rows, after the rotation, use the next lower rate index. That
lets one block of a payload take up whatever bytes the others leave.
"""

import numpy as np

from wzfl.arrays import Bytes, Vector
from wzfl.compression.codec.rate_table import (
    ERRORS,
    FINEST,
    ONE_BIT,
    ROW_MULTIPLES,
    ZERO_RATE,
    coded_bytes,
    dequantize,
    quantize,
)
from wzfl.compression.compiled import as_int, helper, inlined, uncounted, word
from wzfl.compression.packing import floor_log2, read_bits, write_bits
from wzfl.compression.rotation import rotate_repeatedly, unrotate_repeatedly
from wzfl.compression.simd import LANES, aligned, lane_sum, load, splat, store, widen

SMALLEST_ENERGY = 1e-72
"""Values with less energy than this are at the end of float32's range, and count as zero."""

LONGEST_BLOCK_HEADER = 6

_COARSE_BYTES = 2
_SHAPE_BITS = 10
_LAST_WITH_SHORT_SCALE = ONE_BIT + 2
# Above what any finite update needs, and low enough that no decoded value can overflow.
_LARGEST_SCALE = 2.0**114
_ROUNDING = np.uint64(2**32)


@inlined
def block_bytes(rows: int, rate_index: int, coarse: int) -> int:
    size = _header_bytes(rate_index) + coded_bytes(rows - coarse, rate_index)
    return size + _COARSE_BYTES + coded_bytes(coarse, rate_index - 1) if coarse else size


@inlined
def _header_bytes(rate_index: int) -> int:
    return 2 if rate_index == ZERO_RATE else 3 if rate_index <= _LAST_WITH_SHORT_SCALE else 4


@inlined
def _rotations(rows: int) -> int:
    """A short block needs more of them to look Gaussian, without which its estimate is biased."""
    return 2 if rows > 64 else 3 if rows > 16 else 4


@uncounted
def read_shape(data: Bytes) -> tuple[int, int, int, bool]:
    """Rows, rate index, coarse rows, and whether they and the scale make sense."""
    shape = read_bits(data, 0, _SHAPE_BITS)
    rows, rate_index = 1 << (shape & 15), shape >> 4 & 31
    coarse = read_bits(data, 8 * _header_bytes(rate_index), 8 * _COARSE_BYTES) if shape >> 9 else 0
    scale = _read_scale(data, rate_index)
    valid = rate_index <= FINEST and rows >= ROW_MULTIPLES[rate_index] and scale <= _LARGEST_SCALE
    if valid and shape >> 9:
        valid = rate_index > 1 and 0 < coarse < rows and coarse % ROW_MULTIPLES[rate_index - 1] == 0
    return rows, rate_index, coarse, valid


@uncounted
def _read_scale(data: Bytes, rate_index: int) -> float:
    """The leading bits of a positive float32."""
    width = 8 * _header_bytes(rate_index) - _SHAPE_BITS
    return float(np.int32(read_bits(data, _SHAPE_BITS, width) << (31 - width)).view(np.float32))


@helper
def _body(data: Bytes, rows: int, rate_index: int, coarse: int) -> tuple[Bytes, Bytes]:
    start = _header_bytes(rate_index) + (_COARSE_BYTES if coarse else 0)
    return data[start:], data[start + coded_bytes(rows - coarse, rate_index) :]


@helper
def write_block(values: Vector, rate_index: int, coarse: int, key: np.uint64, out: Bytes) -> None:
    """Uses the values as scratch space."""
    rows = values.size // LANES
    write_bits(out, 0, _SHAPE_BITS, floor_log2(rows) | rate_index << 4 | (coarse > 0) << 9)
    if rate_index == ZERO_RATE:
        return
    energy = _energy(values)
    deviation = np.sqrt(max(energy / values.size, SMALLEST_ENERGY))
    for row in range(rows):
        store(values, row, load(values, row) * (1 / deviation))
    rotate_repeatedly(values, key, _rotations(rows))

    upper, lower = _body(out, rows, rate_index, coarse)
    cut = (rows - coarse) * LANES
    points = aligned(values.size)
    quantize(values[:cut], rate_index, upper)
    dequantize(upper, rate_index, points[:cut])
    if coarse:
        write_bits(out, 8 * _header_bytes(rate_index), 8 * _COARSE_BYTES, coarse)
        quantize(values[cut:], rate_index - 1, lower)
        dequantize(lower, rate_index - 1, points[cut:])

    # With this scale the error is at right angles to the values. The rotation makes every such
    # direction as likely as its opposite, so the estimate is unbiased (Vargaftik et al., 2022).
    scale = energy / deviation / max(_dot(values, points), 1.0)
    scale = scale if scale < _LARGEST_SCALE else _LARGEST_SCALE
    width = 8 * _header_bytes(rate_index) - _SHAPE_BITS
    chance = as_int(word(key, _ROUNDING)) & ((1 << (31 - width)) - 1)
    rounded = (as_int(np.float32(scale).view(np.int32)) + chance) >> (31 - width)
    write_bits(out, _SHAPE_BITS, width, rounded)


@uncounted
def _energy(values: Vector) -> float:
    sums = widen(splat(0))
    for row in range(values.size // LANES):
        sums += widen(load(values, row)) * widen(load(values, row))
    return float(lane_sum(sums))


@uncounted
def _dot(a: Vector, b: Vector) -> float:
    sums = splat(0)
    for row in range(a.size // LANES):
        sums += load(a, row) * load(b, row)
    return float(lane_sum(widen(sums)))


@helper
def read_block(data: Bytes, rate_index: int, coarse: int, key: np.uint64, values: Vector) -> float:
    """Fill in the values, up to a scale, which is returned."""
    if rate_index == ZERO_RATE:
        values[:] = 0
        return 0.0
    rows = values.size // LANES
    upper, lower = _body(data, rows, rate_index, coarse)
    cut = (rows - coarse) * LANES
    dequantize(upper, rate_index, values[:cut])
    if coarse:
        dequantize(lower, rate_index - 1, values[cut:])
    unrotate_repeatedly(values, key, _rotations(rows))
    return _read_scale(data, rate_index)


@helper
def shrinkage(rows: int, rate_index: int, coarse: int) -> float:
    """The factor that turns the unbiased estimate into the one with the least error."""
    upper = (rows - coarse) / (1 + ERRORS[rate_index])
    return float((upper + coarse / (1 + ERRORS[max(rate_index - 1, 0)])) / rows)
