"""Trellis-coded quantization (Marcellin and Fischer, 1990), with one path in each lane.

Points lie a quarter apart, in four cosets: c, c + 1/4, c + 1/2 and c + 3/4 for whole c. A value's
first bit extends a path through Ungerboeck's 8-state code, which names the coset, and its other
bits are c. Choosing the whole path at once leaves about a quarter less error than rounding.
"""

import numpy as np

from wzfl.arrays import Bytes, Vector
from wzfl.compression.compiled import helper, uncounted
from wzfl.compression.simd import (
    LANES,
    Row,
    floor,
    less,
    load,
    load_mask,
    maximum,
    minimum,
    rint,
    splat,
    store,
    store_mask,
    where,
)

_STATES = 8


@helper
def write_points(targets: Vector, weights: Vector, bits: int, wrap: bool, out: Bytes) -> None:
    """Write the points with the least weighted squared distance from the targets.

    c runs from 0 to 2**(bits - 1) - 1. With `wrap` it runs on, and only its low bits are written.
    """
    count = np.float32(1 << (bits - 1))
    lowest, highest = (-np.inf, np.inf) if wrap else (0.0, 2.0 ** (bits - 1) - 1)
    _write_path(targets, weights, lowest, highest, bits, out)
    last = second = third = 0
    for row in range(targets.size // LANES if bits > 1 else 0):
        step = load_mask(out, row * bits)
        whole = _whole(load(targets, row) - _coset(step, last, second, third), lowest, highest)
        whole -= floor(whole * (1 / count)) * count
        place = count
        for plane in range(1, bits):
            place *= np.float32(0.5)
            clear = less(whole, place)
            store_mask(out, row * bits + plane, ~clear)
            whole = where(clear, whole, whole - place)
        last, second, third = step, last, second


@uncounted
def read_points(data: Bytes, bits: int, points: Vector) -> None:
    last = second = third = 0
    for row in range(points.size // LANES):
        whole = splat(0)
        for plane in range(1, bits):
            whole += whole + where(load_mask(data, row * bits + plane), 1, 0)
        step = load_mask(data, row * bits)
        store(points, row, whole + _coset(step, last, second, third))
        last, second, third = step, last, second


@helper
def _coset(step: int, last: int, second: int, third: int) -> Row:
    """The coset that follows from a path's four latest bits."""
    return where(step ^ second ^ third, 0.5, 0) + where(last, 0.25, 0)


@helper
def _whole(target: Row, lowest: float, highest: float) -> Row:
    return minimum(maximum(rint(target), lowest), highest)


@helper
def _distortion(target: Row, weight: Row, lowest: float, highest: float) -> Row:
    distance = target - _whole(target, lowest, highest)
    return distance * distance * weight


@helper
def _write_path(
    targets: Vector, weights: Vector, lowest: float, highest: float, bits: int, out: Bytes
) -> None:
    """Viterbi's search. A state is a path's three latest bits, with the latest lowest."""
    rows = targets.size // LANES
    dropped = np.empty(rows * _STATES * 2, np.uint8)  # the bit that each survivor shifted out
    s0 = splat(0)
    s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(np.inf)
    for row in range(rows):
        target, weight = load(targets, row), load(weights, row)
        m0 = _distortion(target, weight, lowest, highest)
        m1 = _distortion(target - 0.25, weight, lowest, highest)
        m2 = _distortion(target - 0.5, weight, lowest, highest)
        m3 = _distortion(target - 0.75, weight, lowest, highest)
        branches = (
            (s0 + m0, s4 + m2),
            (s0 + m2, s4 + m0),
            (s1 + m1, s5 + m3),
            (s1 + m3, s5 + m1),
            (s2 + m2, s6 + m0),
            (s2 + m0, s6 + m2),
            (s3 + m3, s7 + m1),
            (s3 + m1, s7 + m3),
        )
        at = row * _STATES
        s0 = _survivor(branches[0], dropped, at)
        s1 = _survivor(branches[1], dropped, at + 1)
        s2 = _survivor(branches[2], dropped, at + 2)
        s3 = _survivor(branches[3], dropped, at + 3)
        s4 = _survivor(branches[4], dropped, at + 4)
        s5 = _survivor(branches[5], dropped, at + 5)
        s6 = _survivor(branches[6], dropped, at + 6)
        s7 = _survivor(branches[7], dropped, at + 7)

    best, last, second, third = s0, 0, 0, 0
    for state, cost in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
        better = less(cost, best)
        best = minimum(cost, best)
        last = _pick(better, -(state & 1), last)
        second = _pick(better, -(state >> 1 & 1), second)
        third = _pick(better, -(state >> 2), third)

    for row in range(rows - 1, -1, -1):
        store_mask(out, row * bits, last)
        at = row * _STATES
        low = _pick(second, _of_pair(dropped, at + 2, last), _of_pair(dropped, at, last))
        high = _pick(second, _of_pair(dropped, at + 6, last), _of_pair(dropped, at + 4, last))
        last, second, third = second, third, _pick(third, high, low)


@uncounted
def _survivor(costs: tuple[Row, Row], dropped: Bytes, at: int) -> Row:
    store_mask(dropped, at, less(costs[1], costs[0]))
    return minimum(costs[1], costs[0])


@uncounted
def _of_pair(masks: Bytes, at: int, odd: int) -> int:
    return _pick(odd, load_mask(masks, at + 1), load_mask(masks, at))


@helper
def _pick(mask: int, a: int, b: int) -> int:
    """`where`, for masks."""
    return b ^ (mask & (a ^ b))
