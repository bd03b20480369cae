"""Adds decoded rows to their prediction, and updates the sum, the predictor state and a sketch.

The sketch is a count sketch: it folds each chunk, with random signs, into a few rows. It keeps
inner products to about 6% however heavy the tails, so the server can study a model of any size.
"""

from typing import NamedTuple

import numpy as np

from wzfl.arrays import Vector
from wzfl.compression.codec.chunks import CHUNK_ROWS, Gains, Positions
from wzfl.compression.codec.predictor import Bfloats, predict
from wzfl.compression.compiled import as_int, inlined, uncounted, word
from wzfl.compression.simd import (
    Row,
    load,
    load_part,
    maximum,
    minimum,
    splat,
    store,
    store_part,
    where,
)

SKETCH_ROWS = 32
SKETCH_SCALE = 2.0**-10
"""So that no sum of accepted values overflows."""
SKETCHED = 4
"""The estimate, the two vectors of the old predictor state, and one as long as the noise."""

_LARGEST_STATE = 1e31
"""Whatever a client sends, round after round, its predictor state stays finite."""


class Outputs(NamedTuple):
    """Any of the arrays may be empty."""

    sums: Vector
    last: Vector
    change: Bfloats
    sketch: Vector


class Residual(NamedTuple):
    """Row i is `rows[positions[i]] * scales[positions[i]]`."""

    rows: Vector
    positions: Positions
    scales: Vector
    shrinks: Vector


@uncounted
def reconstruct(
    first: int,
    continued: bool,
    gains: Gains,
    common: Vector,
    residual: Residual,
    shares: tuple[float, float],
    outputs: Outputs,
) -> None:
    """For rows from `first` on. The prediction and the residual each have their share."""
    sums, last, change, sketch = outputs
    rows, positions, scales, shrinks = residual
    for index in range(positions.size):
        row, position = first + index, positions[index]
        old_last, old_change = load_part(last, row), load_part(change, row)
        prediction = predict(old_last, old_change, gains) if continued else splat(0)
        if common.size:
            prediction += load_part(common, row)
        decoded = load(rows, position) * scales[position]
        store_part(sums, row, load_part(sums, row) + (prediction * shares[0] + decoded * shares[1]))
        new = prediction + decoded * shrinks[position]
        new = minimum(maximum(new, -_LARGEST_STATE), _LARGEST_STATE)
        store_part(last, row, new)
        store_part(change, row, new - old_last if continued else splat(0))
        if sketch.size:
            noise = decoded * np.sqrt(1 - shrinks[position])
            _fold(sketch, row, (prediction + decoded, old_last, old_change, noise))


@inlined
def _fold(sketch: Vector, row: int, sketched: tuple[Row, ...]) -> None:
    signs = where(as_int(word(np.uint64(0), np.uint64(row))), -SKETCH_SCALE, SKETCH_SCALE)
    for index in range(SKETCHED):
        at = (row // CHUNK_ROWS * SKETCHED + index) * SKETCH_ROWS + row % SKETCH_ROWS
        store(sketch, at, load(sketch, at) + sketched[index] * signs)
