"""Haar cascades slid over every position and angle of a frame, at half of the patch resolution."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numba import njit

from kernelsight.aerial.background import Scene
from kernelsight.aerial.poses import PATCH_SHAPE, car_poses, cut_patches, distinct, patch_steps
from kernelsight.features.haar import Haar
from kernelsight.features.haar_pool import SHAPES, lookups
from kernelsight.learning.cascade import CascadeClassifier
from kernelsight.state import State

ANGLES = np.arange(8) * np.pi / 8
SHRINK = 2

_ROWS, _COLUMNS = PATCH_SHAPE[0] // SHRINK, PATCH_SHAPE[1] // SHRINK
_ROW_STRIDE = 2
_POOL_SIZE = 2500
_SPREAD_FLOOR = 0.05  # in contrasts


def scan_patches(scene: Scene, poses: np.ndarray) -> np.ndarray:
    """The windows that a scan sees at these car-sized poses."""
    patches = np.rint(cut_patches(_smoothed(scene), poses, SHRINK))
    patches -= patches.mean((1, 2), keepdims=True)
    return patches / (patches.std((1, 2), keepdims=True) + np.float32(_SPREAD_FLOOR * scene.contrast))


def scan_pool(random: np.random.Generator) -> Haar:
    """A sample of the upright features with one marked rectangle, which is all that the scan computes."""
    pool = Haar(pool="whole", patch_shape=(_ROWS, _COLUMNS), normalize=False)
    simple = np.array([not shape.tilted and not any(shape.also_marked) for shape in SHAPES])
    return pool.select(random.choice(np.flatnonzero(simple[pool.rectangles()[:, 0]]), _POOL_SIZE, False))


@dataclass(frozen=True)
class Scanner:
    """A window survives if every cascade accepts it. Their features come from `scan_pool`."""

    cascades: Sequence[CascadeClassifier]

    def scan(self, scene: Scene) -> np.ndarray:
        """Car-sized poses of the survivors, best first, less those next to a better one."""
        image, floor = _smoothed(scene), _SPREAD_FLOOR * scene.contrast
        found = [self._scan_at(image, angle, scene.vehicle_length, floor) for angle in ANGLES]
        poses, scores = (np.concatenate(part) for part in zip(*found, strict=True))
        return poses[distinct(poses, scores, reach=0.25)]

    def get_state(self) -> State:
        return {"cascades": [cascade.get_state() for cascade in self.cascades]}

    @classmethod
    def from_state(cls, state: State) -> "Scanner":
        return cls([CascadeClassifier.from_state(cascade, Haar) for cascade in state["cascades"]])

    def _scan_at(
        self, image: np.ndarray, angle: float, length: float, floor: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Turn the image so that cars at this angle stand upright, and slide the window over that."""
        along, across = patch_steps(car_poses(np.zeros((1, 2)), np.zeros(1), length), SHRINK)[0]
        cos, sin, size = np.cos(angle), np.sin(angle), np.array(image.shape[::-1])
        axes = np.array([[-sin * across, cos * along], [cos * across, sin * along]])
        extent = np.ceil(np.abs(np.linalg.inv(axes)) @ size).astype(int) + np.array([_COLUMNS, _ROWS])
        origin = (size - 1) / 2 - axes @ (extent - 1) / 2
        flags, border = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
        turned = cv2.warpAffine(image, np.c_[axes, origin], extent.tolist(), flags=flags, borderMode=border)
        to_centre = np.c_[axes, origin + axes @ ((_COLUMNS - 1) / 2, (_ROWS - 1) / 2)]
        sums, squares = cv2.integral2(turned, sdepth=cv2.CV_64F)
        corners, stumps, ends, thresholds = self._tables
        rows, columns = np.divmod(corners, _COLUMNS + 1)
        places = (rows * sums.shape[1] + columns).astype(np.uint64)
        found = _slide(sums, squares, to_centre, size, floor, places, stumps, ends, thresholds)
        return car_poses(found[:, :2], np.full(len(found), angle), length), found[:, 2]

    @cached_property
    def _tables(self) -> tuple[np.ndarray, ...]:
        """Each stump's eight corners and its numbers, then each stage's last stump and its threshold."""
        corners, stumps = [], []
        for cascade in self.cascades:
            assert isinstance(cascade.features_, Haar)
            places, weights = lookups(cascade.features_.rectangles(), _ROWS, _COLUMNS)
            for stage in cascade.stages_:
                corners.append(places[stage.features, :2].reshape(-1, 8))
                stumps.append(np.column_stack([weights[stage.features], stage.thresholds, stage.outputs]))
        thresholds = np.concatenate([cascade.thresholds_ for cascade in self.cascades])
        # The kernel checks no bounds, and the cascades may have come from a damaged file.
        if len(thresholds) != len(stumps) or np.vstack(corners).max() >= (_ROWS + 1) * (_COLUMNS + 1):
            raise ValueError("The model's cascades don't fit the scan. Train it again.")
        return np.vstack(corners), np.vstack(stumps), np.cumsum([len(s) for s in stumps]), thresholds


