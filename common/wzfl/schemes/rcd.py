"""The scheme `rcd`, the channel of random coordinate descent: one coordinate a message."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wzfl.arrays import Vector
from wzfl.errors import PayloadError
from wzfl.randomness import words
from wzfl.schemes.base import (
    ClientState,
    Group,
    Plan,
    Reply,
    Scheme,
    read_parameter,
    require_length,
    shares,
)
from wzfl.updates import require_finite

_COORDINATE = struct.Struct("<I")
_VALUE = struct.Struct("<f")


@dataclass(kw_only=True)
class Rcd(Scheme):
    """`plan` leaves the coordinate to public randomness. An adaptive protocol names it with `ask`.

    >>> channel = Rcd(dim=3, budget_bits=32)
    >>> plan = channel.ask(round=1, attempt=0, client=0, coordinate=2)
    >>> payload = channel.encode(np.float32([5, 6, 7]), plan, ClientState())
    >>> channel.read(Reply(plan, payload))
    (2, 7.0)
    """

    def __post_init__(self) -> None:
        self.require_budget(self.default_budget(self.dim))

    @classmethod
    def default_budget(cls, dim: int) -> int:
        return 8 * _VALUE.size

    def ask(self, round: int, attempt: int, client: int, coordinate: int) -> Plan:
        """A plan for this coordinate. Take its reply to `read`: `decode` assumes a uniform draw."""
        return Plan(round, attempt, client, Group.PLAIN, _COORDINATE.pack(self._known(coordinate)))

    def read(self, reply: Reply) -> tuple[int, float]:
        """The coordinate that a reply reveals, and the update's value there."""
        return self._coordinate(reply.plan), _VALUE.unpack(reply.payload)[0]

    def encode(self, update: Vector, plan: Plan, state: ClientState) -> bytes:
        return _VALUE.pack(update[self._coordinate(plan)])

    def check(self, plan: Plan, payload: bytes) -> None:
        require_length(payload, _VALUE.size)
        require_finite(np.frombuffer(payload, "<f4"))

    def decode(self, replies: Sequence[Reply]) -> Vector:
        mean = np.zeros(self.dim, np.float32)
        for reply, share in zip(replies, shares(replies), strict=True):
            coordinate, value = self.read(reply)
            mean[coordinate] += self.dim * share * value
        return mean

    def _coordinate(self, plan: Plan) -> int:
        if plan.parameters:
            return self._known(read_parameter(plan, _COORDINATE))
        return int(words(self.key(plan, "coordinate"), 1)[0]) * self.dim >> 64

    def _known(self, coordinate: int) -> int:
        if not 0 <= coordinate < self.dim:
            raise PayloadError(f"the plan names coordinate {coordinate}, but there are {self.dim}")
        return coordinate
