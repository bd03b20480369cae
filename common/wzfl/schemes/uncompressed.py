"""The scheme `none`: float32, the yardstick for all the others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wzfl.arrays import Vector
from wzfl.schemes.base import ClientState, Plan, Reply, Scheme, require_length, shares
from wzfl.updates import require_finite


@dataclass(kw_only=True)
class Uncompressed(Scheme):
    def __post_init__(self) -> None:
        self.require_budget(self.default_budget(self.dim))

    @classmethod
    def default_budget(cls, dim: int) -> int:
        return 32 * dim

    def encode(self, update: Vector, plan: Plan, state: ClientState) -> bytes:
        return update.astype("<f4", copy=False).tobytes()

    def check(self, plan: Plan, payload: bytes) -> None:
        require_length(payload, 4 * self.dim)
        require_finite(np.frombuffer(payload, "<f4"))

    def decode(self, replies: Sequence[Reply]) -> Vector:
        mean, term = np.zeros(self.dim, np.float32), np.empty(self.dim, np.float32)
        for reply, share in zip(replies, shares(replies), strict=True):
            mean += np.multiply(np.frombuffer(reply.payload, "<f4"), share, out=term)
        return mean
