"""The `kernelsight` command. Commands import what they need when they run, so that help is quick."""

from typing import Annotated

import typer

from kernelsight import __version__
from kernelsight.cli import count, demo, detect, evaluate, export, train

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo.demo)
app.add_typer(detect.app, name="detect")
app.command()(count.count)
app.add_typer(train.app, name="train")
app.command()(evaluate.evaluate)
app.command()(export.export)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"kernelsight {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Find vehicles in aerial imagery and traffic video, on an ordinary CPU."""
