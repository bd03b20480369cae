"""The `wzfl` command as a real process, and what its run leaves behind."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wzfl import WzflError

WZFL = [sys.executable, "-m", "wzfl_cli"]

_SECONDS_TO_FINISH = 120


@contextmanager
def serving(out: Path, *flags: str) -> Iterator[str]:
    """Yield the address of a new server, and wait for it to finish."""
    if out.exists():
        raise WzflError(f"{out} holds an interrupted run: remove it")
    command = [*WZFL, "server", "--listen=127.0.0.1:0", f"--out={out}"]
    # A slow machine must not change who takes part.
    with subprocess.Popen([*command, "--deadline=3600", *flags], stderr=subprocess.PIPE) as server:
        try:
            assert server.stderr
            first_line = server.stderr.readline().decode()
            if not (address := re.search(r"listening on ([\d.:]+\d)", first_line)):
                raise WzflError(first_line)
            yield address[1]
            server.communicate(timeout=_SECONDS_TO_FINISH)
        finally:
            server.kill()


def metrics_lines(out: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, (out / "metrics.jsonl").read_text().splitlines()))
