"""`kernelsight detect`: footage in, a run folder out."""

import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernelsight.cli.display import showing_progress
from kernelsight.cli.export import Format, export
from kernelsight.errors import InputError
from kernelsight.progress import Progress

if TYPE_CHECKING:
    from kernelsight.analysis.detector import Detector
    from kernelsight.detections import FrameResult
    from kernelsight.io.frames import Recording
    from kernelsight.io.results import RunSummary

app = typer.Typer(no_args_is_help=True, help="Find vehicles in footage.")

Inputs = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...", help="A video, a folder of frames or images. Several are one recording."
    ),
]
Out = Annotated[Path, typer.Option("--out", "-o", help="The folder for the results.")]
Model = Annotated[Path | None, typer.Option(help="A model file. By default the bundled one.")]
MinScore = Annotated[float, typer.Option(min=0, max=1, help="Write the boxes from this score up.")]
Fps = Annotated[float | None, typer.Option(help="Frames a second, for frames without times.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what an earlier command wrote there.")]
Video = Annotated[bool, typer.Option("--video", help="Also write annotated.mp4, with boxes and tracks.")]

_PROBLEMS_SHOWN = 10


@app.command()
def aerial(
    inputs: Inputs,
    out: Out,
    model: Model = None,
    min_score: MinScore = 0.5,
    fps: Fps = None,
    vehicle_length: Annotated[
        float | None,
        typer.Option(metavar="PX", help="A car's length in pixels. By default worked out from the footage."),
    ] = None,
    parked: Annotated[
        bool, typer.Option("--parked", help="Also find standing vehicles, and search unrelated stills alone.")
    ] = False,
    video: Video = False,
    overwrite: Overwrite = False,
) -> None:
    """Find the moving vehicles, or all, in footage or stills from an aircraft or a drone."""
    from kernelsight.io.frames import read_frames

    frames = read_frames(*inputs, fps=fps)
    _check_video(out, video, overwrite)

    from kernelsight.aerial.detector import AerialDetector

    started = time.perf_counter()
    detector = AerialDetector(model, vehicle_length, parked)
    detector.options["fps"] = fps
    run = {"scene": "aerial", "model": detector.source, "options": detector.options}
    summary = _write(out, detector, frames, min_score=min_score, overwrite=overwrite, **run)
    if vehicle_length is None:
        typer.echo(f"A car is about {detector.vehicle_length:g} px long here. If not, give --vehicle-length.")
    _conclude(summary, out, time.perf_counter() - started, video)


@app.command()
def traffic(
    inputs: Inputs,
    out: Out,
    model: Model = None,
    min_score: MinScore = 0.5,
    fps: Fps = None,
    no_adapt: Annotated[
        bool, typer.Option("--no-adapt", help="Run the fixed, global detector alone.")
    ] = False,
    teacher: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|CSV", help="Learn from a Hugging Face detector, or from boxes on some frames."
        ),
    ] = None,
    min_height: Annotated[
        float | None,
        typer.Option(
            metavar="PX", help="The smallest vehicle to find. By default a twentieth of the frame's height."
        ),
    ] = None,
    save_model: Annotated[
        Path | None, typer.Option(help="Save what was learned, as --model for this camera's next recording.")
    ] = None,
    video: Video = False,
    overwrite: Overwrite = False,
) -> None:
    """Find the vehicles in video from a fixed camera, learning the scene while watching."""
    from kernelsight.io.atomic import check_target
    from kernelsight.io.frames import read_frames

    frames = read_frames(*inputs, fps=fps)
    _check_video(out, video, overwrite)
    if save_model and no_adapt:
        raise InputError("With --no-adapt nothing is learned. Leave out --save-model or --no-adapt.")
    if save_model:
        check_target(save_model, overwrite)
        if out.resolve().is_relative_to(save_model.resolve()):
            raise InputError(f"{save_model} will hold the results. Give --save-model a file's name.")

    from kernelsight.traffic.detector import TrafficDetector

    started = time.perf_counter()
    detector = TrafficDetector(model, not no_adapt, teacher, min_height)
    detector.options["fps"] = fps
    run = {"scene": "traffic", "model": detector.source, "options": detector.options}
    summary = _write(out, detector, frames, min_score=min_score, overwrite=overwrite, **run)
    if save_model:
        detector.save(save_model)
        typer.echo(f"For this camera's next recording, give: --model {save_model}")
    _conclude(summary, out, time.perf_counter() - started, video)


def _check_video(out: Path, wanted: bool, overwrite: bool) -> None:
    if wanted:
        from kernelsight.io.atomic import check_target
        from kernelsight.io.results import VIDEO_FILE

        check_target(out / VIDEO_FILE, overwrite)


def _followed(
    results: Iterable["FrameResult"], count: int | None, progress: Progress
) -> Iterator["FrameResult"]:
    """Pass results on, showing progress and the first problems."""
    progress("Getting ready (the first run after installing also compiles)", 0)
    problems = 0
    for done, result in enumerate(results, 1):
        progress("Detecting", min(done / count, 1) if count else 0)
        problems += result.problem is not None
        if result.problem and problems <= _PROBLEMS_SHOWN:
            print(f"Left out: {result.problem}", file=sys.stderr)
        yield result


def _write(out: Path, detector: "Detector", frames: "Recording", **run: Any) -> "RunSummary":
    from kernelsight.io.results import write_run
    from kernelsight.report.album import run_keeping_pictures

    with showing_progress() as progress:
        results = _followed(run_keeping_pictures(detector, frames, out), frames.frame_count, progress)
        summary = write_run(out, results, inputs=[Path(path).absolute() for path in frames.inputs], **run)
    if summary.left_out == summary.frames:
        raise InputError(f"No frame could be searched. {summary.problems[0]}")
    return summary


def _conclude(summary: "RunSummary", out: Path, seconds: float, video: bool) -> None:
    from kernelsight.report.run_page import write_report

    searched = summary.frames - summary.left_out
    typer.echo(f"{summary.boxes} boxes in {searched} frames ({seconds:.1f} s): {out / 'detections.csv'}")
    typer.echo(f"To check the run and draw counting lines, open {write_report(out)}")
    if video:
        export(out, Format.video, overwrite=True)  # `_check_video` has asked
    if summary.left_out:
        typer.echo(
            f"{summary.left_out} of {summary.frames} frames left out: see {out / 'frames.csv'}", err=True
        )
        raise typer.Exit(1)
