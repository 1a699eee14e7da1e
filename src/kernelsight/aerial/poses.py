"""Oriented boxes, as rows of x, y, angle (radians clockwise from +x), length and width."""

from functools import lru_cache

import numpy as np
from numba import njit

from kernelsight.aerial.warping import blend
from kernelsight.lanes import LANES, floor, load, load_squares, multiply_add, prefetch, store

X, Y, ANGLE, LENGTH, WIDTH = range(5)
CAR_ASPECT = 0.48
PATCH_SHAPE = (32, 24)

# The part of a patch that its vehicle fills. The rest shows the road and the shadow.
_ROWS_PER_LENGTH = 20.0
_COLUMNS_PER_WIDTH = 11.0
_ANY_SIZE = np.array([[0, 0], [np.inf, np.inf]])
_SIZE_LIMITS = np.array([[0.55, 0.6 * CAR_ASPECT], [4.5, 2.5 * CAR_ASPECT]])


def car_poses(centres: np.ndarray, angles: np.ndarray, length: float) -> np.ndarray:
    return np.column_stack([centres, angles, np.tile([length, CAR_ASPECT * length], (len(angles), 1))])


def bounding_boxes(poses: np.ndarray) -> np.ndarray:
    """Axis-aligned `xyxy` boxes."""
    cos, sin = np.abs(np.cos(poses[:, ANGLE])), np.abs(np.sin(poses[:, ANGLE]))
    length, width = poses[:, LENGTH], poses[:, WIDTH]
    half = np.column_stack([length * cos + width * sin, length * sin + width * cos]) / 2
    return np.hstack([poses[:, :2] - half, poses[:, :2] + half])


def rescale(poses: np.ndarray, scaling: np.ndarray) -> np.ndarray:
    """Apply a 3x3 matrix that only scales and shifts."""
    scale = np.array([scaling[0, 0], scaling[1, 1], 1, scaling[0, 0], scaling[0, 0]])
    return poses * scale + [scaling[0, 2], scaling[1, 2], 0, 0, 0]