def _smoothed(scene: Scene) -> np.ndarray:
    return cv2.GaussianBlur(scene.image, (0, 0), 0.04 * scene.vehicle_length)


@njit(cache=True, nogil=True, fastmath=True)
def _slide(
    sums: np.ndarray,
    squares: np.ndarray,
    to_centre: np.ndarray,
    size: np.ndarray,
    floor: float,
    places: np.ndarray,
    stumps: np.ndarray,
    ends: np.ndarray,
    thresholds: np.ndarray,
) -> np.ndarray:
    """Rows of x, y and summed margin. A row's windows pass each stump together, with no branch."""
    height, pitch = sums.shape
    found = [0.0][:0]
    alive, spread = np.empty(pitch, np.uint64), np.empty(pitch)
    score, total = np.empty(pitch), np.empty(pitch)
    for top in range(0, height - _ROWS, _ROW_STRIDE):
        start_x, start_y = to_centre[0, 1] * top + to_centre[0, 2], to_centre[1, 1] * top + to_centre[1, 2]
        count = 0
        for left in range(pitch - _COLUMNS):
            x, y = start_x + to_centre[0, 0] * left, start_y + to_centre[1, 0] * left
            if 0 <= x < size[0] and 0 <= y < size[1]:
                mean = _window_mean(sums, top, left)
                spread[count] = np.sqrt(max(_window_mean(squares, top, left) - mean * mean, 0.0)) + floor
                alive[count], total[count] = left, 0
                count += 1
        table, first = sums.ravel()[top * pitch :], 0
        for stage in range(len(ends)):
            for i in range(count):
                score[i] = -thresholds[stage]
            for s in range(first, ends[stage] if count else 0):
                a, b, c, d = places[s, 0], places[s, 1], places[s, 2], places[s, 3]
                e, f, g, h = places[s, 4], places[s, 5], places[s, 6], places[s, 7]
                whole, marked, limit = stumps[s, 0], stumps[s, 1], stumps[s, 2]
                below, rise = stumps[s, 3], stumps[s, 4] - stumps[s, 3]
                for i in range(count):
                    at = alive[i]
                    value = whole * (table[at + a] - table[at + b] - table[at + c] + table[at + d])
                    value += marked * (table[at + e] - table[at + f] - table[at + g] + table[at + h])
                    score[i] += below + rise * (value > limit * spread[i])
            first, kept = ends[stage], 0
            for i in range(count):
                alive[kept], spread[kept], total[kept] = alive[i], spread[i], total[i] + score[i]
                kept += score[i] > 0
            count = kept
        for i in range(count):
            found.append(start_x + to_centre[0, 0] * alive[i])
            found.append(start_y + to_centre[1, 0] * alive[i])
            found.append(total[i])
    return np.array(found).reshape(len(found) // 3, 3)


@njit(inline="always")
def _window_mean(table: np.ndarray, top: int, left: int) -> float:
    bottom, right = top + _ROWS, left + _COLUMNS
    total = table[top, left] - table[top, right] - table[bottom, left] + table[bottom, right]
    return total / (_ROWS * _COLUMNS)
