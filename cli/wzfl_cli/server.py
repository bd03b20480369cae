"""`wzfl server`."""

import asyncio
import gc
import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from wzfl.config import RunSettings, load_settings
from wzfl_cli.flags import with_setting_flags
from wzfl_cli.progress import showing_progress
from wzfl_cli.terminal import start_logging
from wzfl_server.server import serving, stop_on_signals

log = logging.getLogger(__name__)


@with_setting_flags()
def command(
    file: Annotated[
        Path | None, typer.Argument(metavar="RUN.toml", help="Settings; flags win over it.")
    ] = None,
    **flags: Any,
) -> None:
    settings = load_settings(file, flags)
    gc.freeze()  # loading the scheme leaves so many objects that each full collection would stall
    start_logging(log_format=settings.log_format)
    asyncio.run(_serve(settings))


async def _serve(settings: RunSettings) -> None:
    async with serving(settings) as server:
        stop_on_signals(server)
        with ExitStack() as stack:
            observers = [stack.enter_context(showing_progress(settings.scheme, settings.rounds))]
            if address := settings.prometheus_address:
                from wzfl_server.prometheus import exporting  # other runs start sooner without it

                observers.append(stack.enter_context(exporting(server, address)))
            summary = await server.run(observers)
    if clipped := summary["totals"]["clipped"]:
        log.warning("%d updates were longer than --norm-bound and were clipped", clipped)
    if settings.best_by and not summary["best"]:
        log.warning("no best model was kept: no evaluation had the metric of %s", settings.best_by)
    log.info("finished: the model is in %s", settings.out)
