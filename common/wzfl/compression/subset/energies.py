"""Learns from the broadcasts how energy is shared among tensors, rows and columns.

A coordinate's energy is taken to be the product of the three. Its slot is divided by the root of
that, so a row whose slots come out louder than its tensor's has been underrated by that much.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numba import types
from numpy.typing import NDArray

from wzfl.arrays import Floats, Vector
from wzfl.compression.compiled import inlined, kernel
from wzfl.compression.signatures import FLOATS_IN, FLOATS_OUT, SYMBOLS_IN
from wzfl.compression.subset.balance import INTEGERS_IN, survey
from wzfl.compression.subset.base import Integers
from wzfl.compression.subset.matrices import COLUMN, COORDINATE, MATRICES_IN, ROW, Matrices

_TENSOR_WEIGHT, _LINE_WEIGHT = 0.25, 0.25
"""Of one round in the moving averages of tensors, and of rows and columns."""
_TOLERANCE = 6
_AMPLE_SLOTS = 3
"""Fewer slots than this count for less."""
_QUIETEST_TENSOR, _QUIETEST_LINE = 1e-20, 0.03


class Energies(NamedTuple):
    tensors: Floats
    """Their roots have a mean of 1 over all coordinates."""
    rows: Vector
    """These and the columns have a mean of about 1 in each tensor."""
    columns: Vector

    @classmethod
    def equal(cls, matrices: Matrices) -> Self:
        rows, columns = (np.ones(matrices[-1, axis], np.float32) for axis in (ROW, COLUMN))
        return cls(np.ones(len(matrices) - 1), rows, columns)

    def scales(self, matrices: Matrices) -> tuple[Vector, Vector]:
        """Of the rows, with their tensors' scales in them, and of the columns."""
        tensors = np.repeat(self.tensors.astype(np.float32), np.diff(matrices[:, ROW]))
        return np.sqrt(tensors * self.rows), np.sqrt(self.columns)

    def learn(
        self,
        matrices: Matrices,
        indices: NDArray[np.uint32],
        bounds: Integers,
        values: Vector,
        rounds: int,
    ) -> None:
        """From the values of slots, after so many earlier rounds. The arrays change in place."""
        found, counts = survey(values, bounds, _TOLERANCE), np.diff(bounds)
        # A moving average would take many rounds to follow a tensor that has become far louder.
        jumps = np.ldexp(1.0, 2 * found.exponents.clip(0))
        sums = found.energies / jumps
        if not (total := math.fsum(sums)):
            return
        means = found.energies / np.maximum(counts, 1)
        ratios = means / jumps / (total / bounds[-1])
        if rounds:
            weights = _TENSOR_WEIGHT * np.minimum(counts / _AMPLE_SLOTS, 1)
            self.tensors[:] *= jumps * (1 + weights * (ratios - 1))
        else:
            self.tensors[:] = np.where(sums > 0, jumps * ratios, 0.01)
        sizes = np.diff(matrices[:, COORDINATE])
        usual = math.fsum(np.sqrt(self.tensors) * sizes) / matrices[-1, COORDINATE]
        np.maximum(self.tensors / (usual * usual), _QUIETEST_TENSOR, out=self.tensors)

        weight = max(_LINE_WEIGHT, 1 / (rounds + 2))
        scratch = np.zeros((2, self.columns.size), np.float32)
        _learn_lines(matrices, indices, bounds, values, means, weight, *self[1:], *scratch)


@inlined
def _corrected(energy: float, squares: float, count: float, weight: float) -> float:
    """`squares` would equal `count` if the energy were right."""
    return energy * (1 + weight * (squares - count) / max(count, _AMPLE_SLOTS))


@inlined
def _normalize(energies: Vector) -> None:
    total = 0.0
    for line in range(energies.size):
        total += energies[line]
    for line in range(energies.size):
        energies[line] = max(energies[line] * (energies.size / total), _QUIETEST_LINE)


@kernel(
    types.void(
        *(MATRICES_IN, SYMBOLS_IN, INTEGERS_IN, FLOATS_IN, types.float64[::1], types.float64),
        *(FLOATS_OUT, FLOATS_OUT, FLOATS_OUT, FLOATS_OUT),
    ),
    preload=False,
)
def _learn_lines(
    matrices: Matrices,
    indices: NDArray[np.uint32],
    bounds: Integers,
    values: Vector,
    means: Floats,
    weight: float,
    rows: Vector,
    columns: Vector,
    column_squares: Vector,
    column_counts: Vector,
) -> None:
    for tensor in range(means.size):
        if means[tensor] == 0:
            continue
        first, slot, unit = matrices[tensor, COORDINATE], bounds[tensor], 1 / means[tensor]
        top, bottom = matrices[tensor, ROW], matrices[tensor + 1, ROW]
        left, right = matrices[tensor, COLUMN], matrices[tensor + 1, COLUMN]
        for row in range(top, bottom):
            squares, start, end = 0.0, slot, first + right - left
            while slot < bounds[tensor + 1] and indices[np.uint64(slot)] < end:
                value = np.float64(values[np.uint64(slot)])
                column = np.uint64(left + indices[np.uint64(slot)] - first)
                column_squares[column] += np.float32(value * value * unit)
                column_counts[column] += np.float32(1)
                squares, slot = squares + value * value * unit, slot + 1
            rows[row], first = _corrected(rows[row], squares, slot - start, weight), end
        for at in range(left, right):
            columns[at] = _corrected(columns[at], column_squares[at], column_counts[at], weight)
        _normalize(rows[top:bottom])
        _normalize(columns[left:right])
