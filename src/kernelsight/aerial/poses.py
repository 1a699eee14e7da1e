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
_MOST_FETCHED_PX = 30.0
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
    along, across = (steps[:, :2] / (4, 2) * poses[:, LENGTH:]).T
    cos, sin = np.cos(poses[:, ANGLE]), np.sin(poses[:, ANGLE])
    return np.column_stack(
        [
            poses[:, X] + along * cos - across * sin,
            poses[:, Y] + along * sin + across * cos,
            poses[:, ANGLE] + np.arctan2(steps[:, 2], steps[:, 3] + 1) / 2,
            poses[:, LENGTH:] * np.exp(steps[:, 4:] / 3),
        ]
    )


def stepped(poses: np.ndarray, steps: np.ndarray, vehicle_length: float) -> np.ndarray:
    """`corrected`, within the sizes that road vehicles have."""
    poses = corrected(poses, steps)
    poses[:, LENGTH:] = np.clip(poses[:, LENGTH:], *_SIZE_LIMITS * vehicle_length)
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
    for n in range(len(poses)):
        x, y, cos, sin = poses[n, X], poses[n, Y], np.cos(poses[n, ANGLE]), np.sin(poses[n, ANGLE])
        along, across = steps[n, 0], steps[n, 1]
        if n + 1 < len(poses):
            # The grid's first sample is a corner.
            reach = max(-grid[0, 0] * steps[n + 1, 0], -grid[1, 0] * steps[n + 1, 1])
            _fetch(image, int(poses[n + 1, X]), int(poses[n + 1, Y]), int(min(reach, _MOST_FETCHED_PX)) + 2)
        for i in range(0, size, LANES):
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


@njit(cache=True, nogil=True, forceinline=True)
def _fetch(image: np.ndarray, x: int, y: int, reach: int) -> None:
    """Waiting for each row of a large image in turn would take as long as sampling it."""
    for row in range(y - reach, y + reach + 1):
        prefetch(image, row * image.shape[1] + x - reach)
        prefetch(image, row * image.shape[1] + x + reach)


def distinct(poses: np.ndarray, scores: np.ndarray, reach: float) -> np.ndarray:
    """Indices, best first, of the poses with no better one within `reach` of a length and a width."""
    return _unrivalled(poses, np.argsort(-scores, kind="stable"), reach, len(poses))


def apart(poses: np.ndarray, others: np.ndarray, reach: float) -> np.ndarray:
    """Indices of the poses with none of the `others` within `reach`."""
    both = np.vstack([others, poses])
    kept = _unrivalled(both, np.arange(len(both)), reach, len(others)) - len(others)
    return kept[kept >= 0]


def _unrivalled(poses: np.ndarray, order: np.ndarray, reach: float, rivals: int) -> np.ndarray:
    """Only the first `rivals` poses can put others out."""
    if not len(poses):
        return order
    # Rivals lie in adjacent cells of a grid, which has an empty rim.
    x, y = (each - each.min() for each in poses.T[:2])
    side = max(
        reach * (poses[:, LENGTH] + poses[:, WIDTH]).max(),
        np.sqrt(x.max() * y.max() / 4 / len(x)),
        max(x.max(), y.max()) / len(x),
        1,
    )
    columns, rows = ((each / side).astype(np.int64) + 1 for each in (x, y))
    pitch = columns.max() + 2
    first = np.full((rows.max() + 2) * pitch, -1)
    return _suppress(np.ascontiguousarray(poses), order, rows * pitch + columns, first, pitch, reach, rivals)


@njit(cache=True, nogil=True)
def _suppress(
    poses: np.ndarray,
    order: np.ndarray,
    cells: np.ndarray,
    first: np.ndarray,
    pitch: int,
    reach: float,
    rivals: int,
) -> np.ndarray:
    """The poses kept in each cell form a list, from `first` through `following` to -1."""
    following, count = np.empty_like(order), 0
    for i in order:
        covered = False
        for k in range(9):
            j = first[cells[i] + (k // 3 - 1) * pitch + k % 3 - 1]
            while j >= 0 and not covered:
                covered = _covers(poses, i, j, reach) or _covers(poses, j, i, reach)
                j = following[j]
        if not covered:
            order[count], count = i, count + 1
        if not covered and i < rivals:
            following[i], first[cells[i]] = first[cells[i]], i
    return order[:count]


@njit(cache=True, nogil=True, forceinline=True)
def _covers(poses: np.ndarray, own: int, other: int, reach: float) -> bool:
    right, down = poses[other, X] - poses[own, X], poses[other, Y] - poses[own, Y]
    length, width = reach * poses[own, LENGTH], reach * poses[own, WIDTH]
    if right**2 + down**2 > length**2 + width**2:
        return False
    cos, sin = np.cos(poses[own, ANGLE]), np.sin(poses[own, ANGLE])
    return abs(right * cos + down * sin) < length and abs(down * cos - right * sin) < width
