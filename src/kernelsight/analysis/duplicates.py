"""Second tracks on one vehicle, such as on a lorry's cab or load, which must not be counted."""

import numpy as np
from numba import njit

from kernelsight.analysis.crossings import Line
from kernelsight.analysis.paths import Paths
from kernelsight.detections import box_area, shared_length

_OVERLAP = 0.55  # of the smaller box
_COVERED_SHARE = 1 / 4
_shared_length = njit(shared_length)


def covered_boxes(paths: Paths) -> np.ndarray:
    """Whether each box shares much of its place with a box of a track whose mean score is higher.

    Labelled boxes all have one score, so none is ever covered.
    """
    boxes, track = paths.boxes, paths.track
    sureness = np.round(np.bincount(track, boxes.confidence) / paths.lengths, 6)[track]
    order = np.argsort(boxes.frame, kind="stable")
    bounds = np.flatnonzero(np.diff(boxes.frame[order], prepend=-1, append=-1))
    covered = np.empty(len(order), bool)
    covered[order] = _covered(boxes.xyxy[order], box_area(boxes.xyxy)[order], sureness[order], bounds)
    return covered


def duplicate_tracks(paths: Paths, covered: np.ndarray, line: Line) -> np.ndarray:
    """For each row, whether its track is often covered while within a box's length of the line."""
    near, track = np.abs(line.offset(paths.centre)) < paths.boxes.size @ np.abs(line.normal), paths.track
    return (np.bincount(track, covered & near) > _COVERED_SHARE * np.bincount(track, near))[track]


@njit(cache=True, nogil=True)
def _covered(xyxy: np.ndarray, area: np.ndarray, sureness: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    covered = np.zeros(len(xyxy), np.bool_)
    for frame in range(len(bounds) - 1):
        for i in range(bounds[frame], bounds[frame + 1]):
            for j in range(bounds[frame], i):
                width = _shared_length(xyxy[i, 0], xyxy[i, 2], xyxy[j, 0], xyxy[j, 2])
                height = _shared_length(xyxy[i, 1], xyxy[i, 3], xyxy[j, 1], xyxy[j, 3])
                if width * height > _OVERLAP * min(area[i], area[j]) and sureness[i] != sureness[j]:
                    covered[i if sureness[i] < sureness[j] else j] = True
    return covered
