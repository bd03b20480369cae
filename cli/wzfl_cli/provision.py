"""`wzfl provision`."""

from pathlib import Path
from typing import Annotated

import typer

from wzfl.errors import SettingsError
from wzfl_server.tls.certificates import CA_DAYS
from wzfl_server.tls.provisioning import provision


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Holds all the credentials.")],
    host: Annotated[
        list[str] | None, typer.Option(help="A name or address by which sites dial the server.")
    ] = None,
    site: Annotated[list[str] | None, typer.Option(help="A site to add, by name.")] = None,
    site_ca: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=CA.pem", help="A site to add that has a CA of its own."),
    ] = None,
    revoke: Annotated[list[str] | None, typer.Option(help="A site to shut out, by name.")] = None,
    renew: Annotated[
        bool, typer.Option("--renew", help="Sign new certificates for the existing keys.")
    ] = False,
    days: Annotated[
        int, typer.Option(min=1, max=CA_DAYS, help="How long new certificates last.")
    ] = 730,
) -> None:
    news = provision(
        folder,
        days=days,
        hosts=host or (),
        sites=site or (),
        site_cas=dict(map(_name_and_file, site_ca or ())),
        revoked=revoke or (),
        renew=renew,
    )
    print(*news or ["nothing to change: see `wzfl provision --help`"], sep="\n")


def _name_and_file(text: str) -> tuple[str, Path]:
    name, _, file = text.partition("=")
    if not file:
        raise SettingsError(f"--site-ca cannot be {text!r}: give NAME=CA.pem")
    return name, Path(file).expanduser()
