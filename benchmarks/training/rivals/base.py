"""What a rival is, and the parts that several share."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from wzfl.arrays import Vector

Shapes: TypeAlias = list[tuple[int, ...]]
_Scalar = TypeVar("_Scalar", bound=np.generic)


class Delivery(NamedTuple):
    """The mean that every replica gets, and the payloads' bytes summed over clients."""

    mean: Vector
    uplink_bytes: int
    downlink_bytes: int


class Rival(Protocol):
    def exchange(self, updates: list[Vector], shares: Vector) -> Delivery:
        """One round. `shares` are the clients' weights, and sum to 1."""


class Codec(Protocol):
    """Both ends of one sender's link."""

    def encode(self, vector: Vector) -> bytes: ...

    def decode(self, payload: bytes) -> Vector: ...


class Sender:
    """With `feedback`, that share of what a payload left out is added to the next vector."""

    def __init__(self, codec: Codec, feedback: float) -> None:
        self._codec, self._feedback = codec, feedback
        self._residual: Vector | float = 0.0

    def send(self, vector: Vector) -> tuple[Vector, int]:
        """What the receiver decodes, and the payload's length."""
        owed = vector + self._residual
        received = self._codec.decode(payload := self._codec.encode(owed))
        self._residual = np.float32(self._feedback) * (owed - received)
        return received, len(payload)


class Relayed:
    """Every client gets the other clients' payloads, and takes the mean itself."""

    def __init__(self, senders: list[Sender]) -> None:
        self._senders = senders

    def exchange(self, updates: list[Vector], shares: Vector) -> Delivery:
        received, lengths = zip(*map(Sender.send, self._senders, updates), strict=True)
        return Delivery(shares @ np.array(received), sum(lengths), sum(lengths) * (len(shares) - 1))


class BothWays:
    """The server codes the mean as the clients code their updates, at twice their rate."""

    def __init__(self, sender: Callable[[float], Sender], clients: int, bits: float) -> None:
        self._uplink = Relayed([sender(bits) for _ in range(clients)])
        self._server = sender(2 * bits)

    def exchange(self, updates: list[Vector], shares: Vector) -> Delivery:
        uplink = self._uplink.exchange(updates, shares)
        mean, length = self._server.send(uplink.mean)
        return Delivery(mean, uplink.uplink_bytes, length * len(shares))


class Density:
    """The share of coordinates to keep, steered so that entropy-coded payloads meet a rate."""

    def __init__(self, bits: float) -> None:
        self._bits = bits
        self.share = bits / 8

    def observe(self, payload: bytes, dim: int) -> None:
        self.share = min(1, self.share * (self._bits * dim / (8 * len(payload))) ** 0.8)


def split(vector: NDArray[_Scalar], shapes: Shapes) -> list[NDArray[_Scalar]]:
    """The vector's tensors, as views."""
    ends = np.cumsum([np.prod(shape) for shape in shapes])[:-1]
    return [part.reshape(shape) for part, shape in zip(np.split(vector, ends), shapes, strict=True)]
