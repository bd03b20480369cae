"""What both sides remember of a client's updates, and predict its next one from."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wzfl.arrays import Vector
from wzfl.codec.lanes import Row, load_part, spread, total, widen
from wzfl.codec.spans import LARGEST_GAIN, Gains, round_gain, row_count
from wzfl.compiled import helper

Trend: TypeAlias = NDArray[np.uint16]


class Reference(NamedTuple):
    level: Vector
    """The last update, as well as its payload told it."""
    trend: Trend
    """The last change in the level, as bfloat16. Without one, the level is not scaled."""

    @classmethod
    def zeros(cls, dim: int) -> "Reference":
        return cls(np.zeros(dim, np.float32), np.zeros(dim, np.uint16))

    @classmethod
    def fixed(cls, level: Vector) -> "Reference":
        return cls(level, NO_REFERENCE.trend)

    def predict(self, gains: Gains, part: slice) -> Vector | float:
        if self.level.size == 0:
            return 0.0
        trend = (self.trend[part].astype(np.uint32) << 16).view(np.float32)
        return np.float32(gains[0]) * self.level[part] + np.float32(gains[1]) * trend


NO_REFERENCE = Reference.zeros(0)
BYTES_A_VALUE = 6


@helper
def predict(level: Row, trend: Row, gains: Gains) -> Row:
    return level * gains[0] + trend * gains[1]


@helper
def fit_gains(values: Vector, level: Vector, trend: Trend) -> Gains:
    """Least squares, for one span."""
    if trend.size == 0:
        return 1.0 if level.size else 0.0, 0.0
    ll = lt = tt = lv = tv = widen(spread(0))
    for row in range(row_count(values.size)):
        v = widen(load_part(values, row))
        a, b = widen(load_part(level, row)), widen(load_part(trend, row))
        ll += a * a
        lt += a * b
        tt += b * b
        lv += a * v
        tv += b * v
    if total(ll) == 0:
        return 0.0, 0.0
    alone, overlap = total(lv) / total(ll), total(lt) / total(ll)
    novelty = total(tt) - overlap * total(lt)
    if novelty > 1e-9 * total(tt):
        trend_gain = round_gain((total(tv) - overlap * total(lv)) / novelty)
        if abs(alone - overlap * trend_gain) < LARGEST_GAIN:
            return round_gain(alone - overlap * trend_gain), trend_gain
    return round_gain(alone), 0.0
