"""Tables of boxes: detections.csv and truth.csv."""

from pathlib import Path

import numpy as np
import pandas as pd

from kernelsight.detections import UNKNOWN, Detections
from kernelsight.io.table import Table

DETECTION_COLUMNS = ("frame", "time", "x", "y", "w", "h", "label", "score", "track_id", "moving", "angle")
_BOX = ("x", "y", "w", "h")
_NUMERIC = (*_BOX, "score", "track_id", "angle")
_MOVING = dict.fromkeys(("1", "1.0", "true", "yes"), 1) | dict.fromkeys(("0", "0.0", "false", "no"), 0)


def read_boxes(path: str | Path) -> Detections:
    """Read a CSV with the columns frame, x, y, w, h, and any of label, score, track_id, moving, angle.

    Raises `InputError`, naming the row, for a cell that cannot be what its column says.
    """
    table = Table(Path(path), ("frame", *_BOX), ("frame", *_NUMERIC), DETECTION_COLUMNS)
    frame = table.numbers("frame")
    table.require("frame", _is_whole(frame) & (frame >= 0), "Number the frames 0, 1, 2 and so on")
    return _boxes_of(table, frame)


def read_image_boxes(path: Path) -> dict[str, Detections]:
    """Read a CSV that has `image`, a relative path, in place of `frame`."""
    table = Table(path, ("image", *_BOX), numeric=_NUMERIC)
    number, images = pd.factorize(table.text("image").str.replace("\\", "/").str.removeprefix("./"))
    boxes = _boxes_of(table, number)
    return {images[index]: boxes[rows] for index, rows in pd.Series(number).groupby(number).indices.items()}


def _boxes_of(table: Table, frame: np.ndarray) -> Detections:
    x, y, w, h = (table.numbers(name) for name in _BOX)
    for name, side in ("w", w), ("h", h):
        table.require(name, side > 0, "Give the box a size above 0, or remove the row")

    score = table.numbers("score", default=1.0)
    table.require("score", (score >= 0) & (score <= 1), "Give a score from 0 to 1")
    track = table.numbers("track_id", default=UNKNOWN)
    table.require("track_id", _is_whole(track), "Give a whole number, or leave it empty")
    rows, words = table.words("moving")
    moving = words.str.lower().map(_MOVING | {"": UNKNOWN}).to_numpy(dtype=float)[rows]
    table.require("moving", np.isfinite(moving), "Write 1 or 0, or leave it empty")
    rows, words = table.words("label")
    class_id, names = pd.factorize(words.replace("", "vehicle"))

    return Detections(
        np.column_stack([x, y, x + w, y + h]),
        frame=frame,
        confidence=score,
        class_id=class_id[rows],
        class_names=list(names) or ["vehicle"],
        tracker_id=track,
        moving=moving,
        angle=table.numbers("angle", default=np.nan),
    )


def _is_whole(values: np.ndarray) -> np.ndarray:
    return (values == np.round(values)) & (np.abs(values) < 2**53)
