"""Writing a run folder as results come, and going on where that stopped."""

import json
import math
import shutil
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Self

import pandas as pd
from filelock import FileLock, Timeout

from kernelsight import __version__
from kernelsight.detections import WORKING_POINT, FrameResult
from kernelsight.errors import InputError
from kernelsight.io.atomic import explaining_write_errors, remove_drafts, replacing
from kernelsight.io.boxes import DETECTION_COLUMNS
from kernelsight.io.results import (
    CHECKPOINT_FILE,
    COUNTING_FILE,
    COUNTS_FILE,
    CROSSINGS_FILE,
    DETECTIONS_FILE,
    FLOWS_FILE,
    FORMAT_VERSION,
    FRAMES_FILE,
    GEOJSON_FILES,
    MOT_FILE,
    PICTURES_FILE,
    REPORT_FILE,
    RUN_FILE,
    TRACKS_FILE,
    VIDEO_FILE,
    WITHHELD_FILE,
    read_run,
)
from kernelsight.io.rows import FRAME_COLUMNS, RowFile, detection_rows, frame_row, mark_at, results_in
from kernelsight.io.table import to_csv
from kernelsight.io.tracks import TRACK_COLUMNS, TrackLog
from kernelsight.state import State

_OWN_TRACKS_FILE = "checkpoint_tracks.csv"  # `count` may replace tracks.csv while the run goes on
_EXPORTED_FILES = (MOT_FILE, VIDEO_FILE)
_DERIVED_FILES = (
    *(CHECKPOINT_FILE, WITHHELD_FILE, COUNTS_FILE, FLOWS_FILE, CROSSINGS_FILE, COUNTING_FILE),
    *(REPORT_FILE, PICTURES_FILE, *GEOJSON_FILES),
)
_COLUMNS = {
    DETECTIONS_FILE: DETECTION_COLUMNS,
    WITHHELD_FILE: DETECTION_COLUMNS,
    FRAMES_FILE: FRAME_COLUMNS,
    TRACKS_FILE: TRACK_COLUMNS,
    _OWN_TRACKS_FILE: TRACK_COLUMNS,
}
_PROBLEMS_KEPT = 100


@dataclass
class RunSummary:
    """What a run wrote.

    Attributes
    ----------
    frames : all frames, `left_out` of which had a problem.
    boxes : rows of detections.csv.
    size : width and height of the first frame that could be read.
    problems : the first 100 problems. frames.csv has them all.
    size_changes : frame, width and height wherever the size differs from the one before.
    """

    frames: int = 0
    left_out: int = 0
    boxes: int = 0
    size: tuple[int, int] | None = None
    problems: list[str] = field(default_factory=list)
    size_changes: list[list[int]] = field(default_factory=list)

    def add(self, result: FrameResult, boxes: int) -> None:
        self.frames += 1
        self.boxes += boxes
        self.size = self.size or result.size
        before = self.size_changes[-1][1:] if self.size_changes else self.size
        if result.size and before and list(result.size) != list(before):
            self.size_changes.append([result.index, *result.size])
        if result.problem:
            self.left_out += 1
            if len(self.problems) < _PROBLEMS_KEPT:
                self.problems.append(result.problem)


