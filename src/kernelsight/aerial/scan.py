"""Haar cascades slid over every position and angle of a frame, at half of the patch resolution."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numba import njit

from kernelsight.aerial.background import Scene
from kernelsight.aerial.poses import PATCH_SHAPE, car_poses, cut_patches, distinct, patch_steps, sample_grids
from kernelsight.features.haar_pool import lookups
from kernelsight.lanes import LANES, floor, load, multiply_add, root, spread, store, total, with_sign
from kernelsight.state import State

ANGLES = np.arange(8) * np.pi / 8
SHRINK = 2
WINDOW_SHAPE = PATCH_SHAPE[0] // SHRINK, PATCH_SHAPE[1] // SHRINK

_ROWS, _COLUMNS = WINDOW_SHAPE
_ROW_STRIDE = 2
_WINDOWS = 8 * LANES  # in a row of a strip of the turned image, whose sums are then exact in float32
_PITCH = _WINDOWS + LANES
_RAMP = np.arange(LANES, dtype=np.float32)
_MEAN_AND_HALF_RISE = np.array([[0.5, -0.5], [0.5, 0.5]])
_SPREAD_FLOOR = 0.05  # in contrasts


def scan_patches(scene: Scene, poses: np.ndarray) -> np.ndarray:
    """The windows that a scan sees at these car-sized poses."""
    patches = np.rint(cut_patches(_smoothed(scene), poses, SHRINK))
    patches -= patches.mean((1, 2), keepdims=True)
    return patches / (patches.std((1, 2), keepdims=True) + np.float32(_SPREAD_FLOOR * scene.contrast))


@dataclass(frozen=True)
class Scanner:
    """A window survives if every cascade accepts it.

    They are states of `CascadeClassifier`, whose features are upright and have one marked rectangle.
    """

    cascades: Sequence[State]

    def scan(self, scene: Scene) -> np.ndarray:
        """Car-sized poses of the survivors, best first, less those next to a better one."""
        image, least = _smoothed(scene), _SPREAD_FLOOR * scene.contrast
        found = [self._scan_at(image, angle, scene.vehicle_length, least) for angle in ANGLES]
        poses, scores = (np.concatenate(part) for part in zip(*found, strict=True))
        return poses[distinct(poses, scores, reach=0.25)]

    def get_state(self) -> State:
        return {"cascades": list(self.cascades)}

    @classmethod
    def from_state(cls, state: State) -> "Scanner":
        return cls(state["cascades"])

    def _scan_at(
        self, image: np.ndarray, angle: float, length: float, least: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Turn the image so that cars at this angle stand upright, and slide the window over that."""
        along, across = patch_steps(car_poses(np.zeros((1, 2)), np.zeros(1), length), SHRINK)[0]
        cos, sin, size = np.cos(angle), np.sin(angle), np.array(image.shape[::-1])
        axes = np.array([[-sin * across, cos * along], [cos * across, sin * along]])
        extent = np.ceil(np.abs(np.linalg.inv(axes)) @ size).astype(int) + np.array([_COLUMNS, _ROWS])
        origin = (size - 1) / 2 - axes @ (extent - 1) / 2
        to_centre = origin + axes @ ((_COLUMNS - 1) / 2, (_ROWS - 1) / 2)
        parts = [np.empty((0, 3))]
        for left in range(0, extent[0] - _COLUMNS + 1, _WINDOWS):
            # Only the rows of the strip that can touch the image.
            middles = (
                origin + np.outer(np.arange(extent[1]), axes[:, 1]) + (left + (_PITCH - 1) / 2) * axes[:, 0]
            )
            slack = np.abs(axes) @ (_PITCH / 2 + _COLUMNS, _ROWS)
            rows = np.flatnonzero((np.abs(middles - size / 2) < size / 2 + slack).all(1))
            if len(rows):
                top = rows[0] - rows[0] % _ROW_STRIDE
                lines = car_poses(middles[top : rows[-1] + 1], np.full(rows[-1] + 1 - top, angle), length)
                turned = sample_grids(image, lines, np.full((len(lines), 2), across), 1, _PITCH)[:, 0]
                places = np.c_[axes, to_centre + axes @ (left, top)]
                parts.append(_slide(turned, places, size, least, *self._tables))
        found = np.vstack(parts)
        return car_poses(found[:, :2], np.full(len(found), angle), length), found[:, 2]

    @cached_property
    def _tables(self) -> tuple[np.ndarray, ...]:
        """Each stump's eight corners and its numbers, then each stage's last stump and its threshold."""
        corners, stumps = [], []
        for cascade in self.cascades:
            places, weights = lookups(cascade["pools"]["features_"]["features"], _ROWS, _COLUMNS)
            for stage in cascade["stages"]:
                chosen, outputs = stage["features"], stage["outputs"] @ _MEAN_AND_HALF_RISE
                corners.append(places[chosen, :2].reshape(-1, 8))
                stumps.append(np.column_stack([weights[chosen], -stage["thresholds"], outputs]))
        thresholds = np.concatenate([cascade["thresholds"] for cascade in self.cascades])
        # The kernel checks no bounds, and the cascades may have come from a damaged file.
        if len(thresholds) != len(stumps) or np.vstack(corners).max() >= (_ROWS + 1) * (_COLUMNS + 1):
            raise ValueError("The model's cascades don't fit the scan. Train it again.")
        rows, columns = np.divmod(np.vstack(corners).astype(np.int64), _COLUMNS + 1)
        ends = np.cumsum([len(each) for each in stumps])
        return rows * _PITCH + columns, np.vstack(stumps, dtype=np.float32), ends, thresholds.astype(float)


