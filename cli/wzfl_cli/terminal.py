"""What a person sees while a run goes on: log lines, and a progress bar with loss and bytes."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.filesize import decimal
from rich.logging import RichHandler
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from wzfl_server.records import RoundRecord
from wzfl_server.run import RoundObserver

log = logging.getLogger(__name__)

console = Console(stderr=True, markup=False, highlight=False)

_LINE_SECONDS = 5.0


def start_logging(level: int = logging.INFO) -> None:
    handler: logging.Handler = logging.StreamHandler()
    layout = "%(asctime)s %(levelname)s %(message)s"
    if console.is_terminal:
        handler, layout = RichHandler(console=console, show_path=False), "%(message)s"
    logging.basicConfig(format=layout, datefmt="%X", handlers=[handler])
    for package in ("wzfl", "wzfl_server", "wzfl_client", "wzfl_lab", "wzfl_cli"):
        logging.getLogger(package).setLevel(level)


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
    up = down = 0
    shown_at = -_LINE_SECONDS

    def show(record: RoundRecord) -> None:
        nonlocal up, down, shown_at
        up, down = up + record.traffic.uplink_bytes, down + record.traffic.downlink_bytes
        pause = 0.1 if console.is_terminal else _LINE_SECONDS
        if time.monotonic() - shown_at < pause and record.round < rounds:
            return
        shown_at = time.monotonic()
        loss = f"loss {record.metrics['loss']:.4g}, " if "loss" in record.metrics else ""
        status = f"{loss}{decimal(up)} up, {decimal(down)} down"
        if console.is_terminal:
            progress.update(task, completed=record.round, status=status)
        else:
            log.info("%s: round %d of %d, %s", title, record.round, rounds, status)

    with progress if console.is_terminal else nullcontext():
        yield show
