"""`WzFedAvg`, in place of Flower's `FedAvg`."""

import itertools
import math
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from logging import WARNING
from typing import Any, cast

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from flwr.serverapp.strategy.strategy_utils import (
    aggregate_arrayrecords,
    validate_message_reply_consistency,
)

from wzfl import limits
from wzfl.config import RunSettings, make_settings
from wzfl.errors import PayloadError, SettingsError
from wzfl.flower import (
    KEY,
    Answer,
    Order,
    Traits,
    holds_answer,
    only_arrays,
    to_tensors,
    with_arrays,
)
from wzfl.layout import Layout, checksum
from wzfl.schemes import Retry
from wzfl_server.flower.roles import guess_layout
from wzfl_server.rounds.coordinator import Coordinator, offer_terms
from wzfl_server.rounds.state import TrainingState

_MOST_ATTEMPTS = 8
_SHORTEST_RETRY_SECONDS = 60.0
_uplinks = itertools.count()
"""A ServerApp may start many strategies. Each numbers its attempts as a restarted server does."""


class WzFedAvg(FedAvg):
    """Flower's `FedAvg` and all its arguments, for clients that reply through `wzfl_mod`.

    Args:
        scheme: The name of the scheme that codes the uplink.
        bits: The uplink budget in bits a weight. Default: the scheme's own.
        seed: The seed of the randomness that the server shares with its clients.
        scheme_options: The scheme's own options, such as {"client_memory": False}.
    """

    def __init__(
        self,
        *args: Any,
        scheme: str = "auto",
        bits: float | None = None,
        seed: int = 0,
        scheme_options: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        # Flower samples the clients, counts the rounds and sends the model.
        self._settings = make_settings(
            clients=limits.CLIENTS,
            min_clients=1,
            rounds=sys.maxsize,
            downlink_bits=32,
            scheme=scheme,
            bits=bits,
            seed=seed,
            scheme_options=scheme_options or {},
        )
        self._uplink: _Uplink | None = None

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = list(super().configure_train(server_round, arrays, config, grid))
        if not messages:
            return messages
        try:
            if not (self._uplink and self._uplink.suits(arrays)):
                self._uplink = _Uplink(self._settings, arrays, self.weighted_by_key)
            return self._uplink.open(arrays, messages, grid)
        except PayloadError as error:
            log(WARNING, "wzfl: round %d is not compressed: %s", server_round, error)
            self._uplink = None
            return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        valid, _ = self._check_and_log_replies(replies, is_train=True, validate=False)
        if not valid:
            return None, None
        key = self.weighted_by_key
        validate_message_reply_consistency([r.content for r in valid], key, check_arrayrecord=False)
        plain = [reply.content for reply in valid if not holds_answer(reply.content)]
        coded = [reply for reply in valid if holds_answer(reply.content)]
        if plain and self._uplink:
            log(
                WARNING,
                "wzfl: %d of %d replies came uncompressed: list wzfl_mod first among the "
                "ClientApp's mods, and reply with the names, shapes and types that were sent",
                len(plain),
                len(valid),
            )
        arrays, used = self._uplink.close(coded) if coded and self._uplink else (None, [])
        if plain:
            arrays = _average([*plain, _as_one(used, arrays, key)] if arrays else plain, key)
        if arrays is None:
            return None, None
        return arrays, self.train_metrics_aggr_fn(used + plain, key)


class _Uplink:
    """Drives a `Coordinator` with Flower's messages, for as long as the model keeps its form."""

    def __init__(self, settings: RunSettings, arrays: ArrayRecord, weight_key: str) -> None:
        tensors = to_tensors(arrays)
        state = TrainingState.initial(guess_layout(tensors), tensors)
        self._terms = offer_terms(settings, state.layout.dim)
        if self._terms.scheme.privacy_loss < math.inf:
            raise SettingsError(
                f"scheme {settings.scheme} cannot be private under Flower, whose replies carry "
                "weights and metrics in the clear: use wzfl's own server"
            )
        self._coordinator = Coordinator(
            settings, self._terms, replace(state, restarts=next(_uplinks))
        )
        self._layout: Layout = state.layout
        self._arrays, self._weight_key = arrays, weight_key
        self._form = _form(arrays)

    def suits(self, arrays: ArrayRecord) -> bool:
        return _form(arrays) == self._form

    def open(self, arrays: ArrayRecord, messages: Sequence[Message], grid: Grid) -> list[Message]:
        """Start a round from these arrays, which need not be the last round's result."""
        state, start = (
            self._coordinator.state,
            TrainingState.initial(self._layout, to_tensors(arrays)),
        )
        state.model, state.buffers = start.model, start.buffers
        self._arrays, self._grid, self._opened = arrays, grid, time.monotonic()
        self._messages = {message.metadata.dst_node_id: message for message in messages}
        self._first_attempt: int | None = None
        self._terms.scheme.check_clients(len(messages))
        return self._attempt(self._messages)

    def close(self, replies: Iterable[Message]) -> tuple[ArrayRecord | None, list[RecordDict]]:
        """The weighted mean of the clients' arrays, and the replies that it stands for."""
        # A retry needs no training, so the first attempt's time is ample.
        timeout = max(time.monotonic() - self._opened, _SHORTEST_RETRY_SECONDS)
        attempts = 1
        while True:
            used, traits = self._receive(replies)
            outcome = self._coordinator.close()
            if not isinstance(outcome, Retry):
                return self._result(traits), list(used.values())
            if attempts == _MOST_ATTEMPTS or len(traits) < self._coordinator.quorum:
                log(WARNING, "wzfl: left out this round's compressed replies: %s", outcome.reason)
                return None, []
            log(WARNING, "wzfl: the round is tried again: %s", outcome.reason)
            replies = self._grid.send_and_receive(self._attempt(used), timeout=timeout)
            attempts += 1

    def _attempt(self, nodes: Iterable[int]) -> list[Message]:
        trains = self._coordinator.open([str(node) for node in nodes])
        if self._first_attempt is None:
            self._first_attempt = next(iter(trains.values())).attempt
        layout, model = self._layout.to_proto(), checksum(self._coordinator.state.model)
        messages = []
        for node, train in trains.items():
            plain = self._messages[int(node)]
            order = Order(self._terms.welcome, layout, train, model, self._first_attempt)
            content = RecordDict({**plain.content, KEY: order.to_record()})
            messages.append(Message(content, int(node), plain.metadata.message_type))
        return messages

    def _receive(self, replies: Iterable[Message]) -> tuple[dict[int, RecordDict], list[Traits]]:
        used, traits = {}, []
        for reply in replies:
            node = reply.metadata.src_node_id
            try:
                if reply.has_error() or not holds_answer(reply.content):
                    raise PayloadError("the node could not repeat its update")
                answer = Answer.from_record(only_arrays(reply.content), self._layout)
                if weight := _weight(reply.content, self._weight_key):
                    answer.reply.header.reply.weight = weight
                    self._coordinator.receive(str(node), answer.reply)
                    traits.append(answer.traits)
                used[node] = reply.content
            except PayloadError as error:
                log(WARNING, "wzfl: rejected the reply of node %d: %s", node, error)
        return used, traits

    def _result(self, traits: Sequence[Traits]) -> ArrayRecord:
        """The codec's noise must not move a frozen layer, nor take a variance below zero."""
        tensors = self._coordinator.tensors()
        for spec, (moved, signed) in zip(self._layout.trained, np.any(traits, axis=0), strict=True):
            if not moved:
                del tensors[spec.name]
            elif not signed:
                np.maximum(tensors[spec.name], 0, out=tensors[spec.name])
        return ArrayRecord(
            {
                name: Array(tensors[name]) if name in tensors else array
                for name, array in self._arrays.items()
            }
        )


def _form(arrays: ArrayRecord) -> dict[str, tuple[str, tuple[int, ...]]]:
    return {name: (array.dtype, array.shape) for name, array in arrays.items()}


def _weight(content: RecordDict, key: str) -> float:
    (metrics,) = content.metric_records.values()
    return cast(float, metrics[key])


def _as_one(contents: Sequence[RecordDict], mean: ArrayRecord, key: str) -> RecordDict:
    """A plain reply that counts as much as all of these."""
    content, total = with_arrays(contents[0], mean), sum(_weight(c, key) for c in contents)
    for name, metrics in content.metric_records.items():
        content[name] = MetricRecord({**metrics, key: total})
    return content


def _average(contents: list[RecordDict], key: str) -> ArrayRecord:
    """FedAvg's mean, except that integers stay integers, and so stay out of the codec."""
    validate_message_reply_consistency(contents, key, check_arrayrecord=True)
    mean = aggregate_arrayrecords(contents, key)
    for name, array in only_arrays(contents[0]).items():
        if np.dtype(array.dtype).kind in "biu":
            mean[name] = Array(np.asarray(np.rint(mean[name].numpy()), array.dtype))
    return mean
