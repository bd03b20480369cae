"""`Auto`: chooses how each round is coded, and hands the work to the codec."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wzfl import codec
from wzfl.arrays import Vector
from wzfl.codec import NO_REFERENCE, Message, modulo
from wzfl.codec.stripes import Stripes
from wzfl.errors import SettingsError
from wzfl.randomness import EVERYONE, stream_key
from wzfl.schemes.auto import groups
from wzfl.schemes.auto.advisor import Advisor
from wzfl.schemes.auto.agreement import new_sketches
from wzfl.schemes.auto.memory import NO_TAG, Records, next_tag, recall, set_aside
from wzfl.schemes.base import (
    ClientState,
    Group,
    Plan,
    Reply,
    Retry,
    Scheme,
    read_parameter,
    require_length,
    shares,
)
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
    """Switched off, plain payloads give every part of an update the same rate."""
    wyner_ziv: bool = True
    """Switched off, every round is plain."""

    def __post_init__(self) -> None:
        self.require_budget(codec.least_bits(self.dim))
        require_between("memory_cap_mib", self.memory_cap_mib, 0, math.inf)
        for switch in "client_memory", "allocation", "wyner_ziv":
            if not isinstance(value := getattr(self, switch), bool):
                raise SettingsError(f"{switch} must be true or false, not {value!r}")
        self._records = Records(self.dim, self.memory_cap_mib)
        self._stripes = Stripes(self.dim, self.budget_bits)
        self._advisor = Advisor(self._stripes, self.dim, self.budget_bits, self.client_memory)
        self._may_group = self.wyner_ziv and self._stripes.usable

    @classmethod
    def default_budget(cls, dim: int) -> int:
        return codec.default_bits(dim, rate=1)

    def plan(self, round: int, attempt: int, clients: Sequence[int]) -> list[Plan]:
        if self.client_memory or self._may_group:
            self._records.admit(clients, round)
        roles = {}
        if forecast := self._advisor.forecast:
            key = stream_key(self.seed, round, attempt, EVERYONE, "groups")
            roles = groups.assign(forecast, self._stripes, clients, key)
        return [
            Plan(round, attempt, client, *(roles.get(client) or self._plain_role(client)))
            for client in clients
        ]

    def _plain_role(self, client: int) -> tuple[Group, bytes]:
        record = self._records.get(client)
        return Group.PLAIN, _TAG.pack(record.tag) if record and self.client_memory else b""

    def encode(self, update: Vector, plan: Plan, state: ClientState) -> bytes:
        key = self.key(plan, "auto")
        if plan.group == Group.SIDE:
            return codec.encode(update[groups.read_slice(plan, self.dim)], self.budget_bits, key)
        if plan.group == Group.WYNER_ZIV:
            out = np.empty(self._stripes.payload_bytes, np.uint8)
            modulo.write_stripes(update, self._stripes.read_periods(plan.parameters), key, out)
            return out.tobytes()
        tag = _tag(plan)
        reference = recall(state.memory, tag, self.dim)
        payload = codec.encode(update, self.budget_bits, key, reference, self.allocation)
        if plan.parameters:
            set_aside(state.memory, tag, payload, key)
        return payload

    def check(self, plan: Plan, payload: bytes) -> None:
        if plan.group == Group.SIDE:
            part = groups.read_slice(plan, self.dim)
            codec.check(payload, part.stop - part.start, self.budget_bits, has_reference=False)
        elif plan.group == Group.WYNER_ZIV:
            require_length(payload, self._stripes.payload_bytes)
        else:
            codec.check(payload, self.dim, self.budget_bits, has_reference=_tag(plan) != NO_TAG)

    def decode(self, replies: Sequence[Reply]) -> Vector | Retry:
        seen = [reply.plan.client for reply in replies if reply.plan.group != Group.SIDE]
        del seen[self._advisor.watched(len(seen)) if self._may_group else 0 :]
        sketches = new_sketches(len(seen), self.dim)
        sketch_of = {client: sketch.ravel() for client, sketch in zip(seen, sketches, strict=True)}

        by_group: list[list[tuple[Plan, Message]]] = [[] for _ in Group]
        for reply, share in zip(replies, shares(replies), strict=True):
            plan, record = reply.plan, self._records.get(reply.plan.client)
            reference = record.reference if record else NO_REFERENCE
            sketch = sketch_of.get(plan.client, codec.NOTHING)
            message = Message(reply.payload, self.key(plan, "auto"), reference, share, sketch)
            by_group[plan.group].append((plan, message))
            if record and plan.group != Group.PLAIN:
                record.tag = NO_TAG  # only the server can work out what the record becomes

        mean = np.zeros(self.dim, np.float32)
        plain, side, rest = by_group
        forecast = self._advisor.forecast if side or rest else None
        if forecast and (retry := groups.decode(forecast, self._stripes, side, rest, mean)):
            self._advisor.fail()
            return retry
        codec.decode([message for _, message in plain], mean)
        for plan, message in plain:
            if record := self._records.get(plan.client):
                record.tag = next_tag(record.tag, message.payload, message.key)
        if seen:
            unseen = [plan.client for plan, _ in side]
            self._advisor.learn(sketches, seen, unseen, len(replies), mean if rest else None)
        return mean


def _tag(plan: Plan) -> int:
    return int(read_parameter(plan, _TAG)) if plan.parameters else NO_TAG
