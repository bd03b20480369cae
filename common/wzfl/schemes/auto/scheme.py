"""`Auto`: plans each round, and hands it to the codec."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from wzfl import codec
from wzfl.arrays import Vector
from wzfl.errors import SettingsError
from wzfl.schemes.auto.memory import NO_TAG, Records, next_tag, recall, set_aside
from wzfl.schemes.base import ClientState, Plan, Reply, Retry, Scheme, read_parameter, shares
from wzfl.schemes.options import require_between

_TAG = struct.Struct("<Q")


@dataclass(kw_only=True)
class Auto(Scheme):
    compresses_downlink = True

    client_memory: bool = True
    """Whether clients keep a reference between rounds, for delta coding."""
    memory_cap_mib: float = 2048
    """For the server's records of all clients. Clients past it are served without one."""
    allocation: bool = True
    wyner_ziv: bool = True

    def __post_init__(self) -> None:
        self.require_budget(codec.least_bits(self.dim))
        require_between("memory_cap_mib", self.memory_cap_mib, 0, math.inf)
        for switch in "client_memory", "allocation", "wyner_ziv":
            if not isinstance(value := getattr(self, switch), bool):
                raise SettingsError(f"{switch} must be true or false, not {value!r}")
        self._records = Records(self.dim, self.memory_cap_mib)

    @classmethod
    def default_budget(cls, dim: int) -> int:
        return codec.default_bits(dim, rate=1)

    def plan(self, round: int, attempt: int, clients: Sequence[int]) -> list[Plan]:
        if self.client_memory:
            self._records.admit(clients)
        return [Plan(round, attempt, client, parameters=self._offer(client)) for client in clients]

    def _offer(self, client: int) -> bytes:
        record = self._records.get(client)
        return _TAG.pack(record.tag) if record and self.client_memory else b""

    def encode(self, update: Vector, plan: Plan, state: ClientState) -> bytes:
        key, tag = self.key(plan, "auto"), _tag(plan)
        reference = recall(state.memory, tag, self.dim)
        payload = codec.encode(update, self.budget_bits, key, reference, self.allocation)
        if plan.parameters:
            set_aside(state.memory, tag, payload, key)
        return payload

    def check(self, plan: Plan, payload: bytes) -> None:
        codec.check(payload, self.dim, self.budget_bits, has_reference=_tag(plan) != NO_TAG)

    def decode(self, replies: Sequence[Reply]) -> Vector | Retry:
        messages = []
        for reply, share in zip(replies, shares(replies), strict=True):
            key, reference = self.key(reply.plan, "auto"), codec.NO_REFERENCE
            if record := self._records.get(reply.plan.client):
                reference, record.tag = record.reference, next_tag(record.tag, reply.payload, key)
            messages.append(codec.Message(reply.payload, key, reference, share))
        return codec.decode(messages, self.dim)


def _tag(plan: Plan) -> int:
    return int(read_parameter(plan, _TAG)) if plan.parameters else NO_TAG
