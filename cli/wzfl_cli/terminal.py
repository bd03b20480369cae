"""What a person sees while a run goes on: log lines, and a progress bar with loss and bytes."""

import json
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime

from rich.console import Console
from rich.filesize import decimal
from rich.logging import RichHandler
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from wzfl.errors import SettingsError, WzflError
from wzfl_server.rounds.records import RoundObserver, RoundRecord

log = logging.getLogger(__name__)

console = Console(stderr=True, markup=False, highlight=False)

_LINE_SECONDS = 5.0


class _PlainLines(logging.Formatter):
    def formatTime(self, record: logging.LogRecord, datefmt: str | None = None) -> str:  # noqa: N802
        return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")


class _JsonLines(_PlainLines):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": self.formatTime(record), "level": record.levelname.lower()}
        line |= {"message": record.getMessage()} | getattr(record, "figures", {})
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def start_logging(level: int = logging.INFO, log_format: str | None = None) -> None:
    """Lines in `log_format`, or else in WZFL_LOG_FORMAT, or else in what suits standard error."""
    handler: logging.Handler = logging.StreamHandler()
    match log_format or os.environ.get("WZFL_LOG_FORMAT") or None:
        case None if console.is_terminal:
            handler = RichHandler(console=console, show_path=False, log_time_format="%X")
        case None | "plain":
            handler.setFormatter(_PlainLines("%(asctime)s %(levelname)s %(message)s"))
        case "json":
            handler.setFormatter(_JsonLines())
        case other:
            raise SettingsError(f"WZFL_LOG_FORMAT cannot be {other!r}: give plain or json")
    logging.basicConfig(format="%(message)s", handlers=[handler])
    logging.captureWarnings(True)
    for package in ("wzfl", "wzfl_server", "wzfl_client", "wzfl_lab", "wzfl_cli"):
        logging.getLogger(package).setLevel(level)


def show_failure(error: WzflError) -> None:
    """A command's last word. A reader of JSON lines must be able to read this one too."""
    if any(isinstance(handler.formatter, _JsonLines) for handler in logging.root.handlers):
        log.error("%s", error)
    else:
        print(f"wzfl: {error}", file=sys.stderr)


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
