"""Kernels that carry values between a sample's slots and the coordinates that they stand for."""

import numpy as np
from numba import types
from numpy.typing import NDArray

from wzfl.arrays import Bytes, Vector
from wzfl.compression.compiled import kernel
from wzfl.compression.signatures import BYTES_IN, BYTES_OUT, FLOATS_IN, FLOATS_OUT, SYMBOLS_IN
from wzfl.compression.subset.balance import bounded


@kernel(types.void(FLOATS_IN, SYMBOLS_IN, FLOATS_IN, FLOATS_OUT), preload=False)
def gather(source: Vector, indices: NDArray[np.uint32], scales: Vector, out: Vector) -> None:
    for slot in range(out.size):
        out[slot] = bounded(source[indices[slot]] / scales[slot])


@kernel(types.void(FLOATS_OUT, SYMBOLS_IN, FLOATS_IN), preload=False)
def scatter_add(target: Vector, indices: NDArray[np.uint32], values: Vector) -> None:
    for slot in range(values.size):
        target[indices[slot]] += values[slot]


@kernel(types.void(BYTES_IN, SYMBOLS_IN, BYTES_OUT), preload=False)
def gather_bits(bitmap: Bytes, indices: NDArray[np.uint32], out: Bytes) -> None:
    for slot in range(out.size):
        at = np.uint64(indices[slot])
        out[slot] = bitmap[at >> np.uint64(3)] >> (at & np.uint64(7)) & np.uint64(1)


@kernel(types.void(FLOATS_OUT, FLOATS_IN, FLOATS_IN, types.float32), preload=False)
def estimate(values: Vector, scales: Vector, chances: Vector, least_chance: float) -> None:
    """In place, from slots to values that stand for all rounds, in the update's own units."""
    for slot in range(values.size):
        values[slot] *= scales[slot] / max(chances[slot], least_chance)
