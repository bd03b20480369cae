"""Draws each coordinate with its own chance, at evenly spread rounds.

A coordinate has a phase in [0, 1), the sum of its row's and its column's, and is drawn while that
is below its chance. Each round adds the golden ratio to all phases, which spreads a coordinate's
turns evenly, with nothing stored for it.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from wzfl.arrays import Vector
from wzfl.compression.compiled import kernel
from wzfl.compression.signatures import (
    FLOATS_IN,
    FLOATS_OUT,
    SYMBOLS_OUT,
)
from wzfl.compression.simd import LANES, floor, lane_count, less, load_part, store_offsets
from wzfl.compression.subset.base import Integers
from wzfl.compression.subset.matrices import COLUMN, COORDINATE, MATRICES_IN, ROW, Matrices
from wzfl.randomness import words

SPARE_SLOTS = 8

_SET_BITS = np.array(
    [int.from_bytes([bit for bit in range(8) if byte >> bit & 1], "little") for byte in range(256)]
)
"""For each byte, the places of its ones, as the bytes of a word."""
_GOLDEN = 0x9E3779
_PHASE_BITS = 24
_MOST_PASSES = 8
_FULL_ENOUGH = 0.93
"""Empty slots waste little: their bits go to the others."""


class Design(NamedTuple):
    """A coordinate's scale is its row's times its column's.

    Its chance is that times a rate and its tensor's boost, plus its tensor's least chance.
    """

    matrices: Matrices
    boosts: Vector
    least_chances: Vector
    row_scales: Vector
    column_scales: Vector
    row_phases: Vector
    column_phases: Vector


class Slots(NamedTuple):
    indices: NDArray[np.uint32]
    scales: Vector
    chances: Vector
    bounds: Integers


def phases(key: np.uint64, rows: int, columns: int, turns: int) -> tuple[Vector, Vector]:
    """Random ones for the rows and the columns, after so many turns by the golden ratio."""
    whole, steps = 1 << _PHASE_BITS, _first_phases(key, rows + columns).copy()
    steps[:rows] += turns * _GOLDEN
    fractions = (steps & whole - 1).astype(np.float32)
    fractions /= whole
    return fractions[:rows], fractions[rows:]


@lru_cache(1)
def _first_phases(key: np.uint64, count: int) -> NDArray[np.int32]:
    return (words(key, count) >> np.uint64(64 - _PHASE_BITS)).astype(np.int32)


def draw(design: Design, rate: float, capacity: int, out: Slots) -> float:
    """Fill most of the first `capacity` slots, starting from a guess. Returns the next guess.

    It also overwrites the `SPARE_SLOTS` indices after them.
    """
    wanted = max(capacity - 2 * np.sqrt(capacity), capacity / 2)
    for _ in range(_MOST_PASSES):
        count, certain = _draw(*design, rate, capacity, *out)
        # Coordinates whose chance is 1 already do not respond to the rate.
        change = (wanted - certain) / (count - certain + 1) if certain < wanted else 0
        rate = min(max(rate * min(max(change, 1 / 4), 16), 1e-9), 1e9)
        if _FULL_ENOUGH * wanted <= count <= capacity:
            break
    return rate


@kernel(
    types.UniTuple(types.int64, 2)(
        *(MATRICES_IN, *[FLOATS_IN] * 6, types.float32),
        *(types.int64, SYMBOLS_OUT, FLOATS_OUT, FLOATS_OUT, types.int64[::1]),
    ),
    preload=False,
)
def _draw(
    matrices: Matrices,
    boosts: Vector,
    least_chances: Vector,
    row_scales: Vector,
    column_scales: Vector,
    row_phases: Vector,
    column_phases: Vector,
    rate: float,
    capacity: int,
    indices: NDArray[np.uint32],
    scales: Vector,
    chances: Vector,
    bounds: Integers,
) -> tuple[int, int]:
    """Returns how many were drawn, which may be more than fit, and how many of them had to be."""
    count = certain = bounds[0] = 0
    for tensor in range(least_chances.size):
        first, end = matrices[tensor, COORDINATE], matrices[tensor + 1, COORDINATE]
        left, right = matrices[tensor, COLUMN], matrices[tensor + 1, COLUMN]
        across, shifts = column_scales[left:right], column_phases[left:right]
        least, own_rate = least_chances[tensor], rate * boosts[tensor]
        for row in range(matrices[tensor, ROW], matrices[tensor + 1, ROW]):
            row_scale, row_phase, start = row_scales[row], row_phases[row], min(count, capacity)
            width = min(right - left, end - first)
            for part in range((width + LANES - 1) // LANES):
                inside = (1 << min(width - part * LANES, LANES)) - 1
                phase = load_part(shifts, part) + row_phase
                chance = load_part(across, part) * row_scale * own_rate + least
                drawn = less(phase - floor(phase), chance) & inside
                for lane in 0, 8:
                    some, base = np.uint64(drawn >> lane & 255), first + part * LANES + lane
                    store_offsets(indices, min(count, capacity), base, _SET_BITS[some])
                    count += lane_count(some)
                certain += lane_count(inside & ~less(chance, 1))
            for slot in range(np.uint64(start), np.uint64(min(count, capacity))):
                scale = across[np.uint64(indices[slot] - first)] * row_scale
                scales[slot], chances[slot] = scale, min(scale * own_rate + least, np.float32(1))
            first += width
        bounds[tensor + 1] = min(count, capacity)
    return count, certain
