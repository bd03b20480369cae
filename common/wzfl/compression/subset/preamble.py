"""What a payload says before its coded values: its exact zeros, and which tensors it rescaled.

The codec's rotations spread noise over neighbouring slots. The zeros let the decoder clear it from
coordinates that did not move, and the exponents keep a loud tensor's noise from a quiet one.
"""

from typing import NamedTuple

import numpy as np

from wzfl.arrays import Vector
from wzfl.compression.subset import balance, runs
from wzfl.compression.subset.base import Flags, Integers, Subset
from wzfl.errors import PayloadError
from wzfl.randomness import words

_EXPECTED, _RUNS, _THINNED, _EXPONENTS = 1, 2, 4, 8
_EXPONENT = np.dtype([("tensor", "<u2"), ("power", "i1")])
_TOLERANCE = 6
_BLOCK, _ALL_BLOCKS = 64, 256
"""Thinning keeps or drops blocks of so many slots, with a chance in 256ths."""
_MOST_SHARE = 0.6
"""Of a payload, for its preamble."""


class Preamble(NamedTuple):
    length: int
    """In bytes."""
    zeros: Flags | None = None
    """Of the used slots."""
    exponents: Integers | None = None

    def unscale(self, values: Vector, subset: Subset) -> Vector:
        """Undo the exponents in decoded values."""
        if self.exponents is None:
            return values
        return balance.rescale(values, subset.parts, self.exponents)


class Prepared(NamedTuple):
    preamble: bytes
    values: Vector
    """To code after it."""
    rescaled: bool
    energy: float
    """Of the used slots, as they were given."""


def write(
    values: Vector,
    subset: Subset,
    budget: int,
    least: int,
    key: np.uint64,
    moving: Vector | None = None,
) -> Prepared:
    """For a payload of `budget` bytes, of which the coded values need at least `least`.

    It reports the zeros of `moving`, if that is given, and else those of `values`.
    """
    found = balance.survey(values, subset.parts, _TOLERANCE)
    zeros, tensors = None, slice(subset.bounds.size - 1)
    if moving is not None or found.counts[tensors].sum() < subset.used:
        zeros = (values if moving is None else moving)[: subset.used] == 0
    room = min(int(_MOST_SHARE * budget), budget - least) - 1
    exponents = b""
    if found.unbalanced and (most := (room // 2 - 2) // _EXPONENT.itemsize) > 0:
        exponents = _write_exponents(found.exponents, most)
        values = balance.rescale(values, subset.parts, -_read_exponents(exponents, subset)[0])
    kind, pattern = 0, b""
    if zeros is not None:
        kind, pattern, values = _fit_zeros(values, zeros, subset, room - len(exponents), key)
    head = bytes([kind | _EXPONENTS * bool(exponents)]) + exponents + pattern
    return Prepared(head, values, bool(exponents), float(found.energies[tensors].sum()))


def clear(values: Vector, zeros: Flags | None) -> Vector:
    """Remove the noise from the slots that are known to be zero, in place."""
    if zeros is not None:
        values[: zeros.size] *= ~zeros
    return values


def read(payload: bytes, subset: Subset, key: np.uint64) -> Preamble:
    if not payload:
        raise PayloadError("the payload is truncated: it is empty")
    kind, at, exponents = payload[0], 1, None
    if kind >= 2 * _EXPONENTS:
        raise PayloadError("the payload is malformed")
    if kind & _EXPONENTS:
        exponents, length = _read_exponents(payload[at:], subset)
        at += length
    if not kind & (_EXPECTED | _RUNS | _THINNED):
        return Preamble(at, None, exponents)
    expected = subset.expected_zeros if kind & _EXPECTED else None
    if kind & _RUNS and not kind & _THINNED:
        zeros, length = runs.decode(payload[at:], subset.used)
        return Preamble(at + length, zeros if expected is None else zeros ^ expected, exponents)
    zeros = np.zeros(subset.used, bool) if expected is None else expected.copy()
    if kind & _THINNED:
        kept = _kept_slots(subset.used, int.from_bytes(payload[at : at + 1]), key)
        zeros, at = zeros | ~kept, at + 1
        if kind & _RUNS:
            surprises, length = runs.decode(payload[at:], int(np.count_nonzero(kept)))
            zeros[kept] ^= surprises
            at += length
    return Preamble(at, zeros, exponents)


def _write_exponents(exponents: Integers, most: int) -> bytes:
    """Those of the tensors that are furthest off."""
    order = np.argsort(-np.abs(exponents), kind="stable")
    tensors = order[: min(most, np.count_nonzero(exponents))]
    records = np.empty(tensors.size, _EXPONENT)
    records["tensor"], records["power"] = tensors, exponents[tensors]
    return tensors.size.to_bytes(2, "little") + records.tobytes()


def _read_exponents(data: bytes, subset: Subset) -> tuple[Integers, int]:
    count, exponents = int.from_bytes(data[:2], "little"), np.zeros(subset.parts.size - 1, "i8")
    if (length := 2 + count * _EXPONENT.itemsize) > len(data):
        raise PayloadError("the payload is truncated")
    records = np.frombuffer(data, _EXPONENT, count, 2)
    tensors, powers = records["tensor"], records["power"].astype(np.int64)
    if (tensors >= exponents.size).any() or (np.abs(powers) > balance.LARGEST_EXPONENT).any():
        raise PayloadError("the payload is malformed")
    exponents[tensors] = powers
    return exponents, length


def _fit_zeros(
    values: Vector, zeros: Flags, subset: Subset, room: int, key: np.uint64
) -> tuple[int, bytes, Vector]:
    """If the pattern is too long, drop blocks of slots at random, and scale the others up."""
    kind, flags, expected = 0, zeros, subset.expected_zeros
    if expected is not None and runs.count(surprises := zeros != expected) <= runs.count(zeros):
        kind, flags = _EXPECTED, surprises
    if not flags.any():
        return kind, b"", values
    if len(pattern := runs.encode(flags)) <= room:
        return kind | _RUNS, pattern, values
    keep = _ALL_BLOCKS
    while (keep := int(0.9 * keep * room / (len(pattern) + 1))) > 0:
        kept = _kept_slots(zeros.size, keep, key)
        if len(pattern := runs.encode(flags[kept])) < room:
            thinned = values.copy()
            thinned[: kept.size] *= kept * np.float32(_ALL_BLOCKS / keep)
            return kind | _RUNS | _THINNED, bytes([keep]) + pattern, thinned
    return 0, b"", values  # only under the very smallest budgets


def _kept_slots(count: int, keep: int, key: np.uint64) -> Flags:
    blocks = words(key, -(-count // _BLOCK)) >> np.uint64(56) < keep
    return np.repeat(blocks, _BLOCK)[:count]
