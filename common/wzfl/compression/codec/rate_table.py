"""The quantizers for standard normal values, by rate index from the coarsest to the finest.

Index 0 sends nothing. Indices 1 to 15 send one pulse for every 65,536 down to 4 values. Indices 16
to 27 are trellis codes of 1 to 12 bits a value.
"""

import numpy as np

from wzfl.arrays import Bytes, Vector
from wzfl.compression.compiled import helper, inlined, uncounted
from wzfl.compression.quantizers.pulses import read_pulses, write_pulses
from wzfl.compression.quantizers.trellis import read_points, write_points
from wzfl.compression.simd import LANES, aligned, load, sqrt, store

ZERO_RATE = 0
ONE_BIT = 16
FINEST = 27

_WIDTHS = np.arange(17, 2, -1)
# The expected magnitude of the largest value of a group.
_HEIGHTS = np.array(
    [4.44, 4.29, 4.13, 3.97, 3.8, 3.63, 3.44, 3.25, 3.04, 2.83, 2.6, 2.35, 2.08, 1.78, 1.46]
)
# The trellis's even points stand for x / sqrt(1 + bend x^2), which spaces them out in the tails.
_BENDS = np.array([0, 0.22, 0.26, 0.28, 0.3, 0.305, 0.315, 0.32, 0.325, 0.33, 0.335, 0.34])
_STRETCH = 0.3
# Measured errors of the trellis codes, times 4**bits.
_TRELLIS_LOSSES = np.array([1.75, 1.52, 1.54, 1.59, 1.62, 1.67, *[1.7] * 6])

_GROUPS = 1 << (_WIDTHS - 1)
RATES = np.concatenate([[0], _WIDTHS / _GROUPS, np.arange(1, 13)])
"""Bits a value."""
ERRORS = np.concatenate(
    [[0], _GROUPS / (_HEIGHTS * _HEIGHTS) - 1, _TRELLIS_LOSSES / 4 ** np.arange(1, 13)]
)
"""The squared error of an unbiased estimate, over the energy of what it estimates."""
ROW_MULTIPLES = np.concatenate([[1], np.maximum(_GROUPS // LANES, 1), [1] * 12])
"""Each quantizer codes only multiples of so many rows."""


@inlined
def coded_bytes(rows: int, rate_index: int) -> int:
    return (int(rows * LANES * RATES[rate_index]) + 7) >> 3


@helper
def quantize(values: Vector, rate_index: int, out: Bytes) -> None:
    if rate_index < ONE_BIT:
        write_pulses(values, _WIDTHS[rate_index - 1], out)
        return
    bits, bend, middle, stretch = _compander(rate_index)
    targets, weights = aligned(values.size), aligned(values.size)
    for row in range(values.size // LANES):
        value = load(values, row)
        spacing = 1 + value * value * bend
        store(targets, row, (value * stretch / sqrt(spacing) if bend else value * stretch) + middle)
        store(weights, row, spacing * spacing * spacing)
    write_points(targets, weights, bits, False, out)


@uncounted
def dequantize(data: Bytes, rate_index: int, values: Vector) -> None:
    if rate_index < ONE_BIT:
        read_pulses(data, _WIDTHS[rate_index - 1], _HEIGHTS[rate_index - 1], values)
        return
    bits, bend, middle, stretch = _compander(rate_index)
    read_points(data, bits, values)
    for row in range(values.size // LANES):
        even = (load(values, row) - middle) * (1 / stretch)
        store(values, row, even / sqrt(1 - even * even * bend) if bend else even)


@helper
def _compander(rate_index: int) -> tuple[int, float, float, float]:
    bits, count = rate_index - ONE_BIT + 1, 1 << (rate_index - ONE_BIT)
    return bits, _BENDS[bits - 1], (count - 0.25) / 2, count * _STRETCH
