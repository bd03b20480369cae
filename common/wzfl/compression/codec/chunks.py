"""A chunk: up to 4,096 rows of 16 values, coded independently of all other chunks.

Its header gives the predictor's gains, and a variance class for each row. Sorting the rows by class
brings those of like variance together, wherever they lie, to be cut into blocks.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wzfl.arrays import Bytes, Vector
from wzfl.compression.compiled import as_int, helper, inlined, uncounted, word
from wzfl.compression.packing import read_bits, read_count, write_bits, write_count
from wzfl.compression.simd import LANES, aligned

CHUNK_ROWS = 4096
CHUNK = CHUNK_ROWS * LANES
LENGTH_BYTES = 3
"""Every chunk but the last starts with the length of the rest of it."""
CLASSES = 16
LONGEST_HEADER = 8 + 2 * CHUNK_ROWS

Gains: TypeAlias = tuple[float, float]
"""The coefficients of the predictor state's `last` and `change`."""
Positions: TypeAlias = NDArray[np.uint16]
"""Where each row of a chunk lies after sorting."""

_GAIN_BITS = 12
_GAIN_STEP = 2.0**-9
_GAIN_ZERO = 1 << (_GAIN_BITS - 1)
LARGEST_GAIN = _GAIN_ZERO * _GAIN_STEP


class ChunkHeader(NamedTuple):
    continued: bool
    """If not, the predictor state starts afresh with this chunk."""
    gains: Gains
    size: int
    valid: bool


@helper
def round_gain(gain: float) -> float:
    return float(min(max(np.rint(gain / _GAIN_STEP), -_GAIN_ZERO), _GAIN_ZERO - 1) * _GAIN_STEP)


@uncounted
def write_header(continued: bool, gains: Gains, classes: Bytes, out: Bytes) -> int:
    """Returns its length in bytes."""
    predicted = gains[0] != 0 or gains[1] != 0
    at = write_bits(out, 0, 2, continued | predicted << 1)
    if predicted:
        for gain in gains:
            at = write_bits(out, at, _GAIN_BITS, int(gain / _GAIN_STEP) + _GAIN_ZERO)
    changes = 0
    for row in range(1, classes.size):
        changes += classes[row] != classes[row - 1]
    at = write_count(out, at, changes + 1)
    at = write_bits(out, at, 4, as_int(classes[0]))
    start = 0
    for row in range(1, classes.size if changes else 0):
        step = as_int(classes[row]) - as_int(classes[row - 1])
        if step:
            at = write_count(out, at, (row - start + 1) >> 1)
            at = write_bits(out, at, 2, (row - start) & 1 | (step < 0) << 1)
            at = write_count(out, at, abs(step))
            start = row
    return (at + 7) >> 3


@inlined
def read_header(data: Bytes, classes: Bytes) -> ChunkHeader:
    """Also fills in the classes."""
    continued, gains, at = read_bits(data, 0, 1) == 1, (0.0, 0.0), 2
    if read_bits(data, 1, 1):
        last, change = read_bits(data, at, _GAIN_BITS), read_bits(data, at + _GAIN_BITS, _GAIN_BITS)
        gains = (last - _GAIN_ZERO) * _GAIN_STEP, (change - _GAIN_ZERO) * _GAIN_STEP
        at += 2 * _GAIN_BITS
    runs, at = read_count(data, at)
    row_class, start = read_bits(data, at, 4), 0
    at += 4
    for _ in range(runs - 1):
        pairs, at = read_count(data, at)
        flags = read_bits(data, at, 2)
        step, at = read_count(data, at + 2)
        stop = start + 2 * pairs - (flags & 1)
        for row in range(start, min(stop, classes.size)):
            classes[np.uint64(row)] = row_class
        row_class, start = row_class - step if flags & 2 else row_class + step, stop
        if start >= classes.size or not 0 <= row_class < CLASSES:
            return ChunkHeader(continued, gains, (at + 7) >> 3, False)
    classes[start:] = row_class
    return ChunkHeader(continued, gains, (at + 7) >> 3, True)


@helper
def sort_rows(classes: Bytes, positions: Positions) -> None:
    """Each row's position after a stable sort by falling class."""
    counts = np.zeros(CLASSES, np.uint16)
    for row in range(classes.size):
        positions[row] = counts[classes[row]]
        counts[classes[row]] += 1
    first = classes.size
    for row_class in range(CLASSES):
        first -= counts[row_class]
        counts[row_class] = first
    for row in range(classes.size):
        positions[row] += counts[classes[row]]


@helper
def block_key(key: np.uint64, chunk: int, position: int) -> np.uint64:
    return word(key, np.uint64(chunk * CHUNK_ROWS + position))


@helper
def row_count(values: int) -> int:
    return (values + LANES - 1) // LANES


@helper
def chunk_buffer(dim: int) -> Vector:
    """Room for any chunk's blocks, of which the last may overhang."""
    return aligned(2 * min(row_count(dim), CHUNK_ROWS) * LANES)