class RunWriter:
    """Writes each result to the folder `out` as it comes. No other writer can use the folder meanwhile.

    Nothing is touched before the first result.

    Parameters
    ----------
    about : what run.json says of the run. `update_record` reads it again, for what a detector worked out.
    repeatable : whether the same inputs give the same frames again, which a stream does not.
    """

    def __init__(self, out: Path, about: dict[str, Any], min_score: float, repeatable: bool = True) -> None:
        if not 0 <= min_score <= 1:
            raise InputError(f"The minimum score is {min_score}. Give --min-score a number from 0 to 1.")
        if out.exists() and not out.is_dir():
            raise InputError(f"{out} is a file. Give -o a folder for the results.")
        self.out, self.about, self.summary, self.last_index = out, about, RunSummary(), -1
        self._min_score, self._repeatable, self._overwrite = min_score, repeatable, False
        self._lock = FileLock(out / ".lock", blocking=False)  # freed when its process ends, however it ends
        self._log, self._exit = TrackLog(), ExitStack()
        self._files: dict[str, RowFile] = {}
        self._finished, self._record_text = False, ""

    def __enter__(self) -> Self:
        if Path(self._lock.lock_file).exists() or (self.out / CHECKPOINT_FILE).exists():
            self._claim()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def begin(self, overwrite: bool) -> None:
        """Only the same job, unfinished, repeatable and without a checkpoint, is replaced unasked."""
        self._overwrite = overwrite
        names = (RUN_FILE, DETECTIONS_FILE, FRAMES_FILE, TRACKS_FILE, *_DERIVED_FILES)
        present = [name for name in names if (self.out / name).exists()]
        if overwrite or not present:
            return
        try:
            record = read_run(self.out)
        except InputError:
            held = ", ".join(present)
        else:
            same_job = record.get("job") == self.about.get("job")
            if record["finished"]:
                held = "a finished run"
            elif record["inputs"] != self.about["inputs"] and not (same_job and "job" in record):
                held = "an unfinished run of other footage"
            elif not same_job:
                held = "an unfinished run with other options, or of files that have since changed"
            elif CHECKPOINT_FILE in present:
                held = "an unfinished run that another command began meanwhile"
            elif not self._repeatable:
                held = "a stream's run, which cannot go on without its checkpoint"
            else:
                return
        raise InputError(
            f"{self.out} already holds {held}. Choose another folder, or replace it with --overwrite."
        )

    def write(self, result: FrameResult) -> None:
        if not self._files:
            self._start(result)
        elif result.size and not self.summary.size:  # the first frames were left out
            self.summary.size = result.size
            self.update_record()
        rows = detection_rows(result, self._min_score)
        self._files[DETECTIONS_FILE].write(rows)
        if WITHHELD_FILE in self._files:
            self._files[WITHHELD_FILE].write(detection_rows(result, WORKING_POINT, below=self._min_score))
        self._files[FRAMES_FILE].write([frame_row(result)])  # so that a frame listed here has all its boxes
        self._note(result, len(rows))

    def end_tracks(self) -> None:
        if self._files:
            self._write_tracks(self._log.finish())

    def publish_tracks(self) -> None:
        """Bring tracks.csv up to date after the last result, in case `count` has replaced it."""
        if shown := self._files.pop(TRACKS_FILE, None):
            shown.close()
        with replacing(self.out / TRACKS_FILE) as draft:
            shutil.copyfile(self.out / _OWN_TRACKS_FILE, draft)

    def finish(self) -> None:
        if not self._files:
            raise InputError("There are no frames to write results for. Check the input.")
        self.end_tracks()
        self.publish_tracks()
        for file in self._files.values():
            file.mark()
        self._finished = True
        self.update_record()

    def update_record(self) -> None:
        """Write run.json, if it has changed."""
        summary = self.summary
        record = {"format_version": FORMAT_VERSION, "kernelsight_version": __version__} | self.about
        record["options"] = {**self.about["options"], "min_score": self._min_score}
        record |= {"size": summary.size, "size_changes": summary.size_changes, "finished": self._finished}
        if self._finished:
            record |= {"frames": summary.frames, "left_out": summary.left_out, "boxes": summary.boxes}
        text = json.dumps(record, indent=2, default=lambda value: value.tolist()) + "\n"
        if text != self._record_text:
            with replacing(self.out / RUN_FILE) as draft:
                draft.write_text(text)
            self._record_text = text

    def drop_checkpoint(self) -> None:
        for name in (CHECKPOINT_FILE, _OWN_TRACKS_FILE):
            if file := self._files.get(name):
                file.close()
            (self.out / name).unlink(missing_ok=True)

    def get_state(self) -> State:
        return {
            "marks": {name: file.mark() for name, file in self._files.items() if name != TRACKS_FILE},
            "summary": asdict(self.summary),
            "last_index": self.last_index,
            "log": self._log.get_state(),
        }

    def check(self, state: State) -> None:
        """Raise `InputError` unless the files still hold what they did in this state."""
        for name, mark in state["marks"].items():
            if (
                name not in _COLUMNS
                or not (self.out / name).is_file()
                or mark_at(self.out / name, mark[0]) != mark
            ):
                raise InputError(f"{self.out / name} has changed since its run stopped. Restore it.")

    def resume(self, state: State) -> int:
        """Go on from a state. Later rows are dropped if they will come again, and are otherwise kept.

        Returns the highest track id among those that were kept.
        """
        self.summary, self.last_index = RunSummary(**state["summary"]), state["last_index"]
        self._log = TrackLog.from_state(state["log"])
        for name, mark in state["marks"].items():
            self._open(name, mark)
        remove_drafts(self.out)
        self.update_record()
        frames = self._files[FRAMES_FILE].keep_up_to(-1 if self._repeatable else math.inf)
        last = int(frames[-1][0]) if frames else -1
        boxes = {
            name: self._files[name].keep_up_to(last)
            for name in (DETECTIONS_FILE, WITHHELD_FILE)
            if name in self._files
        }
        self._files[_OWN_TRACKS_FILE].keep_up_to(-1)
        self.publish_tracks()
        self._open(TRACKS_FILE, self._files[_OWN_TRACKS_FILE].mark())
        self.summary.boxes += len(boxes[DETECTIONS_FILE])
        highest = 0
        for result in results_in(frames, chain(*boxes.values())):
            self._note(result, 0)
            highest = int(result.detections.tracker_id.max(initial=highest))
        return highest

    def _claim(self) -> None:
        with explaining_write_errors(self.out):
            self.out.mkdir(parents=True, exist_ok=True)
            try:
                self._exit.enter_context(self._lock)
            except Timeout as error:
                raise InputError(
                    f"Another run is writing to {self.out}. Wait for it, or choose another folder."
                ) from error

    def _start(self, first: FrameResult) -> None:
        self._claim()
        self.begin(self._overwrite)  # another run may have come and gone meanwhile
        stale = list(_DERIVED_FILES)
        if self._overwrite and (self.out / RUN_FILE).exists():  # without a run, such files are the user's
            footage = {Path(path).resolve() for path in self.about["inputs"]}
            stale += [name for name in _EXPORTED_FILES if (self.out / name).resolve() not in footage]
        for name in stale:  # they would pass for this run's
            with explaining_write_errors(self.out / name):
                (self.out / name).unlink(missing_ok=True)
        remove_drafts(self.out)
        self.summary.size = first.size
        self.update_record()
        for name in _COLUMNS:
            if name != WITHHELD_FILE or self._min_score > WORKING_POINT:
                self._open(name)

    def _open(self, name: str, mark: list[int] | None = None) -> None:
        self._files[name] = self._exit.enter_context(closing(RowFile(self.out / name, _COLUMNS[name], mark)))

    def _note(self, result: FrameResult, boxes: int) -> None:
        if (ended := self._log.add(result)) is not None:
            self._write_tracks(ended)
        self.summary.add(result, boxes)
        self.last_index = result.index

    def _write_tracks(self, table: pd.DataFrame) -> None:
        text = to_csv(table, header=False)
        for name in (_OWN_TRACKS_FILE, TRACKS_FILE):
            self._files[name].write_text(text)


def write_run(
    out: str | Path,
    results: Iterable[FrameResult],
    *,
    scene: str = "aerial",
    inputs: Sequence[str | Path],
    model: dict[str, Any],
    options: dict[str, Any],
    min_score: float = WORKING_POINT,
    overwrite: bool = False,
) -> RunSummary:
    """Write results from any source as a run in the folder `out`. `detect_into` can also resume."""
    about = {"scene": scene, "inputs": [str(path) for path in inputs], "model": model, "options": options}
    with RunWriter(Path(out), about, min_score) as writer:
        writer.begin(overwrite)
        for result in results:
            writer.write(result)
        writer.finish()
        writer.drop_checkpoint()
    return writer.summary