def _smoothed(scene: Scene) -> np.ndarray:
    return cv2.GaussianBlur(scene.image, (0, 0), 0.04 * scene.vehicle_length)


@njit(cache=True, nogil=True)
def _slide(
    turned: np.ndarray,
    to_centre: np.ndarray,
    size: np.ndarray,
    least: float,
    places: np.ndarray,
    stumps: np.ndarray,
    ends: np.ndarray,
    thresholds: np.ndarray,
) -> np.ndarray:
    """Rows of x, y and summed margin. Adjacent windows pass the stages together, while one is alive."""
    found, ramp = [0.0][:0], load(_RAMP, 0)
    prefixes, sums = np.empty((2, _ROWS, _PITCH), np.float32), np.zeros((_ROWS + 2, _PITCH), np.float32)
    outcome = np.empty((2, LANES), np.float32)
    for bottom in range(len(turned)):
        _add_row(turned, bottom, prefixes)
        top = bottom + 1 - _ROWS
        if top < 0 or top % _ROW_STRIDE:
            continue
        _integrate(prefixes, top, sums)
        start_x, start_y = to_centre[0, 1] * top + to_centre[0, 2], to_centre[1, 1] * top + to_centre[1, 2]
        for left in range(0, _WINDOWS, LANES):
            x, y = start_x + to_centre[0, 0] * (ramp + left), start_y + to_centre[1, 0] * (ramp + left)
            alive = min(min(x + 1e-3, size[0] - x), min(y + 1e-3, size[1] - y))  # while it is above 0
            at, share = _ROWS * _PITCH + left, 1 / (_ROWS * _COLUMNS)
            mean, squares = (load(sums, at + _COLUMNS) - load(sums, at)) * share, spread(0)
            for column in range(_COLUMNS):
                squares += load(sums, at + _PITCH + column)
            deviation, margin, first = root(max(squares * share - mean * mean, 0)) + least, spread(0), 0
            for stage in range(len(ends)):
                if total(max(alive, 0)) == 0:
                    break
                score = spread(-thresholds[stage])
                for s in range(np.uint64(first), np.uint64(ends[stage])):
                    value = multiply_add(
                        stumps[s, 0], _box(sums, left, places, s, 0), stumps[s, 2] * deviation
                    )
                    value = multiply_add(stumps[s, 1], _box(sums, left, places, s, 4), value)
                    score += multiply_add(with_sign(1, value), stumps[s, 4], stumps[s, 3])
                alive, margin, first = min(alive, score), margin + score, ends[stage]
            store(outcome, 0, alive)
            store(outcome, LANES, margin)
            for lane in range(LANES if total(max(alive, 0)) else 0):
                if outcome[0, lane] > 0:
                    found.append(start_x + to_centre[0, 0] * (left + lane))
                    found.append(start_y + to_centre[1, 0] * (left + lane))
                    found.append(outcome[1, lane])
    return np.array(found).reshape(len(found) // 3, 3)


@njit(inline="always")
def _add_row(turned: np.ndarray, row: int, prefixes: np.ndarray) -> None:
    """The last `_ROWS` rows lie in a ring, rounded: as sums from the left, and as squares."""
    slot, running = row % _ROWS, 0
    for x in range(0, _PITCH, LANES):
        pixels = floor(load(turned, row * _PITCH + x) + 0.5)
        store(prefixes, slot * _PITCH + x, pixels)
        store(prefixes, (_ROWS + slot) * _PITCH + x, pixels * pixels)
    for x in range(_PITCH):
        prefixes[0, slot, x], running = running, running + int(prefixes[0, slot, x])


@njit(inline="always")
def _integrate(prefixes: np.ndarray, top: int, sums: np.ndarray) -> None:
    """The integral image of the rows from `top`, and under it each column's sum of squares."""
    for x in range(0, _PITCH, LANES):
        running, squares = spread(0), spread(0)
        for row in range(_ROWS):
            running += load(prefixes, (top + row) % _ROWS * _PITCH + x)
            squares += load(prefixes, (_ROWS + row) * _PITCH + x)
            store(sums, (row + 1) * _PITCH + x, running)
        store(sums, (_ROWS + 1) * _PITCH + x, squares)


@njit(inline="always")
def _box(sums: np.ndarray, left: int, places: np.ndarray, stump: int, first: int) -> Any:
    a, b = load(sums, left + places[stump, first]), load(sums, left + places[stump, first + 1])
    c, d = load(sums, left + places[stump, first + 2]), load(sums, left + places[stump, first + 3])
    return (a - b) - (c - d)
