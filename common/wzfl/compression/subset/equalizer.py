"""A scale for each coordinate, for optimizers that move all coordinates equally far.

Under Adam, a quiet coordinate whose slot holds only its neighbours' noise takes full steps at
random. So each coordinate's scale follows the size of its own slots, until all slots are alike.
Logarithms are read off the bits of floats, because a library's could differ between machines.
"""

import numpy as np
from numba import types
from numpy.typing import NDArray

from wzfl.arrays import Vector
from wzfl.compression.compiled import as_int, inlined, kernel
from wzfl.compression.signatures import FLOATS_IN, FLOATS_OUT, SYMBOLS_IN
from wzfl.compression.subset.balance import INTEGERS_IN, survey
from wzfl.compression.subset.base import Flags, Integers
from wzfl.compression.subset.sampling import Slots

LogScales = NDArray[np.int16]
"""In 64ths of an octave."""

_SHIFT, _ONE = 17, 127 << 23
_WIDEST = 24 * 64
_FAINT = 8
_FIRST_RATE, _HALVING_VISITS, _LEAST_RATE = 0.6, 30, 0.08


def faint(scales: Vector, bounds: Integers) -> Flags:
    return scales < np.repeat(_tensor_levels(scales, bounds) / _FAINT, np.diff(bounds))


def learn(log_scales: LogScales, slots: Slots, values: Vector, rounds: int) -> None:
    """Move the drawn coordinates' scales toward the sizes of their values, in place."""
    levels = _tensor_levels(values, slots.bounds)
    _learn(log_scales, slots.indices, slots.chances, slots.bounds, values, levels, rounds)


@kernel(types.void(types.int16[::1], SYMBOLS_IN, FLOATS_OUT), preload=False)
def apply(log_scales: LogScales, indices: NDArray[np.uint32], scales: Vector) -> None:
    for slot in range(scales.size):
        bits = (as_int(log_scales[indices[slot]]) << _SHIFT) + _ONE
        scales[slot] *= np.int32(bits).view(np.float32)


def _tensor_levels(values: Vector, bounds: Integers) -> Vector:
    """The root mean square of each tensor's slots."""
    energies = survey(values, bounds, 0).energies
    return np.sqrt(energies / np.maximum(np.diff(bounds), 1)).astype(np.float32)


@inlined
def _log_size(value: np.float32, level: np.float32) -> int:
    """The offset keeps a value that is near zero by chance from counting for much."""
    return as_int(np.float32(abs(value) + level / np.float32(4)).view(np.int32)) >> _SHIFT


@kernel(
    types.void(
        *(types.int16[::1], SYMBOLS_IN, FLOATS_IN, INTEGERS_IN),
        *(FLOATS_IN, FLOATS_IN, types.float32),
    ),
    preload=False,
)
def _learn(
    log_scales: LogScales,
    indices: NDArray[np.uint32],
    chances: Vector,
    bounds: Integers,
    values: Vector,
    levels: Vector,
    rounds: float,
) -> None:
    for tensor in range(levels.size):
        part, level = slice(bounds[tensor], bounds[tensor + 1]), levels[tensor]
        own, at, own_chances = values[part], indices[part], chances[part]
        total = moving = 0
        for slot in range(own.size):
            total += _log_size(own[slot], level) * (own[slot] != 0)
            moving += own[slot] != 0
        usual = total // max(moving, 1)
        for slot in range(own.size):
            excess = (_log_size(own[slot], level) - usual) * (own[slot] != 0)
            visits = rounds * own_chances[slot]
            rate = max(_FIRST_RATE * _HALVING_VISITS / (_HALVING_VISITS + visits), _LEAST_RATE)
            learned = np.rint(log_scales[at[slot]] + rate * excess)
            log_scales[at[slot]] = min(max(learned, -_WIDEST), _WIDEST)
