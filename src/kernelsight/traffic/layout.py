"""What a fixed camera learns of its view: how large vehicles are where, and where things move."""

import cv2
import numpy as np

from kernelsight.features.channels import CELL_PX
from kernelsight.state import Plain
from kernelsight.traffic import boxes as xyxy

_SIZES_KEPT, _SIZES_NEEDED = 600, 40
# Log of size over the usual one there: from a small car to a lorry.
_USUAL_SIZES = (-0.3, 0.8)
_CHANGED = 0.45
_SURVEY_SECONDS = 12.0
_WATCH_SECONDS, _QUIET_SECONDS, _JUST_LEFT_SECONDS = 3.0, 300.0, 2.0


class Layout(Plain):
    def __init__(self) -> None:
        self._sure = np.empty((0, 4))
        self._plane: np.ndarray | None = None
        self._since = self._time = 0.0
        self._changed = np.empty((0, 0), bool)
        self._last_changed = self._last_driven = np.empty((0, 0))

    def watch(self, change: np.ndarray, time: float) -> None:
        """Take each cell's share of changed pixels."""
        if change.shape != self._changed.shape:
            self._last_changed, self._last_driven = np.full((2, *change.shape), -1e9)
            self._since = time
        self._time, self._changed = time, change > _CHANGED
        self._last_changed[cv2.blur(change, (3, 3)) > _CHANGED] = time

    def mark_driven(self, vehicles: np.ndarray) -> None:
        for left, top, right, bottom in np.rint(vehicles / CELL_PX).astype(int):
            self._last_driven[top:bottom, left:right] = self._time

    def learn_sizes(self, boxes: np.ndarray) -> None:
        """On flat ground, size is linear in position. The fit is robust, since a share are lorries."""
        self._sure = np.vstack([self._sure, boxes])[-_SIZES_KEPT:]
        if len(self._sure) < _SIZES_NEEDED:
            return
        places, sizes = _places(self._sure), xyxy.extent(self._sure)
        expected = sizes if self._plane is None else np.maximum(places @ self._plane, 0.3 * sizes)
        # The ridge keeps the plane level in a direction in which all vehicles line up.
        ridge = np.diag([0, 3e-4, 1e-5])
        for _ in range(3):
            weighted = places.T / expected**2 / np.maximum(np.abs(sizes / expected - 1), 0.1) * 0.1
            self._plane = np.linalg.solve(weighted @ places + ridge, weighted @ sizes)
            expected = np.maximum(places @ self._plane, 0.3 * sizes)

    @property
    def knows_sizes(self) -> bool:
        return self._plane is not None

    def relative_size(self, boxes: np.ndarray) -> np.ndarray:
        """The log of each box's size over the usual one at its place; 0 until that is known."""
        if self._plane is None:
            return np.zeros(len(boxes))
        return np.log(xyxy.extent(boxes) / np.maximum(_places(boxes) @ self._plane, 8))

    def oddness(self, boxes: np.ndarray) -> np.ndarray:
        """How far each box's relative size lies outside that of vehicles. Long ones get some slack."""
        ratio = self.relative_size(boxes)
        return np.maximum(_USUAL_SIZES[0] - ratio, 0) + 0.5 * np.maximum(ratio - _USUAL_SIZES[1], 0)

    def motion(self, boxes: np.ndarray) -> np.ndarray:
        """The share of each box that differs from the background now."""
        return _means(self._changed, boxes)

    def is_scenery(self, boxes: np.ndarray) -> np.ndarray:
        """Still now, and either still for minutes, or just uncovered by a passing vehicle.

        A queue fails both: it was moving lately, and nothing drives over it.
        """
        if self._time - self._since < _WATCH_SECONDS:
            return np.zeros(len(boxes), bool)
        lately = _means(self._time - self._last_changed < _QUIET_SECONDS, boxes)
        return (self.motion(boxes) < 0.15) & ((lately < 0.3) | self.is_road(boxes))

    def is_fixture(self, boxes: np.ndarray) -> np.ndarray:
        """Still, and where no vehicle has driven in all the time watched, which is not short."""
        if self._time - self._since < _SURVEY_SECONDS:
            return np.zeros(len(boxes), bool)
        driven = _means(self._time - self._last_driven < _QUIET_SECONDS, boxes)
        return (self.motion(boxes) < 0.3) & (driven < 0.4)

    def is_road(self, boxes: np.ndarray) -> np.ndarray:
        waited = self._time - self._last_driven
        return _means((waited > 0) & (waited < _JUST_LEFT_SECONDS), boxes) > 0.7


def _places(boxes: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(boxes)), xyxy.centres(boxes) / 100 - (3, 2.5)])


def _means(cells: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    sums = cv2.integral(cells.view(np.uint8))
    left, top, right, bottom = np.clip(
        np.rint(boxes / CELL_PX).astype(int), 0, np.tile(cells.shape[::-1], 2)
    ).T
    total = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    return total / np.maximum((right - left) * (bottom - top), 1)
