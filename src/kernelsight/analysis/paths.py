"""Where each vehicle went, in frame 0's pixels."""

from dataclasses import dataclass

import numpy as np

from kernelsight.detections import Detections
from kernelsight.homography import project


def known_frames(transforms: np.ndarray) -> np.ndarray:
    """Whether each frame's place is known. If none has a transform, the camera is taken to be fixed."""
    known = np.isfinite(transforms).all((1, 2))
    return known if known.any() else ~known


def to_first_frame(points: np.ndarray, frame: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    """Points of the given frames in frame 0's pixels, NaN where the transform is unknown.

    If no transform is known, the camera is taken to be fixed.
    """
    if np.isnan(transforms).all() or (transforms == np.eye(3)).all():
        return points
    return project(transforms[frame], points)


def centres(boxes: Detections, transforms: np.ndarray) -> np.ndarray:
    """(n, 2) box centres in frame 0's pixels, as in `centres(run.confirmed, run.transforms)`."""
    return to_first_frame(boxes.centre, boxes.frame, transforms)


@dataclass(frozen=True)
class Paths:
    """Tracked boxes in order of track and then frame, without those whose place is unknown.

    Attributes
    ----------
    centre : (n, 2) in frame 0's pixels.
    starts : each track's first row.
    """

    boxes: Detections
    centre: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, boxes: Detections, transforms: np.ndarray) -> "Paths":
        centre = centres(boxes, transforms)
        rows = np.lexsort((boxes.frame, boxes.tracker_id))
        rows = rows[np.isfinite(centre).all(1)[rows]]
        boxes = boxes[rows]
        starts = np.flatnonzero(np.diff(boxes.tracker_id, prepend=boxes.tracker_id[:1] - 1))
        return cls(boxes, centre[rows], starts)

    @property
    def lengths(self) -> np.ndarray:
        """Boxes in each track."""
        return np.diff(self.starts, append=len(self.centre))

    @property
    def ends(self) -> np.ndarray:
        """Each track's last row."""
        return self.starts + self.lengths - 1

    @property
    def track(self) -> np.ndarray:
        """For each row, its track's position in `starts`."""
        return np.repeat(np.arange(len(self.starts)), self.lengths)