def offsets(poses: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Where points lie along and across poses, in their lengths and widths. Broadcasts."""
    right, down = points[..., X] - poses[..., X], points[..., Y] - poses[..., Y]
    cos, sin = np.cos(poses[..., ANGLE]), np.sin(poses[..., ANGLE])
    along, across = right * cos + down * sin, down * cos - right * sin
    return np.stack([along / poses[..., LENGTH], across / poses[..., WIDTH]], axis=-1)


def corrections(poses: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """Six numbers of like size that lead from each pose to its goal. A half turn changes nothing."""
    turn = 2 * (goals[:, ANGLE] - poses[:, ANGLE])
    growth = np.log(goals[:, LENGTH:] / poses[:, LENGTH:])
    return np.column_stack([offsets(poses, goals) * (4, 2), np.sin(turn), np.cos(turn) - 1, 3 * growth])


def corrected(poses: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The inverse of `corrections`."""
    return _corrected(np.array(poses, float, order="C"), np.array(steps, float, order="C"), _ANY_SIZE)


def stepped(poses: np.ndarray, steps: np.ndarray, vehicle_length: float) -> np.ndarray:
    """`corrected`, within the sizes that road vehicles have."""
    return _corrected(poses.copy(), np.array(steps, float, order="C"), _SIZE_LIMITS * vehicle_length)


@njit(cache=True, nogil=True)
def _corrected(poses: np.ndarray, steps: np.ndarray, limits: np.ndarray) -> np.ndarray:
    for n in range(len(poses)):
        along, across = steps[n, 0] / 4 * poses[n, LENGTH], steps[n, 1] / 2 * poses[n, WIDTH]
        cos, sin = np.cos(poses[n, ANGLE]), np.sin(poses[n, ANGLE])
        poses[n, X] += along * cos - across * sin
        poses[n, Y] += along * sin + across * cos
        poses[n, ANGLE] += np.arctan2(steps[n, 2], steps[n, 3] + 1) / 2
        for k in range(2):
            size = poses[n, LENGTH + k] * np.exp(steps[n, 4 + k] / 3)
            poses[n, LENGTH + k] = min(max(size, limits[0, k]), limits[1, k])
    return poses


def patch_steps(poses: np.ndarray, shrink: int) -> np.ndarray:
    """The pixels between the rows, and between the columns, of each pose's patch."""
    return np.column_stack(
        [poses[:, LENGTH] * (shrink / _ROWS_PER_LENGTH), poses[:, WIDTH] * (shrink / _COLUMNS_PER_WIDTH)]
    )


def cut_patches(image: np.ndarray, poses: np.ndarray, shrink: int = 1) -> np.ndarray:
    """Float32 patches of `PATCH_SHAPE` divided by `shrink`, each with its vehicle upright."""
    steps = patch_steps(poses, shrink)
    return sample_grids(image, poses, steps, PATCH_SHAPE[0] // shrink, PATCH_SHAPE[1] // shrink)


def sample_grids(
    image: np.ndarray, poses: np.ndarray, steps: np.ndarray, rows: int, columns: int
) -> np.ndarray:
    """Bilinear samples on a grid about each pose, with `steps` pixels between rows and between columns.

    A load of lanes may reach past the last sample: finite values follow it.
    """
    size = len(poses) * rows * columns
    samples = np.empty(size + LANES, np.float32)
    samples[size:] = 0
    fill_grids(image, poses, steps, (rows, columns), samples[:size].reshape(len(poses), rows * columns), 0)
    return samples[:size].reshape(len(poses), rows, columns)


def fill_grids(
    image: np.ndarray,
    poses: np.ndarray,
    steps: np.ndarray,
    shape: tuple[int, int],
    out: np.ndarray,
    start: int,
) -> None:
    """Like `sample_grids`, into each row of `out` from `start`. It writes whole lanes."""
    if min(image.shape) < 2:
        image = np.pad(image, (0, 1), "edge")
    _sample(*map(np.ascontiguousarray, (image, poses, steps)), _grid(*shape), out, start)


@lru_cache(maxsize=64)
def _grid(rows: int, columns: int) -> np.ndarray:
    """Each sample's row and column from the centre, with room for whole lanes."""
    places = np.mgrid[:rows, :columns].reshape(2, -1) - np.array([[rows - 1], [columns - 1]]) / 2
    return np.pad(places, ((0, 0), (0, LANES))).astype(np.float32)


@njit(cache=True, nogil=True)
def _sample(
    image: np.ndarray, poses: np.ndarray, steps: np.ndarray, grid: np.ndarray, out: np.ndarray, start: int
) -> None:
    (height, width), size = image.shape, grid.shape[1] - LANES
    next_cos, next_sin = (np.cos(poses[0, ANGLE]), np.sin(poses[0, ANGLE])) if len(poses) else (1.0, 0.0)
    for n in range(len(poses)):
        x, y, along, across, cos, sin = poses[n, X], poses[n, Y], steps[n, 0], steps[n, 1], next_cos, next_sin
        # Meanwhile the next grid's rows are fetched, or waiting for each would take as long as sampling it.
        k = min(n + 1, len(poses) - 1)
        next_cos, next_sin = np.cos(poses[k, ANGLE]), np.sin(poses[k, ANGLE])
        ahead, aside = grid[0, 0] * steps[k, 0], grid[1, 0] * steps[k, 1]  # to a corner
        reach_x = int(abs(next_cos * ahead) + abs(next_sin * aside))
        reach_y = min(int(abs(next_sin * ahead) + abs(next_cos * aside)) + 1, size)
        row, last, middle = int(poses[k, Y]) - reach_y + 1, int(poses[k, Y]) + reach_y, int(poses[k, X])
        at_once = 2 * reach_y * LANES // size + 1
        for i in range(0, size, LANES):
            for _ in range(min(at_once, last + 1 - row)):
                prefetch(image, row * width + middle - reach_x)
                prefetch(image, row * width + middle + reach_x + 1)
                row += 1
            rows, columns = load(grid, i), load(grid, grid.shape[1] + i)
            xs = min(
                max(multiply_add(rows, cos * along, multiply_add(columns, -sin * across, x)), 0), width - 1
            )
            ys = min(
                max(multiply_add(rows, sin * along, multiply_add(columns, cos * across, y)), 0), height - 1
            )
            left, top = min(floor(xs), width - 2), min(floor(ys), height - 2)
            a, b, c, d = load_squares(image, left, top)
            store(out, n * out.shape[1] + start + i, blend(a, b, c, d, xs - left, ys - top))


def distinct(poses: np.ndarray, scores: np.ndarray, reach: float) -> np.ndarray:
    """Indices, best first, of the poses with no better one within `reach` of a length and a width."""
    return _suppress(
        np.ascontiguousarray(poses), np.argsort(-scores, kind="stable"), float(reach), len(poses)
    )


def apart(poses: np.ndarray, others: np.ndarray, reach: float) -> np.ndarray:
    """Indices of the poses with none of the `others` within `reach`."""
    both = np.vstack([others, poses])
    kept = _suppress(both, np.arange(len(both)), float(reach), len(others)) - len(others)
    return kept[kept >= 0]


@njit(cache=True, nogil=True)
def _suppress(poses: np.ndarray, order: np.ndarray, reach: float, rivals: int) -> np.ndarray:
    """Only the first `rivals` poses put others out. They lie in adjacent cells of a grid with an empty rim.

    The poses kept in each cell form a list, from `first` through `following` to -1.
    """
    if not len(poses):
        return order
    left, top, right, bottom, side = np.inf, np.inf, -np.inf, -np.inf, 1.0
    for i in range(len(poses)):
        x, y = poses[i, X], poses[i, Y]
        if not np.isfinite(x + y + poses[i, LENGTH] + poses[i, WIDTH]):  # the grid is not checked
            raise ValueError("The model gives boxes that are not finite. Train it again.")
        left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
        side = max(side, reach * (poses[i, LENGTH] + poses[i, WIDTH]))
    side = max(side, max(right - left, bottom - top) / np.sqrt(4 * len(poses)))
    pitch = int((right - left) / side) + 3
    first, following, count = np.full((int((bottom - top) / side) + 3) * pitch, -1), np.empty_like(order), 0
    for i in order:
        cell, covered = (
            (int((poses[i, Y] - top) / side) + 1) * pitch + int((poses[i, X] - left) / side) + 1,
            False,
        )
        for k in range(9):
            j = first[cell + (k // 3 - 1) * pitch + k % 3 - 1]
            while j >= 0 and not covered:
                covered = _covers(poses, i, j, reach) or _covers(poses, j, i, reach)
                j = following[j]
        if not covered:
            order[count], count = i, count + 1
        if not covered and i < rivals:
            following[i], first[cell] = first[cell], i
    return order[:count]


@njit(cache=True, nogil=True, forceinline=True)
def _covers(poses: np.ndarray, own: int, other: int, reach: float) -> bool:
    right, down = poses[other, X] - poses[own, X], poses[other, Y] - poses[own, Y]
    length, width = reach * poses[own, LENGTH], reach * poses[own, WIDTH]
    if right**2 + down**2 > length**2 + width**2:
        return False
    cos, sin = np.cos(poses[own, ANGLE]), np.sin(poses[own, ANGLE])
    return abs(right * cos + down * sin) < length and abs(down * cos - right * sin) < width
