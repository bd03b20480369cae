"""A run's progress, with its loss and bytes."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.filesize import decimal
from rich.logging import RichHandler
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from wzfl_cli.terminal import console
from wzfl_server.rounds.records import RoundObserver, RoundRecord

log = logging.getLogger(__name__)

_LINE_SECONDS = 5.0


@contextmanager
def showing_progress(title: str, rounds: int) -> Iterator[RoundObserver]:
    """A bar on a terminal; elsewhere, a log line every few seconds."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        TextColumn("{task.fields[status]}", markup=False),
    )
    progress = Progress(*columns, console=console, refresh_per_second=4)
    task = progress.add_task(title, total=rounds, status="waiting for the first round")
    live = any(isinstance(handler, RichHandler) for handler in logging.root.handlers)
    up = down = 0
    shown_at = -_LINE_SECONDS

    def show(record: RoundRecord) -> None:
        nonlocal up, down, shown_at
        up, down = up + record.traffic.uplink_bytes, down + record.traffic.downlink_bytes
        pause = 0.1 if live else _LINE_SECONDS
        if time.monotonic() - shown_at < pause and record.round < rounds:
            return
        shown_at = time.monotonic()
        loss = f"loss {record.metrics['loss']:.4g}, " if "loss" in record.metrics else ""
        status = f"{loss}{decimal(up)} up, {decimal(down)} down"
        if record.side_clients:
            status += f", {record.side_clients} side + {record.wz_clients} Wyner-Ziv"
        if live:
            progress.update(task, completed=record.round, status=status)
        else:
            figures = {"round": record.round, "uplink_bytes": up, "downlink_bytes": down}
            text = f"{title}: round {record.round} of {rounds}, {status}"
            log.info("%s", text, extra={"figures": figures})

    with progress if live else nullcontext():
        yield show
