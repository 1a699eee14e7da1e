"""Tables of boxes: detections.csv and truth.csv."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from kernelsight.detections import UNKNOWN, Detections
from kernelsight.errors import InputError
from kernelsight.io.labels.label_set import LabelSet
from kernelsight.io.table import Table

TRUTH_FILE = "truth.csv"
DETECTION_COLUMNS = ("frame", "time", "x", "y", "w", "h", "label", "score", "track_id", "moving", "angle")
_BOX = ("x", "y", "w", "h")
_NUMERIC = (*_BOX, "score", "track_id", "angle")
_MOVING = {"": UNKNOWN, "1": 1, "1.0": 1, "true": 1, "yes": 1, "0": 0, "0.0": 0, "false": 0, "no": 0}


def read_boxes(path: str | Path) -> Detections:
    """Read a CSV with the columns frame, x, y, w, h, and any of label, score, track_id, moving, angle.

    Raises `InputError`, naming the row, for a cell that cannot be what its column says. Empty boxes are
    left out with an `InputWarning`.
    """
    return _of_clip(Table(Path(path), ("frame", *_BOX), ("frame", *_NUMERIC), DETECTION_COLUMNS)).boxes


def read_label_table(path: Path) -> LabelSet:
    """Such a CSV, or one that has `image`, a relative path, in place of `frame`."""
    table = Table(path, _BOX, ("frame", *_NUMERIC), DETECTION_COLUMNS)
    if "frame" in table.cells:
        return _of_clip(table)
    if "image" not in table.cells:
        raise InputError(f"{path} has no column named frame or image. Add one, to say where each box is.")
    rows, words = table.words("image")
    names = np.array([word.replace("\\", "/").removeprefix("./") for word in words], object)[rows]
    table.require("image", names != "", "Give the image's path, from the table's folder")
    number, images = pd.factorize(names)
    return LabelSet(path, _boxes_of(table, number), row_namer(table), list(map(Path, images))).checked()


def read_corners(table: Table) -> np.ndarray:
    x, y, w, h = (table.numbers(name) for name in _BOX)
    for name, side in ("w", w), ("h", h):
        table.require(name, side >= 0, "Give the box a size above 0, or remove the row")
    return np.column_stack([x, y, x + w, y + h])


def row_namer(table: Table) -> Callable[[int], str]:
    path, rows = table.path, table.cells.index
    return lambda box: f"{path}, row {rows[box]}"


def _of_clip(table: Table) -> LabelSet:
    frame = table.numbers("frame")
    table.require("frame", is_whole(frame) & (frame >= 0), "Number the frames 0, 1, 2 and so on")
    return LabelSet(
        table.path, _boxes_of(table, frame), row_namer(table), footage=table.path.parent
    ).checked()


def _boxes_of(table: Table, frame: np.ndarray) -> Detections:
    corners = read_corners(table)
    score = table.numbers("score", default=1.0)
    table.require("score", (score >= 0) & (score <= 1), "Give a score from 0 to 1")
    track = table.numbers("track_id", default=UNKNOWN)
    table.require("track_id", is_whole(track), "Give a whole number, or leave it empty")
    rows, words = table.words("moving")
    moving = np.array([_MOVING.get(word.lower(), np.nan) for word in words])[rows]
    table.require("moving", np.isfinite(moving), "Write 1 or 0, or leave it empty")
    rows, words = table.words("label")
    class_id, names = pd.factorize(np.array([word or "vehicle" for word in words], object))

    return Detections(
        corners,
        frame=frame,
        confidence=score,
        class_id=class_id[rows],
        class_names=list(names) or ["vehicle"],
        tracker_id=track,
        moving=moving,
        angle=table.numbers("angle", default=np.nan),
    )


def is_whole(values: np.ndarray) -> np.ndarray:
    return (values == np.round(values)) & (np.abs(values) < 2**53)
