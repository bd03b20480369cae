"""A randomized Hadamard rotation of any length, in place and without padding.

With P the largest power of two that fits, it transforms the first P coordinates, then the last P,
and then mixes the two ends, which only one of those passes has reached.
"""

import numpy as np
from numba import uint64, void

from wzfl.arrays import Vector
from wzfl.compression.compiled import as_int, kernel, uncounted, word
from wzfl.compression.packing import floor_log2
from wzfl.compression.signatures import FLOATS_OUT
from wzfl.compression.simd import LANES, hadamard, load, load_part, store, store_part, where

_CACHED_ROWS = 256  # so many stay in the first-level cache


@kernel(void(FLOATS_OUT, uint64), preload=False)
def rotate(values: Vector, key: np.uint64) -> None:
    size = 1 << floor_log2(values.size)
    _flip_and_scale(values[:size], key, 0)
    _transform(values[:size])
    if size < values.size:
        _flip_and_scale(values[-size:], key, size)
        _transform(values[-size:])
        _mix(values, values[size:])


@kernel(void(FLOATS_OUT, uint64), preload=False)
def unrotate(values: Vector, key: np.uint64) -> None:
    size = 1 << floor_log2(values.size)
    if size < values.size:
        _mix(values, values[size:])
        _transform(values[-size:])
        _flip_and_scale(values[-size:], key, size)
    _transform(values[:size])
    _flip_and_scale(values[:size], key, 0)


@uncounted
def rotate_repeatedly(values: Vector, key: np.uint64, times: int) -> None:
    """One rotation leaves a sparse vector far from Gaussian."""
    for count in range(times):
        rotate(values, word(key, np.uint64(count)))


@uncounted
def unrotate_repeatedly(values: Vector, key: np.uint64, times: int) -> None:
    for count in range(times - 1, -1, -1):
        unrotate(values, word(key, np.uint64(count)))


@uncounted
def _flip_and_scale(values: Vector, key: np.uint64, first_word: int) -> None:
    scale = np.float32(1 / np.sqrt(values.size))
    if values.size <= LANES:
        signs = as_int(word(key, np.uint64(first_word)))
        store_part(values, 0, load_part(values, 0) * where(signs, -scale, scale))
    for pair in range(values.size // (2 * LANES)):
        row, signs = 2 * pair, as_int(word(key, np.uint64(first_word + pair)))
        store(values, row, load(values, row) * where(signs, -scale, scale))
        store(values, row + 1, load(values, row + 1) * where(signs >> LANES, -scale, scale))


@uncounted
def _mix(head: Vector, tail: Vector) -> None:
    scale = np.float32(np.sqrt(0.5))
    for i in range(tail.size):
        head[i], tail[i] = (head[i] + tail[i]) * scale, (head[i] - tail[i]) * scale


@uncounted
def _transform(values: Vector) -> None:
    """The unscaled Walsh-Hadamard transform, depth first, while each part is still in cache."""
    rows, gap = (values.size + LANES - 1) // LANES, 1
    for row in range(rows if rows < 4 else 0):
        store_part(values, row, hadamard(load_part(values, row)))
    part = min(rows, _CACHED_ROWS)
    for end in range(part, rows + 1, part):
        gap = 1
        while end & (4 * gap - 1) == 0:
            _two_stages(values[(end - max(part, 4 * gap)) * LANES : end * LANES], gap)
            gap *= 4
    for row in range(rows - gap):  # an odd number of stages leaves one
        a, b = load(values, row), load(values, row + gap)
        store(values, row, a + b)
        store(values, row + gap, a - b)


@uncounted
def _two_stages(values: Vector, gap: int) -> None:
    """Combine the rows that are `gap` and twice that apart. The first call also does each row."""
    for quartet in range(values.size // (4 * LANES)):
        row = 4 * quartet - 3 * (quartet & (gap - 1))
        a, b = load(values, row), load(values, row + gap)
        c, d = load(values, row + 2 * gap), load(values, row + 3 * gap)
        if gap == 1:
            a, b, c, d = hadamard(a), hadamard(b), hadamard(c), hadamard(d)
        store(values, row, (a + b) + (c + d))
        store(values, row + gap, (a - b) + (c - d))
        store(values, row + 2 * gap, (a + b) - (c + d))
        store(values, row + 3 * gap, (a - b) - (c - d))
