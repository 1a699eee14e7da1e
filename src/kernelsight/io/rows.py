"""Results as the rows of a run's tables, in files that only grow."""

import csv
import io
import math
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kernelsight.detections import UNKNOWN, WORKING_POINT, Detections, FrameResult
from kernelsight.io.atomic import explaining_write_errors
from kernelsight.io.boxes import DETECTION_COLUMNS
from kernelsight.io.table import escape_formula, map_texts, unescape_formula

FRAME_COLUMNS = ("frame", "time", *(f"h{row}{column}" for row in "123" for column in "123"), "problem")
_SCORE_DECIMALS = 6
_CHECKED_BYTES = 4096


class RowFile:
    """A CSV file whose rows go to the system as they come. With a `mark`, it is one that is there already."""

    def __init__(self, path: Path, columns: Sequence[str], mark: Sequence[int] | None = None) -> None:
        self.path = path
        with explaining_write_errors(path):
            self._file = path.open("rb+" if mark else "wb+", buffering=0)
        if mark:
            self._file.seek(mark[0])
        else:
            self.write([columns])

    def write(self, rows: Iterable[Sequence[Any]]) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        self.write_text(text.getvalue())

    def write_text(self, text: str) -> None:
        """All of it or, on a full disk, none: half a row would pass for another, or stop a count."""
        # A problem may quote a file name that is not Unicode.
        rest, start = text.encode(errors="backslashreplace"), self._file.tell()
        with explaining_write_errors(self.path):
            try:
                while rest:
                    rest = rest[self._file.write(rest) :]
            except OSError:
                self._file.truncate(self._file.seek(start))
                raise

    def mark(self) -> list[int]:
        """The length so far and a checksum of its end, once the rows are safely on the disk."""
        with explaining_write_errors(self.path):
            os.fsync(self._file.fileno())
        return mark_at(self.path, self._file.tell())

    def keep_up_to(self, last_frame: float) -> list[list[str]]:
        """Of the rows after the mark, keep and return the whole ones up to this frame. Drop the others."""
        rows, start, length = [], self._file.tell(), 0
        lines = io.BytesIO(self._file.read())
        for row in csv.reader(line.decode(errors="replace") for line in lines if line.endswith(b"\n")):
            if not (row and row[0].isdigit() and int(row[0]) <= last_frame):
                break
            rows.append(row)
            length = lines.tell()
        self._file.truncate(self._file.seek(start + length))
        return rows

    def close(self) -> None:
        with explaining_write_errors(self.path):
            self._file.close()


def mark_at(path: Path, length: int) -> list[int]:
    with path.open("rb") as file:
        start = file.seek(max(length - _CHECKED_BYTES, 0))
        return [length, zlib.crc32(file.read(length - start))]


def detection_rows(result: FrameResult, min_score: float, below: float = math.inf) -> list[list[Any]]:
    scores = result.detections.confidence
    boxes = result.detections[(scores >= min_score) & (scores < below)]
    labels, time = [escape_formula(name) for name in boxes.class_names], _format_time(result.time)
    xywh = np.column_stack([boxes.xyxy[:, :2], np.maximum(boxes.size, 0.01)])
    columns = (xywh, boxes.class_id, boxes.confidence, boxes.tracker_id, boxes.moving, boxes.angle)
    return [
        [
            result.index,
            time,
            *(f"{value:.2f}" for value in box),
            labels[class_id],
            _format_score(score),
            "" if track == UNKNOWN else track,
            "" if moving == UNKNOWN else moving,
            "" if math.isnan(angle) else f"{angle:.1f}",
        ]
        for box, class_id, score, track, moving, angle in zip(*(c.tolist() for c in columns), strict=True)
    ]


def frame_row(result: FrameResult) -> list[Any]:
    transform = [""] * 9 if result.transform is None else [f"{value:.9g}" for value in result.transform.flat]
    return [result.index, _format_time(result.time), *transform, escape_formula(result.problem or "")]


def results_in(frames: Iterable[list[str]], detections: Iterable[list[str]]) -> Iterator[FrameResult]:
    """The reverse of `frame_row` and `detection_rows`, as far as tracks need it."""
    table = pd.DataFrame(detections, columns=DETECTION_COLUMNS, dtype=str)
    corner, size = np.hsplit(table[list("xywh")].to_numpy(float), 2)
    class_id, names = pd.factorize(map_texts(unescape_formula, table["label"]))
    found = Detections(
        np.hstack([corner, corner + size]),
        frame=table["frame"].to_numpy(int),
        confidence=table["score"].to_numpy(float),
        class_id=class_id,
        class_names=list(names),
        tracker_id=[int(track or UNKNOWN) for track in table["track_id"]],
    )
    for frame, time, *entries, problem in frames:
        transform = np.array(entries, float).reshape(3, 3) if entries[0] else None
        boxes = found[found.frame == int(frame)]
        yield FrameResult(int(frame), float(time) if time else None, boxes, transform, None, problem or None)


def _format_time(time: float | None) -> str:
    return "" if time is None else f"{time:.3f}"


def _format_score(score: float) -> str:
    if score < WORKING_POINT:  # rounding must not carry it over
        score = min(score, WORKING_POINT - 10**-_SCORE_DECIMALS)
    return f"{score:.{_SCORE_DECIMALS}f}"
