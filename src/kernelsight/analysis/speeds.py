"""Speeds over the ground."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import cv2
import numpy as np

from kernelsight.analysis.paths import Paths, to_first_frame
from kernelsight.errors import InputError
from kernelsight.homography import project

_KMH = 3.6  # in a metre a second
_CHORD = 1.0  # seconds: over shorter steps, a box's jitter would add to the distance
_EDGE = 1.0  # px: a box this near the frame's edge is cut, and moves at half its vehicle's speed
_FARTHEST = 3  # times the depth of the farthest ground point; towards the horizon a pixel is many metres


@dataclass(frozen=True)
class Ground:
    """A homography from frame 0's pixels to metres, whose third row gives 1 at the farthest known point."""

    homography: np.ndarray

    @classmethod
    def from_resolution(cls, metres: float) -> "Ground":
        if not 0 < metres < math.inf:
            raise InputError(f"The ground resolution is {metres}. Give the metres in a pixel, such as 0.15.")
        return cls(np.diag([metres, metres, 1.0]))

    @classmethod
    def from_points(cls, points: Sequence[Sequence[float]] | np.ndarray) -> "Ground":
        """From four rows of x and y in pixels, then x and y in metres."""
        if len(points) != 4 or any(len(point) != 4 for point in points) or not np.isfinite(points).all():
            raise InputError("Give --ground-point four times, each as X,Y in pixels and X,Y in metres.")
        pixels, metres = np.hsplit(np.array(points, float), 2)
        metres = metres - metres.mean(0)  # map coordinates are too large for OpenCV's 32 bits
        if _has_three_in_line(pixels) or _has_three_in_line(metres):
            raise InputError("Three ground points lie in a line. Give the corners of a stretch of road.")
        homography = cv2.getPerspectiveTransform(pixels.astype(np.float32), metres.astype(np.float32))
        nearness = pixels @ homography[2, :2] + homography[2, 2]
        if nearness.min() * nearness.max() <= 0:
            raise InputError("No camera sees the ground points so. Check that no two are swapped.")
        return cls(homography / nearness[np.abs(nearness).argmin()])

    def locate(self, points: np.ndarray) -> np.ndarray:
        """Metres, or NaN for points too near the horizon."""
        near = points @ self.homography[2, :2] + self.homography[2, 2] > 1 / _FARTHEST
        return np.where(near[:, None], project(self.homography, points), np.nan)


def _has_three_in_line(points: np.ndarray) -> bool:
    areas = [abs(np.linalg.det([b - a, c - a])) for a, b, c in combinations(points, 3)]
    return min(areas) <= 1e-4 * np.ptp(points, axis=0).max() ** 2


class Speeds:
    """Km/h along paths, NaN where a vehicle was not seen whole at two moments.

    Parameters
    ----------
    sizes : each frame's width and height.
    from_side : follow the foot of each box, since from the side its centre is above the ground.
    """

    def __init__(
        self,
        paths: Paths,
        times: np.ndarray,
        transforms: np.ndarray,
        sizes: np.ndarray,
        ground: Ground,
        from_side: bool,
    ) -> None:
        boxes, points = paths.boxes, paths.centre
        if from_side:
            feet = np.column_stack([boxes.centre[:, 0], boxes.xyxy[:, 3]])
            points = to_first_frame(feet, boxes.frame, transforms)
        place = ground.locate(points)
        (left, top, right, bottom), (width, height) = boxes.xyxy.T, sizes[boxes.frame].T
        whole = (left >= _EDGE) & (right <= width - _EDGE) & (bottom <= height - _EDGE)
        whole &= (top >= _EDGE) | from_side  # a cut top leaves the foot in place
        usable = whole & np.isfinite(place[:, 0])
        self._place, self._track, self._time = place[usable], paths.track[usable], times[boxes.frame[usable]]
        self._tracks = len(paths.starts)

    def means(self) -> np.ndarray:
        """Each track's distance over its time, stops included."""
        changes = np.diff(self._track, prepend=-1, append=-1) != 0
        ticks = np.diff(self._time // _CHORD, prepend=np.nan) != 0
        rows = np.flatnonzero(changes[:-1] | changes[1:] | ticks)
        same = np.diff(self._track[rows]) == 0
        first, second = rows[:-1][same], rows[1:][same]
        metres, seconds = (
            np.bincount(self._track[first], values, self._tracks) for values in self._chords(first, second)
        )
        return _kmh(metres, seconds)

    def at(self, track: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The speeds of these tracks in the second around these times."""
        if not len(self._track):
            return np.full(len(track), np.nan)
        # Complex numbers sort by their real part first.
        order, last_row = self._track + 1j * self._time, len(self._track) - 1
        own_first, own_end = np.searchsorted(self._track, track), np.searchsorted(self._track, track, "right")
        first = np.maximum(np.searchsorted(order, track + 1j * (time - _CHORD / 2), "right") - 1, own_first)
        second = np.minimum(np.searchsorted(order, track + 1j * (time + _CHORD / 2)), own_end - 1)
        metres, seconds = self._chords(first.clip(0, last_row), second.clip(0, last_row))
        return _kmh(metres, seconds * (second > first))

    def _chords(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        step = self._place[second] - self._place[first]
        return np.hypot(step[:, 0], step[:, 1]), self._time[second] - self._time[first]


def _kmh(metres: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    return _KMH * metres / np.where(seconds > 0, seconds, np.nan)
