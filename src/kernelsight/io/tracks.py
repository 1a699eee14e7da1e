"""The rows of tracks.csv: one for each vehicle."""

import numpy as np
import pandas as pd

from kernelsight.detections import UNKNOWN, WORKING_POINT, Detections, FrameResult
from kernelsight.homography import project
from kernelsight.state import State

TRACK_COLUMNS = (
    *("track_id", "label", "first_frame", "last_frame", "first_time", "last_time", "boxes"),
    *("entry_x", "entry_y", "exit_x", "exit_y", "direction", "speed_kmh"),
)
_MERGED_BY = (
    dict.fromkeys(("label", "first_frame", "first_time", "entry_x", "entry_y"), "first")
    | dict.fromkeys(("last_frame", "last_time", "exit_x", "exit_y"), "last")
    | dict.fromkeys(("boxes", "summed_size"), "sum")
)
_BATCH_FRAMES = 100
_SILENT_SECONDS = 10  # far longer than the tracker waits for a hidden vehicle


def track_table(boxes: Detections, centre: np.ndarray, time: np.ndarray) -> pd.DataFrame:
    """A row for each track, without speeds. Each box has a centre in frame 0's pixels and a time, or NaN."""
    return _describe(_summarise(boxes, centre, time))


class TrackLog:
    """The rows of `track_table` for a stream of results, holding little more than the open tracks."""

    def __init__(self) -> None:
        self._batch: list[tuple[Detections, np.ndarray, np.ndarray]] = []
        self._open = _summarise(Detections(), np.empty((0, 2)), np.empty(0))
        self._last_seen: dict[int, tuple[int, float]] = {}
        self._registered = False
        self._batched = 0

    def add(self, result: FrameResult) -> pd.DataFrame | None:
        """Take the next result. Now and then, return the tracks that have ended."""
        boxes, time = result.detections, np.nan if result.time is None else result.time
        self._last_seen |= dict.fromkeys(boxes.tracker_id.tolist(), (result.index, time))
        boxes = boxes[(boxes.confidence >= WORKING_POINT) & (boxes.tracker_id != UNKNOWN)]
        boxes.frame[:] = result.index
        centre = boxes.centre
        if result.transform is not None:
            centre, self._registered = project(result.transform, centre), True
        elif self._registered:
            centre[:] = np.nan
        self._batch.append((boxes, centre, np.full(len(boxes), time)))
        self._batched += 1
        if self._batched < _BATCH_FRAMES:
            return None
        self._last_seen = {
            track: (frame, then)
            for track, (frame, then) in self._last_seen.items()
            if result.index - frame < _BATCH_FRAMES or time - then < _SILENT_SECONDS
        }
        return self._take_ended()

    def finish(self) -> pd.DataFrame:
        """All remaining tracks."""
        self._last_seen = {}
        return self._take_ended()

    def get_state(self) -> State:
        boxes, centre, time = self._joined_batch()
        return {
            "batch": [boxes.columns(), centre, time],
            "batched": self._batched,
            "open": {name: column.to_numpy() for name, column in self._open.items()},
            "open_ids": self._open.index.to_numpy(),
            "last_seen": [[track, *seen] for track, seen in self._last_seen.items()],
            "registered": self._registered,
        }

    @classmethod
    def from_state(cls, state: State) -> "TrackLog":
        log, (columns, centre, time) = cls(), state["batch"]
        log._batch, log._batched = [(Detections(**columns), centre, time)], state["batched"]
        log._open, log._registered = pd.DataFrame(state["open"], state["open_ids"]), state["registered"]
        log._last_seen = {track: (frame, then) for track, frame, then in state["last_seen"]}
        return log

    def _joined_batch(self) -> tuple[Detections, np.ndarray, np.ndarray]:
        boxes, centres, times = zip((Detections(), np.empty((0, 2)), np.empty(0)), *self._batch, strict=True)
        return Detections.concatenate(boxes), np.concatenate(centres), np.concatenate(times)

    def _take_ended(self) -> pd.DataFrame:
        self._open = _merge(pd.concat([self._open, _summarise(*self._joined_batch())]))
        self._batch, self._batched = [], 0
        alive = self._open.index.isin(self._last_seen)
        ended, self._open = self._open[~alive], self._open[alive]
        return _describe(ended)


def _summarise(boxes: Detections, centre: np.ndarray, time: np.ndarray) -> pd.DataFrame:
    columns = {"label": boxes.class_id, "boxes": 1, "summed_size": np.sqrt(boxes.size.prod(1))}
    columns |= {"first_frame": boxes.frame, "last_frame": boxes.frame, "first_time": time, "last_time": time}
    columns |= {f"{end}_{axis}": centre[:, i] for end in ("entry", "exit") for i, axis in enumerate("xy")}
    tracks = _merge(pd.DataFrame(columns, index=boxes.tracker_id, copy=False))
    return tracks.assign(label=np.array(boxes.class_names, object)[tracks["label"]])


def _merge(parts: pd.DataFrame) -> pd.DataFrame:
    return parts.groupby(level=0).agg(_MERGED_BY)


def _describe(tracks: pd.DataFrame) -> pd.DataFrame:
    across, down = tracks["exit_x"] - tracks["entry_x"], tracks["exit_y"] - tracks["entry_y"]
    vertical, horizontal = np.where(down > 0, "down", "up"), np.where(across > 0, "right", "left")
    moved = np.hypot(across, down) > tracks["summed_size"] / tracks["boxes"] / 2
    direction = np.where(moved, np.where(down.abs() >= across.abs(), vertical, horizontal), "")
    tracks = tracks.assign(track_id=tracks.index, direction=direction, speed_kmh=np.nan)
    decimals = {name: 3 if name.endswith("time") else 1 for name in TRACK_COLUMNS}
    return tracks[list(TRACK_COLUMNS)].round(decimals).reset_index(drop=True)
