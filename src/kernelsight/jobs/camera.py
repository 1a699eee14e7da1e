"""One recording into one run folder, resuming where an earlier try stopped."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, Protocol

from kernelsight.analysis.detector import Detector
from kernelsight.detections import WORKING_POINT, FrameResult
from kernelsight.errors import InputError
from kernelsight.frame import Frame
from kernelsight.io.atomic import check_target, replacing
from kernelsight.io.frames import Recording
from kernelsight.io.geojson import write_geojson
from kernelsight.io.model_file import describe_model_file, load_model, write_model_file
from kernelsight.io.results import CHECKPOINT_FILE, VIDEO_FILE, RunSummary, RunWriter, read_run
from kernelsight.io.urls import is_url
from kernelsight.report.album import Photographer
from kernelsight.report.export import export_run
from kernelsight.report.run_page import write_report
from kernelsight.state import State

# Checkpoints start close together, so that a short run has some too.
FIRST_CHECKPOINT_SECONDS, CHECKPOINT_SECONDS = 2.0, 30.0
_IDENTIFYING_BYTES = 2**20


class Playable(Protocol):
    """What a job needs of a `Recording`."""

    @property
    def inputs(self) -> tuple[str, ...]: ...
    @property
    def files(self) -> list[Path]: ...
    @property
    def given_fps(self) -> float | None: ...
    @property
    def live(self) -> bool: ...
    def __iter__(self) -> Iterator[Frame]: ...
    def after(self, bookmark: Any, next_index: int | None = None) -> Iterator[Frame]: ...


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
    detector.options["fps"] = footage.given_fps
    digest = partial(job_digest, detector, footage, min_score)
    about = {
        "scene": detector.scene,
        "inputs": [
            str(Path(name).absolute()) if footage.files and not is_url(name) else name
            for name in footage.inputs
        ],
        "model": detector.source,
        "options": detector.options,
        "live": footage.live,
        "job": digest(detector.source),
    }
    if footage.files and (resolution := _metres_per_pixel(footage)):
        about["metres_per_pixel"] = resolution
    with RunWriter(out, about, min_score, repeatable=not footage.live) as writer:
        if not (checkpoint := _checkpoint_of(writer, digest, overwrite)):
            writer.begin(overwrite)
        made: State = checkpoint["made"] if checkpoint else {"video": False, "models": []}
        if video:
            check_target(out / VIDEO_FILE, overwrite or made["video"])
            made["video"] = True
        if save_model:
            check_target(Path(save_model), overwrite or _checksum(Path(save_model)) in made["models"])
        job = _Job(detector, footage, writer, watch, made)
        frames = job.resume(checkpoint) if checkpoint else job.begin(stop)
        resumed_at = writer.last_index + 1 if checkpoint else None
        finished = job.play(frames, stop)
        if finished and writer.summary.left_out == writer.summary.frames:
            writer.drop_checkpoint()
            raise InputError(f"No frame could be searched. {writer.summary.problems[0]}")
        if writer.summary.frames:
            job.save_album()
            if save_model:
                job.save_model(Path(save_model))
            write_report(out)
        if finished := finished and _export(out, footage, video, stop):
            writer.drop_checkpoint()  # last, so that the same command completes whatever is missing
    return Outcome(writer.summary, finished, resumed_at)


def job_digest(detector: Detector, footage: Playable, min_score: float, model: dict[str, str]) -> str:
    """Equal for jobs with equal results. It survives a move of the footage, and reads little of it.

    `model` is the `source` of the detector that began the job.
    """
    files = [(path.name, path.stat().st_size) for path in footage.files if path.exists()]
    options = detector.options | {"fps": footage.given_fps}
    terms = [detector.scene, model.get("sha256"), options, min_score]
    digest = hashlib.sha256(
        json.dumps(
            [*terms, files or footage.inputs, list(filter(is_url, footage.inputs))], default=float
        ).encode()
    )
    for path in footage.files[:1]:
        with suppress(OSError), path.open("rb") as file:  # the detector reports an unreadable file
            digest.update(file.read(_IDENTIFYING_BYTES))
    return digest.hexdigest()


def _metres_per_pixel(footage: Playable) -> float | None:
    for frame in footage:
        with suppress(InputError):  # the detector reports it
            return frame.header().metres_per_pixel
    return None


def _checksum(path: Path) -> str | None:
    with suppress(OSError):
        return describe_model_file(path)["sha256"]
    return None


def _checkpoint_of(writer: RunWriter, digest: Callable[[dict], str], overwrite: bool) -> State | None:
    """The job is also the same if --save-model has since put what it learned in the place of --model."""
    if not (path := writer.out / CHECKPOINT_FILE).exists():
        return None
    try:
        record = read_run(writer.out)
        if record.get("job") == digest(record["model"]):
            state: State = load_model(path, "checkpoint", dict, "kernelsight detect")
            if writer.about["model"].get("sha256") in (
                record["model"].get("sha256"),
                *state["made"]["models"],
            ):
                writer.check(state["writer"])
                writer.about |= {"model": record["model"], "job": record["job"]}
                return state
    except InputError as error:
        if not overwrite:
            raise InputError(f"{error} Or start the run again with --overwrite.") from error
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


class _Job:
    """Feeds the detector in parts. Between two, nothing is under way, so all states agree.

    `made` is what a later try may replace unasked: the video, and the models with these checksums.
    """

    def __init__(
        self,
        detector: Detector,
        footage: Playable,
        writer: RunWriter,
        watch: Callable[[FrameResult], object],
        made: State,
    ) -> None:
        self._detector, self._footage, self._writer, self._watch = detector, footage, writer, watch
        self._photographer, self._made = Photographer(), made
        self._last: State = {}
        self._ended = False

    def begin(self, stop: Event) -> Iterator[Frame]:
        try:
            self._detector.begin(self._footage)
        except InputError:
            if not (self._footage.live and stop.is_set()):  # the stop cut its first frames short
                raise
        return iter(self._footage)

    def resume(self, state: State) -> Iterator[Frame]:
        self._last = state["last"]
        self._detector.set_state(state["detector"], self._footage)
        self._photographer.set_state(state["pictures"])
        highest_id = self._writer.resume(state["writer"])
        if not self._footage.live:
            return self._footage.after(self._last["bookmark"])
        self._write(self._detector.end_tracks(highest_id))
        next_index = max(self._last["index"], self._writer.last_index) + 1
        return self._footage.after(self._last["bookmark"], next_index)

    def play(self, frames: Iterator[Frame], stop: Event) -> bool:
        """Returns whether the recording was played to its end, which a live one has not."""
        seconds = FIRST_CHECKPOINT_SECONDS
        while not (self._ended or stop.is_set()):
            # A stream cannot start over, so its very first rows need a checkpoint.
            at_once = self._footage.live and not self._writer.summary.frames
            self._write(self._detector.feed(self._part(frames, 0 if at_once else seconds, stop)))
            if not (self._ended or stop.is_set()):
                self._save_checkpoint()
            if not at_once:
                seconds = min(2 * seconds, CHECKPOINT_SECONDS)
        finished = self._ended and not self._footage.live
        if finished or self._footage.live:
            self._write(self._detector.finish() if finished else self._detector.end_tracks())
            self._writer.end_tracks()
        self._save_checkpoint()  # also at the end, since the report and the exports are still to come
        if finished:
            self._writer.finish()
        elif self._writer.summary.frames:
            self._writer.publish_tracks()
        return finished

    def save_model(self, path: Path) -> None:
        """The checkpoint knows the file before it appears."""
        with replacing(path) as draft:
            try:
                self._detector.save(draft)
            except InputError as error:
                raise InputError(str(error).replace(str(draft), str(path))) from error
            self._made["models"].append(describe_model_file(draft)["sha256"])
            self._save_checkpoint()

    def save_album(self) -> None:
        album = self._photographer.album()
        if journal := getattr(self._detector, "journal", None):
            album.add_journal(journal)
        if album.frames:
            album.save(self._writer.out)

    def _part(self, frames: Iterator[Frame], seconds: float, stop: Event) -> Iterator[Frame]:
        end = time.monotonic() + seconds
        for frame in frames:
            self._photographer.see(frame)
            self._last = {"index": frame.index, "bookmark": frame.bookmark}
            yield frame
            if stop.is_set() or time.monotonic() >= end:
                return
        self._ended = True

    def _write(self, results: Iterable[FrameResult]) -> None:
        for result in results:
            if result.index <= self._writer.last_index:  # a stream's rows outlast their checkpoint
                continue
            is_first_picture = result.size and not self._writer.summary.size
            self._writer.write(result)
            self._photographer.note(result)
            if is_first_picture:  # so that lines can be drawn while the run goes on
                self.save_album()
            self._watch(result)

    def _save_checkpoint(self) -> None:
        if self._writer.summary.frames:
            state = {
                "last": self._last,
                "made": self._made,
                "detector": self._detector.get_state() | {"model": None},
                "pictures": self._photographer.get_state(),
                "writer": self._writer.get_state(),
            }
            write_model_file(self._writer.out / CHECKPOINT_FILE, "checkpoint", state)
