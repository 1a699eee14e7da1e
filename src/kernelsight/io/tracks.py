"""The rows of tracks.csv: one for each vehicle."""

import numpy as np
import pandas as pd

from kernelsight.detections import UNKNOWN, WORKING_POINT, Detections, FrameResult, box_area
from kernelsight.homography import project
from kernelsight.state import State

TRACK_COLUMNS = (
    *("track_id", "label", "first_frame", "last_frame", "first_time", "last_time", "boxes"),
    *("entry_x", "entry_y", "exit_x", "exit_y", "direction", "speed_kmh"),
)
_FIRSTS = ("label", "first_frame", "first_time", "entry_x", "entry_y")
_LASTS = ("last_frame", "last_time", "exit_x", "exit_y")
_SUMS = ("boxes", "summed_size")
_BATCH_FRAMES = 100
_SILENT_SECONDS = 10  # far longer than the tracker waits for a hidden vehicle

_Columns = dict[str, np.ndarray]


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
            "open": dict(self._open),
            "last_seen": [[track, *seen] for track, seen in self._last_seen.items()],
            "registered": self._registered,
        }

    @classmethod
    def from_state(cls, state: State) -> "TrackLog":
        log, (columns, centre, time) = cls(), state["batch"]
        log._batch, log._batched = [(Detections(**columns), centre, time)], state["batched"]
        log._open, log._registered = dict(state["open"]), state["registered"]
        log._last_seen = {track: (frame, then) for track, frame, then in state["last_seen"]}
        return log

    def _joined_batch(self) -> tuple[Detections, np.ndarray, np.ndarray]:
        boxes, centres, times = zip((Detections(), np.empty((0, 2)), np.empty(0)), *self._batch, strict=True)
        return Detections.concatenate(boxes), np.concatenate(centres), np.concatenate(times)

    def _take_ended(self) -> pd.DataFrame:
        batch = _summarise(*self._joined_batch())
        tracks = _merge({name: np.concatenate([self._open[name], batch[name]]) for name in batch})
        alive = np.isin(tracks["track_id"], list(self._last_seen))
        self._open = {name: column[alive] for name, column in tracks.items()}
        self._batch, self._batched = [], 0
        return _describe({name: column[~alive] for name, column in tracks.items()})


def _summarise(boxes: Detections, centre: np.ndarray, time: np.ndarray) -> _Columns:
    """Each box is a part of a track that begins and ends with it."""
    parts = {"track_id": boxes.tracker_id, "label": boxes.class_id, "boxes": np.ones(len(boxes), int)}
    parts |= {"first_frame": boxes.frame, "last_frame": boxes.frame, "first_time": time, "last_time": time}
    parts |= {f"{end}_{axis}": centre[:, i] for end in ("entry", "exit") for i, axis in enumerate("xy")}
    tracks = _merge(parts | {"summed_size": np.sqrt(box_area(boxes.xyxy))})
    return tracks | {"label": np.array(boxes.class_names, object)[tracks["label"]]}


def _merge(parts: _Columns) -> _Columns:
    """Join each track's parts, which are in order of time. Its ends are the outermost known values."""
    order = np.argsort(parts["track_id"], kind="stable")
    ids = parts["track_id"][order]
    starts = np.flatnonzero(np.diff(ids, prepend=ids[:1] - 1))
    tracks = {"track_id": ids[starts]} | {name: np.add.reduceat(parts[name][order], starts) for name in _SUMS}
    firsts, lasts = order[starts], order[starts + np.diff(starts, append=len(ids)) - 1]
    for names, rows, outermost in (_FIRSTS, firsts, np.fmin), (_LASTS, lasts, np.fmax):
        for name in names:
            column = parts[name]
            tracks[name] = column[rows]
            if (unknown := pd.isna(tracks[name])).any():
                known = outermost.reduceat(np.where(np.isnan(column[order]), np.nan, order), starts)
                found = unknown & ~np.isnan(known)
                tracks[name][found] = column[known[found].astype(int)]
    return tracks


def _describe(tracks: _Columns) -> pd.DataFrame:
    across, down = tracks["exit_x"] - tracks["entry_x"], tracks["exit_y"] - tracks["entry_y"]
    vertical, horizontal = np.where(down > 0, "down", "up"), np.where(across > 0, "right", "left")
    moved = np.hypot(across, down) > tracks["summed_size"] / tracks["boxes"] / 2
    direction = np.where(moved, np.where(np.abs(down) >= np.abs(across), vertical, horizontal), "")
    columns = tracks | {"direction": direction, "speed_kmh": np.full(len(direction), np.nan)}
    for name in "first_time", "last_time", "entry_x", "entry_y", "exit_x", "exit_y":
        columns[name] = columns[name].round(3 if name.endswith("time") else 1)
    return pd.DataFrame({name: columns[name] for name in TRACK_COLUMNS})
