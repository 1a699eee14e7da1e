"""`kernelsight demo`: the real pipelines on simulated footage."""

from pathlib import Path
from typing import Annotated

import typer

from kernelsight.cli.display import showing_progress
from kernelsight.cli.options import Out


def demo(
    out: Out = Path("kernelsight-demo"),
    seed: Annotated[int, typer.Option(min=0, help="Another seed draws another scene.")] = 0,
) -> None:
    """Detect vehicles in a simulated flight and at a simulated junction. Needs no files."""
    from kernelsight.jobs.demo import run_flight_demo, run_junction_demo

    typer.echo("This footage is simulated. The detectors and their bundled models are the real ones.")
    for name, wanted, run in (
        ("flight", "moving vehicles", run_flight_demo),
        ("junction", "vehicles from day to night", run_junction_demo),
    ):
        with showing_progress() as progress:
            score = run(out, seed, progress)
        typer.echo(
            f"Simulated {name}: found {score.hits} of {score.truths} boxes of {wanted}, with "
            f"{score.false_alarms} false alarms. F1 {score.f1:.2f}, AP {score.ap:.2f}.\n"
            f"  Watch {out / name}.mp4, and open {out / name / 'report.html'}."
        )
