"""The side group: each client sends one slice of its update, finely, and a probe of all of it.

The slices show what is new in all updates alike. The probe lets the server notice a client that is
far from the others outside its slice.
"""

import struct
from collections.abc import Sequence

import numpy as np

from wzfl import codec
from wzfl.arrays import Floats, Vector
from wzfl.codec import Message
from wzfl.codec.spans import Gains
from wzfl.errors import PayloadError
from wzfl.randomness import words
from wzfl.schemes.base import Plan

SLICE = struct.Struct("<QQ")

_PROBES = 4
PROBE_BYTES = 4 * _PROBES


def read_slice(plan: Plan, dim: int) -> slice:
    if len(plan.parameters) == SLICE.size:
        start, stop = SLICE.unpack(plan.parameters)
        if start < stop <= dim:
            return slice(start, stop)
    raise PayloadError("the plan names no slice of the update for the side group")


def encode(update: Vector, part: slice, budget_bits: int, key: np.uint64) -> bytes:
    coded = codec.encode(update[part], budget_bits - 8 * PROBE_BYTES, key)
    return _probe(update, key).astype("<f4").tobytes() + coded


def check(payload: bytes, part: slice, budget_bits: int) -> None:
    size, budget = part.stop - part.start, budget_bits - 8 * PROBE_BYTES
    codec.check(payload[PROBE_BYTES:], size, budget, has_reference=False)


def find_common(by_slice: Sequence[tuple[slice, list[Message]]], gains: Gains, dim: int) -> Vector:
    """The side group's mean of what its records did not predict."""
    common = np.zeros(dim, np.float32)
    for part, copies in by_slice:
        share = 1 / len(copies)
        for payload, key, reference, _, _ in copies:
            codec.decode([Message(payload[PROBE_BYTES:], key, share=share)], common[part])
            common[part] -= share * reference.predict(gains, part)
    return common


def miss(message: Message, gains: Gains, common: Vector) -> float:
    """Roughly, the energy by which the server's guess misses this client's whole update."""
    guess = common + message.reference.predict(gains, slice(None))
    with np.errstate(invalid="ignore"):
        gaps = np.frombuffer(message.payload, "<f4", _PROBES) - _probe(guess, message.key)
    return float(gaps @ gaps)


def _probe(values: Vector, key: np.uint64) -> Floats:
    """The sum of each quarter of the values, with random signs."""
    stream = words(~key, -(-values.size // 64)).astype("<u8").view(np.uint8)
    signs = 1 - 2 * np.unpackbits(stream, count=values.size, bitorder="little").view(np.int8)
    quarters = np.arange(_PROBES) * values.size // _PROBES
    return np.add.reduceat(values * signs, quarters, dtype=np.float64)
