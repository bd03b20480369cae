"""A client's stream to the server, and getting it back when it is lost."""

import logging
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue

import grpc

from wzfl.errors import LinkError
from wzfl.limits import quoted
from wzfl.link import Address, keepalive_options
from wzfl.pb import federation_pb2 as pb
from wzfl.wire import SERVICE, Assembler, Message

log = logging.getLogger(__name__)

_METHOD = f"/{SERVICE}/Join"
_BACKOFF_SECONDS = (0.05, 5.0)
_BACKOFF_GROWTH = 1.3
_FINAL = {
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.UNIMPLEMENTED,
}


class LinkLostError(LinkError):
    """The stream ended, and a new one may work."""


class Stream:
    def __init__(self, channel: grpc.Channel, attachment_limit: int) -> None:
        self._outbox: SimpleQueue[Message[pb.ClientFrame] | None] = SimpleQueue()
        self._limit = attachment_limit
        self._assembler = Assembler(pb.ServerFrame)
        join: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(_METHOD)
        self._call = join(self._frames())

    def send(self, message: Message[pb.ClientFrame]) -> None:
        """Queue a message. If the link is lost, the next `receive` says so."""
        self._outbox.put(message)

    def receive(self) -> Message[pb.ServerFrame]:
        try:
            for data in self._call:
                if message := self._assembler.feed(data, self._limit):
                    return message
        except grpc.RpcError as error:
            reason = quoted(error.details() or "")
            if error.code() in _FINAL:
                raise LinkError(f"the server refused this client: {reason}") from None
            raise LinkLostError(reason) from None
        raise LinkLostError("the server closed the stream")

    def close(self) -> None:
        self._outbox.put(None)
        self._call.cancel()

    def _frames(self) -> Iterator[bytes]:
        while message := self._outbox.get():
            yield from message.frames()


class Dialer:
    """Opens streams to one server, with backoff, until it has been away for `patience` seconds."""

    def __init__(self, server: str, insecure: bool, patience: float, link_timeout: float) -> None:
        self._address = Address.parse(server)
        self._address.require_plaintext_allowed(insecure)
        self._patience = patience
        self._options = [
            *keepalive_options(link_timeout),
            ("grpc.use_local_subchannel_pool", 1),  # clients in one process get a link each
            ("grpc.enable_http_proxy", int(not self._address.is_loopback)),
        ]
        self.succeeded()

    @contextmanager
    def open(self, attachment_limit: int) -> Iterator[Stream]:
        with grpc.insecure_channel(str(self._address), self._options) as channel:
            stream = Stream(channel, attachment_limit)
            try:
                yield stream
            finally:
                stream.close()

    def succeeded(self) -> None:
        self._away_since: float | None = None
        self._backoff = _BACKOFF_SECONDS[0]

    def wait_after(self, error: Exception) -> None:
        if self._away_since is None:
            self._away_since = time.monotonic()
            log.warning("no link to %s (%s): trying again", self._address, error)
        if time.monotonic() - self._away_since >= self._patience:
            raise LinkError(
                f"no link to {self._address} for {self._patience:g} s ({error}): "
                "check that the server is running there"
            ) from None
        time.sleep(self._backoff * random.SystemRandom().uniform(0.8, 1.2))
        self._backoff = min(self._backoff * _BACKOFF_GROWTH, _BACKOFF_SECONDS[1])
