"""The run folder: detections.csv, frames.csv, tracks.csv and run.json."""

import csv
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from kernelsight import __version__
from kernelsight.detections import UNKNOWN, WORKING_POINT, FrameResult
from kernelsight.errors import InputError
from kernelsight.io.atomic import explaining_write_errors, replacing
from kernelsight.io.boxes import DETECTION_COLUMNS
from kernelsight.io.table import escape_formula, to_csv
from kernelsight.io.tracks import TRACK_COLUMNS, TrackLog

FORMAT_VERSION = 1
DETECTIONS_FILE, FRAMES_FILE, RUN_FILE = "detections.csv", "frames.csv", "run.json"
TRACKS_FILE, WITHHELD_FILE = "tracks.csv", "below_min_score.csv"
COUNTS_FILE, FLOWS_FILE, COUNTING_FILE = "counts.csv", "flows.csv", "counting.json"
CROSSINGS_FILE = "crossings.csv"
REPORT_FILE, PICTURES_FILE = "report.html", "pictures.zip"
MOT_FILE, VIDEO_FILE = "mot.txt", "annotated.mp4"
_DERIVED_FILES = (
    *(WITHHELD_FILE, COUNTS_FILE, FLOWS_FILE, CROSSINGS_FILE, COUNTING_FILE),
    *(REPORT_FILE, PICTURES_FILE),
)
FRAME_COLUMNS = ("frame", "time", *(f"h{row}{column}" for row in "123" for column in "123"), "problem")
_PROBLEMS_KEPT = 100
_SCORE_DECIMALS = 6


@dataclass
class RunSummary:
    """What a run wrote.

    Attributes
    ----------
    frames : all frames, `left_out` of which had a problem.
    boxes : rows of detections.csv.
    size : width and height of the first frame that could be read.
    problems : the first 100 problems. frames.csv has them all.
    """

    frames: int = 0
    left_out: int = 0
    boxes: int = 0
    size: tuple[int, int] | None = None
    problems: list[str] = field(default_factory=list)

    def add(self, result: FrameResult, boxes: int) -> None:
        self.frames += 1
        self.boxes += boxes
        self.size = self.size or result.size
        if result.problem:
            self.left_out += 1
            if len(self.problems) < _PROBLEMS_KEPT:
                self.problems.append(result.problem)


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
    """Write each result to the folder `out` as it is made.

    Nothing is touched before the first result. `options` is read again at the end, so a detector may
    add what it worked out. Only an unfinished run of the same inputs is replaced without `overwrite`.
    """
    out = Path(out)
    if not 0 <= min_score <= 1:
        raise InputError(f"The minimum score is {min_score}. Give --min-score a number from 0 to 1.")
    input_names = [str(path) for path in inputs]
    _check_folder(out, input_names, overwrite)
    results = iter(results)
    if (first := next(results, None)) is None:
        raise InputError("There are no frames to write results for. Check the input.")
    summary = RunSummary(size=first.size)

    def write_record(finished: bool) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "kernelsight_version": __version__,
            "scene": scene,
            "inputs": input_names,
            "size": summary.size,
            "model": model,
            "options": options | {"min_score": min_score},
            "finished": finished,
        }
        if finished:
            record |= {"frames": summary.frames, "left_out": summary.left_out, "boxes": summary.boxes}
        with replacing(out / RUN_FILE) as draft:
            draft.write_text(json.dumps(record, indent=2, default=lambda value: value.tolist()) + "\n")

    with _sole_writer(out), ExitStack() as files:
        _check_folder(out, input_names, overwrite)  # another run may have come and gone meanwhile
        stale = list(_DERIVED_FILES)
        if overwrite and (out / RUN_FILE).exists():  # without a run, files of these names are the user's
            footage = {Path(path).resolve() for path in inputs}
            stale += [name for name in (MOT_FILE, VIDEO_FILE) if (out / name).resolve() not in footage]
        write_record(finished=False)
        for name in stale:  # they would pass for this run's
            with explaining_write_errors(out / name):
                (out / name).unlink(missing_ok=True)

        def start(name: str, columns: Sequence[str]) -> _RowWriter:
            return files.enter_context(closing(_RowWriter(out / name, columns)))

        detections, frames = start(DETECTIONS_FILE, DETECTION_COLUMNS), start(FRAMES_FILE, FRAME_COLUMNS)
        withheld = start(WITHHELD_FILE, DETECTION_COLUMNS) if min_score > WORKING_POINT else None
        tracks, log = start(TRACKS_FILE, TRACK_COLUMNS), TrackLog()
        files.callback(lambda: tracks.write_table(log.finish()))
        for result in chain([first], results):
            rows = list(_detection_rows(result, min_score))
            detections.write(rows)
            if withheld:
                withheld.write(_detection_rows(result, WORKING_POINT, below=min_score))
            if (ended := log.add(result)) is not None:
                tracks.write_table(ended)
            frames.write([_frame_row(result)])  # last, so that a frame listed here has all its boxes
            summary.add(result, len(rows))
        files.close()
        write_record(finished=True)
    return summary


