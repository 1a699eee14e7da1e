"""Links from each frame's boxes to the tracks so far, with no look-ahead."""

from typing import NamedTuple

import numpy as np
from numba import njit

from kernelsight.analysis import hypotheses, packing
from kernelsight.analysis.hypotheses import ASPECT, AXIS, CONFIDENCE, HYPOTHESIS, SIZE, WINDOW, X, Y
from kernelsight.detections import UNKNOWN, WORKING_POINT, Detections
from kernelsight.homography import map_points, project_with_scale
from kernelsight.state import State

MIN_SCORE = 0.05
_UNTIMED_STEP = 0.4  # seconds: frames without times are mostly aerial
_ESTABLISHED_HITS = 3
_IDENTITY = np.eye(3)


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
        rows, keys, starters, strip = _arrange(boxes, self.start_score)
        order = rows[np.lexsort(keys)]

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

        whole, real = _links(self._paths, self._chosen, boxes)
        return Links(*whole, *real)

    def predicted(self, time: float | None, reach: float = np.inf) -> tuple[np.ndarray, np.ndarray]:
        """Ids and expected `xyxy` boxes of the live, established tracks, in the last frame's pixels.

        Those that will by then have moved more than `reach` of their size are left out.
        """
        paths, step = (
            self._paths.compress(self._chosen & (self._paths["hits"] >= _ESTABLISHED_HITS)),
            self._step_to(time),
        )
        near = np.hypot(paths["vx"], paths["vy"]) * step <= reach * paths["size"]
        paths = paths.compress(hypotheses.advance(paths, step) & near)
        centre, size = np.column_stack([paths["x"], paths["y"]]), paths["size"]
        if self._transform is not None:
            centre, scale = project_with_scale(np.linalg.inv(self._transform), centre)
            size = size * scale
        half = size[:, None] * np.exp(paths["aspect"][:, None] * [1, -1]) / 2
        return paths["track"].copy(), np.hstack([centre - half, centre + half])

    def revised(self, age: int) -> tuple[np.ndarray, np.ndarray]:
        """The present view of the frame `age` frames back (8 at most, and then it is final).

        Returns each box's track or -1, and its (n, 2) ground velocity in sizes a second or NaN.
        """
        slot = WINDOW - 1 - age
        return _revised(self._paths, self._chosen, slot, self._counts[slot])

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


def ground_boxes(detections: Detections, transform: np.ndarray | None) -> np.ndarray:
    """Boxes in frame 0's pixels, in the columns of `hypotheses`. An empty box is not finite."""
    homography = np.array(_IDENTITY if transform is None else transform, float, order="C")[None]
    return _ground_boxes(
        np.ascontiguousarray(detections.xyxy), detections.angle, detections.confidence, homography
    )


@njit(cache=True, error_model="numpy")
def _ground_boxes(
    xyxy: np.ndarray, angles: np.ndarray, confidence: np.ndarray, homography: np.ndarray
) -> np.ndarray:
    count = len(xyxy)
    boxes, points = np.empty((count, 6)), np.empty((2 * count, 2))  # centres, then points ahead of them
    for n in range(count):
        x, y, axis = (xyxy[n, 0] + xyxy[n, 2]) / 2, (xyxy[n, 1] + xyxy[n, 3]) / 2, np.radians(angles[n])
        points[n, 0], points[n, 1] = x, y
        points[count + n, 0], points[count + n, 1] = x + np.cos(axis), y + np.sin(axis)
    points, scales = map_points(homography, points)
    for n in range(count):
        width = xyxy[n, 2] - xyxy[n, 0]
        size = np.sqrt(width * (xyxy[n, 3] - xyxy[n, 1]))
        boxes[n, X], boxes[n, Y], boxes[n, SIZE] = points[n, 0], points[n, 1], size * scales[n]
        boxes[n, AXIS] = np.arctan2(points[count + n, 1] - points[n, 1], points[count + n, 0] - points[n, 0])
        boxes[n, ASPECT], boxes[n, CONFIDENCE] = np.log(width / size), confidence[n]
    return boxes


@njit(cache=True)
def _arrange(boxes: np.ndarray, start_score: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The usable rows, keys to sort them by strip and x, those that start tracks, and the strips' height."""
    rows, starters = np.empty(len(boxes), np.int64), np.empty(len(boxes), np.int64)
    usable, starting, summed = 0, 0, 0.0
    for n in range(len(boxes)):
        finite = np.isfinite(boxes[n, X] + boxes[n, Y] + boxes[n, SIZE] + boxes[n, ASPECT])
        if finite and boxes[n, CONFIDENCE] >= MIN_SCORE:
            rows[usable], starters[starting] = n, n
            usable, summed = usable + 1, summed + boxes[n, SIZE]
            starting += boxes[n, CONFIDENCE] >= start_score
    strip, keys = 2 * summed / usable if usable else 1.0, np.empty((2, usable))
    for k in range(usable):
        keys[0, k], keys[1, k] = boxes[rows[k], X], np.floor(boxes[rows[k], Y] / strip)
    return rows[:usable], keys, starters[:starting], strip


@njit(cache=True)
def _links(paths: np.ndarray, chosen: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The whole-number fields of `Links`, and the others."""
    whole, real = np.zeros((2, len(boxes)), np.int64), np.zeros((3, len(boxes)))
    whole[0] = UNKNOWN
    for at in range(len(paths)):
        path = paths[at]
        row = path.box[WINDOW - 1]
        if chosen[at] and row >= 0:
            whole[0, row], whole[1, row] = path.track, path.hits
            earlier = (path.confidence_sum - boxes[row, CONFIDENCE]) / max(path.hits - 1, 1)
            real[0, row], real[1, row], real[2, row] = path.travel, earlier, path.overlap
    return whole, real


@njit(cache=True)
def _revised(paths: np.ndarray, chosen: np.ndarray, slot: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    track, pace = np.full(count, UNKNOWN), np.full((count, 2), np.nan)
    for at in range(len(paths)):
        path = paths[at]
        row = path.box[slot]
        if chosen[at] and row >= 0:
            track[row], pace[row, 0], pace[row, 1] = path.track, path.pace_x[slot], path.pace_y[slot]
    return track, pace
