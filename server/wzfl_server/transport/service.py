"""The transport of a real run: a gRPC server on the network's thread."""

import asyncio
import errno
import gc
import inspect
import logging
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import grpc
from grpc import StatusCode
from grpc_health.v1 import health, health_pb2_grpc

from wzfl.config import RunSettings
from wzfl.errors import DivergenceError, SettingsError, WzflError
from wzfl.model.layout import Layout
from wzfl.protocol.event_loop import submit
from wzfl.protocol.limits import SPARE_CONNECTIONS
from wzfl.protocol.link import Address, keepalive_options
from wzfl_server.application import Application
from wzfl_server.logs import ThrottledLog
from wzfl_server.rounds.events import Event
from wzfl_server.rounds.records import Traffic
from wzfl_server.transport.client_manager import ClientManager
from wzfl_server.transport.federation import FederationService
from wzfl_server.transport.layouts import LayoutPolicy

log = logging.getLogger(__name__)

_OBJECTS_A_CLIENT = 40
_LONGEST_WAIT = 0.1
"""So that a stop is noticed, and checkpoints are written while clients train."""


class GrpcTransport:
    def __init__(
        self, settings: RunSettings, run_id: int, checks: Sequence[Callable[[Layout], None]]
    ) -> None:
        self._settings, self.address = settings, Address.parse(settings.listen)
        self.traffic = Traffic()
        self.log = ThrottledLog(log, burst=2 * settings.clients + 20)
        self.halt: WzflError | None = None
        self._layouts = LayoutPolicy(settings, checks, self.stop)
        self._clients = ClientManager(settings, run_id, self._layouts, self.log)

    def now(self) -> float:
        return time.monotonic()

    def receive(self, until: float) -> Event | None:
        self._clients.calls.flush()
        event = self._clients.events.get(timeout=min(until - self.now(), _LONGEST_WAIT))
        if self.halt:
            raise self.halt
        return event

    def settle(self, layout: Layout) -> None:
        self._layouts.settled = layout
        if self._settings.secure_aggregation:
            self._clients.calls.put(self._clients.refuse_unsuited)

    def stop(self, reason: WzflError) -> None:
        self.halt, self._clients.closing = self.halt or reason, True

    @contextmanager
    def listening(self, application: Application) -> Iterator[None]:
        """On the way out, tell the clients why the server left."""
        settings = self._settings
        service = FederationService(self._clients, application, self.traffic, settings.link_timeout)
        server, self.address = submit(_listen(settings, service)).result()
        log.info("listening on %s: 0 of %d connected", self.address, settings.clients)
        if settings.secure_aggregation:
            log.info("secure aggregation is on: this server learns only sums over its clients")
        code, reason = StatusCode.UNAVAILABLE, "the server has stopped"
        try:
            with _fewer_collections(settings.clients):
                yield
        except DivergenceError as error:
            reason = f"the server has stopped, because {error}"
            raise
        except SettingsError as error:  # resuming cannot help, so the clients should not wait
            code, reason = StatusCode.FAILED_PRECONDITION, f"the run has ended: {error}"
            raise
        finally:
            submit(self._close(server, code, reason)).result()

    async def _close(self, server: grpc.aio.Server, code: StatusCode, reason: str) -> None:
        self._clients.dismiss_all(code, reason)
        await shut_down(server)


@contextmanager
def _fewer_collections(clients: int) -> Iterator[None]:
    """Each client's objects live for a round. Scanning them over and over would take a quarter of
    the server's time with 5,000 clients."""
    youngest, *older = gc.get_threshold()
    if youngest:  # at 0, collection is off
        gc.set_threshold(max(youngest, _OBJECTS_A_CLIENT * clients), *older)
    try:
        yield
    finally:
        gc.set_threshold(youngest, *older)


async def _listen(
    settings: RunSettings, service: FederationService
) -> tuple[grpc.aio.Server, Address]:
    """A started server, and its address, with any port 0 filled in.

    With credentials, every service on it is behind the auth interceptor.
    """
    address, interceptor = Address.parse(settings.listen), None
    if settings.credentials:
        from wzfl_server.tls.interceptor import AuthInterceptor  # slow to import

        interceptor = AuthInterceptor(settings.credentials)
    # gRPC stops its poller when its last object is freed. That may be on another thread, which
    # would close a socket that this loop is reading, so take a reference that is never returned.
    grpc.aio.init_grpc_aio()
    room = 2 * settings.clients + SPARE_CONNECTIONS
    server = grpc.aio.server(
        handlers=[service],
        interceptors=[interceptor] if interceptor else None,
        maximum_concurrent_rpcs=room,
        options=[
            *keepalive_options(settings.link_timeout),
            ("grpc.http2.min_ping_interval_without_data_ms", 100),
            ("grpc.max_allowed_incoming_connections", room),
            ("grpc.max_connection_idle_ms", round(1000 * settings.link_timeout)),
            ("grpc.so_reuseport", 0),  # or a second server would silently share the port
        ],
    )
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    try:
        _require_free(address)
        if interceptor:
            port = server.add_secure_port(str(address), interceptor.server_credentials())
        else:
            port = server.add_insecure_port(str(address))
    except (RuntimeError, OSError):
        raise SettingsError(
            f"cannot listen on {address}: the port is in use or the host is not this machine; "
            "choose another with --listen"
        ) from None
    await server.start()
    return server, address._replace(port=port)


def _require_free(address: Address) -> None:
    """gRPC is content with any one of a name's addresses, though clients may reach another."""
    found = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
    endpoints = [(family, endpoint) for family, *_, endpoint in found]
    if address.host == "localhost":  # to gRPC, whatever the hosts file says
        endpoints.append((socket.AF_INET6, ("::1", address.port)))
    for family, endpoint in endpoints:
        try:
            socket.create_server(endpoint, family=family).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise


async def shut_down(server: grpc.aio.Server) -> None:
    await server.stop(grace=1)
    # gRPC can return before its own tasks for the last calls have, and prints a traceback for
    # any that the closing loop cancels. They are the only ones that run compiled coroutines.
    if calls := [task for task in asyncio.all_tasks() if not inspect.iscoroutine(task.get_coro())]:
        await asyncio.wait(calls, timeout=1)
