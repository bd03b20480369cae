"""Linear prediction of a client's next update, from state that both sides hold."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wzfl.arrays import Vector
from wzfl.compression.codec.chunks import LARGEST_GAIN, Gains, round_gain, row_count
from wzfl.compression.compiled import helper, uncounted
from wzfl.compression.simd import Row, lane_sum, load_part, splat, widen

Bfloats: TypeAlias = NDArray[np.uint16]


class PredictorState(NamedTuple):
    last: Vector
    """The estimate of the last update."""
    change: Bfloats
    """How `last` changed in that round, as bfloat16."""

    @classmethod
    def zeros(cls, dim: int) -> "PredictorState":
        return cls(np.zeros(dim, np.float32), np.zeros(dim, np.uint16))

    def predict(self, gains: Gains, part: slice) -> Vector | float:
        if self.last.size == 0 or gains == (0, 0):
            return 0.0
        change = (self.change[part].astype(np.uint32) << 16).view(np.float32)
        return np.float32(gains[0]) * self.last[part] + np.float32(gains[1]) * change


NO_PREDICTOR = PredictorState.zeros(0)
BYTES_PER_VALUE = 6

_BY_CHANCE = 8
"""Gains that explain the energy of fewer values than this are not worth their bits."""


@helper
def predict(last: Row, change: Row, gains: Gains) -> Row:
    return last * gains[0] + change * gains[1]


@uncounted
def fit_gains(values: Vector, last: Vector, change: Bfloats) -> Gains:
    """Least squares, for one chunk."""
    if last.size == 0:
        return 0.0, 0.0
    vv, vl, vc, ll, lc, cc = _inner_products(values, last, change)
    if ll == 0:
        return 0.0, 0.0
    alone, overlap = vl / ll, lc / ll
    # The part of `change` that is orthogonal to `last`, unless that is only rounding.
    orthogonal, shared = cc - overlap * lc, vc - overlap * vl
    change_gain = round_gain(shared / orthogonal) if orthogonal > 1e-9 * cc else 0.0
    if abs(alone - overlap * change_gain) >= LARGEST_GAIN:
        change_gain = 0.0
    if (alone * vl + change_gain * shared) * values.size < min(_BY_CHANCE, values.size / 2) * vv:
        return 0.0, 0.0
    return round_gain(alone - overlap * change_gain), change_gain


@uncounted
def _inner_products(values: Vector, last: Vector, change: Bfloats) -> tuple[float, ...]:
    vv = vl = vc = ll = lc = cc = widen(splat(0))
    for row in range(row_count(values.size)):
        value = widen(load_part(values, row))
        old, step = widen(load_part(last, row)), widen(load_part(change, row))
        vv += value * value
        vl += value * old
        vc += value * step
        ll += old * old
        lc += old * step
        cc += step * step
    return lane_sum(vv), lane_sum(vl), lane_sum(vc), lane_sum(ll), lane_sum(lc), lane_sum(cc)
