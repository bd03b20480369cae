"""Each side's copy of a client's predictor state, and the tags that keep the copies the same.

A tag is a hash of the payload that made a state, and of all those before it. The plan names the
tag that the server holds, so a client builds only on a state that matches bit for bit.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from wzfl.arrays import Tensors
from wzfl.compression import codec
from wzfl.compression.codec import NO_PREDICTOR, PredictorState
from wzfl.compression.codec.predictor import BYTES_PER_VALUE

NO_TAG = 0

_IDLE_ROUNDS = 20
"""A client that has been away for longer is evicted when another needs the room."""


def _next_tag(tag: int, payload: bytes, key: np.uint64) -> int:
    return xxhash.xxh3_64_intdigest(payload, seed=tag ^ int(key)) | 1


@dataclass(slots=True)
class CachedPredictor:
    """The server's state for one client. The client has the same, unless the tag is `NO_TAG`."""

    state: PredictorState
    tag: int = NO_TAG
    round: int = 0
    """When the client was last asked."""


class PredictorCache(dict[int, CachedPredictor]):
    """By client, for as many clients as fit the cap."""

    def __init__(self, dim: int, cap_mib: float) -> None:
        self._dim, self._capacity = dim, cap_mib * 2**20 / (BYTES_PER_VALUE * dim)

    def admit(self, clients: Sequence[int], round: int) -> None:
        """Start an entry for each client that has none, while there is room."""
        for client in clients:
            if entry := self.pop(client, None):
                entry.round, self[client] = round, entry  # keeps the longest idle first
        for client in clients:
            if client not in self and self._make_room(round):
                self[client] = CachedPredictor(PredictorState.zeros(self._dim), round=round)

    def retag(self, client: int, payload: bytes, key: np.uint64) -> None:
        """After a plain payload, which the client can apply too."""
        if entry := self.get(client):
            entry.tag = _next_tag(entry.tag, payload, key)

    def untag(self, clients: Iterable[int]) -> None:
        for client in self.keys() & clients:
            self[client].tag = NO_TAG

    def _make_room(self, round: int) -> bool:
        if self and len(self) + 1 > self._capacity:
            client, entry = next(iter(self.items()))
            if round - entry.round > _IDLE_ROUNDS:
                del self[client]
        return len(self) + 1 <= self._capacity


def load_predictor(memory: Tensors, tag: int, dim: int) -> PredictorState:
    """The client's state with this tag, or `NO_PREDICTOR`.

    A client learns only from the tag whether its last payload was used, so it applies it here.
    """
    held, pending, key = memory["tags"].tolist() if "tags" in memory else (NO_TAG,) * 3
    if tag == NO_TAG or tag not in (held, pending):
        memory.clear()
        return NO_PREDICTOR
    if "last" not in memory:
        memory.update(PredictorState.zeros(dim)._asdict())
    predictor = PredictorState(memory["last"], memory["change"])
    if tag == pending:
        codec.advance(predictor, memory.pop("payload").tobytes(), np.uint64(key))
        memory["tags"] = np.array([tag, NO_TAG, 0], np.uint64)
    return predictor


def store_pending(memory: Tensors, tag: int, payload: bytes, key: np.uint64) -> None:
    """Keep a payload that answers a plan with this tag, in case the server uses it."""
    held = int(memory["tags"][0]) if memory else NO_TAG
    memory["tags"] = np.array([held, _next_tag(tag, payload, key), key], np.uint64)
    memory["payload"] = np.frombuffer(payload, np.uint8)
