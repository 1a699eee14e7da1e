"""A run folder, read back."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kernelsight.detections import UNKNOWN, WORKING_POINT, Detections
from kernelsight.errors import InputError
from kernelsight.io import results
from kernelsight.io.boxes import read_boxes
from kernelsight.io.rows import FRAME_COLUMNS
from kernelsight.io.table import Table, map_texts, unescape_formula

_MOST_UNLISTED_FRAMES = 10**6
_TEXT_COLUMNS = ("line", "origin", "destination", "direction", "label")


class Run:
    """The files of a run folder. Each is read when it is first needed.

    Attributes
    ----------
    folder : where they are.
    record : run.json.
    fps : if given, each frame's time is `frame / fps`, whatever frames.csv says.
    """

    def __init__(self, folder: str | Path, fps: float | None = None) -> None:
        self.folder, self.fps = Path(folder), fps
        self.record = results.read_run(folder)

    @classmethod
    def open(cls, out: str | Path) -> "Run":
        """The run, with the times that its last count used."""
        run = cls(out)
        run.fps = (run.counting() or {}).get("fps")
        return run

    @property
    def size(self) -> tuple[int, int] | None:
        """Width and height, or None if no frame could be read."""
        return self.record["size"] and tuple(self.record["size"])

    @cached_property
    def detections(self) -> Detections:
        """All rows of detections.csv."""
        return self._read_boxes(results.DETECTIONS_FILE)

    @cached_property
    def confirmed(self) -> Detections:
        """The boxes from 0.5 up, whatever the run's minimum score. Those without an id are tracked here."""
        boxes = self.detections
        if (self.folder / results.WITHHELD_FILE).exists():
            boxes = Detections.concatenate([boxes, self._read_boxes(results.WITHHELD_FILE)])
            boxes = boxes[np.argsort(boxes.frame, kind="stable")]
        boxes = boxes[boxes.confidence >= WORKING_POINT]
        if (untracked := boxes.tracker_id == UNKNOWN).any():
            from kernelsight.analysis.tracking import track

            times = [None if np.isnan(time) else time for time in self.times]
            transforms = [None if np.isnan(each).any() else each for each in self.transforms]
            tracked = track(boxes[untracked], times, transforms)
            boxes.tracker_id[untracked] = tracked.tracker_id + max(boxes.tracker_id.max(), 0)
        return boxes

    @cached_property
    def times(self) -> np.ndarray:
        """Each frame's time in seconds, or NaN."""
        return np.arange(len(self._frames)) / self.fps if self.fps else self._frames[:, 0]

    @cached_property
    def transforms(self) -> np.ndarray:
        """(frames, 3, 3) homographies to frame 0, or NaN."""
        return self._frames[:, 1:].reshape(-1, 3, 3)

    @cached_property
    def sizes(self) -> np.ndarray:
        """(frames, 2) width and height, which differ where stills do or a camera's resolution changed."""
        changes = np.array([[0, *(self.size or (0, 0))], *self.record.get("size_changes", [])])
        return changes[np.searchsorted(changes[:, 0], np.arange(len(self.times)), "right") - 1, 1:]

    @cached_property
    def problems(self) -> dict[int, str]:
        """Why each frame that was left out was."""
        if self.record.get("left_out") == 0:
            return {}
        table = self._frame_table()
        problems = table.text("problem")
        frames = table.numbers("frame").astype(int)
        return dict(zip(frames[problems != ""].tolist(), problems[problems != ""], strict=True))

    def lines(self) -> dict[str, list[float]]:
        """x1, y1, x2 and y2 of each line of the last count."""
        lines = (self.counting() or {}).get("lines", [])
        return {line["name"]: [line[end] for end in ("x1", "y1", "x2", "y2")] for line in lines}

    def tracks(self) -> pd.DataFrame | None:
        return self._read_table(results.TRACKS_FILE)

    def counts(self) -> pd.DataFrame | None:
        return self._read_table(results.COUNTS_FILE)

    def flows(self) -> pd.DataFrame | None:
        return self._read_table(results.FLOWS_FILE)

    def crossings(self) -> pd.DataFrame | None:
        return self._read_table(results.CROSSINGS_FILE)

    def counting(self) -> dict[str, Any] | None:
        """counting.json: the lines and options of the last count, and its notes."""
        path = self.folder / results.COUNTING_FILE
        try:
            return json.loads(path.read_bytes()) if path.exists() else None
        except (OSError, ValueError) as error:
            raise InputError(f"{path} cannot be read ({error}). Run `kernelsight count` again.") from error

    @cached_property
    def _frames(self) -> np.ndarray:
        """The time and the homography of each frame from 0."""
        table, numeric = self._frame_table(), FRAME_COLUMNS[:-1]
        frame = table.numbers("frame")
        valid = (frame == np.round(frame)) & (frame >= 0) & (frame < len(frame) + _MOST_UNLISTED_FRAMES)
        table.require("frame", valid, "Number the frames 0, 1, 2 and so on")
        frames = np.full((int(frame.max(initial=-1)) + 1, len(numeric) - 1), np.nan)
        frames[frame.astype(int)] = np.column_stack([table.numbers(name, np.nan) for name in numeric[1:]])
        return frames

    def _frame_table(self) -> Table:
        return Table(self.folder / results.FRAMES_FILE, ["frame"], FRAME_COLUMNS[:-1], FRAME_COLUMNS)

    def _read_boxes(self, name: str) -> Detections:
        frames = len(self._frames)  # first, so that a run that goes on has written all their boxes
        boxes = read_boxes(self.folder / name)
        listed = boxes.frame < frames
        if listed.all():
            return boxes
        if self.record["finished"]:
            raise InputError(
                f"{self.folder / name} has boxes in frame {boxes.frame.max()}, which "
                f"{results.FRAMES_FILE} does not list. Give that file a row for each frame."
            )
        return boxes[listed]  # the run stopped within a frame

    def _read_table(self, name: str) -> pd.DataFrame | None:
        path = self.folder / name
        if not path.exists():
            return None
        try:
            text = dict.fromkeys(_TEXT_COLUMNS, str)
            table = pd.read_csv(path, dtype=text, keep_default_na=False, na_values=[""])
        except (OSError, ValueError) as error:
            raise InputError(f"{path} cannot be read ({error}). Run `kernelsight count` again.") from error
        for column in table.columns.intersection(_TEXT_COLUMNS):
            table[column] = map_texts(unescape_formula, table[column])
        return table
