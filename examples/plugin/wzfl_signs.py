"""The scheme `signs`: an update's largest magnitude, and one unbiased random sign a weight."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wzfl.arrays import Vector
from wzfl.randomness import words
from wzfl.schemes.base import ClientState, Plan, Reply, Scheme, require_length, shares
from wzfl.updates import require_finite

_SCALE = struct.Struct("<f")


@dataclass(kw_only=True)  # any fields that you add become the scheme's options
class Signs(Scheme):
    def __post_init__(self) -> None:
        self.require_budget(self.default_budget(self.dim))

    @classmethod
    def default_budget(cls, dim: int) -> int:
        return 8 * _SCALE.size + dim

    def encode(self, update: Vector, plan: Plan, state: ClientState) -> bytes:
        scale = np.abs(update).max()
        thresholds = scale * (words(self.key(plan, "signs"), self.dim) / 2**63 - 1)
        return _SCALE.pack(scale) + np.packbits(update > thresholds).tobytes()

    def check(self, plan: Plan, payload: bytes) -> None:
        require_length(payload, (self.default_budget(self.dim) + 7) // 8)
        require_finite(np.frombuffer(payload, "<f4", count=1))

    def decode(self, replies: Sequence[Reply]) -> Vector:
        mean = np.zeros(self.dim, np.float32)
        for reply, share in zip(replies, shares(replies), strict=True):
            (scale,) = _SCALE.unpack_from(reply.payload)
            packed = np.frombuffer(reply.payload, np.uint8, offset=_SCALE.size)
            mean += share * scale * (2.0 * np.unpackbits(packed, count=self.dim) - 1)
        return mean
