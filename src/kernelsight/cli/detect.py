"""`kernelsight detect`: footage in, a run folder out."""

import itertools
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernelsight.cli.display import showing_progress
from kernelsight.cli.main import INTERRUPTED
from kernelsight.cli.options import Fps, Out, Overwrite
from kernelsight.errors import InputError
from kernelsight.progress import Progress

if TYPE_CHECKING:
    from kernelsight.analysis.detector import Detector
    from kernelsight.detections import FrameResult
    from kernelsight.io.frames import Recording

app = typer.Typer(no_args_is_help=True, help="Find vehicles in footage.")

Inputs = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...",
        help="A video, a folder of frames, images or a URL. Several are one recording.",
    ),
]
Model = Annotated[Path | None, typer.Option(help="A model file. By default the bundled one.")]
MinScore = Annotated[float, typer.Option(min=0, max=1, help="Write the boxes from this score up.")]
Video = Annotated[bool, typer.Option("--video", help="Also write annotated.mp4, with boxes and tracks.")]
Batch = Annotated[bool, typer.Option("--batch", help="Each input is a camera, with its own folder in OUT.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on this Dask cluster.")]

_PROBLEMS_SHOWN = 10
_STOPPED = "Stopped. The same command goes on from here."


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
    batch: Batch = False,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the moving vehicles, or all, in footage or stills from an aircraft or a drone."""
    from kernelsight.aerial.detector import AerialDetector

    make_detector = partial(AerialDetector, model and model.absolute(), vehicle_length, parked)
    options: dict[str, Any] = {"fps": fps, "min_score": min_score, "video": video, "overwrite": overwrite}
    if batch:
        _detect_each(make_detector, inputs, out, scheduler=scheduler, **options)
    else:
        _detect(partial(make_detector, scheduler=scheduler), inputs, out, **options)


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
    batch: Batch = False,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the vehicles in video from a fixed camera, learning the scene while watching."""
    if save_model and no_adapt:
        raise InputError("With --no-adapt nothing is learned. Leave out --save-model or --no-adapt.")
    if save_model and out.resolve().is_relative_to(save_model.resolve()):
        raise InputError(f"{save_model} will hold the results. Give --save-model a file's name.")
    if batch and (save_model or (teacher and Path(teacher).is_file())):
        raise InputError("--save-model and a teacher's table are for one camera. Leave them out of a batch.")
    if scheduler and not batch:
        raise InputError("One camera's frames can't be shared out. Add --batch, or leave out --scheduler.")

    from kernelsight.traffic.detector import TrafficDetector

    make_detector = partial(TrafficDetector, model and model.absolute(), not no_adapt, teacher, min_height)
    options: dict[str, Any] = {"fps": fps, "min_score": min_score, "video": video, "overwrite": overwrite}
    if batch:
        _detect_each(make_detector, inputs, out, scheduler=scheduler, **options)
    else:
        _detect(make_detector, inputs, out, save_model=save_model, **options)


def _detect(
    make_detector: Callable[[], "Detector"], inputs: list[str], out: Path, fps: float | None, **options: Any
) -> None:
    from kernelsight.io.frames import read_frames

    footage = read_frames(*inputs, fps=fps)

    from kernelsight.jobs.camera import detect_into

    started, detector = time.perf_counter(), make_detector()
    with showing_progress() as progress, _stopping(footage.stop) as stop:
        watch = _watcher(footage, progress)
        outcome = detect_into(out, detector, footage, watch=watch, stop=stop, **options)
    summary, seconds = outcome.summary, time.perf_counter() - started
    if outcome.resumed_at is not None:
        typer.echo(f"Resumed at frame {outcome.resumed_at}.")
    if detector.options.get("vehicle_length_given") is False:
        length = detector.options["vehicle_length"]
        typer.echo(f"A car is about {length:g} px long here. If not, give --vehicle-length.")
    if summary.frames:
        searched = summary.frames - summary.left_out
        typer.echo(f"{summary.boxes} boxes in {searched} frames ({seconds:.1f} s): {out / 'detections.csv'}")
        typer.echo(f"To check the run and draw counting lines, open {out / 'report.html'}")
        if options.get("save_model"):
            typer.echo(f"For this camera's next recording, give: --model {options['save_model']}")
    if summary.left_out:
        typer.echo(_left_out(summary.left_out, summary.frames, out), err=True)
    if not outcome.finished:
        typer.echo(_STOPPED, err=True)
        raise typer.Exit(0 if footage.live else INTERRUPTED)
    raise typer.Exit(1 if summary.left_out else 0)


def _detect_each(
    make_detector: Callable[[], "Detector"], inputs: list[str], out: Path, **options: Any
) -> None:
    from kernelsight.jobs.batch import detect_batch

    code = 0
    with showing_progress() as progress, _stopping() as stop:
        progress("Detecting", 0)
        for done, camera in enumerate(detect_batch(out, make_detector, inputs, stop=stop, **options), 1):
            progress("Detecting", done / len(inputs))
            if (record := camera.record) is None:
                print(f"Error in {camera.out.name}: {camera.error}", file=sys.stderr)
                code = 2
            elif record["finished"]:
                print(f"{record['boxes']} boxes in {record['frames']} frames: {camera.out / 'report.html'}")
                if record["left_out"]:
                    print(_left_out(record["left_out"], record["frames"], camera.out), file=sys.stderr)
                    code = code or 1
    if stop.is_set():
        typer.echo(_STOPPED, err=True)
    raise typer.Exit(INTERRUPTED if stop.is_set() else code)


def _left_out(count: int, frames: int, out: Path) -> str:
    return f"{count} of {frames} frames left out: see {out / 'frames.csv'}"


def _watcher(footage: "Recording", progress: Progress) -> Callable[["FrameResult"], None]:
    """Shows progress and the first problems."""
    progress("Getting ready (the first run after installing also compiles)", 0)
    step = "Watching (Ctrl-C stops)" if footage.live else "Detecting"
    count, problems = footage.frame_count, itertools.count()

    def watch(result: "FrameResult") -> None:
        progress(step, min((result.index + 1) / count, 1) if count else 0)
        if result.problem and (next(problems) < _PROBLEMS_SHOWN or footage.live):
            print(f"Left out: {result.problem}", file=sys.stderr)

    return watch


@contextmanager
def _stopping(also: Callable[[], None] = lambda: None) -> Iterator[Event]:
    """The first Ctrl-C or SIGTERM sets the event. A second acts as usual."""
    stop = Event()

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def on_signal(*_: object) -> None:
        restore()
        stop.set()
        also()
        os.write(2, b"Stopping at a checkpoint. Press Ctrl-C again to stop at once.\n")

    before = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        restore()
