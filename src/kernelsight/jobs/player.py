"""Playing a recording through a detector into a run, with checkpoints on the way."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from threading import Event
from typing import Any, Protocol

from kernelsight.analysis.detector import Detector
from kernelsight.detections import FrameResult
from kernelsight.errors import InputError
from kernelsight.frame import Frame
from kernelsight.io.atomic import replacing
from kernelsight.io.model_file import describe_model_file, write_model_file
from kernelsight.io.results import CHECKPOINT_FILE
from kernelsight.io.run_writer import RunWriter
from kernelsight.report.album import Photographer
from kernelsight.state import State

# Checkpoints start close together, so that a short run has some too.
FIRST_CHECKPOINT_SECONDS, CHECKPOINT_SECONDS = 2.0, 30.0


class Playable(Protocol):
    """What a job needs of a `Recording`."""

    @property
    def inputs(self) -> tuple[str, ...]: ...
    @property
    def files(self) -> list[Path]: ...
    @property
    def given_fps(self) -> float | None: ...
    @property
    def frame_count(self) -> int | None: ...
    @property
    def live(self) -> bool: ...
    def __iter__(self) -> Iterator[Frame]: ...
    def after(self, bookmark: Any, next_index: int | None = None) -> Iterator[Frame]: ...


class Player:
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
        self._photographer, self._made = Photographer(footage.frame_count), made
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
            self._writer.update_record()  # a stream has no end at which to record its cuts
            state = {
                "last": self._last,
                "made": self._made,
                "detector": self._detector.get_state(with_model=False),
                "pictures": self._photographer.get_state(),
                "writer": self._writer.get_state(),
            }
            write_model_file(self._writer.out / CHECKPOINT_FILE, "checkpoint", state)
