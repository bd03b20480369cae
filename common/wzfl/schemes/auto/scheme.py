"""`Auto`: chooses how each round is coded, and hands the work to the codec."""

import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wzfl.arrays import Vector
from wzfl.compression import codec
from wzfl.compression.codec import NO_PREDICTOR, CodedVector
from wzfl.compression.codec.wyner_ziv import WynerZivCodec
from wzfl.errors import PayloadError, SettingsError
from wzfl.randomness import EVERYONE, stream_key
from wzfl.schemes.auto import groups, side
from wzfl.schemes.auto.correlation import new_sketches
from wzfl.schemes.auto.memory import NO_TAG, PredictorCache, load_predictor, store_pending
from wzfl.schemes.auto.mode_selector import ModeSelector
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
    """Whether clients keep a predictor state between rounds, for delta coding."""
    memory_cap_mib: float = 2048
    """For the server's predictor states of all clients. Clients past it get none."""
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
        self._predictors = PredictorCache(self.dim, self.memory_cap_mib)
        self._wyner_ziv = WynerZivCodec(self.dim, self.budget_bits)
        self._selector = ModeSelector(
            self._wyner_ziv, self.budget_bits, self.client_memory, self.allocation
        )
        self._may_group = self.wyner_ziv and self._wyner_ziv.usable

    @classmethod
    def default_budget(cls, dim: int) -> int:
        return codec.default_bits(dim, rate=1)

    def plan(self, round: int, attempt: int, clients: Sequence[int]) -> list[Plan]:
        if self.client_memory or self._may_group:
            self._predictors.admit(clients, round)
        roles = {}
        if forecast := self._selector.forecast:
            key = stream_key(self.seed, round, attempt, EVERYONE, "groups")
            roles = groups.assign(forecast, self._wyner_ziv, clients, key)
        return [
            Plan(round, attempt, client, *(roles.get(client) or self._plain_role(client)))
            for client in clients
        ]

    def _plain_role(self, client: int) -> tuple[Group, bytes]:
        entry = self._predictors.get(client)
        return Group.PLAIN, _TAG.pack(entry.tag) if entry and self.client_memory else b""

    def encode(self, update: Vector, plan: Plan, state: ClientState) -> bytes:
        if plan.group == Group.PLAIN:
            return self.encode_plain(update, plan, state, self.budget_bits)
        key = self.key(plan, "auto")
        if plan.group == Group.SIDE:
            return side.encode(update, self._slice(plan), self.budget_bits, key)
        return self._wyner_ziv.encode(update, self._wyner_ziv.read_periods(plan.parameters), key)

    def encode_plain(self, update: Vector, plan: Plan, state: ClientState, bits: int) -> bytes:
        """The answer to a plain plan, which may take less than the whole budget."""
        tag, key = _tag(plan), self.key(plan, "auto")
        predictor = load_predictor(state.memory, tag, self.dim)
        payload = codec.encode(update, bits, key, predictor, self.allocation)
        if plan.parameters:
            store_pending(state.memory, tag, payload, key)
        return payload

    def _slice(self, plan: Plan) -> slice:
        if not self._wyner_ziv.usable:
            raise PayloadError("the plan names a side group, for which the budget is too small")
        return side.read_slice(plan, self.dim)

    def check(self, plan: Plan, payload: bytes) -> None:
        if plan.group == Group.WYNER_ZIV:
            require_length(payload, self._wyner_ziv.payload_bytes)
        elif plan.group == Group.SIDE:
            side.check(payload, self._slice(plan), self.budget_bits)
        else:
            codec.check(payload, self.dim, self.budget_bits, has_predictor=_tag(plan) != NO_TAG)

    def decode(self, replies: Sequence[Reply]) -> Vector | Retry:
        whole = [reply.plan.client for reply in replies if reply.plan.group != Group.SIDE]
        sketched = self._selector.clients_to_sketch(whole) if self._may_group else []
        sketches = new_sketches(len(sketched), self.dim)
        by_client = {client: sketches[index].ravel() for index, client in enumerate(sketched)}
        plain, side_group, modulo_group = self._sort(replies, by_client)

        mean = np.zeros(self.dim, np.float32)
        if (forecast := self._selector.forecast) and (side_group or modulo_group):
            # Only the server can work out what these clients' predictor states become.
            self._predictors.untag(plan.client for plan, _ in side_group + modulo_group)
            if retry := groups.decode(forecast, self._wyner_ziv, side_group, modulo_group, mean):
                self._selector.fall_back()
                return retry
        codec.decode([coded for _, coded in plain], mean)
        for plan, coded in plain:
            self._predictors.retag(plan.client, coded.payload, coded.key)
        side_clients = [plan.client for plan, _ in side_group]
        if sketched and not self._selector.observe(
            sketches, sketched, side_clients, len(replies), mean if modulo_group else None
        ):
            return Retry("the Wyner-Ziv groups left far more error than plain payloads would")
        return mean

    def _sort(
        self, replies: Sequence[Reply], sketches: Mapping[int, Vector]
    ) -> list[list[groups.CodedReply]]:
        """The replies of each group, as the codec takes them."""
        by_group: list[list[groups.CodedReply]] = [[] for _ in range(len(Group))]
        for reply, share in zip(replies, shares(replies), strict=True):
            plan, entry = reply.plan, self._predictors.get(reply.plan.client)
            predictor = entry.state if entry else NO_PREDICTOR
            sketch = sketches.get(plan.client, codec.EMPTY)
            coded = CodedVector(reply.payload, self.key(plan, "auto"), predictor, share, sketch)
            by_group[plan.group].append((plan, coded))
        return by_group


def _tag(plan: Plan) -> int:
    return int(read_parameter(plan, _TAG)) if plan.parameters else NO_TAG
