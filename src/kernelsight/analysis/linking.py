"""Links from each frame's boxes to the tracks so far, with no look-ahead."""

from typing import NamedTuple

import numpy as np

from kernelsight.analysis import hypotheses, packing
from kernelsight.analysis.hypotheses import ASPECT, AXIS, CONFIDENCE, HYPOTHESIS, SIZE, WINDOW, X, Y
from kernelsight.detections import UNKNOWN, WORKING_POINT, Detections
from kernelsight.state import State

MIN_SCORE = 0.05
_UNTIMED_STEP = 0.4  # seconds: frames without times are mostly aerial
_ESTABLISHED_HITS = 3


class Links(NamedTuple):
    """What is known of each box's track. A box without one has -1 and zeros.

    Attributes
    ----------
    track : provisional id, never reused. Later frames may move a box to another track.
    hits : boxes in the track, this one included.
    travel : distance from the track's start, in its own box sizes.
    confidence : mean of the track's earlier boxes; 0 for a new track.
    overlap : IoU of the box with the track's prediction; 0 for a new track.
    """

    track: np.ndarray
    hits: np.ndarray
    travel: np.ndarray
    confidence: np.ndarray
    overlap: np.ndarray


class Linker:
    """Follows vehicles from boxes alone, keeping rival explanations of the last frames open.

    Parameters
    ----------
    start_score : boxes from this score start tracks. Weaker ones, down to 0.05, only continue them.
    """

    def __init__(self, start_score: float = WORKING_POINT) -> None:
        self.start_score = start_score
        self._next_track = 0
        self.reset()

    def reset(self) -> None:
        """Forget the tracks and the flow of traffic, as after a cut."""
        self._paths = np.empty(0, HYPOTHESIS)
        self._chosen = np.empty(0, bool)
        self._counts = np.zeros(WINDOW, np.int64)
        self._flow = np.zeros(hypotheses.FLOW_SHAPE)
        self._time: float | None = None
        self._step = _UNTIMED_STEP
        self._transform: np.ndarray | None = None

    def link(self, detections: Detections, time: float | None, transform: np.ndarray | None = None) -> Links:
        """Take the next frame's boxes, its time in seconds, and its homography to frame 0 if it moves."""
        self._step, self._transform = self._step_to(time), transform
        self._time = None if time is None else float(time)
        boxes = ground_boxes(detections, transform)
        usable = np.isfinite(boxes[:, :AXIS]).all(1) & (detections.confidence >= MIN_SCORE)
        rows = np.flatnonzero(usable)
        strip = 2 * boxes[rows, SIZE].mean() if len(rows) else 1.0
        order = rows[np.lexsort((boxes[rows, X], np.floor(boxes[rows, Y] / strip)))]
        starters = rows[detections.confidence[rows] >= self.start_score]

        paths = self._paths.compress(packing.agreeing(self._paths, self._chosen))
        hypotheses.advance(paths, self._step)
        paths = hypotheses.branch(paths, boxes, order, strip)
        paths = hypotheses.start(paths, boxes, starters, self._next_track, self._flow)
        self._next_track += len(starters)
        self._counts = np.append(self._counts[1:], len(boxes))
        share, claims, starts = packing.weigh(paths, self._counts)
        chosen, kept = packing.choose(paths, np.argsort(-share, kind="stable"), share, claims, starts)
        hypotheses.learn_flow(self._flow, paths, chosen)
        self._paths, self._chosen = paths.compress(kept), chosen[kept]

        seen, rows = self._seen(0)
        track, hits = np.full(len(boxes), UNKNOWN), np.zeros(len(boxes), np.int64)
        travel, confidence, overlap = np.zeros((3, len(boxes)))
        track[rows], hits[rows] = seen["track"], seen["hits"]
        travel[rows], overlap[rows] = seen["travel"], seen["overlap"]
        earlier = seen["confidence_sum"] - detections.confidence[rows]
        confidence[rows] = earlier / np.maximum(seen["hits"] - 1, 1)
        return Links(track, hits, travel, confidence, overlap)

    def predicted(self, time: float | None) -> tuple[np.ndarray, np.ndarray]:
        """Ids and expected `xyxy` boxes of the live, established tracks, in the last frame's pixels."""
        paths = self._paths.compress(self._chosen & (self._paths["hits"] >= _ESTABLISHED_HITS))
        paths = paths.compress(hypotheses.advance(paths, self._step_to(time)))
        centre, size = np.column_stack([paths["x"], paths["y"]]), paths["size"]
        if self._transform is not None:
            centre, scale = _project(np.linalg.inv(self._transform), centre)
            size = size * scale
        half = size[:, None] * np.exp(paths["aspect"][:, None] * [1, -1]) / 2
        return paths["track"].copy(), np.hstack([centre - half, centre + half])

    def revised(self, age: int) -> tuple[np.ndarray, np.ndarray]:
        """The present view of the frame `age` frames back (8 at most, and then it is final).

        Returns each box's track or -1, and its (n, 2) ground velocity in sizes a second or NaN.
        """
        seen, rows = self._seen(age)
        slot = WINDOW - 1 - age
        track, pace = np.full(self._counts[slot], UNKNOWN), np.full((self._counts[slot], 2), np.nan)
        track[rows] = seen["track"]
        pace[rows, 0], pace[rows, 1] = seen["pace_x"][:, slot], seen["pace_y"][:, slot]
        return track, pace

    def open_tracks(self) -> list[int]:
        """Every track that may yet be given a box."""
        return np.unique(self._paths["track"]).tolist()

    def get_state(self) -> State:
        return {
            "start_score": self.start_score,
            "next_track": self._next_track,
            "paths": {name: self._paths[name].copy() for name in HYPOTHESIS.names or ()},
            "chosen": self._chosen.copy(),
            "counts": self._counts.copy(),
            "flow": self._flow.copy(),
            "time": self._time,
            "step": self._step,
            "transform": self._transform,
        }

    @classmethod
    def from_state(cls, state: State) -> "Linker":
        linker = cls(state["start_score"])
        linker._next_track, linker._transform = state["next_track"], state["transform"]
        linker._time, linker._step = state["time"], state["step"]
        linker._chosen, linker._counts = np.array(state["chosen"], bool), np.array(state["counts"])
        linker._flow = np.array(state["flow"])
        linker._paths = np.empty(len(linker._chosen), HYPOTHESIS)
        for name, column in state["paths"].items():
            linker._paths[name] = column
        return linker

    def _step_to(self, time: float | None) -> float:
        if time is None or self._time is None or not time > self._time:
            return self._step
        return float(time - self._time)

    def _seen(self, age: int) -> tuple[np.ndarray, np.ndarray]:
        rows = self._paths["box"][:, WINDOW - 1 - age]
        seen = self._chosen & (rows >= 0)
        return self._paths.compress(seen), rows[seen]


def ground_boxes(detections: Detections, transform: np.ndarray | None) -> np.ndarray:
    """Boxes in frame 0's pixels, in the columns of `hypotheses`. An empty box is not finite."""
    boxes = np.empty((len(detections), 6))
    with np.errstate(all="ignore"):
        centre, sides, axis = detections.centre, detections.size, np.radians(detections.angle)
        size = np.sqrt(sides[:, 0] * sides[:, 1])
        boxes[:, ASPECT] = np.log(sides[:, 0] / size)
        if transform is not None:
            ahead, _ = _project(transform, centre + np.column_stack([np.cos(axis), np.sin(axis)]))
            centre, scale = _project(transform, centre)
            size, axis = size * scale, np.arctan2(*(ahead - centre).T[::-1])
    boxes[:, :SIZE], boxes[:, SIZE], boxes[:, AXIS] = centre, size, axis
    boxes[:, CONFIDENCE] = detections.confidence
    return boxes


def _project(homography: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mapped points, and how much lengths grow around each."""
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return mapped[:, :2] / mapped[:, 2:], np.sqrt(np.abs(np.linalg.det(homography) / mapped[:, 2] ** 3))
