"""One recording into one run folder, resuming where an earlier try stopped."""

from collections import ChainMap
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event

from kernelsight.analysis.detector import Detector
from kernelsight.detections import WORKING_POINT, FrameResult
from kernelsight.errors import InputError
from kernelsight.io.atomic import check_target
from kernelsight.io.footage import first_header
from kernelsight.io.frames import Recording
from kernelsight.io.geojson import write_geojson
from kernelsight.io.model_file import describe_model_file
from kernelsight.io.results import VIDEO_FILE
from kernelsight.io.run_writer import RunSummary, RunWriter
from kernelsight.io.urls import is_url
from kernelsight.jobs.identity import checkpoint_of, job_digest
from kernelsight.jobs.player import Playable, Player
from kernelsight.report.export import export_run
from kernelsight.report.run_page import write_report
from kernelsight.state import State


@dataclass(frozen=True)
class Outcome:
    """What a run folder now holds. `resumed_at` is the first frame that this try wrote, if it resumed."""

    summary: RunSummary
    finished: bool
    resumed_at: int | None


def detect_into(
    out: str | Path,
    detector: Detector,
    footage: Playable,
    *,
    min_score: float = WORKING_POINT,
    save_model: str | Path | None = None,
    video: bool = False,
    overwrite: bool = False,
    watch: Callable[[FrameResult], object] = lambda result: None,
    stop: Event | None = None,
) -> Outcome:
    """Do what `kernelsight detect` does: write a run and its report into the folder `out`.

    If the same job stopped there unfinished, it goes on from its checkpoint, to the same results.

    Parameters
    ----------
    detector : a new one, since its model and options identify the job.
    footage : from `read_frames`.
    watch : is shown each result once it is written.
    stop : when this is set, the job saves a checkpoint and returns.
    """
    out, stop = Path(out), stop or Event()
    if video and any(map(is_url, footage.inputs)):
        raise InputError("Footage from a URL is not kept, so it cannot be annotated. Leave out --video.")
    digest = partial(job_digest, detector, footage, min_score)
    about = {
        "scene": detector.scene,
        "inputs": [
            str(Path(name).absolute()) if footage.files and not is_url(name) else name
            for name in footage.inputs
        ],
        "model": detector.source,
        "options": ChainMap({"fps": footage.given_fps}, detector.options),  # which grow during the run
        "live": footage.live,
        "job": digest(detector.source),
    }
    if footage.files and (header := first_header(footage)) and header.metres_per_pixel:
        about["metres_per_pixel"] = header.metres_per_pixel
    with RunWriter(out, about, min_score, repeatable=not footage.live) as writer:
        if not (checkpoint := checkpoint_of(writer, digest, overwrite)):
            writer.begin(overwrite)
        made: State = checkpoint["made"] if checkpoint else {"video": False, "models": []}
        if video:
            check_target(out / VIDEO_FILE, overwrite or made["video"])
            made["video"] = True
        if save_model:
            check_target(Path(save_model), overwrite or _checksum(Path(save_model)) in made["models"])
        player = Player(detector, footage, writer, watch, made)
        frames = player.resume(checkpoint) if checkpoint else player.begin(stop)
        resumed_at = writer.last_index + 1 if checkpoint else None
        finished = player.play(frames, stop)
        if finished and writer.summary.left_out == writer.summary.frames:
            writer.drop_checkpoint()
            raise InputError(f"No frame could be searched. {writer.summary.problems[0]}")
        if writer.summary.frames:
            player.save_album()
            if save_model:
                player.save_model(Path(save_model))
            write_report(out)
        if finished := finished and _export(out, footage, video, stop):
            writer.drop_checkpoint()  # last, so that the same command completes whatever is missing
    return Outcome(writer.summary, finished, resumed_at)


def _checksum(path: Path) -> str | None:
    with suppress(OSError):
        return describe_model_file(path)["sha256"]
    return None


class _Stopped(Exception):
    pass


def _export(out: Path, footage: Playable, video: bool, stop: Event) -> bool:
    """Returns whether all was written."""

    def heed_stop(*_: object) -> None:
        if stop.is_set():
            raise _Stopped

    if isinstance(footage, Recording):
        write_geojson(out, footage)
    try:
        if video:  # its target was checked before the work
            export_run(out, "video", overwrite=True, progress=heed_stop)
    except _Stopped:
        return False
    return True
