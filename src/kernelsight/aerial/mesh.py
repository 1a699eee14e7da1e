"""Local registration: a mesh that bends a rough homography until two views of a tile agree.

Coordinates here have pixel edges at whole numbers, so that they halve with the image.
"""

import numpy as np
from numba import njit

from kernelsight.aerial.warping import cell_corners, warp_by_cells
from kernelsight.features.median import NO_DATA
from kernelsight.homography import project

CELL = 128
REACH_PX = 32

_POINTS = 8  # along each side of a cell, at every level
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
    points = np.zeros((rows, columns, 5, _POINTS * _POINTS), np.float32)
    block = cell // _POINTS
    stride = max(1, block // 4)
    for row in range(rows * _POINTS):
        for column in range(columns * _POINTS):
            point = points[row // _POINTS, column // _POINTS, :, row % _POINTS * _POINTS + column % _POINTS]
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


@njit(cache=True, nogil=True, fastmath={"reassoc"}, error_model="numpy")
def _vote(points: np.ndarray, other: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each node's normal equations for its further shift: xx, xy, yy, and the right side's x and y."""
    votes = np.zeros((places.shape[0], places.shape[1], 5))
    work = np.empty((3, points.shape[3]), np.float32)
    seen, errors, weights = work[0], work[1], work[2]
    one = np.float32(1)
    for row in range(points.shape[0]):
        for column in range(points.shape[1]):
            own = points[row, column]
            _sample(own, other, places[row : row + 2, column : column + 2], seen)
            if not _weigh(own, seen, errors, weights):
                continue
            for down in range(2):
                for right in range(2):
                    xx = xy = yy = x = y = np.float32(0)
                    for i in range(len(seen)):
                        share = abs(one - np.float32(right) - own[0, i]) * abs(
                            one - np.float32(down) - own[1, i]
                        )
                        gx, gy, weight = own[3, i], own[4, i], weights[i] * share
                        xx, xy, yy = xx + weight * gx * gx, xy + weight * gx * gy, yy + weight * gy * gy
                        x, y = x + weight * gx * errors[i], y + weight * gy * errors[i]
                    for k, total in enumerate((xx, xy, yy, x, y)):
                        votes[row + down, column + right, k] += total
    return votes


# No loop both stores and sums, or its rounding would depend on where the arrays lie.
@njit(inline="always")
def _weigh(own: np.ndarray, seen: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> bool:
    """Fill in a cell's errors and weights, if it has enough points. It has its own exposure and noise."""
    count = sum_o = sum_s = sum_oo = sum_ss = sum_os = usual = np.float32(0)
    for i in range(len(seen)):
        weights[i] = seen[i] != NO_DATA
    for i in range(len(seen)):
        o, s = own[2, i] * weights[i], seen[i]
        count, sum_o, sum_s = count + weights[i], sum_o + o, sum_s + s
        sum_oo, sum_ss, sum_os = sum_oo + o * o, sum_ss + s * s, sum_os + o * s
    if count < _POINTS:
        return False
    mean_o, mean_s = sum_o / count, sum_s / count
    variance_o, variance_s = sum_oo / count - mean_o**2 + 1, sum_ss / count - mean_s**2 + 1
    gain = np.float32(np.sqrt(variance_o / variance_s))
    covariance = np.maximum(sum_os / count - mean_o * mean_s, 0)
    trust = np.float32(covariance**2 / (variance_o * variance_s))
    for i in range(len(seen)):
        errors[i] = (own[2, i] - mean_o - gain * (seen[i] - mean_s)) * weights[i]
    for i in range(len(seen)):
        usual += abs(errors[i])
    floor = np.float32(4 * (usual / count) ** 2 + 1)
    for i in range(len(seen)):
        gx, gy, doubt = own[3, i], own[4, i], errors[i] + errors[i]
        weights[i] *= trust / (gx * gx + gy * gy + doubt * doubt + floor)
    return True


@njit(cache=True, nogil=True, error_model="numpy")
def _sample(points: np.ndarray, image: np.ndarray, corners: np.ndarray, seen: np.ndarray) -> None:
    """Fill `seen` with the image at a cell's points, where the cell has these corners."""
    x0, x1, x2, x3 = corners[0, 0, 0], corners[0, 1, 0], corners[1, 0, 0], corners[1, 1, 0]
    y0, y1, y2, y3 = corners[0, 0, 1], corners[0, 1, 1], corners[1, 0, 1], corners[1, 1, 1]
    for i in range(len(seen)):
        u, v = points[0, i], points[1, i]
        x = x0 - 0.5 + u * (x1 - x0) + v * (x2 - x0 + u * (x0 - x1 - x2 + x3))
        y = y0 - 0.5 + u * (y1 - y0) + v * (y2 - y0 + u * (y0 - y1 - y2 + y3))
        seen[i] = NO_DATA
        if points[2, i] != NO_DATA and 0 <= x < image.shape[1] - 1 and 0 <= y < image.shape[0] - 1:
            left, top, one = np.uint32(x), np.uint32(y), np.uint32(1)
            a, b = np.float64(image[top, left]), np.float64(image[top, left + one])
            c, d = np.float64(image[top + one, left]), np.float64(image[top + one, left + one])
            if a * b * c * d != NO_DATA:
                upper, lower = a + (x - left) * (b - a), c + (x - left) * (d - c)
                seen[i] = upper + (y - top) * (lower - upper)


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