def read_run(out: str | Path) -> dict[str, Any]:
    """The run.json of a run folder."""
    path = Path(out) / RUN_FILE
    fix = "Give a folder that `kernelsight detect` wrote"
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be opened ({error.strerror}). {fix}.") from error
    except ValueError as error:
        raise InputError(f"{path} is not JSON ({error}). {fix}.") from error
    match record:
        case {"format_version": int(version), "kernelsight_version": _} if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has run format {version}, newer than this kernelsight reads ({FORMAT_VERSION}). "
                "Upgrade kernelsight."
            )
        case {"size": None | [int(), int()]}:  # all that a folder made by hand must state
            record = {"scene": "traffic", "inputs": [], "model": {}, "options": {}, "finished": True} | record
            if isinstance(record["options"], dict):
                return record
    raise InputError(f'{path} is not the record of a run, with its "size": [width, height]. {fix}.')


@contextmanager
def _sole_writer(out: Path) -> Iterator[None]:
    """The system frees the lock when its process ends, however it ends."""
    lock = FileLock(out / ".lock", blocking=False)
    with explaining_write_errors(out):
        out.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout as error:
            raise InputError(
                f"Another run is writing to {out}. Wait for it, or choose another folder."
            ) from error
    try:
        yield
    finally:
        lock.release()


def _check_folder(out: Path, inputs: list[str], overwrite: bool) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give -o a folder for the results.")
    names = (RUN_FILE, DETECTIONS_FILE, FRAMES_FILE, TRACKS_FILE, *_DERIVED_FILES)
    present = [name for name in names if (out / name).exists()]
    if overwrite or not present:
        return
    try:
        record = read_run(out)
        if not record["finished"] and record["inputs"] == inputs:
            return
        held = "a finished run" if record["finished"] else "an unfinished run of other footage"
    except InputError:
        held = ", ".join(present)
    raise InputError(f"{out} already holds {held}. Choose another folder, or replace it with --overwrite.")


class _RowWriter:
    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path = path
        with explaining_write_errors(path):
            # A problem may quote a file name that is not Unicode.
            self.file = path.open("w", newline="", encoding="utf-8", errors="backslashreplace")
        self.write([columns])

    def write(self, rows: Iterable[Sequence[Any]]) -> None:
        with explaining_write_errors(self.path):
            csv.writer(self.file, lineterminator="\n").writerows(rows)
            self.file.flush()

    def write_table(self, table: pd.DataFrame) -> None:
        with explaining_write_errors(self.path):
            self.file.write(to_csv(table, header=False))
            self.file.flush()

    def close(self) -> None:
        with explaining_write_errors(self.path):
            self.file.close()


def _detection_rows(result: FrameResult, min_score: float, below: float = math.inf) -> Iterator[list[Any]]:
    scores = result.detections.confidence
    boxes = result.detections[(scores >= min_score) & (scores < below)]
    labels = [escape_formula(name) for name in boxes.class_names]
    xywh = np.column_stack([boxes.xyxy[:, :2], np.maximum(boxes.size, 0.01)])
    columns = (xywh, boxes.class_id, boxes.confidence, boxes.tracker_id, boxes.moving, boxes.angle)
    for box, class_id, score, track, moving, angle in zip(*(c.tolist() for c in columns), strict=True):
        yield [
            result.index,
            _format_time(result.time),
            *(f"{value:.2f}" for value in box),
            labels[class_id],
            _format_score(score),
            "" if track == UNKNOWN else track,
            "" if moving == UNKNOWN else moving,
            "" if math.isnan(angle) else f"{angle:.1f}",
        ]


def _frame_row(result: FrameResult) -> list[Any]:
    transform = [""] * 9 if result.transform is None else [f"{value:.9g}" for value in result.transform.flat]
    return [result.index, _format_time(result.time), *transform, escape_formula(result.problem or "")]


def _format_time(time: float | None) -> str:
    return "" if time is None else f"{time:.3f}"


def _format_score(score: float) -> str:
    if score < WORKING_POINT:  # rounding must not carry it over
        score = min(score, WORKING_POINT - 10**-_SCORE_DECIMALS)
    return f"{score:.{_SCORE_DECIMALS}f}"
