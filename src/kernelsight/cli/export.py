"""`kernelsight export`: a finished run in another tool's format, or as a video."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kernelsight.cli.display import showing_progress
from kernelsight.cli.options import MovedInputs, Overwrite, RunFolder


class Format(StrEnum):
    mot = "mot"
    coco = "coco"
    yolo = "yolo"
    geojson = "geojson"
    video = "video"


def export(
    out: RunFolder,
    format: Annotated[
        Format, typer.Option(help="MOT tracks, a COCO or YOLO data set, GeoJSON, or an H.264 video.")
    ],
    target: Annotated[
        Path | None, typer.Option("--out", "-o", help="The file or folder to write. By default inside OUT.")
    ] = None,
    inputs: MovedInputs = None,
    min_score: Annotated[
        float | None, typer.Option(min=0, max=1, help="Export the boxes from this score up. By default 0.5.")
    ] = None,
    frame_step: Annotated[int, typer.Option(min=1, help="Put one frame in this many into a data set.")] = 1,
    no_images: Annotated[bool, typer.Option("--no-images", help="Write a data set's labels alone.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Export a run as MOT, COCO, YOLO or GeoJSON, or as an annotated video."""
    from kernelsight.report.export import export_run

    with showing_progress() as progress:
        written = export_run(
            out,
            format.value,
            target,
            inputs=inputs or (),
            min_score=min_score,
            frame_step=frame_step,
            images=not no_images,
            overwrite=overwrite,
            progress=progress,
        )
    typer.echo(f"Wrote {written}")
