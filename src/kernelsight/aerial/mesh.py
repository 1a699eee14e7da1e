"""Local registration: a mesh that bends a rough homography until two views of a tile agree.

Coordinates here have pixel edges at whole numbers, so that they halve with the image.
"""

import cv2
import numpy as np
from numba import njit

from kernelsight.features.median import NO_DATA
from kernelsight.features.registration import project

CELL = 128
REACH_PX = 32

_POINTS = 8  # along each side of a cell, at every level
_STEPS = (2, 1, 2, 2, 3)  # at each level, from full size to a sixteenth
_STIFFNESS = 0.3  # a neighbouring node's pull, in points
_SWEEPS = 6


class Mesh:
    """Aligns other views with `image`, by the brightness at its steepest points, from coarse to fine.

    Each point votes for a shift across its edge. Those on moving vehicles disagree and lose their weight.
    Where there is no texture, the mesh follows its surroundings, or else the homography.
    """

    def __init__(self, image: np.ndarray) -> None:
        self._shape = image.shape
        rows, columns = (-(-side // CELL) for side in image.shape)
        self._nodes = np.stack(np.meshgrid(np.arange(columns + 1.0), np.arange(rows + 1.0)), -1) * CELL
        self._points = [
            _steepest(level, rows, columns, CELL >> number) for number, level in enumerate(_pyramid(image))
        ]

    def align(self, other: np.ndarray, homography: np.ndarray) -> np.ndarray:
        """`other` in the image's place. `homography` leads from the image to it, within `REACH_PX`."""
        shifts = np.zeros_like(self._nodes)
        for number, level in reversed(list(enumerate(_pyramid(other)))):
            for _ in range(_STEPS[number]):
                votes = _vote(self._points[number], level, self._places(homography, shifts) / 2**number)
                _relax(shifts, votes, 2.0**number)
        return _warp(other, self._places(homography, shifts))[: self._shape[0], : self._shape[1]]

    def _places(self, homography: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        return project(homography, (self._nodes + shifts).reshape(-1, 2)).reshape(shifts.shape)


def _warp(image: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each cell by the homography through its corners, which needs no dense map."""
    a, b, c, d = (each - 0.5 for each in (places[:-1, :-1], places[:-1, 1:], places[1:, :-1], places[1:, 1:]))
    tilt = np.linalg.solve(np.stack([b - d, c - d], -1), (a - b - c + d)[..., None]).swapaxes(-1, -2)
    top = np.stack([b - a + tilt[..., 0] * b, c - a + tilt[..., 1] * c, a], -1)
    from_square = np.concatenate([top, np.concatenate([tilt, np.ones_like(tilt[..., :1])], -1)], -2)
    homographies = from_square @ (np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, CELL]]) / CELL)
    warped = np.empty((len(a) * CELL, a.shape[1] * CELL), np.uint8)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    for row, band in zip(homographies, warped.reshape(len(a), CELL, -1, CELL), strict=True):
        for homography, cell in zip(row, band.swapaxes(0, 1), strict=True):
            cv2.warpPerspective(image, homography, (CELL, CELL), cell, flags)
    return warped


def _pyramid(image: np.ndarray) -> list[np.ndarray]:
    levels = [np.ascontiguousarray(image)]
    for _ in _STEPS[1:]:
        levels.append(_halve(levels[-1]))
    return levels


@njit(cache=True, nogil=True)
def _halve(image: np.ndarray) -> np.ndarray:
    """Means of four pixels, or `NO_DATA` if one of them is."""
    half = np.empty((image.shape[0] // 2, image.shape[1] // 2), np.uint8)
    for y in range(len(half)):
        upper, lower, line = image[2 * y], image[2 * y + 1], half[y]
        for x in range(len(line)):
            a, b, c, d = upper[2 * x], upper[2 * x + 1], lower[2 * x], lower[2 * x + 1]
            mean = np.uint8(np.uint16(a + b + c + d + 2) >> 2)
            line[x] = mean if min(a, b, c, d) != NO_DATA else np.uint8(NO_DATA)
    return half


@njit(cache=True, nogil=True)
def _steepest(image: np.ndarray, rows: int, columns: int, cell: int) -> np.ndarray:
    """For each block of each cell: the point's place as shares of the cell, its value and its gradient."""
    points = np.zeros((rows, columns, _POINTS * _POINTS, 5), np.float32)
    block = cell // _POINTS
    stride = max(1, block // 4)
    for row in range(rows * _POINTS):
        for column in range(columns * _POINTS):
            point = points[row // _POINTS, column // _POINTS, row % _POINTS * _POINTS + column % _POINTS]
            best = np.int32(0)
            for y in range(max(row * block, 1), min((row + 1) * block, image.shape[0] - 1), stride):
                for x in range(max(column * block, 1), min((column + 1) * block, image.shape[1] - 1), stride):
                    left, right, up, down = image[y, x - 1], image[y, x + 1], image[y - 1, x], image[y + 1, x]
                    across, along = np.int32(right) - np.int32(left), np.int32(down) - np.int32(up)
                    if across**2 + along**2 > best and min(left, right, up, down) != NO_DATA:
                        best = across**2 + along**2
                        point[0], point[1] = (x % cell + 0.5) / cell, (y % cell + 0.5) / cell
                        point[2], point[3], point[4] = image[y, x], across / 2, along / 2
    return points


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _vote(points: np.ndarray, other: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each node's normal equations for its further shift: xx, xy, yy, and the right side's x and y."""
    votes = np.zeros((places.shape[0], places.shape[1], 5))
    seen, sums = np.empty(points.shape[2]), np.empty((2, 2, 5))
    for row in range(points.shape[0]):
        for column in range(points.shape[1]):
            own = points[row, column]
            _sample(own, other, places[row : row + 2, column : column + 2], seen)
            count = sum_o = sum_s = sum_oo = sum_ss = sum_os = 0.0
            for i in range(len(own)):
                if seen[i] != NO_DATA:
                    o, s = np.float64(own[i, 2]), seen[i]
                    count, sum_o, sum_s = count + 1, sum_o + o, sum_s + s
                    sum_oo, sum_ss, sum_os = sum_oo + o * o, sum_ss + s * s, sum_os + o * s
            if count < 2 * _POINTS:
                continue
            # Each cell has its own exposure, and its own measure of a usual error.
            mean_o, mean_s = sum_o / count, sum_s / count
            variance_o, variance_s = sum_oo / count - mean_o**2 + 1, sum_ss / count - mean_s**2 + 1
            gain, usual = np.sqrt(variance_o / variance_s), 0.0
            trust = max(sum_os / count - mean_o * mean_s, 0.0) ** 2 / (variance_o * variance_s)
            for i in range(len(own)):
                if seen[i] != NO_DATA:
                    usual += abs(own[i, 2] - mean_o - gain * (seen[i] - mean_s)) / count
            sums[:] = 0
            for i in range(len(own)):
                if seen[i] != NO_DATA:
                    u, v, gx, gy = own[i, 0], own[i, 1], np.float64(own[i, 3]), np.float64(own[i, 4])
                    error = own[i, 2] - mean_o - gain * (seen[i] - mean_s)
                    weight = trust / (gx * gx + gy * gy + 4 * usual**2 + 4 * error**2 + 1)
                    terms = gx * gx, gx * gy, gy * gy, gx * error, gy * error
                    for k in range(5):
                        term = weight * terms[k]
                        sums[0, 0, k] += term * (1 - v) * (1 - u)
                        sums[0, 1, k] += term * (1 - v) * u
                        sums[1, 0, k] += term * v * (1 - u)
                        sums[1, 1, k] += term * v * u
            for down in range(2):
                for right in range(2):
                    for k in range(5):
                        votes[row + down, column + right, k] += sums[down, right, k]
    return votes


@njit(cache=True, nogil=True, fastmath=True)
def _sample(points: np.ndarray, image: np.ndarray, corners: np.ndarray, seen: np.ndarray) -> None:
    """Fill `seen` with the image at a cell's points, where the cell has these corners."""
    x0, x1, x2, x3 = corners[0, 0, 0], corners[0, 1, 0], corners[1, 0, 0], corners[1, 1, 0]
    y0, y1, y2, y3 = corners[0, 0, 1], corners[0, 1, 1], corners[1, 0, 1], corners[1, 1, 1]
    for i in range(len(points)):
        u, v = points[i, 0], points[i, 1]
        x = x0 - 0.5 + u * (x1 - x0) + v * (x2 - x0 + u * (x0 - x1 - x2 + x3))
        y = y0 - 0.5 + u * (y1 - y0) + v * (y2 - y0 + u * (y0 - y1 - y2 + y3))
        seen[i] = NO_DATA
        if points[i, 2] != NO_DATA and 0 <= x < image.shape[1] - 1 and 0 <= y < image.shape[0] - 1:
            left, top, one = np.uint32(x), np.uint32(y), np.uint32(1)
            a, b = np.float64(image[top, left]), np.float64(image[top, left + one])
            c, d = np.float64(image[top + one, left]), np.float64(image[top + one, left + one])
            if a * b * c * d != NO_DATA:
                upper, lower = a + (x - left) * (b - a), c + (x - left) * (d - c)
                seen[i] = upper + (y - top) * (lower - upper)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _relax(shifts: np.ndarray, votes: np.ndarray, unit: float) -> None:
    """Move each node as its votes and its neighbours pull it. The votes count in pixels of size `unit`."""
    before = shifts.copy()
    rows, columns = shifts.shape[:2]
    for _ in range(_SWEEPS):
        for row in range(rows):
            for column in range(columns):
                xx, xy, yy = votes[row, column, 0], votes[row, column, 1], votes[row, column, 2]
                x, y = before[row, column, 0], before[row, column, 1]
                pull_x, pull_y = unit * votes[row, column, 3], unit * votes[row, column, 4]
                for r, c in (row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1):
                    if 0 <= r < rows and 0 <= c < columns:
                        pull_x += _STIFFNESS * (shifts[r, c, 0] - x)
                        pull_y += _STIFFNESS * (shifts[r, c, 1] - y)
                        xx, yy = xx + _STIFFNESS, yy + _STIFFNESS
                determinant = xx * yy - xy * xy
                x += min(max((yy * pull_x - xy * pull_y) / determinant, -unit), unit)
                y += min(max((xx * pull_y - xy * pull_x) / determinant, -unit), unit)
                shifts[row, column, 0] = min(max(x, -REACH_PX), REACH_PX)
                shifts[row, column, 1] = min(max(y, -REACH_PX), REACH_PX)
