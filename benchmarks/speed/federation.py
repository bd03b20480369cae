"""Runs a server and its clients as processes on loopback, and measures them from outside."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, NamedTuple

from benchmarks.processes import WZFL
from benchmarks.speed.idle_site import site_name
from tests.support.proxy import Proxy

_ENVIRONMENT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_LOG_LEVEL": "ERROR",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
_WARM_UP_ROUNDS = 2


class Result(NamedTuple):
    round_seconds: float
    """The mean after warm-up, so that checkpoints and pauses count."""
    launch_seconds: float
    """From starting the server until the first round is over."""
    server_mib: float
    client_mib: float


@dataclass(frozen=True)
class Case:
    dim: int
    rounds: int
    clients: int = 8
    processes: int = 8
    thin_links: bool = False
    """20 Mbit/s down and 5 up for each client."""
    tls: bool = False
    flags: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)

    def run(self, system: str = "wzfl") -> Result:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        with ExitStack() as stack:
            folder = stack.enter_context(TemporaryDirectory())
            environment = os.environ | _ENVIRONMENT | dict(self.environment)
            command = self._server_command(system, f"127.0.0.1:{port}", folder)
            if self.tls:
                self._provision(f"{folder}/keys")
                command += ["--credentials", f"{folder}/keys/server"]
                environment["SITE_CREDENTIALS"] = f"{folder}/keys/sites"
            launched = time.monotonic()
            server = _Process(stack, command, environment)
            if system == "flower":  # its clients cannot start before their server
                _wait_for_port(port, server)
            sites = []
            each = self.clients // self.processes
            for first in range(0, self.clients, each):
                address = f"127.0.0.1:{port}"
                if self.thin_links:
                    address = stack.enter_context(Proxy(address, down=20e6, up=5e6)).address
                site = ["benchmarks.speed.idle_site", system, address, self.dim, first, each]
                sites.append(_Process(stack, site, environment))
            client_mib, server_mib = max(site.finish() for site in sites), server.finish()
            starts = json.loads(sites[0].output().splitlines()[-1])
        steady = starts[_WARM_UP_ROUNDS:]
        seconds = (steady[-1] - steady[0]) / (len(steady) - 1)
        return Result(seconds, starts[1] - launched, server_mib, client_mib)

    def _server_command(self, system: str, address: str, folder: str) -> list[object]:
        if system == "flower":
            return ["benchmarks.speed.flower_server", address, self.dim, self.clients, self.rounds]
        sizes = ["--clients", self.clients, "--rounds", self.rounds]
        places = ["--listen", address, "--out", f"{folder}/run"]
        return ["wzfl_cli", "server", *sizes, *places, *self.flags]

    def _provision(self, folder: str) -> None:
        sites = [f"--site={site_name(index)}" for index in range(self.clients)]
        command = [*WZFL, "provision", folder, "--host=127.0.0.1"]
        subprocess.run([*command, *sites], check=True, capture_output=True)


class _Process:
    """`python -m MODULE ...`, ended when the stack unwinds."""

    def __init__(self, stack: ExitStack, command: list[object], env: dict[str, str]) -> None:
        self._log: IO[str] = stack.enter_context(TemporaryFile("w+"))  # noqa: SIM115
        arguments = [sys.executable, "-m", *map(str, command)]
        self.popen = subprocess.Popen(arguments, stdout=self._log, stderr=self._log, env=env)
        stack.enter_context(self.popen)
        stack.callback(self.popen.kill)

    def output(self) -> str:
        self._log.seek(0)
        return self._log.read()

    def finish(self) -> float:
        """Wait for the exit, and return the peak resident memory in MiB."""
        _, status, usage = os.wait4(self.popen.pid, 0)
        if status:
            raise RuntimeError(f"{self.popen.args!r} failed:\n{self.output()}")
        return usage.ru_maxrss / 1024


def _wait_for_port(port: int, server: _Process) -> None:
    while server.popen.poll() is None:
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.01)
    raise RuntimeError(f"the server failed:\n{server.output()}")
