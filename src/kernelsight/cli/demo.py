"""`kernelsight demo`: the real pipeline on simulated footage."""

from pathlib import Path
from typing import Annotated

import typer

from kernelsight.cli.display import showing_progress


def demo(
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder for the results.")] = Path(
        "kernelsight-demo"
    ),
    seed: Annotated[int, typer.Option(min=0, help="Another seed draws another scene.")] = 0,
) -> None:
    """Detect vehicles in a simulated flight. Needs no files."""
    from kernelsight.report.demo import run_flight_demo

    typer.echo("This footage is simulated. The detector and its bundled model are the real ones.")
    with showing_progress() as progress:
        result = run_flight_demo(out, seed, progress)
    typer.echo(
        f"Found {result.hits} of {result.truths} moving vehicles, with {result.false_alarms} false alarms: "
        f"F1 {result.f1:.2f}.\nWatch {out / 'flight.mp4'}. The score and the boxes are in {out / 'flight'}."
    )
