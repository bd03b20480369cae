"""PowerSGD (Vogels, Karimireddy and Jaggi, 2019), with warm start and error feedback.

At rank 1 its float32 factors already cost more than half a bit a weight on these models. So that
it can meet the others' rates, they go up at 4 bits a value and come down at 8.
"""

import math

import numpy as np
from ml_dtypes import bfloat16

from benchmarks.training.rivals.base import Delivery, Shapes, split
from wzfl.arrays import Vector

_UPLINK_BITS, _DOWNLINK_BITS = 4, 8


class PowerSgd:
    def __init__(self, shapes: Shapes, clients: int, bits: float, seed: int) -> None:
        self._shapes = [(s[0], math.prod(s[1:])) if len(s) > 1 else s for s in shapes]
        dim = sum(map(math.prod, shapes))
        in_vectors = sum(shape[0] for shape in self._shapes if len(shape) == 1)
        per_rank = sum(sum(shape) for shape in self._shapes if len(shape) == 2)
        rank = max(1, round((bits * dim / _UPLINK_BITS - in_vectors) / per_rank))
        rng = np.random.default_rng(seed)
        self._bases = [
            rng.standard_normal((min(rank, *s), s[-1]), np.float32) for s in self._shapes
        ]
        self._owed = np.zeros((clients, dim), np.float32)
        self._uplink_bytes = self._downlink_bytes = 0

    def exchange(self, updates: list[Vector], shares: Vector) -> Delivery:
        self._owed += updates
        self._uplink_bytes = self._downlink_bytes = 0
        by_tensor = zip(*(split(owed, self._shapes) for owed in self._owed), strict=True)
        means = [self._tensor(owed, shares, index) for index, owed in enumerate(by_tensor)]
        return Delivery(np.concatenate(means, axis=None), self._uplink_bytes, self._downlink_bytes)

    def _tensor(self, owed: tuple[Vector, ...], shares: Vector, index: int) -> Vector:
        """One tensor's mean. What each client has sent is taken off what it owes, in place."""
        if owed[0].ndim == 1:
            sent, mean = self._average(np.array(owed)[:, None], shares)
            for vector, part in zip(owed, sent, strict=True):
                vector -= part[0]
            return mean
        _, left = self._average(np.array([self._bases[index] @ one.T for one in owed]), shares)
        columns = np.linalg.qr(left.T).Q
        sent, right = self._average(np.array([columns.T @ one for one in owed]), shares)
        for matrix, part in zip(owed, sent, strict=True):
            matrix -= columns @ part
        self._bases[index] = right
        return np.asarray(columns @ right)

    def _average(self, factors: Vector, shares: Vector) -> tuple[Vector, Vector]:
        """Each client's factor as the server decodes it, and their mean as the clients do."""
        sent, uplink_bytes = _quantize(factors, _UPLINK_BITS)
        mean, downlink_bytes = _quantize(np.tensordot(shares, sent, 1), _DOWNLINK_BITS)
        self._uplink_bytes += uplink_bytes
        self._downlink_bytes += downlink_bytes * len(shares)
        return sent, mean


def _quantize(rows: Vector, bits: int) -> tuple[Vector, int]:
    """Uniform levels with a scale for each row: the decoded values, and the payload's length."""
    top = 2 ** (bits - 1) - 1
    scales = (np.abs(rows).max(axis=-1, keepdims=True) / top + 1e-30).astype(bfloat16)
    steps = scales.astype(np.float32)
    levels = np.rint(rows / steps).clip(-top, top)
    digits = np.unpackbits((levels + top).astype(np.uint8).reshape(-1, 1), axis=1)[:, -bits:]
    return levels * steps, len(scales.tobytes() + np.packbits(digits).tobytes())
