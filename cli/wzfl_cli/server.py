"""`wzfl server`."""

import asyncio
import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from wzfl.config import RunSettings, load_settings
from wzfl_cli.flags import with_setting_flags
from wzfl_cli.terminal import showing_progress, start_logging
from wzfl_server.server import serving, stop_on_signals

log = logging.getLogger(__name__)


@with_setting_flags()
def command(
    file: Annotated[
        Path | None, typer.Argument(metavar="RUN.toml", help="Settings; flags win over it.")
    ] = None,
    **flags: Any,
) -> None:
    start_logging()
    asyncio.run(_serve(load_settings(file, flags)))


async def _serve(settings: RunSettings) -> None:
    async with serving(settings) as server:
        stop_on_signals(server)
        with showing_progress(settings.scheme, settings.rounds) as show:
            summary = await server.run([show])
    if clipped := summary["totals"]["clipped"]:
        log.warning("%d updates were longer than --norm-bound and were clipped", clipped)
    log.info("finished: the model is in %s", settings.out)
