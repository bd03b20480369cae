"""`wzfl experiment`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from wzfl.errors import SettingsError
from wzfl_cli.terminal import console
from wzfl_lab.experiments import EXPERIMENTS
from wzfl_lab.experiments.output import write
from wzfl_lab.experiments.sweep import Sweep, dask_cluster, local_processes


def command(
    name: Annotated[str | None, typer.Argument(help="An experiment, or all.")] = None,
    list_them: Annotated[bool, typer.Option("--list", help="Name the experiments.")] = False,
    out: Annotated[Path, typer.Option(help="Gets NAME.png and NAME.json.")] = Path("runs/lab"),
    seeds: Annotated[
        int | None, typer.Option(help="Runs for each point. Default: the experiment's own.", min=2)
    ] = None,
    seed: Annotated[int, typer.Option(help="The first of the seeds.", min=0, max=2**32)] = 0,
    workers: Annotated[
        int | None, typer.Option(help="Local processes. Default: one for each core.", min=1)
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(help="The address of a Dask scheduler to use instead.")
    ] = None,
) -> None:
    stdout = Console(markup=False, highlight=False, soft_wrap=True)
    if list_them:
        table = Table.grid(padding=(0, 2))
        for known, experiment in EXPERIMENTS.items():
            table.add_row(known, experiment.__doc__)
        stdout.print(table)
        return
    if name is None or name not in (*EXPERIMENTS, "all"):
        raise SettingsError(f"name an experiment: one of {', '.join(EXPERIMENTS)}, or all")
    with dask_cluster(cluster) if cluster else local_processes(workers) as executor:
        for chosen in EXPERIMENTS if name == "all" else [name]:
            with console.status(f"running {chosen}"):
                findings = EXPERIMENTS[chosen](Sweep(executor, seeds, seed))
            stdout.print(f"{chosen}: {findings.setting}", style="bold")
            stdout.print(*(f"  {line}" for line in findings.summary()), sep="\n")
            write(chosen, findings, out)
            stdout.print(f"  wrote {out / chosen}.png and .json")
