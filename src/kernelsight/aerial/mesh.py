"""Local registration: a mesh that bends a rough homography until two views of a tile agree.

Coordinates here have pixel edges at whole numbers, so that they halve with the image.
"""

import numpy as np
from numba import njit

from kernelsight.aerial.warping import blend, cell_corners, squares_within, warp_by_cells
from kernelsight.features.median import NO_DATA
from kernelsight.homography import project
from kernelsight.lanes import LANES, floor, load, spread, store, total

CELL = 128
REACH_PX = 32

_POINTS = 8  # along each side of a cell, at every level
_COUNT = _POINTS**2
_U, _V, _VALUE, _ACROSS, _DOWN = range(0, 5 * _COUNT, _COUNT)
_STEPS = (3, 1, 2, 2, 3)  # at each level, from full size to a sixteenth
_STIFFNESS = 0.3  # a neighbouring node's pull, in points
_SWEEPS = 8


class Mesh:
    """Aligns other views with `image`, by the brightness at its steepest points, from coarse to fine.

    Each point votes for a shift across its edge. Those on moving vehicles disagree and lose their weight.
    Where there is no texture, the mesh follows its surroundings, or else the homography.
    """

    def __init__(self, image: np.ndarray) -> None:
        self._nodes = cell_corners(image.shape, CELL)
        rows, columns = (count - 1 for count in self._nodes.shape[:2])
        self._points = [
            _steepest(level, rows, columns, CELL >> number) for number, level in enumerate(_pyramid(image))
        ]

    def align(self, other: np.ndarray, homography: np.ndarray, out: np.ndarray) -> None:
        """Put `other` in the image's place. `homography` leads from the image to it, within `REACH_PX`."""
        shifts = np.zeros_like(self._nodes)
        for number, level in reversed(list(enumerate(_pyramid(other)))):
            for _ in range(_STEPS[number]):
                votes = _vote(self._points[number], level, self._places(homography, shifts) / 2**number)
                _relax(shifts, votes, 2.0**number)
        warp_by_cells(other, self._places(homography, shifts), CELL, out)

    def _places(self, homography: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        return project(homography, (self._nodes + shifts).reshape(-1, 2)).reshape(shifts.shape)


def _pyramid(image: np.ndarray) -> list[np.ndarray]:
    levels = [np.ascontiguousarray(image)]
    for _ in _STEPS[1:]:
        levels.append(halve(levels[-1]))
    return levels


@njit(cache=True, nogil=True)
def halve(image: np.ndarray) -> np.ndarray:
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
    """For each cell, rows of its blocks' points: their places as shares of it, values and gradients."""
    points = np.zeros((rows, columns, 5, _COUNT), np.float32)
    (height, width), block = image.shape, cell // _POINTS
    stride, merits = max(1, block // 4), np.empty(max(width, columns * cell), np.int32)
    for row in range(rows * _POINTS):
        # Each column's best, as its merit over its row counted backwards, so that the first one wins.
        merits[:], first = 0, max(row * block, 1)
        for y in range(first, min((row + 1) * block, height - 1), stride):
            above, line, below, best, back = (
                image[y - 1, 1:],
                image[y],
                image[y + 1, 1:],
                merits[1:],
                np.int32(31 - y + first),
            )
            for x in range(width - 2):
                across, down = (
                    np.int32(line[x + 2] - np.int32(line[x])),
                    np.int32(below[x] - np.int32(above[x])),
                )
                has_data = min(line[x], line[x + 2], above[x], below[x]) != NO_DATA
                best[x] = max(
                    best[x],
                    np.int32((across * across + down * down) * 32 + back) if has_data else np.int32(0),
                )
        for column in range(columns * _POINTS):
            x = max(column * block, 1)
            for other in range(x + stride, (column + 1) * block, stride):
                x = other if merits[other] > merits[x] else x
            if x < (column + 1) * block and merits[x] >= 32:
                y, i = first + 31 - merits[x] % 32, row % _POINTS * _POINTS + column % _POINTS
                across, down = (
                    image[y, x + 1] - np.int32(image[y, x - 1]),
                    image[y + 1, x] - np.int32(image[y - 1, x]),
                )
                found = (
                    (x % cell + 0.5) / cell,
                    (y % cell + 0.5) / cell,
                    np.float64(image[y, x]),
                    across / 2,
                    down / 2,
                )
                for k in range(5):
                    points[row // _POINTS, column // _POINTS, k, i] = found[k]
    return points


@njit(cache=True, nogil=True, error_model="numpy")
def _vote(points: np.ndarray, other: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each node's normal equations for its further shift: xx, xy, yy, and the right side's x and y."""
    votes, work = np.zeros((places.shape[0], places.shape[1], 5)), np.empty((2, _COUNT), np.float32)
    for row in range(points.shape[0] if min(other.shape) > 1 else 0):
        for column in range(points.shape[1]):
            own = points[row, column]
            _sample(own, other, places[row : row + 2, column : column + 2], work)
            if not _weigh(own, work):
                continue
            for corner in range(4):
                down, right = divmod(corner, 2)
                xx = xy = yy = x = y = spread(0)
                for i in range(0, _COUNT, LANES):
                    share = abs(1 - right - load(own, _U + i)) * abs(1 - down - load(own, _V + i))
                    gx, gy, error = load(own, _ACROSS + i), load(own, _DOWN + i), load(work, i)
                    weight = load(work, _COUNT + i) * share
                    xx, xy, yy = xx + weight * gx * gx, xy + weight * gx * gy, yy + weight * gy * gy
                    x, y = x + weight * gx * error, y + weight * gy * error
                for k, summed in enumerate((xx, xy, yy, x, y)):
                    votes[row + down, column + right, k] += total(summed)
    return votes


@njit(inline="always")
def _sample(points: np.ndarray, image: np.ndarray, corners: np.ndarray, work: np.ndarray) -> None:
    """Fill `work` with the image at a cell's points, where the cell has these corners, and with 1 if seen."""
    x0, x1, x2, x3 = corners[0, 0, 0], corners[0, 1, 0], corners[1, 0, 0], corners[1, 1, 0]
    y0, y1, y2, y3 = corners[0, 0, 1], corners[0, 1, 1], corners[1, 0, 1], corners[1, 1, 1]
    for i in range(0, _COUNT, LANES):
        u, v = load(points, _U + i), load(points, _V + i)
        x, y = blend(x0, x1, x2, x3, u, v) - 0.5, blend(y0, y1, y2, y3, u, v) - 0.5
        a, b, c, d = squares_within(image, floor(x), floor(y))
        seen = min(min(min(a, b), min(c, d)), min(load(points, _VALUE + i), 1))
        store(work, i, blend(a, b, c, d, x - floor(x), y - floor(y)) * seen)
        store(work, _COUNT + i, seen)


@njit(inline="always")
def _weigh(own: np.ndarray, work: np.ndarray) -> bool:
    """Turn `work` into errors and weights, if the cell has enough points. Exposure and noise are its own."""
    counts = sum_o = sum_s = sum_oo = sum_ss = sum_os = usual = spread(0)
    for i in range(0, _COUNT, LANES):
        s, seen = load(work, i), load(work, _COUNT + i)
        o = load(own, _VALUE + i) * seen
        counts, sum_o, sum_s = counts + seen, sum_o + o, sum_s + s
        sum_oo, sum_ss, sum_os = sum_oo + o * o, sum_ss + s * s, sum_os + o * s
    count = total(counts)
    if count < _POINTS:
        return False
    mean_o, mean_s = total(sum_o) / count, total(sum_s) / count
    variance_o, variance_s = total(sum_oo) / count - mean_o**2 + 1, total(sum_ss) / count - mean_s**2 + 1
    gain = np.sqrt(variance_o / variance_s)
    trust = max(total(sum_os) / count - mean_o * mean_s, 0) ** 2 / (variance_o * variance_s)
    for i in range(0, _COUNT, LANES):
        error = (load(own, _VALUE + i) - mean_o - gain * (load(work, i) - mean_s)) * load(work, _COUNT + i)
        store(work, i, error)
        usual += abs(error)
    least = 4 * (total(usual) / count) ** 2 + 1
    for i in range(0, _COUNT, LANES):
        gx, gy, doubt = load(own, _ACROSS + i), load(own, _DOWN + i), 2 * load(work, i)
        store(work, _COUNT + i, load(work, _COUNT + i) * trust / (gx * gx + gy * gy + doubt * doubt + least))
    return True


@njit(cache=True, nogil=True, error_model="numpy")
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
