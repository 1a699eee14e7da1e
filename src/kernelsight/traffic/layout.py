"""What a fixed camera learns of its view: how large vehicles are where, and where things move."""

from typing import NamedTuple

import numpy as np
from numba import njit

from kernelsight.features.cells import CELL_PX
from kernelsight.state import Plain
from kernelsight.traffic.boxes import extent

NO_SIZES = np.empty(0)

_SIZES_KEPT, _SIZES_NEEDED = 600, 40
# Log of size over the usual one there: from a small car to a lorry.
_USUAL_SIZES = (-0.3, 0.8)
_CHANGED = 0.45
_SURVEY_SECONDS = 12.0
_WATCH_SECONDS, _QUIET_SECONDS, _JUST_LEFT_SECONDS = 3.0, 300.0, 2.0


class Ground(NamedTuple):
    """What is known of the ground under each of some boxes.

    Attributes
    ----------
    motion : the share of the box that differs from the background now.
    is_road : just uncovered by a passing vehicle.
    is_scenery : still now, and either still for minutes, or road. A queue is neither: it was moving
        lately, and nothing drives over it.
    is_fixture : still, and where no vehicle has driven in all the time watched, which is not short.
    """

    motion: np.ndarray
    is_road: np.ndarray
    is_scenery: np.ndarray
    is_fixture: np.ndarray


class Layout(Plain):
    """`sizes` is the plane of usual vehicle size over position, or empty until that is known."""

    def __init__(self) -> None:
        self.sizes = NO_SIZES
        self._sure = np.empty((0, 4))
        self._since = self._time = 0.0
        self._changed = np.empty((0, 0), bool)
        self._last_changed = self._last_driven = np.empty((0, 0))

    def watch(self, change: np.ndarray, time: float) -> None:
        """Take each cell's share of changed pixels."""
        if change.shape != self._changed.shape:
            self._last_changed, self._last_driven = np.full((2, *change.shape), -1e9)
            self._since = time
        self._time, self._changed = time, _note_change(change, self._last_changed, time)

    def mark_driven(self, vehicles: np.ndarray) -> None:
        for left, top, right, bottom in np.rint(vehicles / CELL_PX).astype(int).tolist():
            self._last_driven[top:bottom, left:right] = self._time

    def learn_sizes(self, boxes: np.ndarray) -> None:
        """On flat ground, size is linear in position. The fit is robust, since a share are lorries."""
        self._sure = np.vstack([self._sure, boxes])[-_SIZES_KEPT:]
        if len(self._sure) < _SIZES_NEEDED:
            return
        places, sizes = _places(self._sure), extent(self._sure)
        expected = np.maximum(places @ self.sizes, 0.3 * sizes) if self.sizes.size else sizes
        # The ridge keeps the plane level in a direction in which all vehicles line up.
        ridge = np.diag([0, 3e-4, 1e-5])
        for _ in range(3):
            weighted = places.T / expected**2 / np.maximum(np.abs(sizes / expected - 1), 0.1) * 0.1
            self.sizes = np.linalg.solve(weighted @ places + ridge, weighted @ sizes)
            expected = np.maximum(places @ self.sizes, 0.3 * sizes)

    def under(self, boxes: np.ndarray) -> Ground:
        maps, watched = (self._changed, self._last_changed, self._last_driven), self._time - self._since
        motion, lately, driven, uncovered = _shares(np.ascontiguousarray(boxes), *maps, self._time)
        is_road = uncovered > 0.7
        is_scenery = (motion < 0.15) & ((lately < 0.3) | is_road) & (watched >= _WATCH_SECONDS)
        return Ground(
            motion, is_road, is_scenery, (motion < 0.3) & (driven < 0.4) & (watched >= _SURVEY_SECONDS)
        )


@njit(cache=True, error_model="numpy")
def relative_size(sizes: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The log of each box's size over the usual one at its place."""
    places, ratios = _places(boxes), extent(boxes)
    for n in range(len(boxes)):
        ratios[n] = np.log(ratios[n] / max(sizes[0] + sizes[1] * places[n, 1] + sizes[2] * places[n, 2], 8))
    return ratios


@njit(cache=True)
def oddness(sizes: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """How far each box's relative size lies outside that of vehicles. Long ones get some slack."""
    odd = relative_size(sizes, boxes) if len(sizes) else np.zeros(len(boxes))
    for n, ratio in enumerate(odd):
        odd[n] = max(_USUAL_SIZES[0] - ratio, 0) + 0.5 * max(ratio - _USUAL_SIZES[1], 0)
    return odd


@njit(cache=True)
def _places(boxes: np.ndarray) -> np.ndarray:
    places = np.ones((len(boxes), 3))
    for n in range(len(boxes)):
        places[n, 1], places[n, 2] = (
            (boxes[n, 0] + boxes[n, 2]) / 200 - 3,
            (boxes[n, 1] + boxes[n, 3]) / 200 - 2.5,
        )
    return places


@njit(cache=True, nogil=True)
def _note_change(change: np.ndarray, last_changed: np.ndarray, time: float) -> np.ndarray:
    """Which cells changed. Those whose 3x3 surroundings did get the time."""
    rows, columns = change.shape
    changed, summed = np.empty((rows, columns), np.bool_), np.empty(columns + 2, np.float32)
    for y in range(rows):
        above, own, below = change[max(y - 1, 0)], change[y], change[min(y + 1, rows - 1)]
        for x in range(columns):
            changed[y, x], summed[x + 1] = own[x] > _CHANGED, above[x] + own[x] + below[x]
        summed[0], summed[-1] = summed[1], summed[-2]
        for x in range(columns):
            if summed[x] + summed[x + 1] + summed[x + 2] > 9 * _CHANGED:
                last_changed[y, x] = time
    return changed


@njit(cache=True)
def _shares(
    boxes: np.ndarray, changed: np.ndarray, last_changed: np.ndarray, last_driven: np.ndarray, time: float
) -> np.ndarray:
    """Of each box's cells: changed now, changed lately, driven over lately, and just uncovered."""
    shares, (rows, columns) = np.empty((4, len(boxes))), changed.shape
    for n in range(len(boxes)):
        left, right = max(round(boxes[n, 0] / CELL_PX), 0), min(max(round(boxes[n, 2] / CELL_PX), 0), columns)
        top, bottom = max(round(boxes[n, 1] / CELL_PX), 0), min(round(boxes[n, 3] / CELL_PX), rows)
        now = lately = driven = uncovered = 0
        for y in range(top, bottom):
            moves, changes, passes = changed[y, left:right], last_changed[y, left:], last_driven[y, left:]
            for x in range(len(moves)):
                now, lately = now + moves[x], lately + (time - changes[x] < _QUIET_SECONDS)
                driven += time - passes[x] < _QUIET_SECONDS
                uncovered += (time > passes[x]) & (time - passes[x] < _JUST_LEFT_SECONDS)
        area = max((right - left) * (bottom - top), 1)
        shares[0, n], shares[1, n], shares[2, n], shares[3, n] = (
            now / area,
            lately / area,
            driven / area,
            uncovered / area,
        )
    return shares
